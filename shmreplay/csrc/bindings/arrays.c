/* Making and checking arrays. */
#include "bindings.h"

/* The system allocator gives large blocks back to the kernel, and faulting them in again costs ten
 * times the copy that fills them. So the blocks of dead arrays are kept, newest last. */
#define RECYCLE_FROM (64 * 1024)
#define SPARE_BLOCKS 32
#define SPARE_BYTES ((size_t)512 << 20)
#define BLOCK_HEADER 64 /* holds the size, and keeps the data aligned */

static size_t *spares[SPARE_BLOCKS + 1], spare_count, spare_bytes;

static size_t *remove_spare(size_t index) {
    size_t *block = spares[index];
    memmove(&spares[index], &spares[index + 1], (--spare_count - index) * sizeof *spares);
    spare_bytes -= *block;
    return block;
}

static void keep_block(size_t *block) {
    spares[spare_count++] = block;
    spare_bytes += *block;
    while (spare_count > SPARE_BLOCKS || spare_bytes > SPARE_BYTES) sr_free_large(remove_spare(0));
}

static void release_capsule(PyObject *capsule) { keep_block(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *new_block(size_t size) {
    void *block = NULL;
    for (size_t i = spare_count; i-- && !block;)
        if (*spares[i] >= size && *spares[i] - size <= size / 4) block = remove_spare(i);
    if (!block) {
        block = sr_allocate_large(size + BLOCK_HEADER, BLOCK_HEADER);
        if (!block) return PyErr_NoMemory();
        *(size_t *)block = size;
    }
    PyObject *capsule = PyCapsule_New(block, NULL, release_capsule);
    if (!capsule) keep_block(block);
    return capsule;
}

PyObject *new_array(const Leaf *leaf, int lead_axes, const npy_intp *lead) {
    npy_intp shape[MAX_AXES];
    int axes = lead_axes + leaf->axes;
    if (axes > MAX_AXES)
        return PyErr_Format(InputError, "ids: too many axes; an array has %d at most", MAX_AXES);
    size_t size = (size_t)PyDataType_ELSIZE(leaf->dtype);
    for (int a = 0; a < axes; a++) {
        shape[a] = a < lead_axes ? lead[a] : leaf->shape[a - lead_axes];
        if (!sr_multiply(size, (size_t)shape[a], &size) || size >> 62) return PyErr_NoMemory();
    }
    PyObject *block = NULL;
    if (size >= RECYCLE_FROM && !(block = new_block(size))) return NULL;
    Py_INCREF(leaf->dtype);
    PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, leaf->dtype, axes, shape, NULL,
        block ? (char *)PyCapsule_GetPointer(block, NULL) + BLOCK_HEADER : NULL,
        block ? NPY_ARRAY_CARRAY : 0, NULL);
    if (!array) Py_XDECREF(block);
    else if (block && PyArray_SetBaseObject((PyArrayObject *)array, block)) Py_CLEAR(array);
    return array;
}

bool read_leaf(PyObject *dtype, PyObject *shape, Leaf *leaf, size_t *size) {
    leaf->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    *size = (size_t)PyDataType_ELSIZE(leaf->dtype);
    if (PyTuple_GET_SIZE(shape) > MAX_LEAF_AXES) return false;
    leaf->axes = (int)PyTuple_GET_SIZE(shape);
    for (int a = 0; a < leaf->axes; a++)
        if ((leaf->shape[a] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, a))) < 0 ||
            !sr_multiply(*size, (size_t)leaf->shape[a], size))
            return false;
    return true;
}

bool is_array_of(PyObject *object, const Leaf *leaf, int lead_axes, const npy_intp *lead) {
    if (!PyArray_Check(object)) return false;
    PyArrayObject *array = (PyArrayObject *)object;
    if (PyArray_NDIM(array) != lead_axes + leaf->axes || !PyArray_IS_C_CONTIGUOUS(array))
        return false;
    for (int a = 0; a < PyArray_NDIM(array); a++)
        if (PyArray_DIM(array, a) != (a < lead_axes ? lead[a] : leaf->shape[a - lead_axes]))
            return false;
    PyArray_Descr *dtype = PyArray_DESCR(array);
    return dtype == leaf->dtype ||
           (dtype->kind == leaf->dtype->kind && PyArray_ISNOTSWAPPED(array) &&
            PyDataType_ELSIZE(dtype) == PyDataType_ELSIZE(leaf->dtype));
}

int ids_argument(PyObject *object, void *array) {
    PyArrayObject *ids = *(PyArrayObject **)array = (PyArrayObject *)object;
    if (PyArray_Check(object) && PyArray_ISCARRAY_RO(ids) && PyArray_ISSIGNED(ids) &&
        PyArray_ITEMSIZE(ids) == 8)
        return 1;
    PyErr_SetString(PyExc_TypeError, "expected a contiguous int64 array");
    return 0;
}

int memory_argument(PyObject *object, void *array) {
    PyArrayObject *memory = *(PyArrayObject **)array = (PyArrayObject *)object;
    if (PyArray_Check(object) && PyArray_IS_C_CONTIGUOUS(memory) && PyArray_ISWRITEABLE(memory))
        return 1;
    PyErr_SetString(PyExc_TypeError, "expected a contiguous, writable array");
    return 0;
}

PyObject *new_ids(size_t count) { return PyArray_SimpleNew(1, &(npy_intp){count}, NPY_INT64); }

PyObject *first_ids(PyObject *ids, size_t count) {
    PyObject *slice = PySequence_GetSlice(ids, 0, (Py_ssize_t)count);
    Py_DECREF(ids);
    return slice;
}
