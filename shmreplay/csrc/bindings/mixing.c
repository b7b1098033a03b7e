/* The module's functions for batches that several rings fill. */
#include "bindings.h"

#include "../table/draw.h"

PyObject *weigh(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyArrayObject *masses;
    if (count != 2 || !memory_argument(args[0], &masses) || PyArray_TYPE(masses) != NPY_FLOAT)
        return PyErr_Format(PyExc_TypeError, "expected float32 masses and beta");
    double beta = PyFloat_AsDouble(args[1]);
    if (PyErr_Occurred()) return NULL;
    sr_weigh(DATA(masses), SIZE(masses), beta);
    Py_RETURN_NONE;
}

/* Takes a list of counts and a seed. */
PyObject *deal(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *counts;
    unsigned long long seed;
    size_t rows = 0;
    if (!PyArg_ParseTuple(args, "O!K", &PyList_Type, &counts, &seed)) return NULL;
    for (Py_ssize_t s = 0; s < PyList_GET_SIZE(counts); s++)
        if (__builtin_add_overflow(rows, PyLong_AsSize_t(PyList_GET_ITEM(counts, s)), &rows) ||
            PyErr_Occurred())
            return PyErr_Format(PyExc_TypeError, "bad counts");
    PyObject *places = new_ids(rows), *sources = places ? new_ids(rows) : NULL;
    if (!sources) return Py_XDECREF(places), NULL;
    int64_t *place = DATA(places), *source = DATA(sources);
    uint64_t random = seed;
    for (size_t i = 0; i < rows; i++) {
        size_t other = sr_below(&random, i + 1);
        place[i] = other < i ? place[other] : 0;
        place[other] = (int64_t)i;
    }
    for (Py_ssize_t s = 0; s < PyList_GET_SIZE(counts); s++)
        for (size_t left = PyLong_AsSize_t(PyList_GET_ITEM(counts, s)); left; left--)
            source[*place++] = s;
    return Py_BuildValue("NN", places, sources);
}
