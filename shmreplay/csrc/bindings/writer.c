/* The Writer type: the path from a call's arguments to committed rows. Its Python subclasses
 * supply what is rare: conversions, error messages, warnings and waiting. */
#include "bindings.h"

#include <structmember.h>
#include <time.h>

#include "../counts.h"
#include "../resets.h"
#include "../tree.h"
#include "../write.h"

enum { OBS, ACTION, REWARD, NEXT_OBS, TERMINATED, TRUNCATED, EXTRAS, PRIORITY, STREAM, ARGUMENTS };
static const char *const argument_names[] = {"obs",      "action",     "reward",
                                             "next_obs", "terminated", "truncated",
                                             "extras",   "priority",   "stream"};
#define STRETCH 1024 /* rows between two looks at Ctrl-C */

typedef struct {
    PyObject_HEAD
    Ring *ring;          /* NULL when closed */
    PyObject *templates; /* one for each argument up to the extras */
    PyObject *streams;
    sr_writer writer;
    sr_resets resets;
    PyObject **values; /* per field, during a call */
    char **columns, *scalars;
    unsigned forks;
    Py_ssize_t written; /* rows of the last call that were dealt with */
    int64_t checked_at; /* when the owner was last seen alive, in hundredths of a second */
    char busy, closing, needs_owner, skips_resets, warned_aliased, warned_unshared;
} Writer;

/* One call. A lane is an index into `streams`: one for each row, or else `lane` for all. */
typedef struct {
    size_t rows, done, lane;
    const int64_t *lanes;
    int64_t *ids; /* the result */
    bool *skipped;
    float *masses, mass;
} call;

static int writer_init(Writer *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Ring *ring;
    PyObject *templates, *streams;
    size_t slot;
    int skips_resets, by_flags;
    if (!PyArg_ParseTuple(args, "O!nO!O&pp", &RingType, &ring, &slot, &PyTuple_Type, &templates,
                          ids_argument, &streams, &skips_resets, &by_flags) ||
        !memory_argument(streams, &streams) || !ring_is_writable(ring))
        return -1;
    if (self->values || slot >= ring->view.slot_count || !SIZE(streams) ||
        PyTuple_GET_SIZE(templates) != PRIORITY)
        return PyErr_Format(PyExc_TypeError, "bad arguments for a writer"), -1;
    size_t fields = ring->view.field_count;
    self->values = PyMem_Calloc(fields, sizeof(PyObject *));
    self->columns = PyMem_Calloc(fields, sizeof(char *));
    self->scalars = PyMem_Calloc(fields, 16);
    if (sr_writer_open(&self->writer, &ring->view, slot) != SR_OK || !self->values ||
        !self->columns || !self->scalars)
        return PyErr_NoMemory(), -1;
    self->ring = (Ring *)Py_NewRef(ring);
    self->templates = Py_NewRef(templates);
    self->streams = Py_NewRef(streams);
    self->skips_resets = (char)skips_resets;
    self->writer.by_flags = by_flags;
    self->forks = fork_count;
    return 0;
}

static void writer_dealloc(Writer *self) {
    sr_writer_free(&self->writer);
    PyMem_Free(self->values);
    PyMem_Free(self->columns);
    PyMem_Free(self->scalars);
    Py_XDECREF(self->ring);
    Py_XDECREF(self->templates);
    Py_XDECREF(self->streams);
    Py_TYPE(self)->tp_free(self);
}

static bool is_usable(Writer *self) {
    if (self->ring && self->forks != fork_count)
        return PyErr_Format(ClosedError, "this writer belongs to the parent process; call "
                                         "buffer.writer() in the child");
    if (!self->ring || self->closing || self->ring->closed)
        return PyErr_Format(ClosedError, "this writer, or its buffer, is closed");
    if (self->busy)
        return PyErr_Format(InputError, "this writer is in use; open one writer for each thread");
    return true;
}

static bool call_hook(Writer *self, const char *name) {
    PyObject *result = PyObject_CallMethod((PyObject *)self, name, NULL);
    Py_XDECREF(result);
    return result;
}

static bool take_structure(Writer *self, PyObject *const *args) {
    size_t fields = self->ring->view.field_count;
    bool plain = true;
    for (int a = 0; a < PRIORITY && plain; a++) {
        PyObject *template = PyTuple_GET_ITEM(self->templates, a);
        plain = template == Py_None ? args[a] == Py_None
                                    : flatten(template, args[a], self->values, fields);
    }
    if (plain) return true;
    PyObject *flat = PyObject_CallMethod((PyObject *)self, "_flatten", "OOOOOOO", args[0], args[1],
                                         args[2], args[3], args[4], args[5], args[6]);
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
    const sr_ring *view = &self->ring->view;
    bool any = false;
    for (size_t leaf = 0; leaf < view->obs_count; leaf++) {
        PyObject *obs = self->values[leaf], *next_obs = self->values[view->next_obs + leaf];
        if (!PyArray_Check(obs) || !PyArray_Check(next_obs)) continue;
        if (DATA(obs) != DATA(next_obs)) return false;
        any |= SIZE(obs) > 0;
    }
    return any;
}

