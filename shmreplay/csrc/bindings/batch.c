/* The arrays of a batch, and reading rows into them by id. */
#include "batch.h"

Request *new_request(Ring *ring) {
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
        if (self->ring->leaves[f].varies) {
            if (self->batch) return false;
            Py_XSETREF(self->arrays[f], Py_NewRef(Py_None)); /* until it is unpacked */
        } else if (!provide(self, f, &self->ring->leaves[f], lead_axes, lead)) return false;
    }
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

static bool provide_columns(Request *self, PyObject *template, int lead_axes,
                            const npy_intp *lead) {
    self->template = Py_NewRef(template);
    if (self->ring->view.heap.blocks && !provide_heap(self, lead_axes, lead)) return false;
    sr_measure(&self->ring->view, &self->returns.reading);
    return true;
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

/* Those that are no fields. `lead` is the rows, and then the steps of each. */
static bool provide_added(Request *self, const Query *query, const npy_intp *lead) {
    if (!provide_scalars(self, IDS, NPY_INT64, 1, lead)) return false;
    if (query->discounts && !provide_scalars(self, DISCOUNT, NPY_FLOAT, 1, lead)) return false;
    if (query->weighted && !provide_scalars(self, WEIGHTS, NPY_FLOAT, 1, lead)) return false;
    if (query->sequences && !provide_scalars(self, MASK, NPY_BOOL, 2, lead)) return false;
    if (query->across_episodes && !provide_scalars(self, FIRST, NPY_BOOL, 2, lead)) return false;
    return !query->step_ids || provide_scalars(self, STEP_IDS, NPY_INT64, 2, lead);
}

bool provide_batch(Request *self, const Query *query) {
    size_t count = self->ring->view.field_count + ADDED_LEAVES;
    int axes = query->sequences ? 2 : 1;
    npy_intp lead[] = {(npy_intp)self->request.rows, (npy_intp)(query->burn_in + query->length)};
    bool has_out = self->batch;
    if (has_out && !take_out(self, query->template, count)) return false;
    if (!provide_fields(self, query->leaves, axes, lead) || !provide_added(self, query, lead))
        return false;
    if (has_out && arrays_overlap(self, count)) return false;
    if (!has_out && !(self->batch = nest(query->template, self->arrays, count))) return false;
    return provide_columns(self, query->template, axes, lead);
}

/* Takes a template, its fields, ids of any shape, and the most ids. Returns None if the ids are
 * more than that, or need converting. */
PyObject *ring_read(Ring *ring, PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count != 4 || !PyTuple_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected a template, fields, ids and a limit");
    PyArrayObject *ids;
    if (!PyArray_CheckExact(args[2]) || !ids_argument(args[2], &ids)) /* a subclass may be masked */
        return PyErr_Clear(), Py_NewRef(Py_None);
    size_t most = PyLong_AsSize_t(args[3]);
    if (PyErr_Occurred()) return NULL;
    if (SIZE(ids) > most) Py_RETURN_NONE;
    Request *self = new_request(ring);
    if (!self) return NULL;
    const sr_reading *reading = self->request.reading;
    size_t count = SIZE(ids), fields = ring->view.field_count;
    int axes = PyArray_NDIM(ids);
    npy_intp *lead = PyArray_DIMS(ids);
    PyObject *batch = NULL;
    if (provide_fields(self, args[1], axes, lead) &&
        provide_scalars(self, IDS, NPY_INT64, axes, lead) &&
        provide_scalars(self, MASK, NPY_BOOL, axes, lead) &&
        provide_columns(self, args[0], axes, lead) && ring_is_open(ring)) {
        char **added = reading->columns + fields;
        const int64_t *own = memcpy(added[IDS], DATA(ids), count * sizeof *own);
        WITH_RING(ring, count * reading->bytes >= LONG_COPY,
                  sr_read_ids(&ring->view, reading, own, (uint8_t *)added[MASK], count));
        batch = unpack(self, -1);
    }
    Py_DECREF(self);
    return batch;
}
