"""Collecting episodes in the calling process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shmreplay._base import checks
from shmreplay._base.aliases import Env
from shmreplay._envs.agents import AgentsAdapter
from shmreplay._envs.families import family_of
from shmreplay._envs.gymnasium_single import SingleAdapter
from shmreplay._replay.episode import Episode
from shmreplay._rollout.acting import act
from shmreplay.errors import InputError


def collect(
    env: Env,
    policy: Callable[[Any], Any],
    *,
    steps: int | None = None,
    episodes: int | None = None,
    to_numpy: bool = False,
    extras: bool = False,
    seed: int | None = None,
    resume: Episode | None = None,
) -> list[Episode]:
    """Run a policy in one env, in this process, and return its episodes.

    Give either `steps` or `episodes`.

    Args:
        env: A Gymnasium env.
        policy: A function from an observation to an action. If it has a `reset` method, that method
            is called before each episode.
        steps: Take exactly this many steps. The last episode may be unfinished.
        episodes: Play exactly this many episodes.
        to_numpy: Return the episodes in NumPy form instead of list form.
        extras: Set this if the policy returns `(action, extras)`, where `extras` is a dict to store
            with the step.
        seed: The seed for the env's first reset. It cannot be combined with `resume`.
        resume: The last episode that the previous call returned, to continue it without a reset.
            Nothing else may have stepped or reset the env meanwhile.

    Returns:
        A list of `Episode` objects, in the order in which they were played.

    Raises:
        InputError: `env` is not a single env, or the options contradict each other.

    Examples:
        >>> import gymnasium as gym
        >>> import shmreplay as sr
        >>> env = gym.make("CartPole-v1")
        >>> episodes = sr.collect(env, lambda obs: 0, steps=25, seed=0)
        >>> [(len(episode), episode.done) for episode in episodes]
        [(11, True), (9, True), (5, False)]
        >>> env.close()
    """
    if (steps is None) == (episodes is None):
        raise InputError("collect takes either steps or episodes")
    if not hasattr(env, "step"):
        raise InputError(f"env: expected an Env, such as gym.make gives; got {env!r}")
    family = family_of(env)
    if issubclass(family, AgentsAdapter):
        raise InputError(
            "env: collect takes one Env; for several agents use ParallelWriteToBuffer or "
            "AECWriteToBuffer"
        )
    if not issubclass(family, SingleAdapter) or hasattr(env, "num_envs"):
        raise InputError("env: collect takes one Env; for a VectorEnv use buffer.vector_writer")
    if not isinstance(resume, (Episode, type(None))):
        raise InputError(f"resume: expected the last Episode, got a {type(resume).__name__}")
    if resume is not None and seed is not None:
        raise InputError("seed would reset the env, and resume must not")
    left = checks.integer("steps or episodes", episodes if steps is None else steps, 0)
    seed = None if seed is None else checks.integer("seed", seed, 0, 2**128)
    episode = None if resume is None or resume.done else resume.cut()
    collected = [episode] if episode is not None and left else []
    adapter = family(env)
    while left:
        if episode is None or episode.done:
            episode = Episode(adapter.reset(seed=seed)[0])
            collected.append(episode)
            seed = None
            if hasattr(policy, "reset"):
                policy.reset()
        action, values = act(policy, episode.observations[-1], extras)
        _, step = adapter.step(action)
        assert step  # the env is reset after each episode
        episode.add_step(*step[1:], extras=values)
        if steps is not None or episode.done:
            left -= 1
    return [episode.to_numpy() for episode in collected] if to_numpy else collected
