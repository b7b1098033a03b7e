/* sr_number_steps, for a recorder. */
#include "bindings.h"

#include "../replay/continuity.h"

PyObject *number_steps(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *streams, *same, *ended, *places;
    long long episode, first_t;
    if (!PyArg_ParseTuple(args, "O&O&O&O&LL", ids_argument, &streams, memory_argument, &same,
                          memory_argument, &ended, ids_argument, &places, &episode, &first_t) ||
        !memory_argument(places, &places))
        return NULL;
    size_t count = SIZE(streams), place_count = SIZE(places) / 3;
    bool fit = SIZE(same) == count && SIZE(ended) == count;
    for (size_t i = 0; fit && i < count; i++) fit = ((size_t *)DATA(streams))[i] < place_count;
    if (!fit) return PyErr_Format(PyExc_TypeError, "the arrays do not fit each other");

    PyObject *episodes = new_ids(count), *times = episodes ? new_ids(count) : NULL;
    if (!times) {
        Py_XDECREF(episodes);
        return NULL;
    }
    sr_steps_to_number steps = {DATA(streams),  DATA(same),  DATA(ended),
                                DATA(episodes), DATA(times), count};
    episode = sr_number_steps(&steps, DATA(places), episode, first_t);
    return Py_BuildValue("NNL", episodes, times, episode);
}
