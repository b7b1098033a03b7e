/* A batch's fields that lie in the heap: room for their values, and turning those into its arrays.
 */
#include "batch.h"

#include "../table/stacks.h"

#define LARGEST_ARENA ((size_t)1 << 30)
#define MOST_KEPT ((size_t)256 << 20) /* bytes of stacks whose frames are kept for later rows */

static size_t parts_of(const sr_field *field) { return field->size / sizeof(sr_value); }

static PyObject *new_bytes(size_t size) {
    Leaf bytes = {.dtype = PyArray_DescrFromType(NPY_UINT8)};
    PyObject *array = new_array(&bytes, 1, &(npy_intp){size});
    Py_DECREF(bytes.dtype);
    return array;
}

static bool is_chosen(const Request *self, size_t f) {
    return self->ring->view.fields[f].in_heap && self->arrays[f];
}

bool provide_heap(Request *self, int lead_axes, const npy_intp *lead) {
    const sr_ring *view = &self->ring->view;
    sr_reading *reading = &self->returns.reading;
    size_t chosen = 0;
    for (size_t f = 0; f < view->field_count; f++)
        if (is_chosen(self, f)) reading->columns[f] = NULL, chosen++;
    if (!chosen) return true;
    if (!(self->lead = PyArray_IntTupleFromIntp(lead_axes, lead)) || !(self->room = PyDict_New()))
        return false;
    if (!(reading->arenas = calloc(view->field_count, sizeof(sr_arena)))) return PyErr_NoMemory();
    self->steps = (size_t)PyArray_MultiplyList(lead, lead_axes);
    for (size_t f = 0; f < view->field_count; f++) {
        if (!is_chosen(self, f)) continue;
        size_t count = self->steps * parts_of(&view->fields[f]);
        if (!(reading->columns[f] = calloc(count + 1, sizeof(sr_value)))) return PyErr_NoMemory();
        double guess = 1.25 * (double)self->ring->leaves[f].usual_bytes * (double)count;
        PyObject *room = new_bytes(guess < (double)LARGEST_ARENA ? (size_t)guess : LARGEST_ARENA);
        PyObject *key = room ? PyLong_FromSize_t(f) : NULL;
        bool kept = key && !PyDict_SetItem(self->room, key, room);
        if (kept) reading->arenas[f].data = DATA(room), reading->arenas[f].size = SIZE(room);
        Py_XDECREF(key), Py_XDECREF(room);
        if (!kept) return false;
    }
    return true;
}

void free_heap(Request *self) {
    sr_reading *reading = &self->returns.reading;
    for (size_t f = 0; reading->arenas && f < self->ring->view.field_count; f++) {
        if (!is_chosen(self, f) || !reading->columns[f]) continue;
        for (size_t i = self->steps * parts_of(&self->ring->view.fields[f]); i--;)
            sr_empty_value((sr_value *)reading->columns[f] + i);
        free(reading->columns[f]);
    }
    free(reading->arenas);
    Py_XDECREF(self->room);
    Py_XDECREF(self->lead);
}

static PyObject *damaged(void) {
    return PyErr_Format(FormatError, "the segment is damaged: a value in its heap cannot be read");
}

/* The first `count` values end to end, and their offsets. Mostly the arena has them so already. */
static PyObject *unpack_varying(Request *self, size_t f, size_t count, PyObject *lead) {
    const sr_arena *arena = &self->returns.reading.arenas[f];
    const sr_value *values = (const sr_value *)self->returns.reading.columns[f];
    PyObject *offsets = new_ids(count + 1), *key = PyLong_FromSize_t(f), *bytes = NULL;
    if (offsets && key) {
        int64_t *at = DATA(offsets);
        bool in_place = true;
        at[0] = 0;
        for (size_t i = 0; i < count; i++) {
            in_place &=
                !values[i].size || (!values[i].owned && values[i].data - arena->data == at[i]);
            at[i + 1] = at[i] + values[i].size;
        }
        if (in_place && 2 * (size_t)at[count] >= arena->size)
            bytes = PySequence_GetSlice(PyDict_GetItem(self->room, key), 0, at[count]);
        else if ((bytes = new_bytes((size_t)at[count])))
            for (size_t i = 0; i < count; i++)
                if (values[i].size)
                    memcpy((char *)DATA(bytes) + at[i], values[i].data, values[i].size);
    }
    PyObject *column = bytes ? PyObject_CallMethod(self->ring->unpacker, "column", "OOOO", key,
                                                   bytes, offsets, lead)
                             : NULL;
    Py_XDECREF(offsets), Py_XDECREF(key), Py_XDECREF(bytes);
    return column;
}

