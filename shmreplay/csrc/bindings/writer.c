/* The Writer type, and its two subtypes whose public add is the core's own. */
#include "writer.h"
#include "docstrings.h"

#include <structmember.h>

static int writer_init(Writer *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Ring *ring;
    PyObject *hooks, *templates, *streams;
    size_t slot;
    int by_flags;
    if (!PyArg_ParseTuple(args, "O!nOO!O&p", &RingType, &ring, &slot, &hooks, &PyTuple_Type,
                          &templates, ids_argument, &streams, &by_flags) ||
        !memory_argument(streams, &streams) || !ring_is_writable(ring))
        return -1;
    if (self->nodes || slot >= ring->view.slot_count || !SIZE(streams) ||
        PyTuple_GET_SIZE(templates) > MOST_VALUES)
        return PyErr_Format(PyExc_TypeError, "bad arguments for a writer"), -1;
    size_t fields = ring->view.field_count;
    if (!(self->nodes = compile_template(templates, fields))) return -1;
    self->values = PyMem_Calloc(fields, sizeof(PyObject *));
    self->steps.base.columns = self->columns = PyMem_Calloc(fields, sizeof(char *));
    self->scalars = PyMem_Calloc(fields, SCALAR_BYTES);
    self->steps.base.heap.values = PyMem_Calloc(ring->view.heap.values, sizeof(sr_value *));
    sr_claimer_open(&self->steps.base.claimer, &ring->view, slot);
    if (ring->view.eviction) self->steps.base.claimer.random = ring_seed(ring);
    if (!self->values || !self->columns || !self->scalars || !self->steps.base.heap.values ||
        (ring->has_roles && sr_steps_open(&self->steps, &ring->roles, by_flags) != SR_OK))
        return PyErr_NoMemory(), -1;
    self->ring = (Ring *)Py_NewRef(ring);
    self->hooks = Py_NewRef(hooks);
    self->templates = Py_NewRef(templates);
    self->streams = Py_NewRef(streams);
    self->forks = sr_fork_count;
    return 0;
}

static void writer_dealloc(Writer *self) {
    sr_steps_free(&self->steps);
    PyMem_Free(self->nodes);
    PyMem_Free(self->values);
    PyMem_Free(self->columns);
    PyMem_Free(self->scalars);
    PyMem_Free(self->steps.base.heap.values);
    Py_XDECREF(self->ring);
    Py_XDECREF(self->hooks);
    Py_XDECREF(self->templates);
    Py_XDECREF(self->streams);
    Py_XDECREF(self->tap);
    Py_XDECREF(self->staged);
    Py_XDECREF(self->handed);
    Py_XDECREF(self->due);
    Py_TYPE(self)->tp_free(self);
}

static bool takes(Writer *self, Py_ssize_t values) {
    if (self->templates && PyTuple_GET_SIZE(self->templates) == values) return true;
    return writer_is_usable(self) && PyErr_Format(PyExc_TypeError, "wrong arguments for this ring");
}

static PyObject *add_rows(Writer *self, PyObject *const *args, Py_ssize_t count) {
    if (!takes(self, count - 3)) return NULL;
    Py_ssize_t rows = PyLong_AsSsize_t(args[count - 2]);
    return PyErr_Occurred() ? NULL : writer_add(self, args, args[count - 3], rows, args[count - 1]);
}

static PyObject *use_streams(Writer *self, PyObject *streams) {
    if (!writer_is_usable(self) || !ids_argument(streams, &streams) ||
        !memory_argument(streams, &streams))
        return NULL;
    if (!SIZE(streams)) return PyErr_Format(PyExc_TypeError, "expected at least one stream");
    Py_SETREF(self->streams, Py_NewRef(streams));
    Py_RETURN_NONE;
}

static PyObject *use_tap(Writer *self, PyObject *args) {
    PyObject *tap, *staged, *handed, *due;
    if (!PyArg_ParseTuple(args, "OLYO!O&", &tap, &self->tap_number, &staged, &PyList_Type, &handed,
                          ids_argument, &due))
        return NULL;
    if (self->tap || SIZE(due) != 2)
        return PyErr_Format(PyExc_TypeError, "bad arguments for a tap");
    self->tap = Py_NewRef(tap);
    self->staged = Py_NewRef(staged);
    self->handed = Py_NewRef(handed);
    self->due = Py_NewRef(due);
    self->stages = true;
    Py_RETURN_NONE;
}

static PyObject *leave_no_gaps(Writer *self, PyObject *exact) {
    sr_claimer *claimer = &self->steps.base.claimer;
    if (!writer_is_usable(self)) return NULL;
    if ((claimer->exact = exact == Py_True)) claimer->next = claimer->end;
    Py_RETURN_NONE;
}

