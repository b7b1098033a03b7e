/* From the arguments of an add to one column of bytes for each field. */
#include "writer.h"

#include "../table/tree.h"

static bool take_structure(Writer *self, PyObject *const *args) {
    size_t fields = self->ring->view.field_count;
    Py_ssize_t count = PyTuple_GET_SIZE(self->templates);
    const Node *node = self->nodes + 1;
    for (Py_ssize_t a = 0; a < count && node; a++) node = flatten(node, args[a], self->values);
    if (node) return true;
    PyObject *given = tuple_of(args, count);
    PyObject *flat = given ? HOOK(self, flatten, "(N)", given) : NULL;
    bool ok = flat;
    for (size_t f = 0; f < fields && ok; f++) {
        Py_XSETREF(self->values[f], PySequence_GetItem(flat, (Py_ssize_t)f));
        ok = self->values[f];
    }
    Py_XDECREF(flat);
    return ok;
}

/* Whether every array in obs is the very memory of its partner in next_obs. */
static bool is_aliased(const Writer *self) {
    const sr_roles *roles = &self->ring->roles;
    bool any = false;
    for (size_t leaf = 0; leaf < roles->obs_count; leaf++) {
        PyObject *obs = self->values[leaf], *next_obs = self->values[roles->next_obs + leaf];
        if (!obs || !next_obs || !PyArray_Check(obs) || !PyArray_Check(next_obs)) continue;
        if (DATA(obs) != DATA(next_obs)) return false;
        any |= SIZE(obs) > 0;
    }
    return any;
}

bool take_fields(Writer *self, PyObject *const *args, npy_intp rows) {
    if (!take_structure(self, args)) return false;
    if (!self->warned_aliased && is_aliased(self) &&
        !(self->warned_aliased = succeeded(HOOK(self, warn, "s", "aliased"))))
        return false;
    for (size_t f = 0; f < self->ring->view.field_count; f++) {
        const Leaf *leaf = &self->ring->leaves[f];
        PyObject **value = &self->values[f];
        if (!*value) return PyErr_Format(PyExc_TypeError, "bad template");
        if (self->ring->view.fields[f].in_heap) continue;
        if (take_value(value, leaf, rows, self->scalars + SCALAR_BYTES * f, &self->columns[f]))
            continue;
        Py_SETREF(*value, HOOK(self, convert, "nOn", f, *value, rows));
        if (!*value) return false;
        if (!is_array_of(*value, leaf, rows >= 0, &rows))
            return PyErr_Format(PyExc_TypeError, "bad conversion");
        self->columns[f] = DATA(*value);
    }
    return !self->ring->view.heap.blocks || take_heap_fields(self, rows);
}

bool take_priority(Writer *self, PyObject *priority, call *work) {
    const sr_ring *view = &self->ring->view;
    if (priority == Py_None) {
        work->mass = view->prioritized ? sr_largest_mass(view) : 0;
        return true;
    }
    if (view->prioritized && PyFloat_Check(priority))
        return take_mass(view, PyFloat_AS_DOUBLE(priority), &work->mass);
    PyObject *array = HOOK(self, priorities, "On", priority, work->rows);
    if (!array) return false;
    Leaf leaf = {.dtype = PyArray_DescrFromType(NPY_DOUBLE)};
    bool ok = (is_array_of(array, &leaf, 1, &(npy_intp){work->rows}) ||
               PyErr_Format(PyExc_TypeError, "bad conversion")) &&
              ((work->masses = PyMem_Malloc(work->rows * sizeof(float))) || PyErr_NoMemory()) &&
              take_masses(view, array, work->masses);
    Py_DECREF(leaf.dtype);
    Py_DECREF(array);
    return ok;
}
