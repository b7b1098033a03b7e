/* What the files behind the Request type share. */
#ifndef SR_BINDINGS_BATCH_H
#define SR_BINDINGS_BATCH_H

#include "bindings.h"

#include "../replay/returns.h"
#include "../table/limiter.h"
#include "../table/request.h"

typedef struct {
    PyObject_HEAD
    PyObject *template, *leaves, *conditions;
    size_t length, burn_in;
    double gamma; /* 1 unless it `discounts` */
    int discounts, sequences, distinct, step_ids, weighted, across_episodes;
} Query;

/* A batch's leaves are numbered: the schema's, then these. */
enum { IDS, DISCOUNT, WEIGHTS, MASK, STEP_IDS, FIRST, ADDED_LEAVES };

typedef struct {
    PyObject_VAR_HEAD
    Ring *ring;
    PyObject *batch, *places, *template;
    PyObject *room;     /* the array behind each arena, by field */
    PyObject *lead;     /* the batch's leading axes, if it has arenas */
    size_t steps;       /* and their product */
    sr_returns returns; /* whose reading serves the other ways of reading too */
    sr_request request;
    uint64_t seed;
    size_t filled;      /* rows that a cursor has read into it */
    sr_receipt receipt; /* from the limiter */
    char exhausted, counted;
    PyObject *arrays[]; /* ob_size / 2 arrays, then their data pointers */
} Request;

/* batch.c. With no exception set, false means that the arrays of `out` are unfit. */
Request *new_request(Ring *ring);
bool provide_batch(Request *self, const Query *query);
PyObject *ring_read(Ring *ring, PyObject *const *args, Py_ssize_t arg_count);

/* request.c. The first is for rows whose ids will be given, and the second for a draw. That returns
 * None if `out` is unfit. */
Request *request_for_ids(Ring *ring, PyObject *query, size_t rows);
PyObject *request_for_draw(Ring *ring, PyObject *query, size_t rows, PyObject *out,
                           PyObject *places);
sr_status fill_range(Request *self, size_t start, size_t stop);

/* drawing.c: the methods of a request that deal with the limiter and the statistics. */
PyObject *request_admit(Request *self, PyObject *none);
PyObject *request_count(Request *self, PyObject *slot);
PyObject *request_refund(Request *self, PyObject *none);

/* unpacking.c. The first gives the chosen fields that lie in the heap their columns and arenas. */
bool provide_heap(Request *self, int lead_axes, const npy_intp *lead);
void free_heap(Request *self);
/* Turns the values of the first so many rows, or with -1 of all, into a batch. */
PyObject *unpack(Request *self, Py_ssize_t rows);

#endif
