/* The ring's methods that take or give row ids. */
#include "bindings.h"

#include "../cursor.h"
#include "../gather.h"
#include "../links.h"
#include "../tree.h"

#define LONG_WALK (1 << 21) /* steps after which a call returns, so that it can be interrupted */
#define MANY_IDS 16384      /* from here on, a call lets other threads run */

static bool is_vector(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_NDIM(array) == 1 && PyArray_ISCARRAY_RO(array);
}

static bool were_issued(const sr_ring *view, const int64_t *ids, size_t count) {
    uint64_t head = (uint64_t)sr_head(view);
    for (size_t i = 0; i < count; i++)
        if ((uint64_t)ids[i] >= head)
            return PyErr_Format(InputError,
                                "ids: %lld is not an id of this buffer; pass the 'ids' of a batch "
                                "unchanged. Nothing was changed",
                                (long long)ids[i]);
    return true;
}

/* Returns None unless it is given an int64 vector and a float32 or float64 one of the same size. */
PyObject *ring_update(Ring *self, PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count != 2) return PyErr_Format(PyExc_TypeError, "expected ids and priorities");
    if (!ring_is_writable(self)) return NULL;
    PyArrayObject *ids = (PyArrayObject *)args[0], *priorities = (PyArrayObject *)args[1];
    if (!self->view.prioritized || !is_vector(args[0]) || !is_vector(args[1]) ||
        !PyArray_ISSIGNED(ids) || PyArray_ITEMSIZE(ids) != 8 || SIZE(ids) != SIZE(priorities) ||
        (PyArray_TYPE(priorities) != NPY_FLOAT && PyArray_TYPE(priorities) != NPY_DOUBLE))
        Py_RETURN_NONE;
    size_t count = SIZE(ids), applied = 0;
    float *masses = PyMem_Malloc(count * sizeof(float));
    if (!masses) return PyErr_NoMemory();
    bool ok =
        were_issued(&self->view, DATA(ids), count) && take_masses(&self->view, args[1], masses);
    if (ok)
        WITH_RING(self, count >= MANY_IDS, {
            applied = sr_tree_update(&self->view, DATA(ids), masses, count);
            sr_add(&self->view.control->updated, (int64_t)applied);
            if (applied < count) sr_add(&self->view.control->dropped, (int64_t)(count - applied));
        });
    PyMem_Free(masses);
    return ok ? PyLong_FromSize_t(applied) : NULL;
}

PyObject *ring_read(Ring *self, PyObject *args) {
    PyObject *ids, *result = NULL;
    Py_ssize_t start, stop;
    if (!PyArg_ParseTuple(args, "O&nn", ids_argument, &ids, &start, &stop)) return NULL;
    if (start < 0 || start > stop || (size_t)stop > self->view.field_count)
        return PyErr_Format(PyExc_IndexError, "bad range of fields");
    npy_intp count = (npy_intp)SIZE(ids);
    PyObject *arrays = PyList_New(stop - start), *held = PyArray_SimpleNew(1, &count, NPY_BOOL);
    char **columns = PyMem_Calloc(self->view.field_count, sizeof(char *));
    bool ok = arrays && held && (columns || PyErr_NoMemory());
    for (Py_ssize_t f = start; f < stop && ok; f++) {
        PyObject *array = new_array(&self->leaves[f], 1, &count);
        if (!(ok = array)) break;
        PyList_SET_ITEM(arrays, f - start, array);
        columns[f] = DATA(array);
    }
    if (ok && ring_is_open(self)) {
        WITH_RING(self, (size_t)count * self->row_bytes >= LONG_COPY,
                  sr_read_ids(&self->view, columns, DATA(ids), DATA(held), (size_t)count));
        result = PyTuple_Pack(2, arrays, held);
    }
    PyMem_Free(columns);
    Py_XDECREF(arrays);
    Py_XDECREF(held);
    return result;
}

PyObject *ring_holds(Ring *self, PyObject *args) {
    PyObject *ids, *held;
    if (!PyArg_ParseTuple(args, "O&", ids_argument, &ids) || !ring_is_open(self)) return NULL;
    size_t count = SIZE(ids);
    if (!(held = PyArray_SimpleNew(1, &(npy_intp){count}, NPY_BOOL))) return NULL;
    const int64_t *id = DATA(ids);
    uint8_t *flags = DATA(held);
    sr_step step;
    WITH_RING(self, count >= MANY_IDS,
              for (size_t i = 0; i < count; i++) flags[i] =
                  sr_visit(&self->view, sr_row_of(&self->view, id[i]), id[i], &step));
    return held;
}

