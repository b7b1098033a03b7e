/* The ring's methods that take or give row ids. */
#include "bindings.h"

#include "../table/counts.h"
#include "../table/cursor.h"
#include "../table/floor.h"
#include "../table/links.h"
#include "../table/newest.h"
#include "../table/removers.h"
#include "../table/tree.h"
#include "../table/units.h"
#include "../table/vacancy.h"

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
                                "unchanged, and leave out any -1. Nothing was changed",
                                (long long)ids[i]);
    return true;
}

/* Returns None unless it is given an int64 vector and a float32 or float64 one of the same size. */
static PyObject *ring_update_priorities(Ring *self, PyObject *const *args, Py_ssize_t arg_count) {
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

/* Takes a holder, ids, and for each field an array or None. */
static PyObject *ring_update(Ring *self, PyObject *args) {
    unsigned long long holder;
    PyObject *ids, *arrays, *landed = NULL;
    uint8_t in_the_way[SR_UPDATER_SEATS] = {0};
    if (!PyArg_ParseTuple(args, "KO&O!", &holder, ids_argument, &ids, &PyTuple_Type, &arrays) ||
        !ring_is_writable(self))
        return NULL;
    const sr_ring *view = &self->view;
    size_t count = SIZE(ids), bytes = 0;
    char **columns = PyMem_Calloc(view->field_count, sizeof *columns);
    if (!columns) return PyErr_NoMemory();
    bool fit = (size_t)PyTuple_GET_SIZE(arrays) == view->field_count;
    for (const sr_unit *unit = view->units; fit && unit < view->units + view->unit_count; unit++)
        for (size_t f = unit->first;
             fit && f < unit->stop && PyTuple_GET_ITEM(arrays, unit->first) != Py_None; f++) {
            PyObject *array = PyTuple_GET_ITEM(arrays, f);
            if ((fit = is_array_of(array, &self->leaves[f], 1, &(npy_intp){count})))
                columns[f] = DATA(array);
            bytes += view->fields[f].size;
        }
    if (!fit) PyErr_SetString(PyExc_TypeError, "bad columns");
    else if ((landed = PyArray_SimpleNew(1, &(npy_intp){count}, NPY_BOOL))) {
        const int64_t *id = DATA(ids);
        uint8_t *flags = DATA(landed);
        WITH_RING(self, count >= MANY_IDS || count * bytes >= LONG_COPY, {
            for (size_t i = 0; i < count; i++) {
                if (i + 8 < count) sr_prefetch_line(sr_record_of(view, id[i + 8]));
                flags[i] = sr_update(view, holder, id[i], columns, i, in_the_way);
            }
        });
    }
    PyMem_Free(columns);
    return landed ? Py_BuildValue("Ny#", landed, in_the_way, (Py_ssize_t)sizeof in_the_way) : NULL;
}

/* Takes an updater's seat, and ids. */
static PyObject *ring_remove(Ring *self, PyObject *args) {
    size_t seat;
    PyObject *ids;
    if (!PyArg_ParseTuple(args, "nO&", &seat, ids_argument, &ids) || !ring_is_writable(self))
        return NULL;
    if (!self->view.removers || seat >= SR_UPDATER_SEATS)
        return PyErr_Format(PyExc_IndexError, "no such seat");
    size_t count = SIZE(ids);
    PyObject *removed = PyArray_SimpleNew(1, &(npy_intp){count}, NPY_BOOL);
    if (removed)
        WITH_RING(self, count >= MANY_IDS,
                  sr_remove_rows(&self->view, seat, DATA(ids), DATA(removed), count));
    return removed;
}

static PyObject *ring_clear(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_writable(self)) return NULL;
    WITH_RING(self, self->view.tree_count, sr_clear(&self->view));
    Py_RETURN_NONE;
}

