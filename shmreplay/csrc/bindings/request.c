/* The Request type: one batch, which one or several threads fill. */
#include "batch.h"

#include <structmember.h>

#include "../table/candidates.h"
#include "../table/cursor.h"
#include "../table/draw.h"

#define LONG_SCAN (1 << 22) /* positions from which a draw that may scan lets other threads run */

static void request_dealloc(Request *self) {
    free_heap(self);
    Py_XDECREF(self->template);
    for (Py_ssize_t i = 0; i < Py_SIZE(self) / 2; i++) Py_XDECREF(self->arrays[i]);
    Py_XDECREF(self->batch);
    Py_XDECREF(self->places);
    Py_XDECREF(self->ring);
    free(self->request.filter.conditions);
    free(self->request.repeats.entries);
    free(self->request.spent);
    Py_TYPE(self)->tp_free(self);
}

/* Each is a field's number, and the rest of an sr_condition. */
static bool take_conditions(const sr_ring *view, PyObject *conditions, sr_filter *filter) {
    size_t count = (size_t)PyTuple_Size(conditions), f;
    if (!count || PyErr_Occurred()) return !count;
    if (!(filter->conditions = calloc(count, sizeof(sr_condition)))) return PyErr_NoMemory();
    for (sr_condition *c = filter->conditions; filter->count < count; c++) {
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(conditions, filter->count++), "nKKKK", &f, &c->flip,
                              &c->flip_negative, &c->lowest, &c->highest))
            return false;
        const sr_field *field = f < view->field_count ? &view->fields[f] : NULL;
        if (!field || field->outer || field->in_heap || field->size > 8 || !field->size ||
            field->size & (field->size - 1))
            return PyErr_Format(FormatError, "the field of a condition is no scalar");
        c->offset = field->offset;
        c->size = field->size;
        c->unit = sr_unit_at(view, field->offset);
    }
    return true;
}

static bool take_places(Request *self, PyObject *places) {
    if (places == Py_None) return true;
    if (!ids_argument(places, &places)) return false;
    const int64_t *place = self->request.places = DATA(self->places = Py_NewRef(places));
    for (size_t i = 0; i < SIZE(places); i++)
        if ((size_t)place[i] >= self->request.rows)
            return PyErr_Format(PyExc_IndexError, "bad place");
    self->request.rows = SIZE(places);
    return true;
}

static bool count_repeats(sr_request *request) {
    sr_repeats *repeats = &request->repeats;
    for (repeats->size = 64; repeats->size < 2 * request->rows;) repeats->size *= 2;
    return (repeats->entries = calloc(repeats->size, sizeof(sr_repeats_entry))) || PyErr_NoMemory();
}

/* NULL with no exception set: `out` is unfit. */
static Request *make_request(Ring *ring, PyObject *argument, size_t rows, PyObject *out,
                             PyObject *places) {
    if (!Py_IS_TYPE(argument, &QueryType))
        return (Request *)PyErr_Format(PyExc_TypeError, "expected a query");
    const Query *query = (const Query *)argument;
    bool returns = !query->sequences && (query->discounts || query->step_ids);
    if (!(returns ? ring_has_roles(ring) : ring_is_open(ring))) return NULL;
    Request *self = new_request(ring);
    if (!self) return NULL;
    sr_request *request = &self->request;
    sr_reading *reading = &self->returns.reading;
    if (query->sequences) reading->gather = sr_gather_sequences;
    else reading->gather = returns ? sr_gather_returns : sr_gather_rows;
    if (returns && query->length > 1) reading->anticipate = sr_anticipate_returns;
    reading->length = query->length;
    reading->burn_in = query->burn_in;
    self->returns.gamma = query->gamma;
    self->returns.roles = &ring->roles;
    request->rows = rows;
    if (out != Py_None) self->batch = Py_NewRef(out);
    if (!provide_batch(self, query) || !take_places(self, places) ||
        !take_conditions(&ring->view, query->conditions, &request->filter)) {
        Py_DECREF(self);
        return NULL;
    }
    char **added = reading->columns + ring->view.field_count;
    request->ids = (int64_t *)added[IDS];
    request->masses = ring->view.prioritized ? (float *)added[WEIGHTS] : NULL;
    self->returns.discount = (float *)added[DISCOUNT];
    reading->mask = (uint8_t *)added[MASK];
    reading->step_ids = (int64_t *)added[STEP_IDS];
    reading->first = (uint8_t *)added[FIRST];
    return self;
}