PyObject *ring_episode_ends(Ring *self, PyObject *args) {
    size_t tries, most, found;
    PyObject *ids;
    if (!PyArg_ParseTuple(args, "nn", &tries, &most) || !ring_is_open(self) ||
        !(ids = new_ids(most)))
        return NULL;
    uint64_t random = ring_seed(self);
    WITH_RING(self, !tries, found = sr_episode_ends(&self->view, &random, tries, DATA(ids), most));
    return first_ids(ids, found);
}

PyObject *ring_trace(Ring *self, PyObject *args) {
    long long last;
    if (!PyArg_ParseTuple(args, "L", &last) || !ring_is_open(self)) return NULL;
    size_t length = sr_trace_episode(&self->view, last, NULL, 0);
    PyObject *ids = new_ids(length);
    if (!ids) return NULL;
    return first_ids(ids,
                     sr_trace_episode(&self->view, last, DATA(ids), length) == length ? length : 0);
}

PyObject *ring_later(Ring *self, PyObject *args) {
    PyObject *ids, *later;
    int last;
    if (!PyArg_ParseTuple(args, "O&p", ids_argument, &ids, &last) || !ring_is_open(self) ||
        !(later = new_ids(SIZE(ids))))
        return NULL;
    const int64_t *from = DATA(ids);
    int64_t *to = DATA(later);
    size_t count = SIZE(ids), done = 0, walked = 0;
    uint64_t random = ring_seed(self);
    WITH_RING(self, count >= 1024, {
        for (; done < count && walked < LONG_WALK; done++)
            to[done] = sr_later_step(&self->view, from[done], last ? NULL : &random, &walked);
    });
    return first_ids(later, done);
}

PyObject *ring_runs(Ring *self, PyObject *args) {
    PyObject *starts, *listed, *ids, *times;
    long long last, head;
    size_t room, done;
    if (!PyArg_ParseTuple(args, "LO&LO&n", &last, ids_argument, &starts, &head, memory_argument,
                          &listed, &room) ||
        !ring_is_open(self))
        return NULL;
    if (8 * SIZE(listed) < (size_t)self->view.capacity)
        return PyErr_Format(PyExc_TypeError, "too few bits");
    if (!(ids = new_ids(room)) || !(times = new_ids(room))) return Py_XDECREF(ids), NULL;
    sr_runs runs = {head, DATA(listed), DATA(ids), DATA(times), 0, room};
    WITH_RING(self, true,
              done = sr_list_runs(&self->view, &runs, last, DATA(starts), SIZE(starts)));
    return Py_BuildValue("NNn", first_ids(ids, runs.count), first_ids(times, runs.count),
                         (Py_ssize_t)done);
}

PyObject *ring_count_held(Ring *self, PyObject *args) {
    long long low, high;
    size_t count;
    if (!PyArg_ParseTuple(args, "LL", &low, &high) || !ring_is_open(self)) return NULL;
    WITH_RING(self, low < high - MANY_IDS, count = sr_count_held(&self->view, low, high));
    return PyLong_FromSize_t(count);
}

PyObject *ring_sweep(Ring *self, PyObject *args) {
    PyObject *bounds, *found;
    long long head;
    if (!PyArg_ParseTuple(args, "O&L", ids_argument, &bounds, &head) ||
        !memory_argument(bounds, &bounds) || !ring_is_open(self) ||
        !(found = new_ids(SIZE(bounds))))
        return NULL;
    size_t kept = SIZE(bounds), count;
    WITH_RING(self, kept >= MANY_IDS,
              count = sr_sweep(&self->view, head, DATA(bounds), &kept, DATA(found)));
    return Py_BuildValue("Nn", first_ids(found, count), (Py_ssize_t)kept);
}

PyObject *ring_mark_seen(Ring *self, PyObject *args) {
    unsigned seat;
    PyObject *ids;
    if (!PyArg_ParseTuple(args, "IO&", &seat, ids_argument, &ids) || !ring_is_writable(self))
        return NULL;
    sr_mark_seen(&self->view, seat % SR_LOSSLESS_SEATS, DATA(ids), SIZE(ids));
    Py_RETURN_NONE;
}
