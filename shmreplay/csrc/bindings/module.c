/* The module object. */
#define SR_IMPORTS_NUMPY
#include "bindings.h"

#include <pthread.h>

#include "../tree.h"
#include "../write.h"

PyObject *ClosedError, *FormatError, *InputError;
unsigned fork_count;

static void count_fork(void) { fork_count++; }

static PyObject *ring_size(PyObject *Py_UNUSED(module), PyObject *args) {
    long long capacity;
    Py_ssize_t stride, slots;
    int prioritized;
    if (!PyArg_ParseTuple(args, "Lnnp", &capacity, &stride, &slots, &prioritized)) return NULL;
    sr_ring ring = {.capacity = capacity,
                    .stride = (size_t)stride,
                    .slot_count = (size_t)slots,
                    .prioritized = prioritized};
    size_t size = sr_lay_out(&ring, NULL);
    return size ? PyLong_FromSize_t(size) : PyErr_Format(InputError, "impossible ring sizes");
}

static PyMethodDef functions[] = {METHOD("ring_size", ring_size, METH_VARARGS),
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

#define CONSTANT(name) PyModule_AddIntConstant(module, #name, SR_##name)

PyMODINIT_FUNC PyInit__core(void) {
    import_array();
    if (!import_errors()) return NULL;
    if (pthread_atfork(NULL, NULL, count_fork)) return PyErr_NoMemory();
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddType(module, &MappingType) || PyModule_AddType(module, &RingType) ||
         PyModule_AddType(module, &WriterType) || PyModule_AddType(module, &RequestType) ||
         CONSTANT(ROW_HEADER) || CONSTANT(READER_SLOTS) || CONSTANT(LOSSLESS_SEATS) ||
         CONSTANT(FAR) || CONSTANT(MAX_ID) || CONSTANT(STEP) || CONSTANT(FRAME) ||
         CONSTANT(STREAM_START) || CONSTANT(STREAM_CUT) || CONSTANT(STREAM_GAP) ||
         CONSTANT(STREAM_RESETTING) || CONSTANT(STREAM_OVER) || CONSTANT(STREAM_DOUBT)))
        Py_CLEAR(module);
    return module;
}
