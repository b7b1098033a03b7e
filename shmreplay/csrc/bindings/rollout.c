/* The two parts of a rollout worker's step that NumPy calls would make as dear as a small env. */
#include "bindings.h"

/* Takes a function for whatever is neither immutable nor a plain array of numbers, and a value. */
PyObject *clone_value(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected a function and a value");
    PyObject *value = args[1];
    PyArrayObject *array = (PyArrayObject *)value;
    if (PyArray_CheckExact(value) && PyArray_ISNUMBER(array) && PyArray_IS_C_CONTIGUOUS(array)) {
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
    return PyObject_CallOneArg(args[0], value);
}

static bool is_plain(PyObject *object, int type, size_t size) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_TYPE(array) == type &&
           PyArray_ISCARRAY_RO(array) && SIZE(array) == size;
}

/* Takes totals, lanes, ids, rewards, terminated and truncated: see _core.pyi. */
PyObject *tally(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyArrayObject *totals, *lanes, *ids;
    if (count != 6 || !memory_argument(args[0], &totals) || !ids_argument(args[1], &lanes) ||
        !ids_argument(args[2], &ids) || SIZE(ids) != SIZE(lanes) || PyArray_NDIM(totals) != 2 ||
        PyArray_TYPE(totals) != NPY_DOUBLE || !SIZE(totals))
        return PyErr_Format(PyExc_TypeError, "bad arguments for a tally");
    size_t rows = SIZE(ids), width = (size_t)PyArray_DIM(totals, 1), ends = 0;
    bool wide = is_plain(args[3], NPY_DOUBLE, rows * (width - 1));
    if (!(wide || is_plain(args[3], NPY_FLOAT, rows * (width - 1))) ||
        !is_plain(args[4], NPY_BOOL, rows) || !is_plain(args[5], NPY_BOOL, rows))
        Py_RETURN_NONE;
    const int64_t *lane = DATA(lanes), *id = DATA(ids);
    const char *terminated = DATA(args[4]), *truncated = DATA(args[5]);
    for (size_t i = 0; i < rows; i++) {
        if ((size_t)lane[i] >= (size_t)PyArray_DIM(totals, 0))
            return PyErr_Format(PyExc_IndexError, "bad lanes");
        ends += terminated[i] || truncated[i];
    }
    PyObject *finished =
        PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(ends * width * sizeof(double)));
    if (!finished) return NULL;
    char *to = PyBytes_AS_STRING(finished);
    for (size_t i = 0; i < rows; i++) {
        double *total = (double *)DATA(totals) + (size_t)lane[i] * width;
        bool ended = terminated[i] || truncated[i];
        if (id[i] == -1 && !ended) continue;
        total[0]++;
        for (size_t e = 1, at = i * (width - 1); e < width; e++, at++)
            total[e] += wide ? ((double *)DATA(args[3]))[at] : ((float *)DATA(args[3]))[at];
        if (!ended) continue;
        memcpy(to, total, width * sizeof *total);
        memset(total, 0, width * sizeof *total);
        to += width * sizeof *total;
    }
    return finished;
}
