/* The Request type: one batch, which one or several threads fill. */
#include "bindings.h"

#include <structmember.h>

#include "../replay/returns.h"
#include "../table/draw.h"
#include "../table/random.h"

/* The first items of a Plan. */
enum { TEMPLATE, FIELDS, ROWS, LENGTH, BURN_IN, SEQUENCES, REPLACE, WANTS_STEP_IDS, GAMMA, ITEMS };

typedef struct {
    PyObject_VAR_HEAD
    Ring *ring;
    PyObject *batch;
    sr_returns returns; /* whose reading serves the other ways of reading too */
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

static Request *new_request(Ring *ring) {
    size_t count = ring->view.field_count + ADDED_LEAVES;
    Request *self = (Request *)PyType_GenericAlloc(&RequestType, 2 * (Py_ssize_t)count);
    if (!self) return NULL;
    self->returns.reading.columns = (char **)&self->arrays[count];
    self->request.reading = &self->returns.reading;
    self->ring = (Ring *)Py_NewRef(ring);
    return self;
}

/* Makes array `index`, or checks the one that `out` gave. False with no exception: it is unfit. */
static bool provide(Request *self, size_t index, const Leaf *leaf, int lead_axes,
                    const npy_intp *lead) {
    PyObject **array = &self->arrays[index];
    if (!*array && !(*array = new_array(leaf, lead_axes, lead))) return false;
    if (self->batch &&
        (!is_array_of(*array, leaf, lead_axes, lead) || !PyArray_ISCARRAY((PyArrayObject *)*array)))
        return false;
    self->returns.reading.columns[index] = DATA(*array);
    return true;
}

/* `fields` is a tuple of their numbers. */
static bool provide_fields(Request *self, PyObject *fields, int lead_axes, const npy_intp *lead) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(fields); i++) {
        size_t f = PyLong_AsSize_t(PyTuple_GET_ITEM(fields, i));
        if (f >= self->ring->view.field_count)
            return PyErr_Format(PyExc_IndexError, "no such field");
        if (!provide(self, f, &self->ring->leaves[f], lead_axes, lead)) return false;
    }
    sr_measure(&self->ring->view, &self->returns.reading);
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
    char *const *starts = self->returns.reading.columns;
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

static bool take_out(Request *self, PyObject *template, size_t count) {
    Node *nodes = compile_template(template, count);
    bool fits = nodes && flatten(nodes, self->batch, self->arrays);
    PyMem_Free(nodes);
    return fits;
}

static bool provide_batch(Request *self, PyObject *const *plan) {
    const sr_ring *view = &self->ring->view;
    const sr_reading *reading = self->request.reading;
    size_t count = view->field_count + ADDED_LEAVES;
    bool sequences = plan[SEQUENCES] == Py_True;
    npy_intp lead[] = {(npy_intp)self->rows, (npy_intp)(reading->burn_in + reading->length)};
    return (!self->batch || take_out(self, plan[TEMPLATE], count)) &&
           provide_fields(self, plan[FIELDS], 1 + sequences, lead) &&
           provide_scalars(self, IDS, NPY_INT64, 1, lead) &&
           (plan[GAMMA] == Py_None || provide_scalars(self, DISCOUNT, NPY_FLOAT, 1, lead)) &&
           (!view->prioritized || provide_scalars(self, WEIGHTS, NPY_FLOAT, 1, lead)) &&
           (!sequences || provide_scalars(self, MASK, NPY_BOOL, 2, lead)) &&
           (plan[WANTS_STEP_IDS] != Py_True ||
            provide_scalars(self, STEP_IDS, NPY_INT64, 2, lead)) &&
           (self->batch ? !arrays_overlap(self, count)
                        : !!(self->batch = nest(plan[TEMPLATE], self->arrays, count)));
}

