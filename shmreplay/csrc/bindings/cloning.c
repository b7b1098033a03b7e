/* Copies of observations and actions, for envs and policies that edit or reuse them. */
#include "bindings.h"

PyObject *copy_of(PyObject *otherwise, PyObject *value) {
    PyArrayObject *array = (PyArrayObject *)value;
    if (PyArray_CheckExact(value) && PyArray_ISNUMBER(array)) {
        if (!PyArray_IS_C_CONTIGUOUS(array)) return PyArray_NewCopy(array, NPY_CORDER);
        Py_INCREF(PyArray_DESCR(array));
        PyObject *copy =
            PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(array), PyArray_NDIM(array),
                                 PyArray_DIMS(array), NULL, NULL, 0, NULL);
        if (copy) memcpy(DATA(copy), DATA(array), SIZE(array) * (size_t)PyArray_ITEMSIZE(array));
        return copy;
    }
    if (PyLong_Check(value) || value == Py_None || PyUnicode_Check(value) || PyFloat_Check(value) ||
        PyBytes_Check(value) || PyArray_IsScalar(value, Number) || PyArray_IsScalar(value, Bool))
        return Py_NewRef(value);
    return PyObject_CallOneArg(otherwise, value);
}

PyObject *clone_value(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return count == 2 ? copy_of(args[0], args[1])
                      : PyErr_Format(PyExc_TypeError, "expected a function and a value");
}
