/* The ring's methods for saving and loading. */
#include "bindings.h"

#include "../table/counts.h"
#include "../table/records.h"
#include "../table/tree.h"
#include "../table/vacancy.h"

/* Takes a packing, entries, records and values, and for a dump the first position. */
static bool parse_chunk(Ring *self, PyObject *args, sr_packing *packing, sr_chunk *chunk,
                        size_t *start) {
    PyArrayObject *pieces, *entries, *records, *values;
    if (!PyArg_ParseTuple(args, "(O&nLLbn)O&O&O&|n", ids_argument, &pieces, &packing->record_size,
                          &packing->draws, &packing->seen, &packing->groups, &packing->extent,
                          memory_argument, &entries, memory_argument, &records, memory_argument,
                          &values, start) ||
        !ring_is_open(self))
        return false;
    packing->pieces = DATA(pieces);
    packing->piece_count = SIZE(pieces) / 3;
    *chunk = (sr_chunk){DATA(entries),
                        DATA(records),
                        DATA(values),
                        (size_t)PyArray_NBYTES(entries) / sizeof(sr_entry),
                        0,
                        (size_t)PyArray_NBYTES(values)};
    if (packing->record_size &&
        chunk->count <= (size_t)PyArray_NBYTES(records) / packing->record_size &&
        *start <= (size_t)self->view.capacity && sr_packing_fits(&self->view, packing))
        return true;
    return PyErr_Format(FormatError, "the records do not fit the ring");
}

static PyObject *ring_dump(Ring *self, PyObject *args) {
    sr_packing packing;
    sr_chunk chunk;
    size_t start = 0, lacking, capacity = (size_t)self->view.capacity;
    if (!parse_chunk(self, args, &packing, &chunk, &start)) return NULL;
    size_t stop = chunk.count < capacity - start ? start + chunk.count : capacity;
    chunk.count = 0;
    WITH_RING(self, true, stop = sr_dump(&self->view, &packing, start, stop, &chunk, &lacking));
    return Py_BuildValue("nnnn", chunk.count, chunk.value_bytes, stop, lacking);
}

static PyObject *ring_record_ranges(Ring *self, PyObject *Py_UNUSED(none)) {
    PyObject *ranges = ring_is_open(self) ? PyList_New(0) : NULL;
    if (!ranges) return NULL;
    sr_scan scan;
    ring_enter(self);
    WITH_RING(self, self->view.stack, scan = sr_scan_records(&self->view));
    while (ranges && sr_scan_next(&self->view, &scan)) {
        PyObject *range = Py_BuildValue("nn", scan.start, scan.stop);
        if (!range || PyList_Append(ranges, range)) Py_CLEAR(ranges);
        Py_XDECREF(range);
    }
    ring_leave(self);
    return ranges;
}

static PyObject *ring_begin_restore(Ring *self, PyObject *args) {
    long long origin, head, heap_head = 0;
    if (!PyArg_ParseTuple(args, "LL|L", &origin, &head, &heap_head) || !ring_is_writable(self))
        return NULL;
    self->view.origin = self->view.control->origin = origin;
    atomic_store(&self->view.control->head, head);
    atomic_store(&self->view.control->heap_head, heap_head);
    Py_RETURN_NONE;
}

static PyObject *ring_restore(Ring *self, PyObject *args) {
    sr_packing packing;
    sr_chunk chunk;
    bool whole;
    if (!parse_chunk(self, args, &packing, &chunk, &(size_t){0}) || !ring_is_writable(self))
        return NULL;
    WITH_RING(self, true, whole = sr_restore(&self->view, &packing, &chunk));
    return PyBool_FromLong(whole);
}

static PyObject *ring_link_restored(Ring *self, PyObject *args) {
    size_t start, stop;
    long long held;
    if (!PyArg_ParseTuple(args, "nn", &start, &stop) || !ring_is_writable(self)) return NULL;
    WITH_RING(self, true, held = sr_link_restored(&self->view, start, stop));
    return PyLong_FromLongLong(held);
}

static PyObject *ring_finish_restore(Ring *self, PyObject *args) {
    long long added, inserted, charged, sampled, updated, dropped, joined, broken, offered, held;
    float largest;
    if (!PyArg_ParseTuple(args, "LLLLLLLLLLf", &held, &added, &inserted, &charged, &sampled,
                          &updated, &dropped, &joined, &broken, &offered, &largest) ||
        !ring_is_writable(self))
        return NULL;
    sr_control *control = self->view.control;
    WITH_RING(self, true, {
        sr_tree_rebuild(&self->view);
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
                                    RING_METHOD(record_ranges, METH_NOARGS),
                                    RING_METHOD(begin_restore, METH_VARARGS),
                                    RING_METHOD(restore, METH_VARARGS),
                                    RING_METHOD(link_restored, METH_VARARGS),
                                    RING_METHOD(finish_restore, METH_VARARGS),
                                    {0}};
