/* The ring's methods that count: rows, links, masses, and the limiter's balance. */
#include "bindings.h"

#include "../table/counts.h"
#include "../table/cover.h"
#include "../table/floor.h"
#include "../table/limiter.h"
#include "../table/values.h"

static PyObject *ring_added(Ring *self, PyObject *Py_UNUSED(none)) {
    return ring_is_open(self) ? PyLong_FromLongLong(sr_counts(&self->view).added) : NULL;
}

static PyObject *ring_held(Ring *self, PyObject *Py_UNUSED(none)) {
    return ring_is_open(self) ? PyLong_FromLongLong(sr_counts(&self->view).held) : NULL;
}

static PyObject *ring_counters(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    const sr_ring *view = &self->view;
    sr_control *control = view->control;
    int clearing = sr_is_clearing(view); /* before the floor */
    sr_totals totals = sr_counts(view);  /* before the head, which is then above all of them */
    long long heap_evicted = (atomic_load(&control->heap_evicted) & SR_ID_BITS) +
                             sr_sum_subtotals(view, SR_HEAP_EVICTED);
#define COUNTER(name) #name, (long long)atomic_load(&control->name)
#define TAGGED(name) #name, (long long)(atomic_load(&control->name) & SR_ID_BITS)
    return Py_BuildValue("{sisLsLsLsLsLsLsLsLsLsLsLsLsLsLsLsLsLsL}", "clearing", clearing, "added",
                         totals.added, "evicted", totals.evicted, "held", totals.held, "removed",
                         totals.removed, "head", sr_head(view), "origin", view->origin, "floor",
                         sr_floor(view), "inserted", (long long)sr_inserted(view), TAGGED(charged),
                         COUNTER(sampled), COUNTER(updated), COUNTER(dropped), COUNTER(slots_used),
                         COUNTER(lossless), TAGGED(offered), COUNTER(heap_head), "heap_evicted",
                         heap_evicted, COUNTER(excused));
}

static PyObject *ring_links(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    sr_links links = sr_count_links(&self->view);
    return Py_BuildValue("LL", (long long)links.joined, (long long)links.broken);
}

static PyObject *ring_links_in_doubt(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    return PyBool_FromLong(sr_load(&self->view.control->links_in_doubt, relaxed));
}

static PyObject *ring_masses(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    return Py_BuildValue("dd",
                         self->view.prioritized ? sr_total_mass(&self->view, self->view.trees) : 0,
                         (double)sr_largest_mass(&self->view));
}

static PyObject *ring_may_add(Ring *self, PyObject *Py_UNUSED(none)) {
    return ring_is_open(self) ? PyBool_FromLong(sr_may_add(&self->view)) : NULL;
}

static PyObject *ring_may_sample(Ring *self, PyObject *Py_UNUSED(none)) {
    sr_receipt receipt;
    return ring_is_writable(self) ? PyBool_FromLong(sr_admit(&self->view, 0, &receipt)) : NULL;
}

static PyObject *ring_excuse_added(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_writable(self)) return NULL;
    sr_store(&self->view.control->excused, sr_counts(&self->view).added, relaxed);
    Py_RETURN_NONE;
}

static PyObject *ring_resum(Ring *self, PyObject *Py_UNUSED(none)) {
    if (!ring_is_open(self)) return NULL;
    if (self->view.writable) WITH_RING(self, true, sr_tree_rebuild(&self->view));
    Py_RETURN_NONE;
}

static PyObject *ring_heap_in_use(Ring *self, PyObject *Py_UNUSED(none)) {
    size_t used;
    if (!ring_is_open(self)) return NULL;
    WITH_RING(self, self->view.capacity >= MANY_IDS, used = sr_heap_in_use(&self->view));
    return PyLong_FromSize_t(used);
}

PyMethodDef counter_methods[] = {
    RING_METHOD(heap_in_use, METH_NOARGS), RING_METHOD(added, METH_NOARGS),
    RING_METHOD(held, METH_NOARGS),        RING_METHOD(counters, METH_NOARGS),
    RING_METHOD(links, METH_NOARGS),       RING_METHOD(links_in_doubt, METH_NOARGS),
    RING_METHOD(masses, METH_NOARGS),      RING_METHOD(may_add, METH_NOARGS),
    RING_METHOD(may_sample, METH_NOARGS),  RING_METHOD(excuse_added, METH_NOARGS),
    RING_METHOD(resum, METH_NOARGS),       {0}};
