/* The Mailboxes type: a process's view of a channel, and what a client does with it. */
#include "channel.h"

static bool read_form(PyObject *template, PyObject *leaves, Form *form, sr_message *message) {
    form->template = Py_NewRef(template);
    size_t count = (size_t)PyTuple_GET_SIZE(leaves);
    form->leaves = PyMem_Calloc(count, sizeof(Leaf));
    message->sizes = PyMem_Calloc(count, sizeof(size_t));
    if (!form->leaves || !message->sizes) return PyErr_NoMemory();
    form->count = message->count = count;
    for (size_t f = 0; f < count; f++) {
        PyObject *dtype, *shape;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(leaves, f), "O!O!", &PyArrayDescr_Type, &dtype,
                              &PyTuple_Type, &shape) ||
            !read_leaf(dtype, shape, &form->leaves[f], &message->sizes[f]))
            return false;
    }
    return (form->nodes = compile_template(template, count));
}

static void free_form(Form *form, sr_message *message) {
    for (size_t f = 0; f < form->count; f++) Py_XDECREF(form->leaves[f].dtype);
    PyMem_Free(form->leaves);
    PyMem_Free(form->nodes);
    PyMem_Free(message->sizes);
    Py_XDECREF(form->template);
}

static PyObject *mailboxes_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Mailboxes *self = (Mailboxes *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    sr_channel *view = &self->view;
    PyObject *request, *request_leaves, *reply, *reply_leaves;
    self->closed = true;
    if (PyArg_ParseTuple(args, "nn(OO!)(OO!)", &view->clients, &view->max_rows, &request,
                         &PyTuple_Type, &request_leaves, &reply, &PyTuple_Type, &reply_leaves) &&
        read_form(request, request_leaves, &self->request, &view->request) &&
        read_form(reply, reply_leaves, &self->reply, &view->reply) &&
        (self->nbytes = sr_measure_channel(view)))
        return (PyObject *)self;
    if (!PyErr_Occurred()) PyErr_SetString(InputError, "the channel would be too large");
    Py_DECREF(self);
    return NULL;
}

