/* One add, from its checked arguments to committed rows, with the waits between. */
#include "writer.h"

#include "../table/limiter.h"
#include "../table/random.h"

#define STRETCH 1024     /* rows between two looks at Ctrl-C */
#define MOST_SPOILS 4000 /* of one row */

bool writer_is_usable(Writer *self) {
    if (self->ring && self->forks != sr_fork_count)
        return PyErr_Format(ClosedError, "this writer belongs to the parent process; call "
                                         "buffer.writer() in the child");
    if (!self->ring || self->closing || self->ring->closed)
        return PyErr_Format(ClosedError, "this writer, or its buffer, is closed");
    if (self->busy)
        return PyErr_Format(InputError, "this writer is in use; open one writer for each thread");
    return true;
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
        uint64_t signs = 0; /* no branch, so that the loop is vectorized */
        for (size_t i = 0, count = SIZE(lanes); i < count; i++)
            signs |= (uint64_t)work->lanes[i] | (streams - 1 - (uint64_t)work->lanes[i]);
        fit = fit && !(signs >> 63);
    }
    return fit || PyErr_Format(PyExc_IndexError, "bad lanes");
}

static bool find_resets(Writer *self, call *work) {
    const int64_t *streams = DATA(self->streams);
    const int64_t *lanes = work->lanes;
    for (size_t i = 0, rows = work->rows; i < rows; i++) {
        int64_t stream = streams[lanes[i]];
        if (stream > SR_STREAM_RESETTING) continue;
        if (stream != SR_STREAM_RESETTING && !sr_is_reset(&self->resets, &self->steps, i, stream))
            continue;
        if (!work->skipped && !(work->skipped = PyMem_Calloc(work->rows, 1)))
            return PyErr_NoMemory();
        work->skipped[i] = true;
        self->steps.base.claimer.wanted--;
    }
    return true;
}

static SR_INLINE sr_status write_stretch(Writer *self, call *work, size_t stop, bool steps) {
    sr_writer *writer = &self->steps.base;
    int64_t *streams = DATA(self->streams), rows = 0;
    sr_status status = SR_OK;
    float largest = 0;
    size_t i = work->done;
    sr_begin(&writer->claimer);
    for (; i < stop; i++) {
        int64_t *stream = &streams[work->lanes ? (size_t)work->lanes[i] : work->lane];
        if (steps && work->skipped && work->skipped[i]) {
            *stream = sr_after_reset(*stream);
            work->ids[i] = -1;
            continue;
        }
        float mass = work->masses ? work->masses[i] : work->mass;
        status = steps ? sr_write_step(&self->steps, i, stream, mass)
                       : sr_write_row(writer, i, stream, mass);
        if (status != SR_OK && status != SR_NOT_KEPT) break;
        work->ids[i] = status == SR_OK ? writer->claimer.id : -1;
        writer->claimer.wanted--;
        rows++;
        if (mass > largest) largest = mass;
    }
    work->done = i;
    sr_account(writer, rows, largest);
    return status;
}

/* Flattened, so that link-time optimization makes one loop of the whole protocol. */
SR_INLINES_ITS_CALLS static sr_status write_some(Writer *self, call *work, size_t stop) {
    return self->ring->has_roles ? write_stretch(self, work, stop, true)
                                 : write_stretch(self, work, stop, false);
}

static bool owner_lives(Writer *self) {
    int64_t tick = sr_microseconds() / 10000;
    if (tick != self->checked_at && !succeeded(HOOK(self, check_owner, NULL))) return false;
    self->checked_at = tick;
    return true;
}

/* Writers whose rows together exceed the heap spoil each other's, until they fall out of step. */
static void back_off(Writer *self, unsigned spoils) {
    uint64_t seed =
        self->steps.base.claimer.slot - self->ring->view.slots + ((uint64_t)spoils << 32);
    /* In microseconds, up to the time of many copies of the row. */
    size_t most = 1024 + self->steps.base.heap.bytes / 32;
    if (spoils < 30 && most >> spoils) most = (size_t)1 << spoils;
    long nap = (long)sr_below(&seed, most < 999999 ? most : 999999);
    Py_BEGIN_ALLOW_THREADS
    sr_sleep(nap);
    Py_END_ALLOW_THREADS
}

