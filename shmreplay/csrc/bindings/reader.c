/* The Reader type: the part of a cursor that must change in one step with the ring.
 *
 * Reading marks rows in shared memory, which cannot be undone. Ctrl-C can come between any call and
 * the storing of its result, so these calls return no rows. They leave them in `parts`. */
#include "batch.h"

#include <structmember.h>

#include "../table/groups.h"

#define MOST_FRESH 1024 /* ids that `read_fresh` passes in one call */

typedef struct {
    PyObject_HEAD
    Ring *ring;
    int seat;    /* or -1 */
    char shared; /* the seat is that of a group which does not acknowledge */
    char dropped;
    sr_marking marking;
    long long position, read, delivered, lowest, lost; /* _core.pyi describes these */
    PyObject *queue, *parts;
} Reader;

static int reader_init(Reader *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Ring *ring;
    int shared;
    PyObject *member;
    if (!PyArg_ParseTuple(args, "O!ipO", &RingType, &ring, &self->seat, &shared, &member))
        return -1;
    if (self->ring || self->seat >= SR_LOSSLESS_SEATS ||
        (shared && (self->seat < 0 || !ring->view.groups))) {
        PyErr_SetString(PyExc_TypeError, "bad arguments for a reader");
        return -1;
    }
    self->marking = sr_marking_for(self->seat, shared);
    if (member != Py_None && !take_member(ring, member, &self->marking.member)) return -1;
    if (!(self->parts = PyDict_New()) || !(self->queue = new_ids(0))) return -1;
    self->ring = (Ring *)Py_NewRef(ring);
    self->shared = shared && member == Py_None;
    self->lowest = SR_MAX_ID;
    return 0;
}

static void reader_dealloc(Reader *self) {
    Py_XDECREF(self->ring);
    Py_XDECREF(self->queue);
    Py_XDECREF(self->parts);
    Py_TYPE(self)->tp_free(self);
}

/* Both ways of reading take a Query and the most rows. */
static bool may_read(Reader *self, PyObject *const *args, Py_ssize_t count, size_t *most) {
    if (count != 2 || !self->ring)
        return PyErr_Format(PyExc_TypeError, "expected a query and a count");
    *most = PyLong_AsSize_t(args[1]);
    if (PyErr_Occurred()) return false;
    /* A signal handler may have closed it in the middle of this read, and given up its seat. */
    if (self->dropped) return PyErr_Format(ClosedError, "this cursor is closed");
    return self->seat < 0 ? ring_is_open(self->ring) : ring_is_writable(self->ring);
}

static size_t read_rows(Reader *self, Request *part, const int64_t *ids, size_t count) {
    const sr_ring *view = &self->ring->view;
    const sr_request *request = &part->request;
    if (self->shared)
        return sr_take_for_group(view, request, (unsigned)self->seat, ids, count, &part->filled,
                                 request->rows);
    return sr_read_next(view, request, self->marking, ids, count, &part->filled, request->rows);
}

/* Reads up to `most` of these rows into a new part. Returns how many ids it used, or -1. */
static Py_ssize_t read_part(Reader *self, PyObject *query, const int64_t *ids, size_t count,
                            size_t most) {
    size_t rows = count < most ? count : most, used;
    if (!rows) return 0;
    Request *part = request_for_ids(self->ring, query, rows);
    PyObject *key = part ? PyLong_FromLongLong(self->read) : NULL;
    /* Whatever can fail comes before the rows are marked. */
    bool ok =
        key && ring_is_open(self->ring) && !PyDict_SetItem(self->parts, key, (PyObject *)part);
    if (ok) {
        bool slow = count >= MANY_IDS || rows * part->request.reading->bytes >= LONG_COPY;
        WITH_RING(self->ring, slow, used = read_rows(self, part, ids, count));
        self->read += (long long)part->filled;
        self->lost += (long long)(used - part->filled);
        if (!part->filled) ok = !PyDict_DelItem(self->parts, key);
        else if (part->request.ids[0] < self->lowest) self->lowest = part->request.ids[0];
    }
    Py_XDECREF(key);
    Py_XDECREF(part);
    return ok ? (Py_ssize_t)used : -1;
}

static PyObject *read_fresh(Reader *self, PyObject *const *args, Py_ssize_t arg_count) {
    size_t count = 0;
    if (!may_read(self, args, arg_count, &count)) return NULL;
    int64_t position = self->position, ids[MOST_FRESH];
    long long lost = self->lost;
    if (!sr_list_fresh(&self->ring->view, self->marking, &position, MOST_FRESH, ids, &count))
        Py_RETURN_FALSE;
    if (read_part(self, args[0], ids, count, count) < 0) return NULL;
    self->position = position;
    return PyBool_FromLong(self->lost == lost);
}

