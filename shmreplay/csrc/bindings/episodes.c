/* The ring's methods that look for episodes and their steps. */
#include "bindings.h"

#include "../replay/episodes.h"

#define LONG_WALK (1 << 21) /* steps after which a call returns, so that it can be interrupted */

static PyObject *ring_episode_ends(Ring *self, PyObject *args) {
    size_t tries, most, found;
    PyObject *ids;
    if (!PyArg_ParseTuple(args, "nn", &tries, &most) || !ring_has_roles(self) ||
        !(ids = new_ids(most)))
        return NULL;
    uint64_t random = ring_seed(self);
    WITH_RING(self, !tries,
              found = sr_episode_ends(&self->view, &self->roles, &random, tries, DATA(ids), most));
    return first_ids(ids, found);
}

static PyObject *ring_trace(Ring *self, PyObject *args) {
    long long last;
    if (!PyArg_ParseTuple(args, "L", &last) || !ring_is_open(self)) return NULL;
    size_t length = sr_trace_episode(&self->view, last, NULL, 0);
    PyObject *ids = new_ids(length);
    if (!ids) return NULL;
    return first_ids(ids,
                     sr_trace_episode(&self->view, last, DATA(ids), length) == length ? length : 0);
}

static PyObject *ring_later(Ring *self, PyObject *args) {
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

PyMethodDef episode_methods[] = {RING_METHOD(episode_ends, METH_VARARGS),
                                 RING_METHOD(trace, METH_VARARGS),
                                 RING_METHOD(later, METH_VARARGS),
                                 {0}};
