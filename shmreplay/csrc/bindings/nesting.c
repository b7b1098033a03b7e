/* Taking nested values apart, and putting them together. */
#include "bindings.h"

static size_t count_nodes(PyObject *template) {
    size_t count = 1;
    PyObject *branch;
    if (PyTuple_CheckExact(template))
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(template); i++)
            count += count_nodes(PyTuple_GET_ITEM(template, i));
    else if (PyDict_CheckExact(template))
        for (Py_ssize_t at = 0; PyDict_Next(template, &at, NULL, &branch);)
            count += count_nodes(branch);
    return count;
}

/* Returns the node after the template's last, or NULL for a bad template. */
static Node *fill_nodes(Node *node, PyObject *key, PyObject *template, size_t leaves) {
    Node *next = node + 1;
    PyObject *branch;
    *node = (Node){.key = key, .kind = NOTHING};
    if (PyTuple_CheckExact(template)) {
        *node = (Node){key, TUPLE, PyTuple_GET_SIZE(template)};
        for (Py_ssize_t i = 0; next && i < node->number; i++)
            next = fill_nodes(next, NULL, PyTuple_GET_ITEM(template, i), leaves);
    } else if (PyDict_CheckExact(template)) {
        *node = (Node){key, DICT, PyDict_GET_SIZE(template)};
        for (Py_ssize_t at = 0; next && PyDict_Next(template, &at, &key, &branch);)
            next = fill_nodes(next, key, branch, leaves);
    } else if (template != Py_None) {
        *node = (Node){key, LEAF, PyLong_AsSsize_t(template)};
        if ((size_t)node->number >= leaves) return NULL;
    }
    return next;
}

Node *compile_template(PyObject *template, size_t leaves) {
    Node *nodes = PyMem_Malloc(count_nodes(template) * sizeof(Node));
    if (!nodes) return (Node *)PyErr_NoMemory();
    if (fill_nodes(nodes, NULL, template, leaves)) return nodes;
    PyMem_Free(nodes);
    return (Node *)PyErr_Format(PyExc_TypeError, "bad template");
}

const Node *flatten_branches(const Node *node, PyObject *value, PyObject **leaves) {
    const Node *next = node + 1;
    if (node->kind == TUPLE) {
        if (!PyTuple_Check(value) || PyTuple_GET_SIZE(value) != node->number) return NULL;
        for (Py_ssize_t i = 0; next && i < node->number; i++)
            next = flatten(next, PyTuple_GET_ITEM(value, i), leaves);
        return next;
    }
    if (!PyDict_Check(value) || PyDict_GET_SIZE(value) != node->number) return NULL;
    for (Py_ssize_t i = 0, at = 0; next && i < node->number; i++) {
        PyObject *key, *item; /* mostly the very same keys, in the same order */
        if (!PyDict_Next(value, &at, &key, &item) || key != next->key)
            item = PyDict_GetItem(value, next->key);
        if (!item) return NULL;
        if (next->kind == LEAF) next = flatten(next, item, leaves);
        else { /* a look-up further down could run code that drops it */
            next = flatten(next, Py_NewRef(item), leaves);
            Py_DECREF(item);
        }
    }
    return next;
}

PyObject *nest(PyObject *template, PyObject *const *leaves, size_t count) {
    PyObject *result, *key, *branch;
    if (PyTuple_CheckExact(template)) {
        result = PyTuple_New(PyTuple_GET_SIZE(template));
        for (Py_ssize_t i = 0; result && i < PyTuple_GET_SIZE(template); i++) {
            PyObject *item = nest(PyTuple_GET_ITEM(template, i), leaves, count);
            if (item) PyTuple_SET_ITEM(result, i, item);
            else Py_CLEAR(result);
        }
    } else if (PyDict_CheckExact(template)) {
        result = PyDict_Copy(template); /* has the keys in place, so that it need not grow */
        for (Py_ssize_t at = 0; result && PyDict_Next(template, &at, &key, &branch);) {
            PyObject *item = nest(branch, leaves, count);
            if (!item || PyDict_SetItem(result, key, item)) Py_CLEAR(result);
            Py_XDECREF(item);
        }
    } else {
        size_t index = (size_t)PyLong_AsLong(template);
        if (index >= count || !leaves[index]) return PyErr_Format(PyExc_TypeError, "bad template");
        result = Py_NewRef(leaves[index]);
    }
    return result;
}