static PyObject *read_queue(Reader *self, PyObject *const *args, Py_ssize_t arg_count) {
    size_t most = 0;
    PyObject *queue;
    if (!may_read(self, args, arg_count, &most)) return NULL;
    if (!ids_argument(self->queue ? self->queue : Py_None, &queue)) return NULL;
    Py_INCREF(queue);
    Py_ssize_t used = read_part(self, args[0], DATA(queue), SIZE(queue), most);
    PyObject *rest = used < 0 ? NULL : PySequence_GetSlice(queue, used, PY_SSIZE_T_MAX);
    Py_DECREF(queue);
    if (!rest) return NULL;
    Py_XSETREF(self->queue, rest);
    Py_RETURN_NONE;
}

static bool move_delivered(Reader *self, const int64_t *ids, size_t count, long long delivered) {
    if (self->dropped) return PyErr_Format(ClosedError, "this cursor is closed");
    if (self->shared && delivered != self->delivered && !self->ring->closed)
        sr_set_undelivered(&self->ring->view, (unsigned)self->seat, ids, count,
                           delivered < self->delivered);
    self->delivered = delivered;
    return true;
}

/* Takes a batch's ids, and the new value of `delivered`. */
static PyObject *set_delivered(Reader *self, PyObject *const *args, Py_ssize_t count) {
    PyObject *ids;
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected ids and a count");
    long long delivered = PyLong_AsLongLong(args[1]);
    if (PyErr_Occurred() || !ids_argument(args[0], &ids)) return NULL;
    return move_delivered(self, DATA(ids), SIZE(ids), delivered) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *deliver_part(Reader *self, PyObject *argument) {
    if (!self->ring || !Py_IS_TYPE(argument, &RequestType))
        return PyErr_Format(PyExc_TypeError, "expected a part");
    Request *part = (Request *)argument;
    PyObject *batch = unpack(part, (Py_ssize_t)part->filled);
    PyObject *key = batch ? PyLong_FromLongLong(self->delivered) : NULL;
    long long after = self->delivered + (long long)part->filled;
    if (!key || !move_delivered(self, part->request.ids, part->filled, after) ||
        PyDict_DelItem(self->parts, key))
        Py_CLEAR(batch);
    Py_XDECREF(key);
    return batch;
}

static PyObject *drop_undelivered(Reader *self, PyObject *Py_UNUSED(none)) {
    if (self->shared && !self->dropped && !self->ring->closed)
        sr_drop_undelivered(&self->ring->view, (unsigned)self->seat, self->read - self->delivered);
    self->dropped = true;
    Py_RETURN_NONE;
}

static PyObject *untaken(Reader *self, PyObject *argument) {
    PyObject *ids, *found;
    if (!self->ring) return PyErr_Format(PyExc_TypeError, "it has no ring");
    if (!ids_argument(argument, &ids) || !ring_is_open(self->ring) || !(found = new_ids(SIZE(ids))))
        return NULL;
    int64_t *from = DATA(ids), *to = DATA(found);
    size_t count = 0;
    for (size_t i = 0; i < SIZE(ids); i++)
        if (sr_is_untaken(&self->ring->view, self->marking, from[i])) to[count++] = from[i];
    return first_ids(found, count);
}

static PyObject *give_back_undelivered(Reader *self, PyObject *Py_UNUSED(none)) {
    if (!self->marking.member.group)
        return PyErr_Format(PyExc_TypeError, "it acknowledges nothing");
    if (self->dropped) Py_RETURN_NONE; /* closing has given them back */
    if (!ring_is_writable(self->ring)) return NULL;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(self->parts, &at, &key, &value);) {
        const Request *part = (Request *)value;
        long long first = PyLong_AsLongLong(key);
        size_t delivered = self->delivered > first ? (size_t)(self->delivered - first) : 0;
        if (delivered < part->filled)
            sr_give_back(&self->ring->view, self->marking.member, part->request.ids + delivered,
                         part->filled - delivered);
    }
    PyDict_Clear(self->parts);
    self->delivered = self->read;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {METHOD("untaken", untaken, METH_O),
                                METHOD("give_back_undelivered", give_back_undelivered, METH_NOARGS),
                                METHOD("read_fresh", read_fresh, METH_FASTCALL),
                                METHOD("read_queue", read_queue, METH_FASTCALL),
                                METHOD("set_delivered", set_delivered, METH_FASTCALL),
                                METHOD("deliver_part", deliver_part, METH_O),
                                METHOD("drop_undelivered", drop_undelivered, METH_NOARGS),
                                {0}};
#define MEMBER(name, type, flags)                                                                  \
    { #name, type, offsetof(Reader, name), flags, NULL }
static PyMemberDef members[] = {
    MEMBER(position, T_LONGLONG, 0),         MEMBER(queue, T_OBJECT_EX, 0),
    MEMBER(parts, T_OBJECT_EX, READONLY),    MEMBER(read, T_LONGLONG, READONLY),
    MEMBER(delivered, T_LONGLONG, READONLY), MEMBER(lowest, T_LONGLONG, READONLY),
    MEMBER(lost, T_LONGLONG, READONLY),      {0}};

PyTypeObject ReaderType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Reader",
    .tp_basicsize = sizeof(Reader),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)reader_init,
    .tp_dealloc = (destructor)reader_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
