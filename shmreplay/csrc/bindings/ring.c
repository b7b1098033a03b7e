/* The Ring type: a process's view of a ring, its counters and its slots. */
#include "bindings.h"

#include <sys/random.h>
#include <unistd.h>

#include "../claim.h"
#include "../counts.h"
#include "../cursor.h"
#include "../random.h"
#include "../tree.h"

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

void ring_leave(Ring *self) {
    if (--self->users == 0 && self->closed) Py_CLEAR(self->mapping);
}

uint64_t ring_seed(Ring *self) {
    if (self->forks != fork_count) {
        if (getentropy(&self->random, sizeof self->random))
            self->random ^= sr_random(&(uint64_t){(uint64_t)getpid()});
        self->forks = fork_count;
    }
    return sr_random(&self->random);
}

static bool read_field(Ring *self, size_t index, PyObject *description) {
    sr_field *field = &self->view.fields[index];
    Leaf *leaf = &self->leaves[index];
    PyObject *dtype, *shape;
    int late;
    if (!PyArg_ParseTuple(description, "O!O!nnnp", &PyArrayDescr_Type, &dtype, &PyTuple_Type,
                          &shape, &field->offset, &field->outer, &field->inner, &late))
        return false;
    field->late = late;
    leaf->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    field->size = (size_t)PyDataType_ELSIZE(leaf->dtype);
    if (PyTuple_GET_SIZE(shape) > MAX_LEAF_AXES) return false;
    leaf->axes = (int)PyTuple_GET_SIZE(shape);
    for (int a = 0; a < leaf->axes; a++)
        if ((leaf->shape[a] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, a))) < 0 ||
            __builtin_mul_overflow(field->size, (size_t)leaf->shape[a], &field->size))
            return false;
    self->row_bytes += field->size;
    return true;
}

static PyObject *ring_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"mapping", "offset",   "capacity",  "stride",   "slots",
                            "stack",   "fields",   "obs_count", "next_obs", "alpha",
                            "ratio",   "min_size", "tolerance", "seed",     NULL};
    Ring *self = (Ring *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    sr_ring *view = &self->view;
    Mapping *mapping;
    PyObject *fields;
    size_t offset, size;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!nLnnnO!nnddLdK", names, &MappingType,
                                     &mapping, &offset, &view->capacity, &view->stride,
                                     &view->slot_count, &view->stack, &PyTuple_Type, &fields,
                                     &view->obs_count, &view->next_obs, &view->alpha, &view->ratio,
                                     &view->min_size, &view->tolerance, &self->random))
        goto failed;
    self->mapping = Py_NewRef(mapping);
    self->forks = fork_count;
    view->writable = mapping->writable;
    view->prioritized = view->alpha >= 0;
    view->field_count = (size_t)PyTuple_GET_SIZE(fields);
    view->fields = PyMem_Calloc(view->field_count, sizeof(sr_field));
    self->leaves = PyMem_Calloc(view->field_count, sizeof(Leaf));
    if (!view->fields || !self->leaves) {
        PyErr_NoMemory();
        goto failed;
    }
    for (size_t f = 0; f < view->field_count; f++)
        if (!read_field(self, f, PyTuple_GET_ITEM(fields, f))) goto failed;
    if (!(size = sr_lay_out(view, NULL)) || offset % SR_APART || offset > mapping->size ||
        size > mapping->size - offset || !sr_fields_fit(view))
        goto failed;
    sr_lay_out(view, mapping->base + offset);
    return (PyObject *)self;
failed:
    if (!PyErr_Occurred()) PyErr_SetString(FormatError, "the ring does not fit its segment");
    Py_DECREF(self);
    return NULL;
}

