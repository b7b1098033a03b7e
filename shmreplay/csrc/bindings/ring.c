/* The Ring type: a process's view of a ring. Other files add their methods to it. */
#include "bindings.h"

#include "../table/eviction.h"
#include "../table/random.h"

bool ring_is_open(Ring *self) {
    if (self->closed) PyErr_SetString(ClosedError, "this buffer handle is closed");
    return !self->closed;
}

bool ring_is_writable(Ring *self) {
    if (!ring_is_open(self)) return false;
    if (!self->view.writable)
        PyErr_SetString(InputError, "this handle is read-only; attach without readonly=True");
    return self->view.writable;
}

bool ring_has_roles(Ring *self) {
    return ring_is_open(self) &&
           (self->has_roles || PyErr_Format(PyExc_TypeError, "its rows are no steps"));
}

void ring_leave(Ring *self) {
    if (--self->users == 0 && self->closed) Py_CLEAR(self->mapping);
}

uint64_t ring_seed(Ring *self) {
    if (self->forks != sr_fork_count) {
        self->random ^= sr_entropy();
        self->forks = sr_fork_count;
    }
    return sr_random(&self->random);
}

static bool read_field(Ring *self, size_t index, PyObject *description) {
    sr_field *field = &self->view.fields[index];
    Leaf *leaf = &self->leaves[index];
    PyObject *dtype, *shape;
    int late, in_heap, varies;
    const char *kind;
    if (!PyArg_ParseTuple(description, "O!O!nnnppps", &PyArrayDescr_Type, &dtype, &PyTuple_Type,
                          &shape, &field->offset, &field->outer, &field->inner, &late, &in_heap,
                          &varies, &kind))
        return false;
    field->late = late;
    if (!read_leaf(dtype, shape, leaf, &field->size)) return false;
    self->row_bytes += field->size;
    if (!in_heap) return true;
    size_t frame, stack = field->outer ? self->view.stack : 1;
    if (field->outer && (varies || !sr_multiply(field->outer, field->inner, &frame) || !stack ||
                         field->size % stack || frame != field->size / stack))
        return false;
    leaf->varies = varies;
    if (!strcmp(kind, "ragged")) leaf->kind = RAGGED;
    else if (!strcmp(kind, "str")) leaf->kind = TEXT;
    else if (!strcmp(kind, "bytes")) leaf->kind = BYTES;
    leaf->plain = *field;
    *field = (sr_field){.offset = field->offset,
                        .size = stack * sizeof(sr_value),
                        .outer = !!field->outer,
                        .inner = sizeof(sr_value),
                        .late = late,
                        .in_heap = true};
    return true;
}

static bool read_layout(Ring *self, PyObject *fields, PyObject *units, PyObject *roles) {
    sr_ring *view = &self->view;
    view->field_count = (size_t)PyTuple_GET_SIZE(fields);
    view->unit_count = (size_t)PyTuple_GET_SIZE(units);
    view->fields = PyMem_Calloc(view->field_count, sizeof(sr_field));
    view->units = PyMem_Calloc(view->unit_count, sizeof(sr_unit));
    self->leaves = PyMem_Calloc(view->field_count, sizeof(Leaf));
    if (!view->fields || !view->units || !self->leaves) return PyErr_NoMemory();
    for (size_t f = 0; f < view->field_count; f++)
        if (!read_field(self, f, PyTuple_GET_ITEM(fields, f))) return false;
    for (sr_unit *unit = view->units; unit < view->units + view->unit_count; unit++)
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(units, unit - view->units), "nnnnn", &unit->word,
                              &unit->offset, &unit->size, &unit->first, &unit->stop))
            return false;
    sr_roles *r = &self->roles;
    self->has_roles = PyTuple_GET_SIZE(roles);
    return !self->has_roles || PyArg_ParseTuple(roles, "nnnnn", &r->obs_count, &r->reward,
                                                &r->next_obs, &r->terminated, &r->truncated);
}

