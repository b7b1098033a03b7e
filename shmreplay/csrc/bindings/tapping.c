/* Handing the rows of an add to a recorder. `Tap` in _core.pyi declares its side. */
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
static bool hand_over(Writer *self, PyObject *const *args, npy_intp rows, const call *work) {
    PyObject *given = tuple_of(args, PyTuple_GET_SIZE(self->templates));
    PyObject *lanes = given ? new_ids(work->done) : NULL;
    for (size_t i = 0; lanes && i < work->done; i++)
        ((int64_t *)DATA(lanes))[i] = work->skipped && work->skipped[i] ? -1
                                      : work->lanes                     ? work->lanes[i]
                                                                        : (int64_t)work->lane;
    bool ok = lanes && succeeded(PyObject_CallMethod(self->tap, "take", "OnO", given, rows, lanes));
    Py_XDECREF(given), Py_XDECREF(lanes);
    return ok;
}

bool tap_rows(Writer *self, PyObject *const *args, npy_intp rows, const call *work) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bool ok = self->stages && !self->ring->view.heap.blocks ? stage(self, work)
                                                            : hand_over(self, args, rows, work);
    if (type) PyErr_Restore(type, value, traceback); /* its `rows_done` matters more */
    return ok;
}