static void ring_dealloc(Ring *self) {
    for (size_t f = 0; self->leaves && f < self->view.field_count; f++)
        Py_XDECREF(self->leaves[f].dtype);
    PyMem_Free(self->leaves);
    PyMem_Free(self->view.fields);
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

static PyObject *ring_held(Ring *self, PyObject *Py_UNUSED(none)) {
    return ring_is_open(self) ? PyLong_FromLongLong(sr_counts(&self->view).held) : NULL;
}

static PyObject *ring_counters(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    const sr_ring *view = &self->view;
    sr_control *control = view->control;
    sr_totals totals = sr_counts(view); /* before the head, which is then above all of them */
#define COUNTER(name) #name, (long long)atomic_load(&control->name)
    return Py_BuildValue("{sLsLsLsLsLsLsLsLsLsLsLsL}", "added", totals.added, "evicted",
                         totals.evicted, "held", totals.held, "head", sr_head(view), "origin",
                         view->origin, COUNTER(inserted), COUNTER(charged), COUNTER(sampled),
                         COUNTER(updated), COUNTER(dropped), COUNTER(slots_used),
                         COUNTER(lossless));
}

static PyObject *ring_links(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    sr_links links = sr_count_links(&self->view);
    return Py_BuildValue("LL", (long long)links.joined, (long long)links.broken);
}

static PyObject *ring_links_in_doubt(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    return PyBool_FromLong(sr_load(&self->view.control->links_in_doubt, relaxed));
}

static PyObject *ring_masses(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    return Py_BuildValue("dd", self->view.prioritized ? sr_total_mass(&self->view) : 0,
                         (double)sr_largest_mass(&self->view));
}

static PyObject *ring_may_add(Ring *self, PyObject *Py_UNUSED(none)) {
    return ring_is_open(self) ? PyBool_FromLong(sr_may_add(&self->view)) : NULL;
}

static PyObject *ring_admit(Ring *self, PyObject *rows) {
    long long count = PyLong_AsLongLong(rows);
    if (PyErr_Occurred() || !ring_is_writable(self)) return NULL;
    return PyBool_FromLong(sr_admit(&self->view, count));
}

static PyObject *ring_charge(Ring *self, PyObject *rows) {
    long long count = PyLong_AsLongLong(rows);
    if (PyErr_Occurred() || !ring_is_writable(self)) return NULL;
    if (self->view.ratio > 0) sr_add(&self->view.control->charged, count);
    Py_RETURN_NONE;
}

static sr_slot *slot_at(Ring *self, Py_ssize_t index) {
    if (PyErr_Occurred() || !ring_is_open(self)) return NULL;
    if ((size_t)index < self->view.slot_count + SR_READER_SLOTS) return &self->view.slots[index];
    return (sr_slot *)PyErr_Format(PyExc_IndexError, "no slot %zd", index);
}

static PyObject *ring_count_sampled(Ring *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected rows and a slot");
    long long rows = PyLong_AsLongLong(args[0]);
    Py_ssize_t index = PyLong_AsSsize_t(args[1]);
    sr_slot *slot = slot_at(self, index < 0 ? 0 : index);
    if (!slot || !ring_is_writable(self)) return NULL;
    sr_add(&self->view.control->sampled, rows);
    if (index >= 0) sr_add(&slot->count, rows);
    Py_RETURN_NONE;
}

static PyObject *ring_slot(Ring *self, PyObject *index) {
    sr_slot *slot = slot_at(self, PyLong_AsSsize_t(index));
    return slot ? Py_BuildValue("iiL", atomic_load(&slot->pid), atomic_load(&slot->waiting),
                                (long long)atomic_load(&slot->count))
                : NULL;
}

static PyObject *ring_writer_pids(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    size_t used = atomic_load(&self->view.control->slots_used);
    PyObject *pids = new_ids(used < self->view.slot_count ? used : self->view.slot_count);
    for (size_t s = 0; pids && s < SIZE(pids); s++)
        ((int64_t *)DATA(pids))[s] = atomic_load(&self->view.slots[s].pid);
    return pids;
}

/* It works for as long as the memory is mapped, so that a slot that outlasts `close` can be freed.
 */
static PyObject *ring_label(Ring *self, PyObject *args) {
    size_t index;
    int pid, waiting;
    if (!PyArg_ParseTuple(args, "nii", &index, &pid, &waiting)) return NULL;
    if (self->mapping && self->view.writable && index < self->view.slot_count + SR_READER_SLOTS) {
        atomic_store(&self->view.slots[index].waiting, waiting);
        atomic_store(&self->view.slots[index].pid, pid);
    }
    Py_RETURN_NONE;
}

static PyObject *ring_recover(Ring *self, PyObject *index) {
    sr_slot *slot = slot_at(self, PyLong_AsSsize_t(index));
    if (!slot || !ring_is_writable(self)) return NULL;
    sr_recover(&self->view, (size_t)(slot - self->view.slots));
    Py_RETURN_NONE;
}

static PyObject *ring_resum(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    if (self->view.writable) WITH_RING(self, true, sr_tree_rebuild(&self->view));
    Py_RETURN_NONE;
}

static PyObject *ring_activate_seat(Ring *self, PyObject *args) {
    unsigned seat;
    if (!PyArg_ParseTuple(args, "I", &seat) || !ring_is_writable(self)) return NULL;
    WITH_RING(self, true, sr_activate_seat(&self->view, seat % SR_LOSSLESS_SEATS));
    Py_RETURN_NONE;
}

static PyObject *ring_release_seat(Ring *self, PyObject *args) {
    unsigned seat;
    long long word;
    if (!PyArg_ParseTuple(args, "IL", &seat, &word) || !ring_is_writable(self)) return NULL;
    return PyBool_FromLong(sr_release_seat(&self->view, seat % SR_LOSSLESS_SEATS, (uint64_t)word));
}

static PyObject *ring_closed(Ring *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(self->closed);
}

static PyObject *ring_next_seed(Ring *self, PyObject *Py_UNUSED(none)) {
    return PyLong_FromUnsignedLongLong(ring_seed(self));
}

#define RING_METHOD(name, flags) METHOD(#name, ring_##name, flags)
static PyMethodDef methods[] = {RING_METHOD(close, METH_NOARGS),
                                RING_METHOD(keep_mapped, METH_O),
                                RING_METHOD(held, METH_NOARGS),
                                RING_METHOD(counters, METH_NOARGS),
                                RING_METHOD(links, METH_NOARGS),
                                RING_METHOD(links_in_doubt, METH_NOARGS),
                                RING_METHOD(masses, METH_NOARGS),
                                RING_METHOD(next_seed, METH_NOARGS),
                                RING_METHOD(may_add, METH_NOARGS),
                                RING_METHOD(admit, METH_O),
                                RING_METHOD(charge, METH_O),
                                RING_METHOD(count_sampled, METH_FASTCALL),
                                RING_METHOD(slot, METH_O),
                                RING_METHOD(label, METH_VARARGS),
                                RING_METHOD(recover, METH_O),
                                RING_METHOD(activate_seat, METH_VARARGS),
                                RING_METHOD(release_seat, METH_VARARGS),
                                RING_METHOD(request, METH_FASTCALL),
                                RING_METHOD(update, METH_FASTCALL),
                                RING_METHOD(read, METH_VARARGS),
                                RING_METHOD(holds, METH_VARARGS),
                                RING_METHOD(episode_ends, METH_VARARGS),
                                RING_METHOD(trace, METH_VARARGS),
                                RING_METHOD(later, METH_VARARGS),
                                RING_METHOD(sweep, METH_VARARGS),
                                RING_METHOD(runs, METH_VARARGS),
                                RING_METHOD(count_held, METH_VARARGS),
                                RING_METHOD(writer_pids, METH_NOARGS),
                                RING_METHOD(mark_seen, METH_VARARGS),
                                RING_METHOD(dump, METH_VARARGS),
                                RING_METHOD(begin_restore, METH_VARARGS),
                                RING_METHOD(restore, METH_VARARGS),
                                RING_METHOD(finish_restore, METH_VARARGS),
                                RING_METHOD(resum, METH_NOARGS),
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