static PyObject *ring_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {
        "mapping",   "offset",   "regions", "capacity",   "stride", "slots", "stack",
        "distances", "fields",   "units",   "roles",      "alpha",  "ratio", "min_size",
        "tolerance", "seed",     "version", "eviction",   "census", "draws", "max_draws",
        "heap",      "unpacker", "rank",    "ack_groups", NULL};
    Ring *self = (Ring *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    sr_ring *view = &self->view;
    sr_regions at;
    Mapping *mapping;
    PyObject *fields, *units, *roles, *unpacker;
    size_t offset;
    Py_ssize_t rank;
    int version, census, rank_is_signed;
    const char *eviction;
    if (PyArg_ParseTupleAndKeywords(
            args, keywords, "O!n(nnnnnnnnnnnn)LnnnnO!O!O!ddLdKispnI(nnnn)O(npK)n", names,
            &MappingType, &mapping, &offset, &at.slots, &at.updaters, &at.trees, &at.records,
            &at.owners, &at.heap, &at.groups, &at.undelivered, &at.removers, &at.acks,
            &at.subtotals, &at.logs, &view->capacity, &view->stride, &view->slot_count,
            &view->stack, &view->distances, &PyTuple_Type, &fields, &PyTuple_Type, &units,
            &PyTuple_Type, &roles, &view->alpha, &view->ratio, &view->min_size, &view->tolerance,
            &self->random, &version, &eviction, &census, &view->draws, &view->max_draws,
            &view->heap.blocks, &view->heap.most, &view->heap.extent, &view->heap.values, &unpacker,
            &rank, &rank_is_signed, &view->rank.infinity, &view->ack_group_count)) {
        self->unpacker = Py_NewRef(unpacker);
        view->links_episodes = version >= 2;
        view->format_3 = version >= 3;
        view->eviction = sr_eviction_named(eviction);
        view->rank.is_used = view->eviction == &sr_lowest;
        view->rank.field = (size_t)rank;
        view->rank.is_signed = rank_is_signed;
        view->has_census = census;
        self->mapping = Py_NewRef(mapping);
        self->forks = sr_fork_count;
        view->writable = mapping->writable;
        view->on_disk = mapping->on_disk;
        view->prioritized = view->alpha >= 0;
        if (read_layout(self, fields, units, roles) && offset % SR_APART == 0 &&
            offset <= mapping->size &&
            sr_map(view, at, mapping->base + offset, mapping->size - offset) &&
            (!self->has_roles || sr_roles_fit(view, &self->roles)))
            return (PyObject *)self;
    }
    if (!PyErr_Occurred()) PyErr_SetString(FormatError, "the ring does not fit its segment");
    Py_DECREF(self);
    return NULL;
}

static void ring_dealloc(Ring *self) {
    for (size_t f = 0; self->leaves && f < self->view.field_count; f++)
        Py_XDECREF(self->leaves[f].dtype);
    PyMem_Free(self->leaves);
    PyMem_Free(self->view.fields);
    PyMem_Free(self->view.units);
    Py_XDECREF(self->unpacker);
    Py_XDECREF(self->mapping);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *ring_close(Ring *self, PyObject *Py_UNUSED(none)) {
    ring_enter(self);
    self->closed = true;
    ring_leave(self);
    Py_RETURN_NONE;
}

static PyObject *ring_keep_mapped(Ring *self, PyObject *keep) {
    if (keep == Py_False) {
        if (self->users) ring_leave(self);
    } else if (ring_is_open(self)) ring_enter(self);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *ring_closed(Ring *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(self->closed);
}

static PyObject *ring_next_seed(Ring *self, PyObject *Py_UNUSED(none)) {
    return PyLong_FromUnsignedLongLong(ring_seed(self));
}

static PyMethodDef methods[] = {RING_METHOD(close, METH_NOARGS),
                                RING_METHOD(keep_mapped, METH_O),
                                RING_METHOD(next_seed, METH_NOARGS),
                                {0}};
static PyGetSetDef properties[] = {{"closed", (getter)ring_closed, NULL, NULL, NULL}, {0}};

PyTypeObject RingType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Ring",
    .tp_basicsize = sizeof(Ring),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = ring_new,
    .tp_dealloc = (destructor)ring_dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
