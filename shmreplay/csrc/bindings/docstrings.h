/* What help() shows for the two public methods that are written in C. A test holds each equal to
 * its docstring in _core.pyi, which editors and the reference read. */
#pragma once

#define ADD_DOC_END                                                                                \
    "    priority: With `alpha`; by default the largest so far.\n"                                 \
    "    stream: Any hashable key, to keep agents or envs apart.\n"                                \
    "\n"                                                                                           \
    "Returns:\n"                                                                                   \
    "    The row's id, or -1 if `eviction` did not keep it.\n"                                     \
    "\n"                                                                                           \
    "Raises:\n"                                                                                    \
    "    InputError: A value does not fit its field. Nothing was added.\n"                         \
    "    WaitTimeoutError: The writer's `timeout` ran out.\n"

#define ADD_DOC                                                                                    \
    "add($self, /, row, *, priority=None, stream=None)\n--\n\n"                                    \
    "Add one row. Every process can then read it.\n\n"                                             \
    "Args:\n"                                                                                      \
    "    row: A value for each field. Rewritable ones may be left out.\n" ADD_DOC_END

#define ADD_TRANSITION_DOC                                                                         \
    "add_transition($self, /, obs, action, reward, next_obs, terminated, truncated, *, "           \
    "extras=None, priority=None, stream=None)\n--\n\n"                                             \
    "Add one step. Every process can then read it.\n\n"                                            \
    "Args:\n"                                                                                      \
    "    obs: The observation that the action was chosen on.\n"                                    \
    "    action: The action.\n"                                                                    \
    "    reward: Its reward.\n"                                                                    \
    "    next_obs: The observation that followed; at an episode's end, the final one.\n"           \
    "    terminated: Whether the episode reached a terminal state.\n"                              \
    "    truncated: Whether it was cut short, as by a time limit.\n"                               \
    "    extras: A value for each declared extra. Rewritable ones may be left out.\n" ADD_DOC_END