static void mailboxes_dealloc(Mailboxes *self) {
    free_form(&self->request, &self->view.request);
    free_form(&self->reply, &self->view.reply);
    Py_XDECREF(self->mapping);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *mailboxes_open(Mailboxes *self, PyObject *args) {
    Mapping *mapping;
    size_t offset;
    if (!PyArg_ParseTuple(args, "O!n", &MappingType, &mapping, &offset)) return NULL;
    if (self->view.control || offset % SR_APART ||
        !sr_within(offset, self->nbytes, 0, mapping->size))
        return PyErr_Format(FormatError, "the channel does not fit its segment");
    self->mapping = (Mapping *)Py_NewRef(mapping);
    sr_map_channel(&self->view, mapping->base + offset);
    self->closed = false;
    Py_RETURN_NONE;
}

static PyObject *mailboxes_close(Mailboxes *self, PyObject *Py_UNUSED(none)) {
    self->closed = true;
    Py_CLEAR(self->mapping);
    Py_RETURN_NONE;
}

bool mailboxes_are_open(Mailboxes *self) {
    if (self->closed) return PyErr_Format(ClosedError, "this channel handle is closed");
    return self->mapping->writable || PyErr_Format(InputError, "this handle is read-only");
}

static bool allocate_columns(const Form *form, Columns *columns) {
    columns->arrays = PyMem_Calloc(2 * form->count, sizeof(void *));
    if (!columns->arrays) return PyErr_NoMemory();
    columns->data = (char **)(columns->arrays + form->count);
    columns->count = form->count;
    return true;
}

bool take_columns(const Form *form, PyObject *value, npy_intp *rows, Columns *columns) {
    if (!allocate_columns(form, columns) || !flatten(form->nodes, value, columns->arrays))
        return false;
    for (size_t f = 0; f < form->count; f++) {
        PyObject **array = &columns->arrays[f];
        if (!*array || !PyArray_CheckExact(*array) || !PyArray_NDIM((PyArrayObject *)*array))
            return false;
        if (*rows < 0) *rows = PyArray_DIM((PyArrayObject *)*array, 0);
        if (!take_value(array, &form->leaves[f], *rows, NULL, &columns->data[f])) return false;
    }
    return true;
}

bool new_columns(const Form *form, npy_intp rows, Columns *columns) {
    if (!allocate_columns(form, columns)) return false;
    for (size_t f = 0; f < form->count; f++) {
        if (!(columns->arrays[f] = new_array(&form->leaves[f], 1, &rows))) return false;
        columns->data[f] = DATA(columns->arrays[f]);
    }
    return true;
}

void free_columns(Columns *columns) {
    for (size_t f = 0; f < columns->count; f++) Py_XDECREF(columns->arrays[f]);
    PyMem_Free(columns->arrays);
}

static bool is_usable(Mailboxes *self, size_t client) {
    if (PyErr_Occurred() || !mailboxes_are_open(self)) return false;
    return client < self->view.clients || PyErr_Format(PyExc_IndexError, "no such mailbox");
}

static PyObject *mailboxes_post(Mailboxes *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected a mailbox and rows");
    size_t client = PyLong_AsSize_t(args[0]);
    Columns columns = {0};
    npy_intp rows = -1;
    PyObject *result = NULL;
    bool fits = take_columns(&self->request, args[1], &rows, &columns) && rows >= 1 &&
                (size_t)rows <= self->view.max_rows;
    if (is_usable(self, client)) {
        unsigned long long number = fits ? sr_post(&self->view, client, columns.data, rows) : 0;
        result = fits ? Py_BuildValue("Kn", number, rows) : Py_NewRef(Py_None);
    }
    free_columns(&columns);
    return result;
}

static bool is_pending(uint64_t word) {
    return sr_call_state(word) == SR_POSTED || sr_call_state(word) == SR_TAKEN;
}

static void sleep_until_answered(Mailboxes *self, size_t client, double seconds) {
    PyObject *mapping = Py_NewRef(self->mapping); /* another thread may close the handle */
    sr_event *answered = &sr_mailbox_of(&self->view, client)->answered;
    Py_BEGIN_ALLOW_THREADS
    uint64_t ticket = sr_prepare_wait(answered, 0);
    if (is_pending(sr_call_word(&self->view, client)))
        sr_await(answered, ticket, microseconds_in(seconds));
    Py_END_ALLOW_THREADS
    Py_DECREF(mapping);
}

static PyObject *copy_reply(Mailboxes *self, size_t client, uint64_t word, size_t rows) {
    Columns columns = {0};
    PyObject *reply = NULL;
    if (new_columns(&self->reply, (npy_intp)rows, &columns) && mailboxes_are_open(self)) {
        sr_read_reply(&self->view, client, word, columns.data, rows);
        reply = nest(self->reply.template, columns.arrays, columns.count);
    }
    free_columns(&columns);
    return reply;
}

static PyObject *mailboxes_collect(Mailboxes *self, PyObject *args) {
    size_t client, rows;
    unsigned long long number;
    double seconds;
    if (!PyArg_ParseTuple(args, "n(Kn)d", &client, &number, &rows, &seconds) ||
        !is_usable(self, client))
        return NULL;
    if (seconds > 0 && is_pending(sr_call_word(&self->view, client))) {
        sleep_until_answered(self, client, seconds);
        if (!mailboxes_are_open(self)) return NULL;
    }
    uint64_t word = sr_call_word(&self->view, client);
    if (sr_call_number(word) != number || rows > self->view.max_rows)
        return PyErr_Format(InputError,
                            "this thread made another call during this one, as a signal "
                            "handler can. A thread has one call at a time");
    if (sr_call_state(word) == SR_REPLIED) return copy_reply(self, client, word, rows);
    if (sr_call_state(word) != SR_FAILED) return PyLong_FromUnsignedLongLong(word);
    const char *message = sr_reply_area(&self->view, client, sr_call_server(word));
    return PyUnicode_DecodeUTF8(message, (Py_ssize_t)strnlen(message, SR_MESSAGE_BYTES), "replace");
}

static PyObject *mailboxes_withdraw(Mailboxes *self, PyObject *index) {
    size_t client = PyLong_AsSize_t(index);
    if (self->closed && !PyErr_Occurred()) Py_RETURN_NONE;
    if (!is_usable(self, client)) return NULL;
    sr_withdraw(&self->view, client);
    Py_RETURN_NONE;
}

static PyObject *mailboxes_post_again(Mailboxes *self, PyObject *args) {
    size_t client;
    unsigned long long word;
    if (!PyArg_ParseTuple(args, "nK", &client, &word) || !is_usable(self, client)) return NULL;
    sr_post_again(&self->view, client, word);
    Py_RETURN_NONE;
}

static PyObject *mailboxes_sizes(Mailboxes *self, PyObject *Py_UNUSED(none)) {
    return Py_BuildValue("nnn", sizeof(sr_channel_control), self->view.stride, self->nbytes);
}

static PyMethodDef methods[] = {METHOD("sizes", mailboxes_sizes, METH_NOARGS),
                                METHOD("open", mailboxes_open, METH_VARARGS),
                                METHOD("close", mailboxes_close, METH_NOARGS),
                                METHOD("post", mailboxes_post, METH_FASTCALL),
                                METHOD("collect", mailboxes_collect, METH_VARARGS),
                                METHOD("withdraw", mailboxes_withdraw, METH_O),
                                METHOD("post_again", mailboxes_post_again, METH_VARARGS),
                                {0}};

PyTypeObject MailboxesType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Mailboxes",
    .tp_basicsize = sizeof(Mailboxes),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = mailboxes_new,
    .tp_dealloc = (destructor)mailboxes_dealloc,
    .tp_methods = methods,
};
