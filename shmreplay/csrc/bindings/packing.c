/* From an add's values to columns of sr_value, for the fields that lie in the heap. */
#include "writer.h"

static void point_at(sr_value *value, char *data, size_t size) {
    *value = (sr_value){.data = data, .size = size < UINT32_MAX ? (uint32_t)size : UINT32_MAX};
}

/* `packed` is a tuple of `count` bytes objects or arrays, or a list of one array and its offsets.
 */
static bool take_packed(PyObject *packed, size_t count, sr_value *values) {
    if (PyTuple_CheckExact(packed) && (size_t)PyTuple_GET_SIZE(packed) == count) {
        for (size_t i = 0; i < count; i++) {
            PyObject *item = PyTuple_GET_ITEM(packed, i);
            if (PyBytes_Check(item))
                point_at(&values[i], PyBytes_AS_STRING(item), (size_t)PyBytes_GET_SIZE(item));
            else if (PyArray_Check(item) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)item))
                point_at(&values[i], DATA(item), (size_t)PyArray_NBYTES((PyArrayObject *)item));
            else return false;
        }
        return true;
    }
    PyArrayObject *all, *offsets;
    if (!PyList_CheckExact(packed) || PyList_GET_SIZE(packed) != 2 ||
        !PyArray_Check(all = (PyArrayObject *)PyList_GET_ITEM(packed, 0)) ||
        !PyArray_IS_C_CONTIGUOUS(all) || !ids_argument(PyList_GET_ITEM(packed, 1), &offsets) ||
        SIZE(offsets) != count + 1)
        return false;
    const int64_t *at = DATA(offsets);
    for (size_t i = 0; i < count; i++) {
        if (at[i] < 0 || at[i + 1] < at[i] || at[i + 1] > PyArray_NBYTES(all)) return false;
        point_at(&values[i], (char *)DATA(all) + at[i], (size_t)(at[i + 1] - at[i]));
    }
    return true;
}

/* A frame that is the very bytes of the one before it, or of its twin in obs, is stored once.
 * That is sure only if no other field is stacked. */
static size_t bytes_in_row(const Writer *self, size_t row) {
    const sr_ring *view = &self->ring->view;
    size_t total = 0, stacks = 0;
    for (size_t f = 0; f < self->ring->roles.obs_count; f++) stacks += view->fields[f].outer > 0;
    for (size_t f = 0; f < view->field_count; f++) {
        const sr_field *field = &view->fields[f];
        size_t parts = field->size / sizeof(sr_value), twin = f - self->ring->roles.next_obs;
        if (!field->in_heap) continue;
        const sr_value *values = (const sr_value *)self->columns[f] + row * parts;
        const sr_value *before = field->outer && twin < self->ring->roles.obs_count
                                     ? (const sr_value *)self->columns[twin] + row * parts
                                     : NULL;
        for (size_t j = 0; j < parts; j++) {
            bool shared = (j && values[j].data == values[j - 1].data) ||
                          (before && j + 1 < parts && values[j].data == before[j + 1].data);
            total += stacks == 1 && shared && !(before && j + 1 == parts) ? 0 : values[j].size;
        }
    }
    return total;
}

static bool take_columns(Writer *self, PyObject *packed, size_t rows) {
    const sr_ring *view = &self->ring->view;
    size_t parts = 0, at = 0;
    for (size_t f = 0; f < view->field_count; f++)
        parts += view->fields[f].in_heap ? view->fields[f].size / sizeof(sr_value) : 0;
    if (!(self->heap_columns = PyMem_Calloc(rows, parts * sizeof(sr_value))))
        return PyErr_NoMemory();
    for (size_t f = 0; f < view->field_count; f++) {
        if (!view->fields[f].in_heap) continue;
        size_t count = rows * (view->fields[f].size / sizeof(sr_value));
        Py_SETREF(self->values[f],
                  PySequence_GetItem(packed, (Py_ssize_t)f)); /* keeps the bytes alive */
        self->columns[f] = (char *)&self->heap_columns[at];
        if (!self->values[f]) return false;
        if (!take_packed(self->values[f], count, &self->heap_columns[at]))
            return PyErr_Format(PyExc_TypeError, "bad conversion");
        at += count;
    }
    return true;
}

/* For a value that the heap can take as it is. */
static bool take_as_it_is(PyObject *given, const Leaf *leaf, sr_value *value) {
    Py_ssize_t size;
    char *data;
    if (leaf->kind == RAGGED && PyArray_CheckExact(given) && PyArray_NDIM((PyArrayObject *)given)) {
        if (!is_array_of(given, leaf, 1, PyArray_DIMS((PyArrayObject *)given))) return false;
        data = DATA(given);
        size = PyArray_NBYTES((PyArrayObject *)given);
    } else if (leaf->kind == BYTES && PyBytes_CheckExact(given)) {
        data = PyBytes_AS_STRING(given);
        size = PyBytes_GET_SIZE(given);
    } else if (leaf->kind == TEXT && PyUnicode_CheckExact(given) && PyUnicode_IS_ASCII(given)) {
        data = PyUnicode_DATA(given);
        size = PyUnicode_GET_LENGTH(given);
    } else return false;
    point_at(value, data, (size_t)size);
    return true;
}

/* The short way, with no call into Python. Each field's `scalars` has room for its value. */
static bool take_one_row(Writer *self) {
    const sr_ring *view = &self->ring->view;
    for (size_t f = 0; f < view->field_count; f++) {
        if (!view->fields[f].in_heap) continue;
        self->columns[f] = self->scalars + SCALAR_BYTES * f;
        if (!take_as_it_is(self->values[f], &self->ring->leaves[f], (sr_value *)self->columns[f]))
            return false;
    }
    return true;
}

static bool pack_in_python(Writer *self, npy_intp rows, size_t count) {
    const sr_ring *view = &self->ring->view;
    PyObject *given = PyList_New((Py_ssize_t)view->field_count);
    for (size_t f = 0; given && f < view->field_count; f++)
        PyList_SET_ITEM(given, f, Py_NewRef(self->values[f]));
    PyObject *packed = given ? HOOK(self, pack, "Nn", given, rows) : NULL;
    bool ok = packed && take_columns(self, packed, count);
    Py_XDECREF(packed);
    return ok;
}

bool take_heap_fields(Writer *self, npy_intp rows) {
    const sr_ring *view = &self->ring->view;
    size_t count = rows < 0 ? 1 : (size_t)rows;
    bool ok = (rows < 0 && take_one_row(self)) || pack_in_python(self, rows, count);
    for (size_t row = 0; ok && row < count; row++)
        if (bytes_in_row(self, row) > view->heap.most)
            return PyErr_Format(InputError,
                                "row %zu of this add has %zu bytes for the heap, and a row may "
                                "have %zu: a quarter of heap_bytes, up to 1 GiB. Nothing was added",
                                row, bytes_in_row(self, row), view->heap.most);
    return ok;
}
