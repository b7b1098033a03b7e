/* The Query type: what the core needs to know of a plan, by name. _core.pyi describes each item. */
#include "batch.h"

static PyObject *query_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"template", "leaves",   "conditions",      "length",
                            "burn_in",  "gamma",    "sequences",       "distinct",
                            "step_ids", "weighted", "across_episodes", NULL};
    PyObject *template, *leaves, *conditions = NULL, *gamma = Py_None;
    Query *self = (Query *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->length = 1;
    if (PyArg_ParseTupleAndKeywords(
            args, keywords, "OO!|$O!nnOppppp", names, &template, &PyTuple_Type, &leaves,
            &PyTuple_Type, &conditions, &self->length, &self->burn_in, &gamma, &self->sequences,
            &self->distinct, &self->step_ids, &self->weighted, &self->across_episodes)) {
        self->template = Py_NewRef(template);
        self->leaves = Py_NewRef(leaves);
        self->conditions = conditions ? Py_NewRef(conditions) : PyTuple_New(0);
        self->discounts = gamma != Py_None;
        self->gamma = self->discounts ? PyFloat_AsDouble(gamma) : 1;
    }
    if (PyErr_Occurred()) Py_CLEAR(self);
    return (PyObject *)self;
}

static void query_dealloc(Query *self) {
    Py_XDECREF(self->template);
    Py_XDECREF(self->leaves);
    Py_XDECREF(self->conditions);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject QueryType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Query",
    .tp_basicsize = sizeof(Query),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = query_new,
    .tp_dealloc = (destructor)query_dealloc,
};
