/* The ring's methods for saving and loading. */
#include "bindings.h"

#include "../table/counts.h"
#include "../table/records.h"
#include "../table/tree.h"

typedef struct {
    sr_packing packing;
    sr_entry *entries;
    char *records;
    size_t count, start;
} chunk;

static bool parse_chunk(Ring *self, PyObject *args, chunk *out) {
    PyArrayObject *pieces, *entries, *records;
    sr_packing *packing = &out->packing;
    out->start = 0;
    if (!PyArg_ParseTuple(args, "(O&nLLb)O&O&|n", ids_argument, &pieces, &packing->record_size,
                          &packing->draws, &packing->seen, &packing->groups, memory_argument,
                          &entries, memory_argument, &records, &out->start) ||
        !ring_is_open(self))
        return false;
    packing->pieces = DATA(pieces);
    packing->piece_count = SIZE(pieces) / 3;
    out->entries = DATA(entries);
    out->records = DATA(records);
    out->count = (size_t)PyArray_NBYTES(entries) / sizeof(sr_entry);
    size_t capacity = (size_t)self->view.capacity, record_size = packing->record_size;
    if (record_size && out->count <= (size_t)PyArray_NBYTES(records) / record_size &&
        out->start <= capacity && sr_packing_fits(&self->view, &out->packing))
        return true;
    return PyErr_Format(FormatError, "the records do not fit the ring");
}

static PyObject *ring_dump(Ring *self, PyObject *args) {
    chunk c;
    if (!parse_chunk(self, args, &c)) return NULL;
    size_t stop = c.start + c.count, count;
    if (stop > (size_t)self->view.capacity) stop = (size_t)self->view.capacity;
    WITH_RING(self, true,
              count = sr_dump(&self->view, &c.packing, c.start, stop, c.entries, c.records));
    return PyLong_FromSize_t(count);
}

static PyObject *ring_begin_restore(Ring *self, PyObject *args) {
    long long origin, head;
    if (!PyArg_ParseTuple(args, "LL", &origin, &head) || !ring_is_writable(self)) return NULL;
    self->view.origin = self->view.control->origin = origin;
    atomic_store(&self->view.control->head, head);
    Py_RETURN_NONE;
}

static PyObject *ring_restore(Ring *self, PyObject *args) {
    chunk c;
    if (!parse_chunk(self, args, &c) || !ring_is_writable(self)) return NULL;
    WITH_RING(self, true, sr_restore(&self->view, &c.packing, c.entries, c.records, c.count));
    Py_RETURN_NONE;
}

static PyObject *ring_finish_restore(Ring *self, PyObject *args) {
    long long added, inserted, charged, sampled, updated, dropped, joined, broken, offered, held;
    float largest;
    if (!PyArg_ParseTuple(args, "LLLLLLLLLf", &added, &inserted, &charged, &sampled, &updated,
                          &dropped, &joined, &broken, &offered, &largest) ||
        !ring_is_writable(self))
        return NULL;
    sr_control *control = self->view.control;
    WITH_RING(self, true, {
        held = sr_finish_restore(&self->view);
        if (added < held) added = held;
        self->view.slots[0].count = added;
        self->view.slots[0].evicted = added - held;
        sr_note_links(&self->view, &self->view.slots[0], (sr_links){joined, broken});
        control->slots_used = 1;
        control->inserted = inserted >= 0                ? inserted
                            : held < self->view.min_size ? held
                                                         : self->view.min_size;
        control->charged = charged;
        control->offered = offered;
        control->sampled = sampled;
        control->updated = updated;
        control->dropped = dropped;
        sr_note_mass(&self->view, largest);
    });
    Py_RETURN_NONE;
}

PyMethodDef checkpoint_methods[] = {RING_METHOD(dump, METH_VARARGS),
                                    RING_METHOD(begin_restore, METH_VARARGS),
                                    RING_METHOD(restore, METH_VARARGS),
                                    RING_METHOD(finish_restore, METH_VARARGS),
                                    {0}};
