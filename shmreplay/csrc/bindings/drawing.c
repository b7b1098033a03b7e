/* What a draw does beside filling its batch: asking the limiter, and being counted.
 *
 * The request keeps the limiter's receipt, so whoever has the request can pay back exactly what was
 * charged, wherever Ctrl-C has come. */
#include "batch.h"

#include "../table/draw.h"

/* A sequence counts as its length, without its burn-in. */
static int64_t cost_of(const Request *self) {
    const sr_reading *reading = self->request.reading;
    return (int64_t)(self->request.rows * (reading->mask ? reading->length : 1));
}

/* `slot` is the learner's, or -1. */
static void count_sampled(const sr_ring *view, int64_t rows, Py_ssize_t slot) {
    sr_add(&view->control->sampled, rows);
    if ((size_t)slot < view->slot_count + SR_READER_SLOTS) sr_add(&view->slots[slot].count, rows);
}

PyObject *request_admit(Request *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_writable(self->ring)) return NULL;
    if (self->receipt.rows) Py_RETURN_TRUE;
    return PyBool_FromLong(sr_admit(&self->ring->view, cost_of(self), &self->receipt));
}

PyObject *request_count(Request *self, PyObject *index) {
    Py_ssize_t slot = PyLong_AsSsize_t(index);
    if (PyErr_Occurred() || !ring_is_writable(self->ring)) return NULL;
    if (!self->counted) count_sampled(&self->ring->view, cost_of(self), slot);
    self->counted = true;
    Py_RETURN_NONE;
}

PyObject *request_refund(Request *self, PyObject *Py_UNUSED(none)) {
    if (!self->ring->closed) sr_refund(&self->ring->view, &self->receipt);
    Py_RETURN_NONE;
}

/* Takes rows, a slot, and whether to charge them to the learners too. Returns the charge's tag. */
static PyObject *ring_count_sampled(Ring *ring, PyObject *args) {
    long long rows;
    Py_ssize_t slot;
    int charges;
    if (!PyArg_ParseTuple(args, "Lnp", &rows, &slot, &charges) || !ring_is_writable(ring))
        return NULL;
    sr_receipt receipt = {0, 0};
    if (charges) receipt = sr_charge(&ring->view, rows);
    count_sampled(&ring->view, rows, slot);
    return PyLong_FromLongLong(receipt.tag);
}

/* Takes rows that `count_sampled` has charged, and the tag that it returned. */
static PyObject *ring_refund(Ring *ring, PyObject *args) {
    long long rows, tag;
    if (!PyArg_ParseTuple(args, "LL", &rows, &tag) || !ring_is_writable(ring)) return NULL;
    sr_refund(&ring->view, &(sr_receipt){rows, tag});
    Py_RETURN_NONE;
}

static bool draw_once(Request *self, double beta, Py_ssize_t slot, bool limited) {
    const sr_ring *view = &self->ring->view;
    const sr_request *request = &self->request;
    if (limited && !sr_admit(view, cost_of(self), &self->receipt)) return false;
    if (fill_range(self, 0, request->rows) != SR_OK) {
        sr_refund(view, &self->receipt);
        return false;
    }
    if (request->masses) sr_weigh(request->masses, request->rows, beta);
    count_sampled(view, cost_of(self), slot);
    return true;
}

/* A whole common draw in one call. Takes a Query, the rows, the lowest id, beta, the caller's slot,
 * and whether the limiter has a say. Returns None, having changed nothing, if one try is not
 * enough. */
static PyObject *ring_draw(Ring *ring, PyObject *const *args, Py_ssize_t count) {
    if (count != 6) return PyErr_Format(PyExc_TypeError, "expected six arguments");
    size_t rows = PyLong_AsSize_t(args[1]);
    int64_t lowest = PyLong_AsLongLong(args[2]);
    double beta = PyFloat_AsDouble(args[3]);
    Py_ssize_t slot = PyLong_AsSsize_t(args[4]);
    if (PyErr_Occurred() || !ring_is_writable(ring)) return NULL;
    Request *self = (Request *)request_for_draw(ring, args[0], rows, Py_None, Py_None);
    if (!self) return NULL;
    self->request.lowest = lowest;
    ring_enter(ring);
    bool drawn = !ring->closed && draw_once(self, beta, slot, args[5] == Py_True);
    ring_leave(ring);
    PyObject *batch = drawn ? unpack(self, (Py_ssize_t)rows) : Py_NewRef(Py_None);
    Py_DECREF(self);
    return batch;
}

PyMethodDef drawing_methods[] = {RING_METHOD(draw, METH_FASTCALL),
                                 RING_METHOD(count_sampled, METH_VARARGS),
                                 RING_METHOD(refund, METH_VARARGS),
                                 {0}};