Request *request_for_ids(Ring *ring, PyObject *query, size_t rows) {
    return make_request(ring, query, rows, Py_None, Py_None);
}

PyObject *request_for_draw(Ring *ring, PyObject *query, size_t rows, PyObject *out,
                           PyObject *places) {
    Request *self = make_request(ring, query, rows, out, places);
    if (!self) return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    self->request.distinct = ((const Query *)query)->distinct;
    self->seed = ring_seed(ring);
    if ((self->request.distinct || ring->view.max_draws) && !count_repeats(&self->request))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *ring_request_for_ids(Ring *ring, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected a query and rows");
    size_t rows = PyLong_AsSize_t(args[1]);
    return PyErr_Occurred() ? NULL : (PyObject *)request_for_ids(ring, args[0], rows);
}

static PyObject *ring_request_for_draw(Ring *ring, PyObject *const *args, Py_ssize_t count) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "expected a query, rows, out and places");
    size_t rows = PyLong_AsSize_t(args[1]);
    return PyErr_Occurred() ? NULL : request_for_draw(ring, args[0], rows, args[2], args[3]);
}

PyMethodDef request_methods[] = {RING_METHOD(request_for_ids, METH_FASTCALL),
                                 RING_METHOD(request_for_draw, METH_FASTCALL),
                                 RING_METHOD(read, METH_FASTCALL),
                                 {0}};

static bool is_range(const Request *self, size_t start, size_t stop) {
    if (PyErr_Occurred() || !ring_is_open(self->ring)) return false;
    return (start <= stop && stop <= self->request.rows) ||
           PyErr_Format(PyExc_IndexError, "bad range");
}

static bool is_long_copy(const Request *self, size_t rows) {
    const sr_reading *reading = self->request.reading;
    return rows * (reading->mask ? reading->burn_in + reading->length : 1) * reading->bytes >=
           LONG_COPY;
}

static PyObject *outcome(Request *self, sr_status status) {
    self->exhausted = status == SR_EMPTY;
    return status == SR_NO_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(status == SR_OK);
}

sr_status fill_range(Request *self, size_t start, size_t stop) {
    Ring *ring = self->ring;
    const sr_request *request = &self->request;
    bool slow =
        stop - start < request->rows || is_long_copy(self, request->rows) ||
        ((request->filter.count || request->reading->first) && ring->view.capacity >= LONG_SCAN);
    uint64_t seed = sr_random(&(uint64_t){self->seed + start});
    sr_status status;
    WITH_RING(ring, slow, status = sr_fill(&ring->view, request, start, stop, seed));
    return status;
}

static PyObject *request_fill(Request *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected start and stop");
    size_t start = PyLong_AsSize_t(args[0]), stop = PyLong_AsSize_t(args[1]);
    return is_range(self, start, stop) ? outcome(self, fill_range(self, start, stop)) : NULL;
}

/* Takes the learner's slot, or -1. Its threads share the slot's log, so only the GIL's holder may
 * use that. */
static PyObject *request_spend(Request *self, PyObject *index) {
    Ring *ring = self->ring;
    size_t slot = (size_t)PyLong_AsSsize_t(index);
    if (PyErr_Occurred() || !ring_is_writable(ring)) return NULL;
    if (!ring->view.max_draws) Py_RETURN_TRUE;
    bool slow = self->request.rows >= MANY_IDS;
    sr_change_log *log = slow ? NULL : sr_open_log(&ring->view, slot);
    uint64_t seed = ring_seed(ring);
    sr_status status;
    WITH_RING(ring, slow, status = sr_spend(&ring->view, &self->request, log, seed));
    return outcome(self, status);
}