static bool write_rows(Writer *self, call *work) {
    Ring *ring = self->ring;
    unsigned spoils = 0;
    if (self->needs_owner && !owner_lives(self)) return false;
    if (ring->view.ratio > 0 && !sr_may_add(&ring->view) &&
        !succeeded(HOOK(self, wait_for_learners, "(O)", self)))
        return false;
    while (!ring->closed && !self->closing) {
        size_t count = work->rows - work->done < STRETCH ? work->rows - work->done : STRETCH;
        size_t before = work->done, bytes = ring->row_bytes + (ring->view.heap.blocks ? 2048 : 0);
        PyThreadState *thread = count * bytes >= LONG_COPY ? PyEval_SaveThread() : NULL;
        sr_status status = write_some(self, work, work->done + count);
        if (thread) PyEval_RestoreThread(thread);
        self->written = (Py_ssize_t)work->done;
        if (work->done == work->rows) return true;
        spoils = status != SR_SPOILED ? 0 : work->done == before ? spoils + 1 : 1;
        if (spoils > 2) back_off(self, spoils);
        if (spoils == MOST_SPOILS)
            return PyErr_Format(FormatError,
                                "other writers keep taking this row's place in the heap: "
                                "it is too small for them all, or it is damaged");
        if (status == SR_NO_MEMORY) return PyErr_NoMemory();
        if (status == SR_CORRUPT)
            return PyErr_Format(FormatError, "the segment is damaged: no row can be claimed");
        if (status == SR_BLOCKED ? !succeeded(HOOK(self, wait_for_cursors, "(O)", self))
                                 : PyErr_CheckSignals())
            return false;
    }
    return PyErr_Format(ClosedError, "this writer, or its buffer, was closed during the add");
}

/* Frames are shared well below one record a step for each frame of the stack. */
static bool shares_nothing(const Writer *self) {
    int64_t stack = (int64_t)self->ring->view.stack, steps = self->steps.base.rows;
    return steps >= 16 * (int64_t)SIZE(self->streams) &&
           10 * (steps + self->steps.frame_records) >= 9 * steps * (stack < 2 ? 2 : stack);
}

/* For a writer that another thread closed during an add. It keeps the add's own exception. */
static void release_slot(Writer *self) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (!succeeded(HOOK(self, release, NULL))) PyErr_WriteUnraisable((PyObject *)self);
    PyErr_Restore(type, value, traceback);
}

PyObject *writer_add(Writer *self, PyObject *const *args, PyObject *priority, npy_intp rows,
                     PyObject *lanes) {
    int64_t id;
    call work = {.rows = rows < 0 ? 1 : (size_t)rows, .ids = &id};
    PyObject *ids = NULL;
    if (!writer_is_usable(self) || (lanes && !take_lanes(self, lanes, &work))) return NULL;
    if (rows >= 0) {
        if (!(ids = new_ids(work.rows))) return NULL;
        work.ids = DATA(ids);
    }
    Ring *ring = self->ring;
    self->busy = true;
    self->written = 0;
    self->steps.base.claimer.wanted = work.rows;
    ring_enter(ring);
    bool ok = (!self->tap || tap_is_open(self)) && take_fields(self, args, rows) &&
              take_priority(self, priority, &work) &&
              (!self->tap || tap_copies(self, args, rows)) &&
              (!work.lanes || !ring->has_roles || find_resets(self, &work)) &&
              (!work.rows || self->checks_only || write_rows(self, &work));
    sr_end_call(&self->steps.base.claimer);
    if (self->tap && work.done) ok &= tap_rows(self, &work);
    Py_CLEAR(self->copies);
    if (ok && ring->view.stack && !self->warned_unshared && shares_nothing(self))
        ok = (self->warned_unshared = true) && succeeded(HOOK(self, warn, "s", "unshared"));
    for (size_t f = 0; f < ring->view.field_count; f++) Py_CLEAR(self->values[f]);
    if (self->heap_columns) PyMem_Free(self->heap_columns), self->heap_columns = NULL;
    if (work.masses) PyMem_Free(work.masses);
    if (work.skipped) PyMem_Free(work.skipped);
    if (self->closing) release_slot(self);
    self->busy = false;
    ring_leave(ring);
    if (!ok) Py_CLEAR(ids);
    return ok && !ids ? PyLong_FromLongLong(id) : ids;
}
