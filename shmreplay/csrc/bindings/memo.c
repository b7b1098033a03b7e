/* The Memo type: a function that remembers its last few calls by their arguments' identity. */
#include "bindings.h"

#define CALLS 4

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *function;
    size_t next;
    /* Tuples of the arguments, their keywords or None, and the result. The keywords are a constant
     * of the caller's code, so their identity is enough too. */
    PyObject *calls[CALLS];
} Memo;

static bool never_changes(PyObject *value) {
    return value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) ||
           PyFloat_Check(value);
}

static bool remember(Memo *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                     PyObject *result) {
    for (Py_ssize_t a = 0; a < count; a++)
        if (!never_changes(args[a])) return true;
    PyObject *known = PyTuple_New(count + 2);
    if (!known) return false;
    for (Py_ssize_t a = 0; a < count; a++) PyTuple_SET_ITEM(known, a, Py_NewRef(args[a]));
    PyTuple_SET_ITEM(known, count, Py_NewRef(keywords));
    PyTuple_SET_ITEM(known, count + 1, Py_NewRef(result));
    size_t place = self->next++ % CALLS;
    Py_XSETREF(self->calls[place], known);
    return true;
}

static PyObject *memo_call(PyObject *object, PyObject *const *args, size_t flags, PyObject *names) {
    Memo *self = (Memo *)object;
    Py_ssize_t count = PyVectorcall_NARGS(flags) + (names ? PyTuple_GET_SIZE(names) : 0);
    PyObject *keywords = names ? names : Py_None;
    for (size_t i = 0; i < CALLS && self->calls[i]; i++) {
        PyObject *known = self->calls[i];
        if (PyTuple_GET_SIZE(known) == count + 2 && PyTuple_GET_ITEM(known, count) == keywords &&
            !memcmp(&PyTuple_GET_ITEM(known, 0), args, (size_t)count * sizeof *args))
            return Py_NewRef(PyTuple_GET_ITEM(known, count + 1));
    }
    PyObject *result = PyObject_Vectorcall(self->function, args, flags, names);
    if (result && !remember(self, args, count, keywords, result)) Py_CLEAR(result);
    return result;
}

static PyObject *memo_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *function;
    Memo *self = PyArg_ParseTuple(args, "O", &function) ? (Memo *)type->tp_alloc(type, 0) : NULL;
    if (self) self->call = memo_call, self->function = Py_NewRef(function);
    return (PyObject *)self;
}

static void memo_dealloc(Memo *self) {
    Py_DECREF(self->function);
    for (size_t i = 0; i < CALLS; i++) Py_XDECREF(self->calls[i]);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject MemoType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Memo",
    .tp_basicsize = sizeof(Memo),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Memo, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = memo_new,
    .tp_dealloc = (destructor)memo_dealloc,
};
