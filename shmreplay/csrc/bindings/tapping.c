/* Handing the rows of an add to a recorder. `Tap` in _core.pyi declares its side.
 *
 * No Python code runs between the commit of a row and its arrival in the recorder's queue, so
 * Ctrl-C cannot leave it in the ring alone. */
#include "writer.h"

enum { DUE_BYTES, DUE_AT_END };

bool tap_is_open(Writer *self) {
    return ((int64_t *)DATA(self->due))[DUE_BYTES] >= 0 ||
           succeeded(PyObject_CallMethod(self->tap, "check", NULL));
}

static bool stage(Writer *self, const call *work) {
    const sr_ring *view = &self->ring->view;
    const int64_t *due = DATA(self->due);
    size_t size = (size_t)PyByteArray_GET_SIZE(self->staged), rows = work->done;
    bool ended = false;
    for (size_t i = 0; work->skipped && i < work->done; i++) rows -= work->skipped[i];
    size_t grown = size + rows * (self->ring->row_bytes + 2 * sizeof(int64_t));
    if (PyByteArray_Resize(self->staged, (Py_ssize_t)grown)) return false;
    char *to = PyByteArray_AS_STRING(self->staged) + size;
    for (size_t i = 0; i < work->done; i++) {
        if (work->skipped && work->skipped[i]) continue;
        for (size_t f = 0; f < view->field_count; to += view->fields[f++].size)
            sr_copy(to, self->columns[f] + i * view->fields[f].size, view->fields[f].size);
        int64_t stream[] = {self->tap_number, work->lanes ? work->lanes[i] : (int64_t)work->lane};
        to = (char *)memcpy(to, stream, sizeof stream) + sizeof stream;
        ended |= due[DUE_AT_END] && self->ring->has_roles && sr_ends_episode(&self->steps, i);
    }
    return ((int64_t)grown < due[DUE_BYTES] && !ended) ||
           succeeded(PyObject_CallMethod(self->tap, "drain", NULL));
}

/* For values that the core has only as the heap holds them, and for chunks of episodes. */
static bool hands_over(const Writer *self) { return !self->stages || self->ring->view.heap.blocks; }

bool tap_copies(Writer *self, PyObject *const *args, npy_intp rows) {
    if (!hands_over(self)) return true;
    PyObject *given = tuple_of(args, PyTuple_GET_SIZE(self->templates));
    if (given) self->copies = PyObject_CallMethod(self->tap, "copy", "On", given, rows);
    Py_XDECREF(given);
    return self->copies;
}

static bool hand_over(Writer *self, const call *work) {
    PyObject *lanes = new_ids(work->done);
    if (!lanes) return false;
    int64_t *lane = DATA(lanes);
    for (size_t i = 0; i < work->done; i++) {
        if (work->skipped && work->skipped[i]) lane[i] = -1;
        else lane[i] = work->lanes ? work->lanes[i] : (int64_t)work->lane;
    }
    PyObject *entry = Py_BuildValue("ON", self->copies, lanes);
    bool queued = entry && !PyList_Append(self->handed, entry);
    Py_XDECREF(entry);
    return queued && succeeded(PyObject_CallMethod(self->tap, "drain", NULL));
}

bool tap_rows(Writer *self, const call *work) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bool ok = self->copies ? hand_over(self, work) : stage(self, work);
    if (type) PyErr_Restore(type, value, traceback); /* its `rows_done` matters more */
    return ok;
}
