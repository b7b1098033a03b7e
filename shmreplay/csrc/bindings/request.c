/* The Request type: one batch, which one or several threads fill. */
#include "bindings.h"

#include <structmember.h>

#include "../draw.h"
#include "../random.h"

enum { IDS, DISCOUNT, WEIGHTS, MASK, ADDED_LEAVES }; /* numbered after the schema's leaves */

typedef struct {
    PyObject_VAR_HEAD
    Ring *ring;
    PyObject *batch;
    sr_request request;
    size_t rows;
    uint64_t seed;
    PyObject *arrays[]; /* ob_size / 2 arrays, then their data pointers */
} Request;

static void request_dealloc(Request *self) {
    for (Py_ssize_t i = 0; i < Py_SIZE(self) / 2; i++) Py_XDECREF(self->arrays[i]);
    Py_XDECREF(self->batch);
    Py_XDECREF(self->ring);
    free((void *)self->request.taken);
    Py_TYPE(self)->tp_free(self);
}

/* Makes array `index`, or checks the one that `out` gave. False with no exception: it is unfit. */
static bool provide(Request *self, size_t index, const Leaf *leaf, int lead_axes,
                    const npy_intp *lead) {
    PyObject **array = &self->arrays[index];
    if (!*array && !(*array = new_array(leaf, lead_axes, lead))) return false;
    if (self->batch &&
        (!is_array_of(*array, leaf, lead_axes, lead) || !PyArray_ISCARRAY((PyArrayObject *)*array)))
        return false;
    self->request.reading.columns[index] = DATA(*array);
    return true;
}

static bool provide_scalars(Request *self, size_t added, int type, int lead_axes,
                            const npy_intp *lead) {
    Leaf leaf;
    leaf.dtype = PyArray_DescrFromType(type);
    leaf.axes = 0;
    bool provided = provide(self, self->ring->view.field_count + added, &leaf, lead_axes, lead);
    Py_DECREF(leaf.dtype);
    return provided;
}

static bool arrays_overlap(const Request *self, size_t count) {
    char *const *starts = self->request.reading.columns;
    for (size_t a = 0; a < count; a++) {
        size_t size =
            self->arrays[a] ? (size_t)PyArray_NBYTES((PyArrayObject *)self->arrays[a]) : 0;
        for (size_t b = 0; b < count; b++)
            if (a != b && (uintptr_t)starts[b] - (uintptr_t)starts[a] < size &&
                SIZE(self->arrays[b]))
                return true;
    }
    return false;
}

/* Returns None if `out` does not fit. */
PyObject *ring_request(Ring *ring, PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count != 8) return PyErr_Format(PyExc_TypeError, "expected 8 arguments");
    PyObject *template = args[0], *out = args[1];
    size_t rows = PyLong_AsSize_t(args[2]), fields = ring->view.field_count;
    bool discounted = args[4] != Py_None, distinct = args[7] == Py_False;
    sr_reading reading = {.n_step = PyLong_AsSize_t(args[3]),
                          .gamma = discounted ? PyFloat_AsDouble(args[4]) : 1,
                          .length = PyLong_AsSize_t(args[5]),
                          .burn_in = PyLong_AsSize_t(args[6])};
    if (PyErr_Occurred() || !ring_is_open(ring)) return NULL;

    size_t count = fields + ADDED_LEAVES;
    Request *self = (Request *)PyType_GenericAlloc(&RequestType, 2 * (Py_ssize_t)count);
    if (!self) return NULL;
    sr_request *request = &self->request;
    char **data = reading.columns = (char **)&self->arrays[count];
    request->reading = reading;
    self->ring = (Ring *)Py_NewRef(ring);
    self->rows = rows;
    self->seed = ring_seed(ring);
    if (out != Py_None) self->batch = Py_NewRef(out);

    npy_intp lead[] = {(npy_intp)rows, (npy_intp)(reading.burn_in + reading.length)};
    bool ok = !self->batch || flatten(template, out, self->arrays, count);
    for (size_t f = 0; f < fields && ok; f++)
        ok = provide(self, f, &ring->leaves[f], reading.length ? 2 : 1, lead);
    ok = ok && provide_scalars(self, IDS, NPY_INT64, 1, lead) &&
         (!discounted || provide_scalars(self, DISCOUNT, NPY_FLOAT, 1, lead)) &&
         (!ring->view.prioritized || provide_scalars(self, WEIGHTS, NPY_FLOAT, 1, lead)) &&
         (!reading.length || provide_scalars(self, MASK, NPY_BOOL, 2, lead)) &&
         (self->batch ? !arrays_overlap(self, count)
                      : !!(self->batch = nest(template, self->arrays, count)));
    if (ok && distinct) {
        /* Rows that are overwritten while being read stay in the set, so leave room. */
        for (request->taken_size = 1024; request->taken_size < 3 * rows;) request->taken_size *= 2;
        ok = (request->taken = calloc(request->taken_size, sizeof(int64_t))) || PyErr_NoMemory();
    }
    if (!ok) {
        Py_DECREF(self);
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    request->ids = (int64_t *)data[fields + IDS];
    request->masses = (float *)data[fields + WEIGHTS];
    request->reading.discount = (float *)data[fields + DISCOUNT];
    request->reading.mask = (uint8_t *)data[fields + MASK];
    return (PyObject *)self;
}

static PyObject *request_fill(Request *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected start and stop");
    size_t start = PyLong_AsSize_t(args[0]), stop = PyLong_AsSize_t(args[1]);
    Ring *ring = self->ring;
    if (PyErr_Occurred() || !ring_is_open(ring)) return NULL;
    if (start > stop || stop > self->rows) return PyErr_Format(PyExc_IndexError, "bad range");
    const sr_reading *reading = &self->request.reading;
    size_t steps = reading->length ? reading->burn_in + reading->length : 1;
    bool slow = stop - start < self->rows || self->rows * steps * ring->row_bytes >= LONG_COPY;
    uint64_t seed = sr_random(&(uint64_t){self->seed + start});
    sr_status status;
    WITH_RING(ring, slow, status = sr_fill(&ring->view, &self->request, start, stop, seed));
    return status == SR_NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(status == SR_OK);
}

static PyObject *request_weigh(Request *self, PyObject *beta) {
    double exponent = PyFloat_AsDouble(beta);
    if (PyErr_Occurred()) return NULL;
    if (self->request.masses) sr_weigh(self->request.masses, self->rows, exponent);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    METHOD("fill", request_fill, METH_FASTCALL), METHOD("weigh", request_weigh, METH_O), {0}};
static PyMemberDef members[] = {{"batch", T_OBJECT_EX, offsetof(Request, batch), READONLY, NULL},
                                {0}};

PyTypeObject RequestType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Request",
    .tp_basicsize = offsetof(Request, arrays),
    .tp_itemsize = sizeof(void *),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)request_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
