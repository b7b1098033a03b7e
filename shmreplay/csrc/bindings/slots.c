/* The ring's methods for slots, and for the seats of cursors and updaters. */
#include "bindings.h"

#include "../table/claim.h"
#include "../table/cursor.h"
#include "../table/events.h"
#include "../table/units.h"

static sr_slot *slot_at(Ring *self, Py_ssize_t index) {
    if (PyErr_Occurred() || !ring_is_open(self)) return NULL;
    if ((size_t)index < self->view.slot_count + SR_READER_SLOTS) return &self->view.slots[index];
    return (sr_slot *)PyErr_Format(PyExc_IndexError, "no slot %zd", index);
}

static PyObject *ring_slot(Ring *self, PyObject *index) {
    sr_slot *slot = slot_at(self, PyLong_AsSsize_t(index));
    return slot ? Py_BuildValue("iiL", atomic_load(&slot->pid), atomic_load(&slot->waiting),
                                (long long)atomic_load(&slot->count))
                : NULL;
}

static PyObject *ring_in_the_way(Ring *self, PyObject *index) {
    sr_slot *slot = slot_at(self, PyLong_AsSsize_t(index));
    return slot ? PyLong_FromLongLong((atomic_load(&slot->in_the_way) & SR_ID_BITS) - 1) : NULL;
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

static PyObject *ring_wipe_seat(Ring *self, PyObject *args) {
    unsigned seat;
    if (!PyArg_ParseTuple(args, "I", &seat) || !ring_is_writable(self)) return NULL;
    WITH_RING(self, true, sr_wipe_seat(&self->view, seat % SR_LOSSLESS_SEATS));
    Py_RETURN_NONE;
}

static PyObject *ring_activate_seat(Ring *self, PyObject *args) {
    unsigned seat;
    if (!PyArg_ParseTuple(args, "I", &seat) || !ring_is_writable(self)) return NULL;
    sr_activate_seat(&self->view, seat % SR_LOSSLESS_SEATS);
    Py_RETURN_NONE;
}

static PyObject *ring_count_unseen(Ring *self, PyObject *args) {
    unsigned seat;
    size_t count;
    if (!PyArg_ParseTuple(args, "I", &seat) || !ring_is_open(self)) return NULL;
    WITH_RING(self, self->view.capacity >= MANY_IDS,
              count = sr_count_unseen(&self->view, seat % SR_LOSSLESS_SEATS));
    return PyLong_FromSize_t(count);
}

static PyObject *ring_mark_seen(Ring *self, PyObject *args) {
    unsigned seat;
    PyObject *ids;
    if (!PyArg_ParseTuple(args, "IO&", &seat, ids_argument, &ids) || !ring_is_writable(self))
        return NULL;
    const int64_t *id = DATA(ids);
    for (size_t i = 0; i < SIZE(ids); i++)
        sr_mark_seen(sr_record_of(&self->view, id[i]), id[i],
                     sr_seen_bit(seat % SR_LOSSLESS_SEATS));
    sr_notify(&self->view.control->events[SR_ROOM_FREED]);
    Py_RETURN_NONE;
}

static PyObject *ring_release_seat(Ring *self, PyObject *args) {
    unsigned seat;
    long long word;
    if (!PyArg_ParseTuple(args, "IL", &seat, &word) || !ring_is_writable(self)) return NULL;
    return PyBool_FromLong(sr_release_seat(&self->view, seat % SR_LOSSLESS_SEATS, (uint64_t)word));
}

static PyObject *ring_new_holder(Ring *self, PyObject *seat) {
    size_t number = PyLong_AsSize_t(seat);
    if (PyErr_Occurred() || !ring_is_writable(self)) return NULL;
    if (!self->view.unit_count || number >= SR_UPDATER_SEATS)
        return PyErr_Format(PyExc_IndexError, "no such seat");
    return PyLong_FromUnsignedLongLong(sr_new_holder(&self->view, number));
}

PyMethodDef slot_methods[] = {RING_METHOD(slot, METH_O),
                              RING_METHOD(in_the_way, METH_O),
                              RING_METHOD(writer_pids, METH_NOARGS),
                              RING_METHOD(label, METH_VARARGS),
                              RING_METHOD(recover, METH_O),
                              RING_METHOD(wipe_seat, METH_VARARGS),
                              RING_METHOD(activate_seat, METH_VARARGS),
                              RING_METHOD(count_unseen, METH_VARARGS),
                              RING_METHOD(mark_seen, METH_VARARGS),
                              RING_METHOD(release_seat, METH_VARARGS),
                              RING_METHOD(new_holder, METH_O),
                              {0}};