static PyObject *ring_newest(Ring *self, PyObject *count) {
    size_t most = PyLong_AsSize_t(count), found;
    if (PyErr_Occurred() || !ring_is_open(self)) return NULL;
    int64_t head = sr_head(&self->view);
    size_t span = self->view.has_census ? (size_t)sr_counts(&self->view).held
                                        : sr_live_span(&self->view).count;
    PyObject *ids = new_ids(most = most < span ? most : span);
    if (!ids) return NULL;
    WITH_RING(self, most >= MANY_IDS, found = sr_newest(&self->view, head, DATA(ids), most));
    if (found < most)
        Py_SETREF(ids, PySequence_GetSlice(ids, (Py_ssize_t)(most - found), (Py_ssize_t)most));
    return Py_BuildValue("NL", ids, (long long)head);
}

/* Takes a count, and the result of its last call or zeros. */
static PyObject *ring_horizon(Ring *self, PyObject *args) {
    long long count;
    sr_horizon at;
    if (!PyArg_ParseTuple(args, "L(LLLLL)", &count, &at.lowest, &at.added, &at.evicted, &at.removed,
                          &at.moved) ||
        !ring_is_open(self))
        return NULL;
    WITH_RING(self, !at.lowest && count >= 64 * MANY_IDS, sr_move_horizon(&self->view, &at, count));
    return Py_BuildValue("LLLLL", (long long)at.lowest, (long long)at.added, (long long)at.evicted,
                         (long long)at.removed, (long long)at.moved);
}

static PyObject *ring_holds(Ring *self, PyObject *args) {
    PyObject *ids, *held;
    if (!PyArg_ParseTuple(args, "O&", ids_argument, &ids) || !ring_is_open(self)) return NULL;
    size_t count = SIZE(ids);
    if (!(held = PyArray_SimpleNew(1, &(npy_intp){count}, NPY_BOOL))) return NULL;
    const int64_t *id = DATA(ids);
    uint8_t *flags = DATA(held);
    sr_place step;
    WITH_RING(self, count >= MANY_IDS,
              for (size_t i = 0; i < count; i++) flags[i] =
                  sr_visit(&self->view, sr_record_of(&self->view, id[i]), id[i], &step));
    return held;
}

static PyObject *ring_runs(Ring *self, PyObject *args) {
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

static PyObject *ring_count_held(Ring *self, PyObject *args) {
    long long low, high;
    size_t count;
    if (!PyArg_ParseTuple(args, "LL", &low, &high) || !ring_is_open(self)) return NULL;
    WITH_RING(self, low < high - MANY_IDS, count = sr_count_held(&self->view, low, high));
    return PyLong_FromSize_t(count);
}

static PyObject *ring_sweep(Ring *self, PyObject *args) {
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

/* Takes a range of ids. Writers of earlier formats open no runs, so nothing is skipped there. */
static PyObject *ring_next_occupied(Ring *self, PyObject *args) {
    long long start, stop;
    if (!PyArg_ParseTuple(args, "LL", &start, &stop) || !ring_is_open(self)) return NULL;
    sr_span span = sr_span_between(&self->view, start, stop);
    sr_scan scan = sr_scan_rows(&self->view, span);
    if (!scan.skips || !self->view.format_3) return Py_BuildValue("LL", start, stop);
    if (!sr_scan_next(&self->view, &scan)) return Py_BuildValue("LL", stop, stop);
    long long end = start + (long long)(span.count - scan.rest.count);
    return Py_BuildValue("LL", end - (long long)(scan.stop - scan.start), end);
}

PyMethodDef row_methods[] = {
    RING_METHOD(next_occupied, METH_VARARGS), RING_METHOD(update_priorities, METH_FASTCALL),
    RING_METHOD(update, METH_VARARGS),        RING_METHOD(remove, METH_VARARGS),
    RING_METHOD(clear, METH_NOARGS),          RING_METHOD(newest, METH_O),
    RING_METHOD(holds, METH_VARARGS),         RING_METHOD(runs, METH_VARARGS),
    RING_METHOD(count_held, METH_VARARGS),    RING_METHOD(sweep, METH_VARARGS),
    RING_METHOD(horizon, METH_VARARGS),       {0}};