static bool take_values(Writer *self, npy_intp rows) {
    for (size_t f = 0; f < self->ring->view.field_count; f++) {
        const Leaf *leaf = &self->ring->leaves[f];
        PyObject **value = &self->values[f];
        if (!*value) return PyErr_Format(PyExc_TypeError, "bad template");
        if (take_value(value, leaf, rows, self->scalars + 16 * f, &self->columns[f])) continue;
        Py_SETREF(*value,
                  PyObject_CallMethod((PyObject *)self, "_convert", "nOn", f, *value, rows));
        if (!*value) return false;
        if (!is_array_of(*value, leaf, rows >= 0, &rows))
            return PyErr_Format(PyExc_TypeError, "bad conversion");
        self->columns[f] = DATA(*value);
    }
    return true;
}

static bool take_priority(Writer *self, PyObject *priority, call *work) {
    const sr_ring *view = &self->ring->view;
    if (priority == Py_None) {
        work->mass = view->prioritized ? sr_largest_mass(view) : 0;
        return true;
    }
    if (view->prioritized && PyFloat_Check(priority))
        return take_mass(view, PyFloat_AS_DOUBLE(priority), &work->mass);
    PyObject *array =
        PyObject_CallMethod((PyObject *)self, "_priorities", "On", priority, work->rows);
    if (!array) return false;
    Leaf leaf = {PyArray_DescrFromType(NPY_DOUBLE), 0, {0}};
    bool ok = (is_array_of(array, &leaf, 1, &(npy_intp){work->rows}) ||
               PyErr_Format(PyExc_TypeError, "bad conversion")) &&
              ((work->masses = PyMem_Malloc(work->rows * sizeof(float))) || PyErr_NoMemory()) &&
              take_masses(view, array, work->masses);
    Py_DECREF(leaf.dtype);
    Py_DECREF(array);
    return ok;
}

static bool find_resets(Writer *self, call *work) {
    const int64_t *streams = DATA(self->streams);
    for (size_t i = 0; i < work->rows; i++) {
        int64_t stream = streams[work->lanes[i]];
        if (stream > SR_STREAM_RESETTING) continue;
        if (stream != SR_STREAM_RESETTING &&
            !(self->skips_resets &&
              sr_is_reset(&self->resets, &self->writer, self->columns, i, stream)))
            continue;
        if (!work->skipped && !(work->skipped = PyMem_Calloc(work->rows, 1)))
            return PyErr_NoMemory();
        work->skipped[i] = true;
        self->writer.claimer.wanted--;
    }
    return true;
}

static sr_links links_of(const sr_writer *writer) {
    int64_t forced = writer->by_flags ? writer->mismatched : 0;
    return (sr_links){writer->matched + forced, writer->mismatched - forced + writer->gaps};
}

/* Flattened, so that link-time optimization makes one loop of the whole protocol. */
__attribute__((flatten)) static sr_status write_stretch(Writer *self, call *work, size_t stop) {
    sr_claimer *claimer = &self->writer.claimer;
    int64_t *streams = DATA(self->streams), before = self->writer.steps;
    sr_links earlier = links_of(&self->writer);
    sr_status status = SR_OK;
    float largest = 0;
    for (; work->done < stop; work->done++) {
        size_t i = work->done;
        int64_t *stream = &streams[work->lanes ? work->lanes[i] : (int64_t)work->lane];
        if (work->skipped && work->skipped[i]) {
            *stream = SR_STREAM_START;
            work->ids[i] = -1;
            continue;
        }
        float mass = work->masses ? work->masses[i] : work->mass;
        if ((status = sr_write(&self->writer, self->columns, i, stream, mass)) != SR_OK) break;
        work->ids[i] = claimer->id;
        claimer->wanted--;
        if (mass > largest) largest = mass;
    }
    if (claimer->ring->prioritized) {
        sr_end(claimer);
        sr_note_mass(claimer->ring, largest);
    }
    sr_links links = links_of(&self->writer);
    sr_note_links(claimer->ring, claimer->slot,
                  (sr_links){links.joined - earlier.joined, links.broken - earlier.broken});
    if (claimer->ring->min_size) sr_credit(claimer->ring, self->writer.steps - before);
    return status;
}

