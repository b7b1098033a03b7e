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

/* The sources take the shuffled places in turn. Each stops
 * at its edge, moved by an offset that all share. So each count is its exact share rounded down
 * or up, with the chances that make it right on average. */
static size_t stop_of(double edge, size_t rows, double offset) {
    double stop = nearbyint(edge * (double)rows * 1e6) / 1e6 + offset; /* 0.1 * 10 counts as 1 */
    return !(stop > 0) ? 0 : stop < (double)rows ? (size_t)stop : rows;
}

static void shuffle(int64_t *places, size_t rows, uint64_t *random) {
    for (size_t i = 0; i < rows; i++) {
        size_t other = sr_below(random, i + 1);
        places[i] = other < i ? places[other] : 0;
        places[other] = (int64_t)i;
    }
}

/* Takes the sources' edges and tags, the number of rows, and a seed. */
PyObject *deal(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *edges, *tags;
    size_t rows, start = 0;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "O!O!nK", &PyTuple_Type, &edges, &PyTuple_Type, &tags, &rows,
                          &seed))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(edges);
    if (!count || PyTuple_GET_SIZE(tags) != count)
        return PyErr_Format(PyExc_TypeError, "bad sources");
    PyObject *places = new_ids(rows), *sources = places ? new_ids(rows) : NULL;
    PyObject *tagged = sources ? new_ids(rows) : NULL, *shares = tagged ? PyList_New(0) : NULL;
    uint64_t random = seed;
    double offset = 1e-7 + (1 - 2e-7) * sr_fraction(&random);
    if (shares) shuffle(DATA(places), rows, &random);
    for (Py_ssize_t s = 0; shares && s < count && !PyErr_Occurred(); s++) {
        size_t stop = s + 1 == count
                          ? rows
                          : stop_of(PyFloat_AsDouble(PyTuple_GET_ITEM(edges, s)), rows, offset);
        int64_t tag = PyLong_AsLongLong(PyTuple_GET_ITEM(tags, s)), *place = DATA(places);
        if (stop <= start || PyErr_Occurred()) continue;
        PyObject *own = new_ids(stop - start), *share = own ? Py_BuildValue("nN", s, own) : NULL;
        if (share && !PyList_Append(shares, share))
            memcpy(DATA(own), place + start, (stop - start) * sizeof *place);
        Py_XDECREF(share);
        for (; start < stop; start++) {
            ((int64_t *)DATA(sources))[place[start]] = s;
            ((int64_t *)DATA(tagged))[place[start]] = tag;
        }
    }
    PyObject *result = PyErr_Occurred() ? NULL : PyTuple_Pack(3, shares, sources, tagged);
    Py_XDECREF(places), Py_XDECREF(sources), Py_XDECREF(tagged), Py_XDECREF(shares);
    return result;
}
