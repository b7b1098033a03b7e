/* The ring's methods that do a whole common read in one call. They return None, having changed
 * nothing, whenever it needs more than that: Python then goes the long way. */
#include "batch.h"

#include "../table/counts.h"
#include "../table/cursor.h"
#include "../table/draw.h"

#define MOST_FRESH 1024 /* ids that a cursor passes in one call */

/* Takes a Plan, beta, the caller's slot, and whether the limiter has a say. */
static PyObject *ring_draw(Ring *ring, PyObject *const *args, Py_ssize_t count) {
    if (count != 4)
        return PyErr_Format(PyExc_TypeError, "expected a plan, beta, a slot and a flag");
    const sr_ring *view = &ring->view;
    double beta = PyFloat_AsDouble(args[1]);
    size_t slot = PyLong_AsSize_t(args[2]) % (view->slot_count + SR_READER_SLOTS);
    if (PyErr_Occurred() || !ring_is_writable(ring)) return NULL;
    Request *self = (Request *)make_request(ring, args[0], -1, Py_None, Py_None);
    if (!self) return NULL;
    const sr_request *request = &self->request;
    int64_t cost =
        (int64_t)(request->rows * (request->reading->mask ? request->reading->length : 1));
    bool limited = args[3] == Py_True, drawn = false;
    ring_enter(ring);
    if (!ring->closed && (!limited || sr_admit(view, cost))) {
        if ((drawn = fill_range(self, 0, request->rows) == SR_OK)) {
            if (request->masses) sr_weigh(request->masses, request->rows, beta);
            sr_add(&view->control->sampled, cost);
            sr_add(&view->slots[slot].count, cost);
        } else if (limited) sr_charge(view, -cost);
    }
    ring_leave(ring);
    PyObject *batch = Py_NewRef(drawn ? self->batch : Py_None);
    Py_DECREF(self);
    return batch;
}

/* Takes a Plan, the first id, the most rows, a seat or -1, and whether that is shared. */
static PyObject *ring_read_on(Ring *ring, PyObject *const *args, Py_ssize_t count) {
    if (count != 5) return PyErr_Format(PyExc_TypeError, "expected five arguments");
    int64_t position = PyLong_AsLongLong(args[1]), ids[MOST_FRESH];
    size_t most = PyLong_AsSize_t(args[2]), filled = 0;
    long seat = PyLong_AsLong(args[3]);
    if (PyErr_Occurred() || !(seat < 0 ? ring_is_open(ring) : ring_is_writable(ring))) return NULL;
    sr_marking marking = sr_marking_for(seat, args[4] == Py_True);
    if (!sr_list_fresh(&ring->view, marking, &position, MOST_FRESH, ids, &most)) Py_RETURN_NONE;
    Request *self = (Request *)make_request(ring, args[0], (Py_ssize_t)most, Py_None, Py_None);
    if (!self) return NULL;
    PyObject *batch = NULL;
    if (ring_is_open(ring)) {
        WITH_RING(ring, most * self->request.reading->bytes >= LONG_COPY,
                  sr_read_next(&ring->view, &self->request, marking, ids, most, &filled, most));
        batch = unpack(self, (Py_ssize_t)filled);
    }
    int64_t lowest = filled ? self->request.ids[0] : SR_MAX_ID;
    Py_DECREF(self);
    return Py_BuildValue("NLnLn", batch, (long long)position, filled, (long long)lowest,
                         most - filled);
}

PyMethodDef shortcut_methods[] = {
    RING_METHOD(draw, METH_FASTCALL), RING_METHOD(read_on, METH_FASTCALL), {0}};
