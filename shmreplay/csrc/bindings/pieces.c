/* The ring's methods for the pieces of episodes. */
#include "bindings.h"

#include "../table/links.h"
#include "../table/pieces.h"

static sr_step_fields step_fields(const Ring *self) {
    if (!self->has_roles) return (sr_step_fields){NULL, NULL, NULL};
    const sr_field *fields = self->view.fields;
    return (sr_step_fields){&fields[self->roles.terminated], &fields[self->roles.truncated],
                            &fields[self->roles.reward]};
}

static PyObject *copied(const void *data, size_t rows, size_t columns, int type) {
    PyObject *array = PyArray_SimpleNew(2, ((npy_intp[]){(npy_intp)rows, (npy_intp)columns}), type);
    if (array && SIZE(array)) memcpy(DATA(array), data, rows * columns * 8);
    return array;
}

static PyObject *ring_episode_parts(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    sr_step_fields fields = step_fields(self);
    sr_part_list list = {0};
    bool ok;
    WITH_RING(self, self->view.capacity >= MANY_IDS,
              ok = sr_list_parts(&self->view, &fields, &list));
    size_t rewards = fields.reward ? fields.reward->size / sizeof(float) : 0;
    size_t columns = sizeof(sr_episode_part) / sizeof(int64_t);
    PyObject *parts = ok ? copied(list.parts, list.count, columns, NPY_INT64) : PyErr_NoMemory();
    PyObject *totals = parts ? copied(list.totals, list.count, rewards, NPY_DOUBLE) : NULL;
    free(list.parts);
    free(list.totals);
    if (totals) return Py_BuildValue("NN", parts, totals);
    Py_XDECREF(parts);
    return NULL;
}

static PyObject *ring_piece_ids(Ring *self, PyObject *args) {
    long long id;
    int64_t *found;
    size_t count;
    if (!PyArg_ParseTuple(args, "L", &id) || !ring_is_open(self)) return NULL;
    WITH_RING(self, false, found = sr_piece_ids(&self->view, id, &count));
    PyObject *ids = found ? new_ids(count) : PyErr_NoMemory();
    if (ids) memcpy(DATA(ids), found, count * sizeof *found);
    free(found);
    return ids;
}

/* Takes ids, offsets in rising order, the column of each, and `repeat_edge`. */
static PyObject *ring_nearby(Ring *self, PyObject *args) {
    PyObject *ids, *offsets, *columns;
    int repeat_edge;
    if (!PyArg_ParseTuple(args, "O&O&O&p", ids_argument, &ids, ids_argument, &offsets, ids_argument,
                          &columns, &repeat_edge) ||
        !ring_is_open(self))
        return NULL;
    sr_offsets wanted = {DATA(offsets), DATA(columns), SIZE(offsets), repeat_edge};
    bool fit = SIZE(columns) == wanted.count;
    for (size_t i = 0; fit && i < wanted.count; i++) fit = (size_t)wanted.columns[i] < wanted.count;
    if (!fit) return PyErr_Format(PyExc_TypeError, "bad columns");
    size_t count = SIZE(ids);
    PyObject *found = new_ids(count * wanted.count);
    if (!found) return NULL;
    sr_step_fields fields = step_fields(self);
    WITH_RING(self, SIZE(found) >= MANY_IDS,
              sr_nearby(&self->view, &fields, &wanted, DATA(ids), count, DATA(found)));
    return found;
}

static PyObject *ring_mark_ends(Ring *self, PyObject *args) {
    PyObject *ids;
    if (!PyArg_ParseTuple(args, "O&", ids_argument, &ids) || !ring_is_writable(self)) return NULL;
    const int64_t *id = DATA(ids);
    for (size_t i = 0; i < SIZE(ids); i++)
        if (id[i] >= 0 && id[i] <= SR_MAX_ID) sr_mark_end(&self->view, id[i]);
    Py_RETURN_NONE;
}

PyMethodDef piece_methods[] = {RING_METHOD(episode_parts, METH_NOARGS),
                               RING_METHOD(piece_ids, METH_VARARGS),
                               RING_METHOD(nearby, METH_VARARGS),
                               RING_METHOD(mark_ends, METH_VARARGS),
                               {0}};
