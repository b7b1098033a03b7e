/* The Batcher type: what a channel's server does between two calls of its function.
 *
 * One thread uses it, and that thread holds the server's seat until it has finished. It keeps the
 * memory mapped, so closing the handle meanwhile does no harm. */
#include "channel.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD
    Mailboxes *mailboxes;
    PyObject *mapping;
    unsigned seat;
    size_t most_rows, next; /* `next` is the mailbox to look at first */
    int64_t max_wait;       /* microseconds */
    int64_t batch_due;      /* when the calls that it has seen must be served; 0 with none */
    sr_call *calls;         /* of the batch that it has taken */
    size_t count;
    Py_ssize_t rows;
    char waited_in_vain;
} Batcher;

static PyObject *batcher_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Mailboxes *mailboxes;
    unsigned seat;
    size_t most_rows;
    double max_wait;
    if (!PyArg_ParseTuple(args, "O!Ind", &MailboxesType, &mailboxes, &seat, &most_rows,
                          &max_wait) ||
        !mailboxes_are_open(mailboxes))
        return NULL;
    Batcher *self = (Batcher *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->mailboxes = (Mailboxes *)Py_NewRef(mailboxes);
    self->mapping = Py_NewRef(mailboxes->mapping);
    self->seat = seat % SR_SERVERS;
    self->most_rows = most_rows;
    self->max_wait = microseconds_in(max_wait);
    if (!(self->calls = PyMem_Calloc(mailboxes->view.clients, sizeof(sr_call)))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    sr_take_over_seat(&mailboxes->view, self->seat);
    return (PyObject *)self;
}

static void batcher_dealloc(Batcher *self) {
    PyMem_Free(self->calls);
    Py_XDECREF(self->mailboxes);
    Py_XDECREF(self->mapping);
    Py_TYPE(self)->tp_free(self);
}

static bool batch_is_due(Batcher *self, int64_t now) {
    sr_backlog backlog = sr_look_at_calls(&self->mailboxes->view);
    if (!backlog.rows) {
        self->batch_due = 0;
        return false;
    }
    if (!self->max_wait || backlog.all_are_waiting || backlog.rows >= self->most_rows) return true;
    if (!self->batch_due) self->batch_due = now + self->max_wait;
    self->waited_in_vain = now >= self->batch_due;
    return self->waited_in_vain;
}

/* It takes no call while it waits for more, so that it holds none if it is stopped meanwhile. */
static bool wait_for_batch(Batcher *self, int64_t microseconds) {
    sr_event *posted = &self->mailboxes->view.control->posted;
    int64_t now = sr_microseconds(), end = now + microseconds;
    for (; !batch_is_due(self, now); now = sr_microseconds()) {
        if (now >= end) return false;
        uint64_t ticket = sr_prepare_wait(posted, 0);
        if (batch_is_due(self, now)) break;
        int64_t until = self->batch_due && self->batch_due < end ? self->batch_due : end;
        sr_await(posted, ticket, until - now);
    }
    return true;
}

/* Leaves out the calls that have been given up. Returns the rows of the others. */
static size_t read_requests(Batcher *self, char *const *columns) {
    size_t kept = 0, filled = 0;
    for (size_t i = 0; i < self->count; i++) {
        sr_call call = self->calls[i];
        call.first = filled;
        if (!sr_read_request(&self->mailboxes->view, &call, columns)) continue;
        self->calls[kept++] = call;
        filled += call.rows;
    }
    self->count = kept;
    return filled;
}

static PyObject *make_batch(Batcher *self) {
    const Form *form = &self->mailboxes->request;
    const sr_call *last = &self->calls[self->count - 1];
    size_t room = last->first + last->rows;
    Columns columns = {0};
    bool ok = new_columns(form, (npy_intp)room, &columns);
    if (ok) self->rows = (Py_ssize_t)read_requests(self, columns.data);
    for (size_t f = 0; ok && (size_t)self->rows < room && f < form->count; f++) {
        Py_SETREF(columns.arrays[f], PySequence_GetSlice(columns.arrays[f], 0, self->rows));
        ok = columns.arrays[f];
    }
    PyObject *batch = NULL;
    if (ok)
        batch = self->rows ? nest(form->template, columns.arrays, form->count) : Py_NewRef(Py_None);
    free_columns(&columns);
    return batch;
}

static PyObject *batcher_take(Batcher *self, PyObject *argument) {
    double seconds = PyFloat_AsDouble(argument);
    if (PyErr_Occurred()) return NULL;
    self->count = 0;
    self->waited_in_vain = false;
    bool is_due;
    Py_BEGIN_ALLOW_THREADS
    is_due = wait_for_batch(self, microseconds_in(seconds));
    Py_END_ALLOW_THREADS
    if (!is_due) Py_RETURN_NONE;
    self->batch_due = 0;
    self->count = sr_take_calls(&self->mailboxes->view, self->seat, &self->next, self->most_rows,
                                self->calls);
    return self->count ? make_batch(self) : Py_NewRef(Py_None);
}

/* Before the answers, so that a client who has its answer finds it counted. */
static void count_batch(Batcher *self, bool failed) {
    sr_server_counts *counts = &self->mailboxes->view.control->servers[self->seat];
    sr_add(&counts->batches, 1);
    sr_add(&counts->calls, (int64_t)self->count);
    sr_add(&counts->rows, self->rows);
    if (failed) sr_add(&counts->failed, (int64_t)self->count);
}

static PyObject *batcher_reply(Batcher *self, PyObject *value) {
    Columns columns = {0};
    npy_intp rows = self->rows;
    bool fits = take_columns(&self->mailboxes->reply, value, &rows, &columns);
    if (fits) {
        count_batch(self, false);
        /* Without the GIL, which a woken client of this process wants at once. */
        Py_BEGIN_ALLOW_THREADS
        for (size_t i = 0; i < self->count; i++)
            sr_reply(&self->mailboxes->view, &self->calls[i], columns.data);
        Py_END_ALLOW_THREADS
        self->count = 0;
    }
    free_columns(&columns);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(fits);
}

static PyObject *batcher_fail(Batcher *self, PyObject *args) {
    const char *message;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &message, &size)) return NULL;
    count_batch(self, true);
    for (size_t i = 0; i < self->count; i++)
        sr_fail(&self->mailboxes->view, &self->calls[i], message, (size_t)size);
    self->count = 0;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {METHOD("take", batcher_take, METH_O),
                                METHOD("reply", batcher_reply, METH_O),
                                METHOD("fail", batcher_fail, METH_VARARGS),
                                {0}};
static PyMemberDef members[] = {
    {"rows", T_PYSSIZET, offsetof(Batcher, rows), READONLY, NULL},
    {"waited_in_vain", T_BOOL, offsetof(Batcher, waited_in_vain), READONLY, NULL},
    {0}};

PyTypeObject BatcherType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Batcher",
    .tp_basicsize = sizeof(Batcher),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = batcher_new,
    .tp_dealloc = (destructor)batcher_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
