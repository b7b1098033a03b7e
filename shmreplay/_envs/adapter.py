"""What all adapters have in common.

An adapter hides the habits of one family of envs from the vector writer, the pool, the wrappers
and `collect`. Those know three kinds of adapter, and no family:

    SingleAdapter   gymnasium_single.py   one step at a time
    VectorAdapter   vector.py             a batch of rows, each from one sub-environment
    AgentsAdapter   agents.py             the steps of named agents

A new family is one file in this folder. Derive a class from the adapter that is most like it,
define `recognizes`, and override what differs. families.py finds the file.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import gymnasium as gym

from shmreplay.errors import InputError


class Adapter:
    #: The adapters that define `recognizes`, in the order of their definitions.
    families: ClassVar[list[type[Adapter]]] = []

    def __init_subclass__(cls) -> None:
        if "recognizes" in vars(cls):
            Adapter.families.append(cls)

    def __init__(self, env: Any) -> None:
        self.env = env

    @staticmethod
    def recognizes(env: Any) -> bool:
        """Whether the env, which may be wrapped, is of this family."""
        raise NotImplementedError

    @staticmethod
    def spaces_of(env: Any) -> tuple[Any, Any]:
        """The observation and action spaces of the env, one sub-environment, or any one agent."""
        if hasattr(env, "single_observation_space"):
            return env.single_observation_space, env.single_action_space
        if hasattr(env, "observation_space"):
            return env.observation_space, env.action_space
        raise InputError(
            "env: expected a Gymnasium Env or VectorEnv, or a PettingZoo ParallelEnv or AECEnv; "
            f"got {env!r}"
        )

    @staticmethod
    def remade_with_seed(env: Any, seed: int) -> Any:
        """For a family that ignores the seed of `reset`: an env to use instead. Otherwise None."""
        return None

    def check_reset_keys(self, keys: set[str]) -> None:
        """Raise if the steps' values of these keys, which a reset's info has too, would be lost."""


def require_gymnasium_steps(env: Any) -> None:
    """Refuse a factory's env that has the spaces of a known family, but another kind of step."""
    if hasattr(env, "step_async") and hasattr(env, "env_method"):
        raise InputError(
            "make_env: this is a VecEnv of Stable-Baselines3, whose step hides truncations. "
            "Return a Gymnasium env; from SuperSuit, ask for base_class='gymnasium'"
        )


def unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def wrappers(env: Any) -> Iterator[Any]:
    """The Gymnasium wrappers around an env, the outermost first."""
    while isinstance(env, (gym.Wrapper, gym.vector.VectorWrapper)):
        yield env
        env = env.env


def comes_from(env: Any, package: str) -> bool:
    """Whether the innermost env's class is from that package, or derives from one that is."""
    classes = type(unwrapped(env)).__mro__
    return any(cls.__module__.partition(".")[0] == package for cls in classes)
