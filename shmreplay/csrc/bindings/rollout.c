/* The parts of a rollout worker's step that would otherwise cost a third of a small env's. */
#include "writer.h"

static PyObject *copy_of(PyObject *otherwise, PyObject *value) {
    PyArrayObject *array = (PyArrayObject *)value;
    if (PyArray_CheckExact(value) && PyArray_ISNUMBER(array)) {
        if (!PyArray_IS_C_CONTIGUOUS(array)) return PyArray_NewCopy(array, NPY_CORDER);
        Py_INCREF(PyArray_DESCR(array));
        PyObject *copy =
            PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(array), PyArray_NDIM(array),
                                 PyArray_DIMS(array), NULL, NULL, 0, NULL);
        if (copy) memcpy(DATA(copy), DATA(array), SIZE(array) * (size_t)PyArray_ITEMSIZE(array));
        return copy;
    }
    if (PyLong_Check(value) || value == Py_None || PyUnicode_Check(value) || PyFloat_Check(value) ||
        PyBytes_Check(value) || PyArray_IsScalar(value, Number) || PyArray_IsScalar(value, Bool))
        return Py_NewRef(value);
    return PyObject_CallOneArg(otherwise, value);
}

PyObject *clone_value(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return count == 2 ? copy_of(args[0], args[1])
                      : PyErr_Format(PyExc_TypeError, "expected a function and a value");
}

/* Calls a function on a copy of the value. */
static PyObject *call_on_copy(PyObject *function, PyObject *otherwise, PyObject *value) {
    PyObject *copy = copy_of(otherwise, value),
             *result = copy ? PyObject_CallOneArg(function, copy) : NULL;
    Py_XDECREF(copy);
    return result;
}

static bool is_false(PyObject *flag) { return flag == Py_False || flag == PyArrayScalar_False; }

static bool is_quiet(PyObject *result) {
    if (!PyTuple_CheckExact(result) || PyTuple_GET_SIZE(result) != 5) return false;
    PyObject *reward = PyTuple_GET_ITEM(result, 1);
    return (PyFloat_Check(reward) || PyLong_Check(reward)) &&
           is_false(PyTuple_GET_ITEM(result, 2)) && is_false(PyTuple_GET_ITEM(result, 3));
}

/* The observation of a step's result, which needs no copy if the env has no way to it. */
static PyObject *kept_obs(PyObject *otherwise, PyObject *result) {
    PyObject *obs = PyTuple_GET_ITEM(result, 0);
    PyArrayObject *array = (PyArrayObject *)obs;
    bool ours = Py_REFCNT(result) == 1 && Py_REFCNT(obs) == 1 && PyArray_CheckExact(obs) &&
                PyArray_ISNUMBER(array) && PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA);
    return ours ? Py_NewRef(obs) : copy_of(otherwise, obs);
}

/* See _core.pyi. */
PyObject *quiet_steps(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *policy, *step, *otherwise, *obs, *ids, *action = NULL, *result = NULL;
    PyArrayObject *orders;
    Writer *writer;
    long long order;
    size_t done = 0, most;
    double total;
    if (!PyArg_ParseTuple(args, "OOO!OO&LOdnO", &policy, &step, &StepWriterType, &writer,
                          &otherwise, ids_argument, &orders, &order, &obs, &total, &most, &ids) ||
        (ids != Py_None && (!ids_argument(ids, &ids) || !memory_argument(ids, &ids))))
        return NULL;
    if (!SIZE(orders) || (ids != Py_None && SIZE(ids) < most))
        return PyErr_Format(PyExc_TypeError, "too few orders or ids");
    Py_INCREF(obs);
    for (; done < most && sr_load((_Atomic int64_t *)DATA(orders), relaxed) == order; done++) {
        PyObject *chosen = PyErr_CheckSignals() ? NULL : call_on_copy(policy, otherwise, obs);
        action = chosen ? copy_of(otherwise, chosen) : NULL;
        Py_XDECREF(chosen);
        if (!action || !(result = call_on_copy(step, otherwise, action)) || !is_quiet(result))
            break;
        PyObject *reward = PyTuple_GET_ITEM(result, 1), *next_obs = kept_obs(otherwise, result);
        PyObject *values[] = {obs, action, reward, next_obs, Py_False, Py_False, Py_None};
        PyObject *id = next_obs ? writer_add(writer, values, Py_None, -1, NULL) : NULL;
        if (id) total += PyFloat_AsDouble(reward);
        if (id && ids != Py_None) ((int64_t *)DATA(ids))[done] = PyLong_AsLongLong(id);
        Py_XDECREF(id);
        Py_SETREF(obs, next_obs);
        Py_CLEAR(action);
        Py_CLEAR(result);
        if (PyErr_Occurred()) break;
    }
    PyObject *outcome = PyErr_Occurred() ? NULL
                        : result ? Py_BuildValue("ndO(OO)", done, total, obs, action, result)
                                 : Py_BuildValue("ndOO", done, total, obs, Py_None);
    Py_XDECREF(obs), Py_XDECREF(action), Py_XDECREF(result);
    return outcome;
}

static bool is_plain(PyObject *object, int type, size_t size) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_TYPE(array) == type &&
           PyArray_ISCARRAY_RO(array) && SIZE(array) == size;
}

/* Takes totals, lanes, ids, rewards, terminated and truncated: see _core.pyi. */
PyObject *tally(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyArrayObject *totals, *lanes, *ids;
    if (count != 6 || !memory_argument(args[0], &totals) || !ids_argument(args[1], &lanes) ||
        !ids_argument(args[2], &ids) || SIZE(ids) != SIZE(lanes) || PyArray_NDIM(totals) != 2 ||
        PyArray_TYPE(totals) != NPY_DOUBLE || !SIZE(totals))
        return PyErr_Format(PyExc_TypeError, "bad arguments for a tally");
    size_t rows = SIZE(ids), width = (size_t)PyArray_DIM(totals, 1), ends = 0;
    bool wide = is_plain(args[3], NPY_DOUBLE, rows * (width - 1));
    if (!(wide || is_plain(args[3], NPY_FLOAT, rows * (width - 1))) ||
        !is_plain(args[4], NPY_BOOL, rows) || !is_plain(args[5], NPY_BOOL, rows))
        Py_RETURN_NONE;
    const int64_t *lane = DATA(lanes), *id = DATA(ids);
    const char *terminated = DATA(args[4]), *truncated = DATA(args[5]);
    for (size_t i = 0; i < rows; i++) {
        if ((size_t)lane[i] >= (size_t)PyArray_DIM(totals, 0))
            return PyErr_Format(PyExc_IndexError, "bad lanes");
        ends += terminated[i] || truncated[i];
    }
    PyObject *finished =
        PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(ends * width * sizeof(double)));
    if (!finished) return NULL;
    char *to = PyBytes_AS_STRING(finished);
    for (size_t i = 0; i < rows; i++) {
        double *total = (double *)DATA(totals) + (size_t)lane[i] * width;
        bool ended = terminated[i] || truncated[i];
        if (id[i] == -1 && !ended) continue;
        total[0]++;
        for (size_t e = 1, at = i * (width - 1); e < width; e++, at++)
            total[e] += wide ? ((double *)DATA(args[3]))[at] : ((float *)DATA(args[3]))[at];
        if (!ended) continue;
        memcpy(to, total, width * sizeof *total);
        memset(total, 0, width * sizeof *total);
        to += width * sizeof *total;
    }
    return finished;
}