/* The bytes of a value of `size`, which `decoded` keeps by the record that it came from. */
static const char *decode(PyObject *decompress, PyObject *decoded, const sr_value *value,
                          size_t size) {
    if (value->size == size) return value->data; /* it did not shrink */
    PyObject *key = PyLong_FromLongLong(value->record),
             *bytes = key ? PyDict_GetItem(decoded, key) : NULL;
    if (key && !bytes) {
        bytes = PyObject_CallFunction(decompress, "y#n", value->data, (Py_ssize_t)value->size,
                                      (Py_ssize_t)size);
        bool whole = bytes && PyBytes_CheckExact(bytes) && (size_t)PyBytes_GET_SIZE(bytes) == size;
        if (!whole && (bytes || (PyErr_ExceptionMatches(PyExc_Exception) &&
                                 !PyErr_ExceptionMatches(PyExc_MemoryError))))
            PyErr_Clear(), damaged();
        bool kept = whole && !PyDict_SetItem(decoded, key, bytes);
        Py_XDECREF(bytes);
        if (!kept) bytes = NULL;
    }
    Py_XDECREF(key);
    return bytes ? PyBytes_AS_STRING(bytes) : NULL;
}

static bool decode_step(Request *self, size_t f, size_t step, PyObject *decompress,
                        PyObject *decoded) {
    const sr_field *plain = &self->ring->leaves[f].plain;
    size_t parts = parts_of(&self->ring->view.fields[f]), size = plain->size / parts;
    const sr_value *values = (const sr_value *)self->returns.reading.columns[f] + step * parts;
    char *out = (char *)DATA(self->arrays[f]) + step * plain->size;
    const char *frames[SR_MAX_STACK];
    if (!values->size) return memset(out, 0, plain->size), true; /* padding */
    for (size_t j = 0; j < parts; j++)
        if (!(frames[j] = decode(decompress, decoded, &values[j], size))) return false;
    if (plain->outer) sr_join_stack(plain, parts, frames, out);
    else memcpy(out, frames[0], size);
    return true;
}

/* A stack of obs goes together with its twin in next_obs, whose frames are mostly the same. */
static bool decode_rows(Request *self, size_t f, size_t rows, size_t steps_in_row) {
    const sr_ring *view = &self->ring->view;
    PyObject *decompress = PyObject_GetAttrString(self->ring->unpacker, "decompress");
    PyObject *decoded = decompress ? PyDict_New() : NULL;
    size_t twin = f + self->ring->roles.next_obs;
    bool shares = view->fields[f].outer && f < self->ring->roles.obs_count && is_chosen(self, twin),
         ok = decoded;
    for (size_t row = 0; ok && row < rows; row++) {
        size_t first = sr_place_of(&self->request, row) * steps_in_row;
        for (size_t step = first; ok && step < first + steps_in_row; step++)
            ok = decode_step(self, f, step, decompress, decoded) &&
                 (!shares || decode_step(self, twin, step, decompress, decoded));
        if ((size_t)PyDict_GET_SIZE(decoded) * self->ring->leaves[f].plain.size > MOST_KEPT)
            PyDict_Clear(decoded);
        ok = ok && (row % 64 || !PyErr_CheckSignals());
    }
    Py_XDECREF(decompress), Py_XDECREF(decoded);
    return ok;
}

static bool unpack_field(Request *self, size_t f, size_t rows, size_t steps_in_row,
                         PyObject *lead) {
    const sr_field *field = &self->ring->view.fields[f];
    const sr_arena *arena = &self->returns.reading.arenas[f];
    const sr_roles *roles = &self->ring->roles;
    size_t count = rows * steps_in_row * parts_of(field);
    if (arena->failure) return arena->failure == SR_NO_MEMORY ? PyErr_NoMemory() : damaged();
    if (count) self->ring->leaves[f].usual_bytes = (arena->used + count - 1) / count;
    if (self->ring->leaves[f].varies) {
        PyObject *column = unpack_varying(self, f, count, lead);
        if (column) Py_SETREF(self->arrays[f], column);
        return column;
    }
    bool is_twin = field->outer && f - roles->next_obs < roles->obs_count &&
                   is_chosen(self, f - roles->next_obs);
    return is_twin || decode_rows(self, f, rows, steps_in_row);
}

PyObject *unpack(Request *self, Py_ssize_t rows) {
    size_t fields = self->ring->view.field_count, steps_in_row = 1;
    bool ok = true, varies = false;
    if (self->lead) {
        PyObject *lead = rows < 0 ? Py_NewRef(self->lead) : NULL;
        if (rows >= 0) {
            const sr_reading *reading = self->request.reading;
            steps_in_row = reading->mask ? reading->burn_in + reading->length : 1;
            lead = Py_BuildValue(reading->mask ? "(nn)" : "(n)", rows, (Py_ssize_t)steps_in_row);
        }
        ok = lead;
        for (size_t f = 0; ok && f < fields; f++) {
            if (!is_chosen(self, f)) continue;
            varies |= self->ring->leaves[f].varies;
            ok = unpack_field(self, f, rows < 0 ? self->steps : (size_t)rows, steps_in_row, lead);
        }
        Py_XDECREF(lead);
    }
    if (!ok) return NULL;
    return self->batch && !varies ? Py_NewRef(self->batch)
                                  : nest(self->template, self->arrays, fields + ADDED_LEAVES);
}