static PyObject *check(Writer *self, PyObject *Py_UNUSED(none)) {
    return writer_is_usable(self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *blocked(Writer *self, PyObject *Py_UNUSED(none)) {
    if (!self->ring) return check(self, NULL);
    return ring_is_open(self->ring) ? PyBool_FromLong(sr_still_blocked(&self->steps.base.claimer))
                                    : NULL;
}

/* False if another thread is inside an add: it will give the slot back itself. */
static PyObject *finish(Writer *self, PyObject *Py_UNUSED(none)) {
    self->closing = true;
    return PyBool_FromLong(!self->busy);
}

static PyMethodDef methods[] = {METHOD("_add_rows", add_rows, METH_FASTCALL),
                                METHOD("_use_streams", use_streams, METH_O),
                                METHOD("_check", check, METH_NOARGS),
                                METHOD("_blocked", blocked, METH_NOARGS),
                                METHOD("_finish", finish, METH_NOARGS),
                                METHOD("_use_tap", use_tap, METH_VARARGS),
                                METHOD("_leave_no_gaps", leave_no_gaps, METH_O),
                                {0}};
#define MEMBER(name, type, member, flags)                                                          \
    { name, type, offsetof(Writer, member), flags, NULL }
static PyMemberDef members[] = {MEMBER("_streams", T_OBJECT_EX, streams, READONLY),
                                MEMBER("_closing", T_BOOL, closing, READONLY),
                                MEMBER("_written", T_PYSSIZET, written, READONLY),
                                MEMBER("_added", T_LONGLONG, steps.base.rows, READONLY),
                                MEMBER("_crowded", T_UINT, steps.base.claimer.crowded, 0),
                                MEMBER("_stages", T_BOOL, stages, 0),
                                MEMBER("_needs_owner", T_BOOL, needs_owner, 0),
                                MEMBER("_checks_only", T_BOOL, checks_only, 0),
                                MEMBER("_skips_resets", T_BOOL, resets.expected, 0),
                                MEMBER("_matched", T_LONGLONG, steps.matched, 0),
                                MEMBER("_mismatched", T_LONGLONG, steps.mismatched, 0),
                                {0}};

PyTypeObject WriterType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Writer",
    .tp_basicsize = sizeof(Writer),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)writer_init,
    .tp_dealloc = (destructor)writer_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};

/* The parameters of an add of one row: those that hold fields, then `priority` and `stream`. */
typedef struct {
    const char *function;
    Py_ssize_t required, values; /* the required ones may be given by position */
    const char *names[MOST_VALUES + 2];
} signature;

static SR_INLINE bool parse(const signature *form, PyObject *const *given, Py_ssize_t count,
                            PyObject *keywords, PyObject **args) {
    Py_ssize_t all = form->values + 2;
    if (count > form->required)
        return PyErr_Format(PyExc_TypeError, "%s() takes %zd positional arguments; got %zd",
                            form->function, form->required, count);
    for (Py_ssize_t a = 0; a < all; a++)
        args[a] = a < count ? given[a] : a < form->required ? NULL : Py_None;
    for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); k++) {
        const char *name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(keywords, k));
        if (!name) return false;
        Py_ssize_t a = count;
        while (a < all && strcmp(name, form->names[a])) a++;
        if (a == all)
            return PyErr_Format(PyExc_TypeError, "%s() got an unknown or repeated argument '%s'",
                                form->function, name);
        args[a] = given[count + k];
    }
    for (Py_ssize_t a = count; a < form->required; a++)
        if (!args[a])
            return PyErr_Format(PyExc_TypeError, "%s() is missing the argument '%s'",
                                form->function, form->names[a]);
    return true;
}

static SR_INLINE PyObject *add_one(Writer *self, const signature *form, PyObject *const *given,
                                   Py_ssize_t count, PyObject *keywords) {
    PyObject *args[MOST_VALUES + 2], *lane = NULL;
    if (!parse(form, given, count, keywords, args) || !takes(self, form->values)) return NULL;
    PyObject *stream = args[form->values + 1];
    if (stream != Py_None && !(lane = HOOK(self, lane, "OO", self, stream))) return NULL;
    PyObject *id = writer_add(self, args, args[form->values], -1, lane);
    Py_XDECREF(lane);
    return id;
}

static PyObject *add(Writer *self, PyObject *const *given, Py_ssize_t count, PyObject *keywords) {
    static const signature form = {"add", 1, 1, {"row", "priority", "stream"}};
    return add_one(self, &form, given, count, keywords);
}

static PyObject *add_transition(Writer *self, PyObject *const *given, Py_ssize_t count,
                                PyObject *keywords) {
    static const signature form = {"add_transition",
                                   6,
                                   7,
                                   {"obs", "action", "reward", "next_obs", "terminated",
                                    "truncated", "extras", "priority", "stream"}};
    return add_one(self, &form, given, count, keywords);
}

#define SUBTYPE(name, function, doc)                                                               \
    PyTypeObject name##Type = {                                                                    \
        PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core." #name,                         \
        .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,                                      \
        .tp_base = &WriterType,                                                                    \
        .tp_methods = (PyMethodDef[]){{#function, (PyCFunction)(void (*)(void))function,           \
                                       METH_FASTCALL | METH_KEYWORDS, doc},                        \
                                      {0}},                                                        \
    }

SUBTYPE(RowWriter, add, ADD_DOC);
SUBTYPE(StepWriter, add_transition, ADD_TRANSITION_DOC);