/* Takes a Plan and `out`. Returns None if `out` does not fit. */
static PyObject *ring_request(Ring *ring, PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count != 2 || !PyTuple_Check(args[0]) || PyTuple_GET_SIZE(args[0]) < ITEMS ||
        !PyTuple_Check(PyTuple_GET_ITEM(args[0], FIELDS)))
        return PyErr_Format(PyExc_TypeError, "expected a plan and out");
    PyObject *const *plan = &PyTuple_GET_ITEM(args[0], 0);
    bool sequences = plan[SEQUENCES] == Py_True;
    bool returns = !sequences && (plan[GAMMA] != Py_None || plan[WANTS_STEP_IDS] == Py_True);
    Request *self =
        (returns ? ring_has_roles(ring) : ring_is_open(ring)) ? new_request(ring) : NULL;
    if (!self) return NULL;
    sr_request *request = &self->request;
    sr_reading *reading = &self->returns.reading;
    reading->gather = sequences ? sr_gather_sequences
                      : returns ? sr_gather_returns
                                : sr_gather_rows;
    reading->length = PyLong_AsSize_t(plan[LENGTH]);
    reading->burn_in = PyLong_AsSize_t(plan[BURN_IN]);
    self->returns.gamma = plan[GAMMA] == Py_None ? 1 : PyFloat_AsDouble(plan[GAMMA]);
    self->returns.roles = &ring->roles;
    self->rows = PyLong_AsSize_t(plan[ROWS]);
    self->seed = ring_seed(ring);
    if (args[1] != Py_None) self->batch = Py_NewRef(args[1]);

    bool ok = !PyErr_Occurred() && provide_batch(self, plan);
    if (ok && plan[REPLACE] == Py_False) {
        /* Rows that are overwritten while being read stay in the set, so leave room. */
        for (request->taken_size = 1024; request->taken_size < 3 * self->rows;)
            request->taken_size *= 2;
        ok = (request->taken = calloc(request->taken_size, sizeof(int64_t))) || PyErr_NoMemory();
    }
    if (!ok) {
        Py_DECREF(self);
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    char **added = reading->columns + ring->view.field_count;
    request->ids = (int64_t *)added[IDS];
    request->masses = (float *)added[WEIGHTS];
    self->returns.discount = (float *)added[DISCOUNT];
    reading->mask = (uint8_t *)added[MASK];
    reading->step_ids = (int64_t *)added[STEP_IDS];
    return (PyObject *)self;
}

/* Takes a template, its fields and ids of any shape. Returns None if the ids need converting. */
static PyObject *ring_read(Ring *ring, PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count != 3 || !PyTuple_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected a template, fields and ids");
    PyArrayObject *ids;
    if (!ids_argument(args[2], &ids)) return PyErr_Clear(), Py_NewRef(Py_None);
    Request *self = new_request(ring);
    if (!self) return NULL;
    const sr_reading *reading = self->request.reading;
    size_t count = SIZE(ids), fields = ring->view.field_count;
    int axes = PyArray_NDIM(ids);
    npy_intp *lead = PyArray_DIMS(ids);
    PyObject *batch = NULL;
    if (provide_fields(self, args[1], axes, lead) &&
        provide_scalars(self, IDS, NPY_INT64, axes, lead) &&
        provide_scalars(self, MASK, NPY_BOOL, axes, lead) && ring_is_open(ring)) {
        char **added = reading->columns + fields;
        const int64_t *own = memcpy(added[IDS], DATA(ids), count * sizeof *own);
        WITH_RING(ring, count * reading->bytes >= LONG_COPY,
                  sr_read_ids(&ring->view, reading, own, (uint8_t *)added[MASK], count));
        batch = nest(args[0], self->arrays, fields + ADDED_LEAVES);
    }
    Py_DECREF(self);
    return batch;
}

PyMethodDef request_methods[] = {
    RING_METHOD(request, METH_FASTCALL), RING_METHOD(read, METH_FASTCALL), {0}};

static PyObject *request_fill(Request *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected start and stop");
    size_t start = PyLong_AsSize_t(args[0]), stop = PyLong_AsSize_t(args[1]);
    Ring *ring = self->ring;
    if (PyErr_Occurred() || !ring_is_open(ring)) return NULL;
    if (start > stop || stop > self->rows) return PyErr_Format(PyExc_IndexError, "bad range");
    const sr_reading *reading = self->request.reading;
    size_t steps = reading->mask ? reading->burn_in + reading->length : 1;
    bool slow = stop - start < self->rows || self->rows * steps * reading->bytes >= LONG_COPY;
    uint64_t seed = sr_random(&(uint64_t){self->seed + start});
    sr_status status;
    WITH_RING(ring, slow, status = sr_fill(&ring->view, &self->request, start, stop, seed));
    return status == SR_NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(status == SR_OK);
}

PyObject *weigh(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyArrayObject *masses;
    if (count != 2 || !memory_argument(args[0], &masses) || PyArray_TYPE(masses) != NPY_FLOAT)
        return PyErr_Format(PyExc_TypeError, "expected float32 masses and beta");
    double beta = PyFloat_AsDouble(args[1]);
    if (PyErr_Occurred()) return NULL;
    sr_weigh(DATA(masses), SIZE(masses), beta);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {METHOD("fill", request_fill, METH_FASTCALL), {0}};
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