static bool owner_lives(Writer *self) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t tick = now.tv_sec * 100 + now.tv_nsec / 10000000;
    if (tick != self->checked_at && !call_hook(self, "_check_owner")) return false;
    self->checked_at = tick;
    return true;
}

static bool write_rows(Writer *self, call *work) {
    Ring *ring = self->ring;
    if (self->needs_owner && !owner_lives(self)) return false;
    if (ring->view.ratio > 0 && !sr_may_add(&ring->view) && !call_hook(self, "_wait_for_learners"))
        return false;
    sr_begin(&self->writer.claimer);
    while (ring_is_open(ring)) {
        if (self->closing)
            return PyErr_Format(ClosedError, "this writer was closed during the add");
        size_t count = work->rows - work->done < STRETCH ? work->rows - work->done : STRETCH;
        sr_status status;
        WITH_RING(ring, count * ring->row_bytes >= LONG_COPY,
                  status = write_stretch(self, work, work->done + count));
        self->written = (Py_ssize_t)work->done;
        if (work->done == work->rows) return true;
        if (status == SR_CORRUPT)
            return PyErr_Format(FormatError, "the segment is damaged: no row can be claimed");
        if (status == SR_BLOCKED ? !call_hook(self, "_wait_for_cursors") : PyErr_CheckSignals())
            break;
    }
    return false;
}

/* Frames are shared well below one record a step for each frame of the stack. */
static bool shares_nothing(const Writer *self) {
    int64_t stack = (int64_t)self->ring->view.stack, steps = self->writer.steps;
    return steps >= 16 * (int64_t)SIZE(self->streams) &&
           10 * self->writer.records >= 9 * steps * (stack < 2 ? 2 : stack);
}

/* For a writer that another thread closed during an add. It keeps the add's own exception. */
static void release_slot(Writer *self) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (!call_hook(self, "_release")) PyErr_WriteUnraisable((PyObject *)self);
    PyErr_Restore(type, value, traceback);
}

/* `lanes` is one index into the streams, or an array with one for each row. */
static bool take_lanes(const Writer *self, PyObject *lanes, call *work) {
    size_t streams = SIZE(self->streams);
    bool fit;
    if (PyLong_CheckExact(lanes)) fit = (work->lane = PyLong_AsSize_t(lanes)) < streams;
    else {
        if (!ids_argument(lanes, &lanes)) return false;
        work->lanes = DATA(lanes);
        fit = SIZE(lanes) == work->rows;
        for (size_t i = 0; i < work->rows && fit; i++) fit = (uint64_t)work->lanes[i] < streams;
    }
    return fit || PyErr_Format(PyExc_IndexError, "bad lanes");
}

/* Returns the ids. `rows` is -1 for one row with no leading axis, and `lanes` NULL for lane 0. */
static PyObject *add(Writer *self, PyObject *const *args, npy_intp rows, PyObject *lanes) {
    int64_t id;
    call work = {.rows = rows < 0 ? 1 : (size_t)rows, .ids = &id};
    PyObject *ids = NULL;
    if (!is_usable(self) || (lanes && !take_lanes(self, lanes, &work))) return NULL;
    if (rows >= 0) {
        if (!(ids = new_ids(work.rows))) return NULL;
        work.ids = DATA(ids);
    }
    Ring *ring = self->ring;
    self->busy = true;
    self->written = 0;
    self->writer.claimer.wanted = work.rows;
    ring_enter(ring);
    bool ok = take_structure(self, args);
    if (ok && !self->warned_aliased && is_aliased(self))
        self->warned_aliased = ok = call_hook(self, "_warn_aliased");
    ok = ok && take_values(self, rows) && take_priority(self, args[PRIORITY], &work) &&
         (!work.lanes || find_resets(self, &work));
    ok = ok && (!work.rows || write_rows(self, &work));
    if (ok && ring->view.stack && !self->warned_unshared && shares_nothing(self))
        ok = (self->warned_unshared = true) && call_hook(self, "_warn_unshared");
    for (size_t f = 0; f < ring->view.field_count; f++) Py_CLEAR(self->values[f]);
    if (work.masses) PyMem_Free(work.masses);
    if (work.skipped) PyMem_Free(work.skipped);
    if (self->closing) release_slot(self);
    self->busy = false;
    ring_leave(ring);
    if (!ok) Py_CLEAR(ids);
    return ok && !ids ? PyLong_FromLongLong(id) : ids;
}

