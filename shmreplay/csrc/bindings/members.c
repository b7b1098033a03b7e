/* The ring's methods for acknowledging groups. Each takes a member first: see take_member. */
#include "bindings.h"

bool take_member(Ring *ring, PyObject *description, sr_member *member) {
    size_t index;
    if (!PyArg_ParseTuple(description, "nII", &index, &member->seat, &member->number)) return false;
    if (index >= ring->view.ack_group_count || member->seat >= SR_LOSSLESS_SEATS ||
        member->number > SR_RETURNED)
        return PyErr_Format(FormatError, "the segment is damaged: it has no such group");
    member->group = sr_ack_group_at(&ring->view, index);
    return true;
}

static bool is_large(const Ring *self) { return self->view.capacity >= 16 * MANY_IDS; }

static PyObject *ring_acknowledge(Ring *self, PyObject *args) {
    PyObject *description, *ids;
    sr_member member;
    if (!PyArg_ParseTuple(args, "O!O&", &PyTuple_Type, &description, ids_argument, &ids) ||
        !ring_is_writable(self) || !take_member(self, description, &member))
        return NULL;
    size_t count = SIZE(ids);
    PyObject *done = PyArray_SimpleNew(1, &(npy_intp){count}, NPY_BOOL);
    if (done)
        WITH_RING(self, count >= MANY_IDS,
                  sr_acknowledge(&self->view, member, DATA(ids), DATA(done), count));
    return done;
}

static PyObject *ring_give_back_all(Ring *self, PyObject *description) {
    sr_member member;
    if (!ring_is_writable(self) || !take_member(self, description, &member)) return NULL;
    WITH_RING(self, is_large(self), sr_give_back_all(&self->view, member));
    Py_RETURN_NONE;
}

static PyObject *ring_times_returned(Ring *self, PyObject *description) {
    sr_member member;
    if (!ring_is_open(self) || !take_member(self, description, &member)) return NULL;
    return PyLong_FromLongLong(sr_times_returned(member));
}

static PyObject *ring_returned_rows(Ring *self, PyObject *description) {
    sr_member member;
    if (!take_member(self, description, &member)) return NULL;
    member.number = SR_RETURNED;
    for (size_t room = 1024, count;; room = 2 * count) {
        PyObject *ids = ring_is_open(self) ? new_ids(room) : NULL;
        if (!ids) return NULL;
        WITH_RING(self, is_large(self),
                  count = sr_list_owned(&self->view, member, DATA(ids), room));
        if (count <= room) return first_ids(ids, count);
        Py_DECREF(ids);
    }
}

static PyObject *ring_count_owned(Ring *self, PyObject *description) {
    sr_member anyone;
    if (!ring_is_open(self) || !take_member(self, description, &anyone)) return NULL;
    PyObject *counts = PyArray_ZEROS(1, &(npy_intp){SR_RETURNED + 1}, NPY_INT64, false);
    if (counts) WITH_RING(self, is_large(self), sr_count_owned(&self->view, anyone, DATA(counts)));
    return counts;
}

PyMethodDef member_methods[] = {
    RING_METHOD(acknowledge, METH_VARARGS), RING_METHOD(give_back_all, METH_O),
    RING_METHOD(times_returned, METH_O),    RING_METHOD(returned_rows, METH_O),
    RING_METHOD(count_owned, METH_O),       {0}};
