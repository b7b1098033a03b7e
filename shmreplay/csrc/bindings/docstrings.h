/* What help() shows for the two public methods that are written in C. A test holds each equal to
 * its docstring in _core.pyi, which editors and the reference read. */
#pragma once

#define ADD_DOC                                                                                    \
    "add($self, /, row, *, priority=None, stream=None)\n--\n\n"                                    \
    "Add one row, which every process can then read.\n"                                            \
    "\n"                                                                                           \
    "Args:\n"                                                                                      \
    "    row: A dict with a value for each field. Rewritable fields may be left out.\n"            \
    "    priority: The row's priority, which needs `alpha`. By default the largest priority so\n"  \
    "        far.\n"                                                                               \
    "    stream: Any hashable key that names the agent or env, so that one writer can keep the\n"  \
    "        rows of several apart.\n"                                                             \
    "\n"                                                                                           \
    "Returns:\n"                                                                                   \
    "    The row's id, or -1 if the `eviction` rule did not keep the row.\n"                       \
    "\n"                                                                                           \
    "Raises:\n"                                                                                    \
    "    InputError: A value does not fit its field. Nothing was added.\n"                         \
    "    WaitTimeoutError: The writer's `timeout` ran out.\n"

#define ADD_TRANSITION_DOC                                                                         \
    "add_transition($self, /, obs, action, reward, next_obs, terminated, truncated, *, "           \
    "extras=None, priority=None, stream=None)\n--\n\n"                                             \
    "Add one step, which every process can then read.\n"                                           \
    "\n"                                                                                           \
    "Args:\n"                                                                                      \
    "    obs: The observation that the action was chosen on.\n"                                    \
    "    action: The action that was taken.\n"                                                     \
    "    reward: The reward for the action.\n"                                                     \
    "    next_obs: The observation that followed. At an episode's end this is the final\n"         \
    "        observation, not the first of the next episode.\n"                                    \
    "    terminated: Whether the episode reached a terminal state.\n"                              \
    "    truncated: Whether the episode was cut short, as by a time limit.\n"                      \
    "    extras: A value for each extra that the buffer declares. Rewritable extras may be left\n" \
    "        out.\n"                                                                               \
    "    priority: The row's priority, which needs `alpha`. By default the largest priority so\n"  \
    "        far.\n"                                                                               \
    "    stream: Any hashable key that names the agent or env, so that one writer can keep the\n"  \
    "        rows of several apart.\n"                                                             \
    "\n"                                                                                           \
    "Returns:\n"                                                                                   \
    "    The row's id, or -1 if the `eviction` rule did not keep the row.\n"                       \
    "\n"                                                                                           \
    "Raises:\n"                                                                                    \
    "    InputError: A value does not fit its field. Nothing was added.\n"                         \
    "    WaitTimeoutError: The writer's `timeout` ran out.\n"                                      \
    "\n"                                                                                           \
    "Examples:\n"                                                                                  \
    "    >>> import gymnasium as gym\n"                                                            \
    "    >>> import shmreplay as sr\n"                                                             \
    "    >>> env = gym.make(\"CartPole-v1\")\n"                                                    \
    "    >>> obs, info = env.reset(seed=0)\n"                                                      \
    "    >>> next_obs, reward, terminated, truncated, info = env.step(1)\n"                        \
    "    >>> with sr.ReplayBuffer.from_env(env, 1000) as buffer, buffer.writer() as writer:\n"     \
    "    ...     row_id = writer.add_transition(obs, 1, reward, next_obs, "                        \
    "terminated, truncated)\n"                                                                     \
    "    ...     print(len(buffer), buffer.get(row_id)[\"reward\"])\n"                             \
    "    1 1.0\n"                                                                                  \
    "    >>> env.close()\n"