static bool parse(const char *function, PyObject *const *given, Py_ssize_t count,
                  PyObject *keywords, PyObject **args) {
    if (count > EXTRAS)
        return PyErr_Format(PyExc_TypeError, "%s() takes 6 positional arguments; got %zd", function,
                            count);
    for (int a = 0; a < ARGUMENTS; a++)
        args[a] = a < count ? given[a] : a < EXTRAS ? NULL : Py_None;
    for (Py_ssize_t k = 0; keywords && k < PyTuple_GET_SIZE(keywords); k++) {
        const char *name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(keywords, k));
        if (!name) return false;
        Py_ssize_t a = count;
        while (a < ARGUMENTS && strcmp(name, argument_names[a])) a++;
        if (a == ARGUMENTS)
            return PyErr_Format(PyExc_TypeError, "%s() got an unknown or repeated argument '%s'",
                                function, name);
        args[a] = given[count + k];
    }
    for (Py_ssize_t a = count; a < EXTRAS; a++)
        if (!args[a])
            return PyErr_Format(PyExc_TypeError, "%s() is missing the argument '%s'", function,
                                argument_names[a]);
    return true;
}

static PyObject *add_transition(Writer *self, PyObject *const *given, Py_ssize_t count,
                                PyObject *keywords) {
    PyObject *args[ARGUMENTS];
    if (!parse("add_transition", given, count, keywords, args)) return NULL;
    if (args[STREAM] == Py_None) return add(self, args, -1, NULL);
    PyObject *lane = PyObject_CallMethod((PyObject *)self, "_lane", "(O)", args[STREAM]);
    PyObject *id = lane ? add(self, args, -1, lane) : NULL;
    Py_XDECREF(lane);
    return id;
}

static PyObject *add_rows(Writer *self, PyObject *const *args, Py_ssize_t count) {
    if (count != PRIORITY + 3) return PyErr_Format(PyExc_TypeError, "expected 10 arguments");
    Py_ssize_t rows = PyLong_AsSsize_t(args[PRIORITY + 1]);
    return PyErr_Occurred() ? NULL : add(self, args, rows, args[PRIORITY + 2]);
}

static PyObject *use_streams(Writer *self, PyObject *streams) {
    if (!is_usable(self) || !ids_argument(streams, &streams) || !memory_argument(streams, &streams))
        return NULL;
    if (!SIZE(streams)) return PyErr_Format(PyExc_TypeError, "expected at least one stream");
    Py_SETREF(self->streams, Py_NewRef(streams));
    Py_RETURN_NONE;
}

static PyObject *check(Writer *self, PyObject *Py_UNUSED(none)) {
    return is_usable(self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *blocked(Writer *self, PyObject *Py_UNUSED(none)) {
    if (!self->ring) return check(self, NULL);
    return ring_is_open(self->ring) ? PyBool_FromLong(sr_still_blocked(&self->writer.claimer))
                                    : NULL;
}

/* False if another thread is inside an add: it will give the slot back itself. */
static PyObject *finish(Writer *self, PyObject *Py_UNUSED(none)) {
    self->closing = true;
    return PyBool_FromLong(!self->busy);
}

static PyMethodDef methods[] = {
    {"add_transition", (PyCFunction)(void (*)(void))add_transition, METH_FASTCALL | METH_KEYWORDS,
     "add_transition($self, /, obs, action, reward, next_obs, terminated, truncated, *, "
     "extras=None, priority=None, stream=None)\n--\n\n"
     "Add one step, and return its id. When this returns, every process can sample it."},
    METHOD("_add_rows", add_rows, METH_FASTCALL),
    METHOD("_use_streams", use_streams, METH_O),
    METHOD("_check", check, METH_NOARGS),
    METHOD("_blocked", blocked, METH_NOARGS),
    METHOD("_finish", finish, METH_NOARGS),
    {0}};
static PyMemberDef members[] = {
    {"_streams", T_OBJECT_EX, offsetof(Writer, streams), READONLY, NULL},
    {"_closing", T_BOOL, offsetof(Writer, closing), READONLY, NULL},
    {"_needs_owner", T_BOOL, offsetof(Writer, needs_owner), 0, NULL},
    {"_skips_resets", T_BOOL, offsetof(Writer, skips_resets), 0, NULL},
    {"_matched", T_LONGLONG, offsetof(Writer, writer.matched), 0, NULL},
    {"_mismatched", T_LONGLONG, offsetof(Writer, writer.mismatched), 0, NULL},
    {"_written", T_PYSSIZET, offsetof(Writer, written), READONLY, NULL},
    {"_steps", T_LONGLONG, offsetof(Writer, writer.steps), READONLY, NULL},
    {0}};

PyTypeObject WriterType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shmreplay._core.Writer",
    .tp_basicsize = sizeof(Writer),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)writer_init,
    .tp_dealloc = (destructor)writer_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
