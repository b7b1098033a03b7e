/* The running length and return of each episode in a vector env, for the pool's reports. */
#include "bindings.h"

static bool is_array(PyObject *object, int type, size_t size) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_TYPE(array) == type &&
           PyArray_ISCARRAY_RO(array) && SIZE(array) == size;
}

/* Takes totals, lanes, ids, rewards, terminated, truncated and last ids: see _core.pyi. */
PyObject *add_to_totals(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyArrayObject *totals, *lanes, *ids, *last_ids;
    if (count != 7 || !memory_argument(args[0], &totals) || !ids_argument(args[1], &lanes) ||
        !ids_argument(args[2], &ids) || SIZE(ids) != SIZE(lanes) ||
        !ids_argument(args[6], &last_ids) || SIZE(last_ids) != SIZE(ids) ||
        PyArray_NDIM(totals) != 2 || PyArray_TYPE(totals) != NPY_DOUBLE || !SIZE(totals))
        return PyErr_Format(PyExc_TypeError, "bad arguments for add_to_totals");
    size_t rows = SIZE(ids), width = (size_t)PyArray_DIM(totals, 1), ends = 0;
    bool doubles = is_array(args[3], NPY_DOUBLE, rows * (width - 1));
    if (!(doubles || is_array(args[3], NPY_FLOAT, rows * (width - 1))) ||
        !is_array(args[4], NPY_BOOL, rows) || !is_array(args[5], NPY_BOOL, rows))
        Py_RETURN_NONE;
    const int64_t *lane = DATA(lanes), *id = DATA(ids);
    const char *terminated = DATA(args[4]), *truncated = DATA(args[5]);
    for (size_t i = 0; i < rows; i++) {
        if ((size_t)lane[i] >= (size_t)PyArray_DIM(totals, 0))
            return PyErr_Format(PyExc_IndexError, "bad lanes");
        ends += terminated[i] || truncated[i];
    }
    PyObject *finished =
        PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(ends * (1 + width) * sizeof(double)));
    if (!finished) return NULL;
    char *to = PyBytes_AS_STRING(finished);
    for (size_t i = 0; i < rows; i++) {
        double *total = (double *)DATA(totals) + (size_t)lane[i] * width;
        bool ended = terminated[i] || truncated[i];
        if (id[i] == -1 && !ended) continue;
        total[0]++;
        for (size_t e = 1, at = i * (width - 1); e < width; e++, at++)
            total[e] += doubles ? ((double *)DATA(args[3]))[at] : ((float *)DATA(args[3]))[at];
        if (!ended) continue;
        memcpy(to, (const int64_t *)DATA(last_ids) + i, sizeof(int64_t));
        to += sizeof(int64_t);
        memcpy(to, total, width * sizeof *total);
        memset(total, 0, width * sizeof *total);
        to += width * sizeof *total;
    }
    return finished;
}