static PyObject *request_restart(Request *self, PyObject *Py_UNUSED(none)) {
    sr_repeats *repeats = &self->request.repeats;
    if (repeats->entries) memset(repeats->entries, 0, repeats->size * sizeof *repeats->entries);
    self->seed = ring_seed(self->ring);
    Py_RETURN_NONE;
}

static PyObject *request_unpack(Request *self, PyObject *count) {
    size_t rows = PyLong_AsSize_t(count);
    if (PyErr_Occurred()) return NULL;
    if (rows > self->request.rows) return PyErr_Format(PyExc_IndexError, "bad range");
    return unpack(self, (Py_ssize_t)rows);
}

static PyObject *request_eligible(Request *self, PyObject *Py_UNUSED(none)) {
    Ring *ring = self->ring;
    if (!ring_is_open(ring)) return NULL;
    /* With these, the list leaves out the rows that have no draws left. */
    if (ring->view.max_draws && !self->request.repeats.entries && !count_repeats(&self->request))
        return NULL;
    sr_candidates list = {0};
    bool listed;
    WITH_RING(ring, ring->view.capacity >= MANY_IDS,
              listed = sr_list_candidates(&ring->view, &self->request, &list) &&
                       (!ring->view.prioritized || sr_weigh_candidates(&ring->view, &list)));
    PyObject *ids = listed ? new_ids(list.count) : PyErr_NoMemory();
    if (ids && list.count) memcpy(DATA(ids), list.ids, list.count * sizeof *list.ids);
    double mass = list.sums ? sr_candidates_mass(&list) : (double)list.count;
    sr_free_candidates(&list);
    return ids ? Py_BuildValue("Nd", ids, mass) : NULL;
}

/* Takes ids and a range. */
static PyObject *request_read(Request *self, PyObject *args) {
    PyObject *ids;
    size_t start, stop;
    Ring *ring = self->ring;
    if (!PyArg_ParseTuple(args, "O&nn", ids_argument, &ids, &start, &stop) ||
        !is_range(self, start, stop))
        return NULL;
    WITH_RING(ring, SIZE(ids) >= MANY_IDS || is_long_copy(self, stop - start),
              sr_read_next(&ring->view, &self->request, sr_marking_for(-1, false), DATA(ids),
                           SIZE(ids), &start, stop));
    return PyLong_FromSize_t(start);
}

static PyMethodDef methods[] = {METHOD("fill", request_fill, METH_FASTCALL),
                                METHOD("restart", request_restart, METH_NOARGS),
                                METHOD("unpack", request_unpack, METH_O),
                                METHOD("spend", request_spend, METH_O),
                                METHOD("eligible", request_eligible, METH_NOARGS),
                                METHOD("read", request_read, METH_VARARGS),
                                METHOD("admit", request_admit, METH_NOARGS),
                                METHOD("count", request_count, METH_O),
                                METHOD("refund", request_refund, METH_NOARGS),
                                {0}};
#define MEMBER(name, type, member)                                                                 \
    { name, type, offsetof(Request, member), READONLY, NULL }
static PyMemberDef members[] = {MEMBER("batch", T_OBJECT_EX, batch),
                                MEMBER("places", T_OBJECT, places),
                                MEMBER("rows", T_PYSSIZET, request.rows),
                                MEMBER("filled", T_PYSSIZET, filled),
                                MEMBER("counted", T_BOOL, counted),
                                MEMBER("exhausted", T_BOOL, exhausted),
                                {"lowest", T_LONGLONG, offsetof(Request, request.lowest), 0, NULL},
                                {0}};

PyTypeObject RequestType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Request",
    .tp_basicsize = offsetof(Request, arrays),
    .tp_itemsize = sizeof(void *),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)request_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
