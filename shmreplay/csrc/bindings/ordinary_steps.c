/* A worker's loop over one env. In Python, it would cost a third of a small env's step. */
#include "writer.h"

/* Calls a function on a copy of the value. */
static PyObject *call_on_copy(PyObject *function, PyObject *otherwise, PyObject *value) {
    PyObject *copy = copy_of(otherwise, value),
             *result = copy ? PyObject_CallOneArg(function, copy) : NULL;
    Py_XDECREF(copy);
    return result;
}

static bool is_false(PyObject *flag) { return flag == Py_False || flag == PyArrayScalar_False; }

static bool is_ordinary(PyObject *result) {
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
PyObject *ordinary_steps(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *policy, *step, *otherwise, *obs, *ids, *action = NULL, *result = NULL;
    PyArrayObject *current;
    Writer *writer;
    long long command;
    size_t done = 0, most;
    double total;
    if (!PyArg_ParseTuple(args, "OOO!OO&LOdnO", &policy, &step, &StepWriterType, &writer,
                          &otherwise, ids_argument, &current, &command, &obs, &total, &most,
                          &ids) ||
        (ids != Py_None && (!ids_argument(ids, &ids) || !memory_argument(ids, &ids))))
        return NULL;
    if (!SIZE(current) || (ids != Py_None && SIZE(ids) < most))
        return PyErr_Format(PyExc_TypeError, "no command, or too few ids");
    Py_INCREF(obs);
    for (; done < most && sr_load((_Atomic int64_t *)DATA(current), relaxed) == command; done++) {
        PyObject *chosen = PyErr_CheckSignals() ? NULL : call_on_copy(policy, otherwise, obs);
        action = chosen ? copy_of(otherwise, chosen) : NULL;
        Py_XDECREF(chosen);
        if (!action || !(result = call_on_copy(step, otherwise, action)) || !is_ordinary(result))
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
