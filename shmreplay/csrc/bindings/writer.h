/* What the files behind the Writer types share. */
#ifndef SR_BINDINGS_WRITER_H
#define SR_BINDINGS_WRITER_H

#include "bindings.h"

#include "../replay/resets.h"

#define MOST_VALUES 7                 /* arguments of an add that hold fields */
#define SCALAR_BYTES sizeof(sr_value) /* for each field, in `scalars`. No number is larger */

typedef struct {
    PyObject_HEAD
    Ring *ring;
    PyObject *hooks;     /* see `Hooks` in _core.pyi */
    PyObject *templates; /* one for each argument that holds fields */
    Node *nodes;         /* of `templates` */
    PyObject *streams;
    sr_step_writer steps; /* a ring without roles uses only its base */
    sr_resets resets;
    PyObject **values; /* per field, during a call */
    char **columns, *scalars;
    sr_value *heap_columns; /* the memory of the columns of fields in the heap, during a call */
    PyObject *tap, *staged, *due; /* NULL unless it records: see `Tap` in _core.pyi */
    long long tap_number;
    unsigned forks;
    Py_ssize_t written; /* rows of the last call that were dealt with */
    int64_t checked_at; /* when the owner was last seen alive, in hundredths of a second */
    char busy, closing, stages, needs_owner, warned_aliased, warned_unshared;
    char checks_only; /* an add refuses what it would refuse, and writes nothing */
    /* For a recorder that cannot take an add's values from the columns: its queue of adds, and the
     * copies of the add in progress. */
    PyObject *handed, *copies;
} Writer;

/* One call. A lane is an index into `streams`: one for each row, or else `lane` for all. */
typedef struct {
    size_t rows, done, lane;
    const int64_t *lanes;
    int64_t *ids; /* the result */
    bool *skipped;
    float *masses, mass;
} call;

/* The only way from the core back into Python. */
#define HOOK(self, name, ...) PyObject_CallMethod((self)->hooks, #name, __VA_ARGS__)

/* For a hook that returns nothing: whether it succeeded. */
static inline bool succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result;
}

/* intake.c: these set `values` and `columns`, or the call's masses, or raise. */
bool take_fields(Writer *self, PyObject *const *args, npy_intp rows);
bool take_priority(Writer *self, PyObject *priority, call *work);

/* packing.c: the same for the fields in the heap, once `values` has them as they were given. */
bool take_heap_fields(Writer *self, npy_intp rows);

/* tapping.c. The first two come before any row is written. The third is for the rows that a call
 * has dealt with, even if it then failed. */
bool tap_is_open(Writer *self);
bool tap_copies(Writer *self, PyObject *const *args, npy_intp rows);
bool tap_rows(Writer *self, const call *work);

static inline PyObject *tuple_of(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
    return tuple;
}

/* adding.c */
bool writer_is_usable(Writer *self);
/* Returns the ids. `rows` is -1 for one row with no leading axis, and `lanes` NULL for lane 0. */
PyObject *writer_add(Writer *self, PyObject *const *args, PyObject *priority, npy_intp rows,
                     PyObject *lanes);

#endif
