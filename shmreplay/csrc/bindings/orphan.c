/* Ending a worker whose parent has died, even while some call holds the GIL for ever. */
#include "bindings.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define TICKS_PER_SECOND 10

static _Atomic int parent, grace_ticks;

static void *watch(void *Py_UNUSED(nothing)) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (int ticks = 0; ticks < grace_ticks; ticks += getppid() != parent)
        usleep(1000000 / TICKS_PER_SECOND);
    _exit(1);
}

/* A later call changes the seconds. */
PyObject *exit_after_parent(PyObject *Py_UNUSED(module), PyObject *args) {
    int pid, seconds;
    pthread_t thread;
    if (!PyArg_ParseTuple(args, "ii", &pid, &seconds)) return NULL;
    grace_ticks = seconds * TICKS_PER_SECOND;
    if (!atomic_exchange(&parent, pid) && (errno = pthread_create(&thread, NULL, watch, NULL)))
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}
