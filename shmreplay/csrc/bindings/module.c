/* The module object. */
#define SR_IMPORTS_NUMPY
#include "bindings.h"

#include "../channel/mailbox.h"
#include "../replay/steps.h"

PyObject *ClosedError, *FormatError, *InputError;

static PyObject *exit_after_parent(PyObject *Py_UNUSED(module), PyObject *args) {
    int pid, seconds;
    if (!PyArg_ParseTuple(args, "ii", &pid, &seconds)) return NULL;
    if (!sr_exit_after_parent(pid, seconds)) return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static PyObject *regions(PyObject *Py_UNUSED(module), PyObject *args) {
    sr_ring ring = {0};
    sr_regions at;
    int prioritized, census;
    if (!PyArg_ParseTuple(args, "Lnnpp", &ring.capacity, &ring.slot_count, &ring.unit_count,
                          &prioritized, &census))
        return NULL;
    ring.prioritized = prioritized;
    ring.has_census = census;
    if (!sr_pack_regions(&ring, &at)) return PyErr_Format(InputError, "impossible ring sizes");
    return Py_BuildValue("nnnn", at.slots, at.updaters, at.trees, at.records);
}

static PyMethodDef functions[] = {METHOD("regions", regions, METH_VARARGS),
                                  METHOD("weigh", weigh, METH_FASTCALL),
                                  METHOD("deal", deal, METH_VARARGS),
                                  METHOD("number_steps", number_steps, METH_VARARGS),
                                  METHOD("clone", clone_value, METH_FASTCALL),
                                  METHOD("ordinary_steps", ordinary_steps, METH_VARARGS),
                                  METHOD("add_to_totals", add_to_totals, METH_FASTCALL),
                                  METHOD("exit_after_parent", exit_after_parent, METH_VARARGS),
                                  {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shmreplay._core", .m_size = -1,
                                 .m_methods = functions};

static bool import_errors(void) {
    PyObject *errors = PyImport_ImportModule("shmreplay.errors");
    bool found = errors && (ClosedError = PyObject_GetAttrString(errors, "ClosedError")) &&
                 (FormatError = PyObject_GetAttrString(errors, "FormatError")) &&
                 (InputError = PyObject_GetAttrString(errors, "InputError"));
    Py_XDECREF(errors);
    return found;
}

static bool add_types(PyObject *module) {
    PyTypeObject *types[] = {&MappingType,    &MemoType,      &RingType,   &QueryType,
                             &RequestType,    &ReaderType,    &WriterType, &RowWriterType,
                             &StepWriterType, &MailboxesType, &BatcherType};
    PyMethodDef *tables[] = {counter_methods,    slot_methods,    request_methods,
                             row_methods,        episode_methods, piece_methods,
                             checkpoint_methods, drawing_methods, member_methods};
    for (size_t t = 0; t < Py_ARRAY_LENGTH(types); t++)
        if (PyModule_AddType(module, types[t])) return false;
    for (size_t t = 0; t < Py_ARRAY_LENGTH(tables); t++)
        for (PyMethodDef *method = tables[t]; method->ml_name; method++) {
            PyObject *descriptor = PyDescr_NewMethod(&RingType, method);
            bool added =
                descriptor && !PyDict_SetItemString(RingType.tp_dict, method->ml_name, descriptor);
            Py_XDECREF(descriptor);
            if (!added) return false;
        }
    PyType_Modified(&RingType);
    return true;
}

/* PyModule_AddIntConstant takes a `long`, which has only 32 bits on Windows. */
static int add_constant(PyObject *module, const char *name, int64_t value) {
    PyObject *number = PyLong_FromLongLong(value);
    int failed = PyModule_AddObjectRef(module, name, number);
    Py_XDECREF(number);
    return failed;
}

#define SR_EVENTS_AT offsetof(sr_control, events)
#define CONSTANT(name) add_constant(module, #name, SR_##name)

PyMODINIT_FUNC PyInit__core(void) {
    import_array();
    if (!import_errors()) return NULL;
    if (!sr_count_forks()) return PyErr_NoMemory();
    PyObject *module = PyModule_Create(&definition);
    if (module && (!add_types(module) || PyModule_AddFunctions(module, windows_functions) ||
                   CONSTANT(RECORD_HEADER) || CONSTANT(READER_SLOTS) || CONSTANT(LOSSLESS_SEATS) ||
                   CONSTANT(UPDATER_SEATS) || CONSTANT(MAX_REWARDS) || CONSTANT(HEAP_BLOCK) ||
                   CONSTANT(EXTENT_BYTES) || CONSTANT(FAR) || CONSTANT(FIRST) || CONSTANT(MAX_ID) ||
                   CONSTANT(STREAM_START) || CONSTANT(STREAM_CUT) || CONSTANT(STREAM_GAP) ||
                   CONSTANT(STREAM_RESETTING) || CONSTANT(STREAM_OVER) || CONSTANT(STREAM_DOUBT) ||
                   CONSTANT(STREAM_RESET) || CONSTANT(STREAM_DUE) || CONSTANT(STREAM_SEVERED) ||
                   CONSTANT(ACK_MEMBERS) || CONSTANT(SERVERS) || CONSTANT(EVENTS_AT) ||
                   add_constant(module, "HAS_FUTEXES", sr_has_futexes)))
        Py_CLEAR(module);
    return module;
}
