/* The common kinds of input, taken without a call into Python. Whatever is declined here goes to
 * convert.py, which holds the full rules and the error messages. */
#include "bindings.h"

#include <float.h>

#include "../table/tree.h"

static bool put_float(const Leaf *leaf, double value, char *scalar) {
    if (leaf->dtype->type_num == NPY_DOUBLE) return memcpy(scalar, &value, sizeof value);
    if (leaf->dtype->type_num != NPY_FLOAT || !(fabs(value) <= FLT_MAX)) return false;
    return memcpy(scalar, &(float){(float)value}, sizeof(float));
}

static bool put_integer(const Leaf *leaf, int64_t value, char *scalar) {
    int bits = 8 * (int)PyDataType_ELSIZE(leaf->dtype);
    switch (leaf->dtype->kind) {
    case 'f': return value == (int32_t)value && put_float(leaf, (double)value, scalar);
    case 'b':
        if (value != 0 && value != 1) return false;
        break;
    case 'u':
        if (value < 0 || (bits < 64 && value >> bits)) return false;
        break;
    case 'i':
        if ((value < 0 ? ~value : value) >> (bits - 1)) return false;
        break;
    default: return false;
    }
    return PY_LITTLE_ENDIAN && memcpy(scalar, &value, sizeof value);
}

static bool take_scalar(PyObject *value, const Leaf *leaf, char *scalar) {
    if (PyBool_Check(value)) return put_integer(leaf, value == Py_True, scalar);
    if (PyFloat_CheckExact(value)) return put_float(leaf, PyFloat_AS_DOUBLE(value), scalar);
    if (PyLong_CheckExact(value)) {
        int overflow;
        int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && put_integer(leaf, integer, scalar);
    }
    if (Py_IS_TYPE(value, leaf->dtype->typeobj) && PyDataType_ELSIZE(leaf->dtype) <= 8) {
        PyArray_ScalarAsCtype(value, scalar);
        return true;
    }
    if (Py_IS_TYPE(value, &PyDoubleArrType_Type))
        return put_float(leaf, PyArrayScalar_VAL(value, Double), scalar);
    if (Py_IS_TYPE(value, &PyLongArrType_Type))
        return put_integer(leaf, PyArrayScalar_VAL(value, Long), scalar);
    if (Py_IS_TYPE(value, &PyLongLongArrType_Type)) /* which is int64 on Windows */
        return put_integer(leaf, PyArrayScalar_VAL(value, LongLong), scalar);
    return Py_IS_TYPE(value, &PyIntArrType_Type) &&
           put_integer(leaf, PyArrayScalar_VAL(value, Int), scalar);
}

/* float64 into float32, as with the rewards of every vector env. */
static bool narrow(PyObject **value, const Leaf *leaf, int lead_axes, const npy_intp *lead,
                   char **data) {
    PyArrayObject *array = (PyArrayObject *)*value;
    if (leaf->dtype->type_num != NPY_FLOAT || PyArray_TYPE(array) != NPY_DOUBLE ||
        !PyArray_ISCARRAY_RO(array))
        return false;
    Leaf wide = *leaf;
    wide.dtype = PyArray_DESCR(array);
    if (!is_array_of(*value, &wide, lead_axes, lead)) return false;
    const double *from = DATA(array);
    size_t count = SIZE(array);
    for (size_t i = 0; i < count; i++)
        if (!(fabs(from[i]) <= FLT_MAX)) return false;
    PyObject *narrowed = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof(float)));
    if (!narrowed) return PyErr_Clear(), false;
    float *to = (float *)(*data = PyBytes_AS_STRING(narrowed));
    for (size_t i = 0; i < count; i++) to[i] = (float)from[i];
    Py_SETREF(*value, narrowed);
    return true;
}

bool take_value(PyObject **value, const Leaf *leaf, npy_intp rows, char *scalar, char **data) {
    if (PyArray_CheckExact(*value)) {
        if (!is_array_of(*value, leaf, rows >= 0, &rows))
            return narrow(value, leaf, rows >= 0, &rows, data);
        *data = DATA(*value);
        return true;
    }
    *data = scalar;
    return rows < 0 && (leaf->axes == 0 || (leaf->axes == 1 && leaf->shape[0] == 1)) &&
           take_scalar(*value, leaf, scalar);
}

bool take_mass(const sr_ring *ring, double priority, float *mass) {
    if (sr_mass_of(ring, priority, mass)) return true;
    PyObject *shown = PyFloat_FromDouble(priority);
    if (shown)
        PyErr_Format(
            InputError,
            "priority: expected a finite number, 0 or more, with priority ** alpha at most "
            "1e28; got %R. Nothing was changed",
            shown);
    Py_XDECREF(shown);
    return false;
}

bool take_masses(const sr_ring *ring, PyObject *priorities, float *masses) {
    bool wide = PyArray_TYPE((PyArrayObject *)priorities) == NPY_DOUBLE;
    const void *data = DATA(priorities);
    for (size_t i = 0, count = SIZE(priorities); i < count; i++)
        if (!take_mass(ring, wide ? ((const double *)data)[i] : ((const float *)data)[i],
                       &masses[i]))
            return false;
    return true;
}
