"""The one way in which envs are stepped and policies are asked.

An env or a policy may edit what it is given, and reuse what it has returned. So each gets copies,
and whatever is kept across one of its calls is a copy too.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from shmreplay import _core
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base.convert import Leaf
from shmreplay._base.warning import warn
from shmreplay._replay import env_facts
from shmreplay.errors import InputError

_BOOLS = bool, np.bool_
_FLAGS = [Leaf((name,), np.dtype(bool)) for name in ("terminated", "truncated")]


def clone_slowly(value: Any) -> Any:
    if hasattr(value, "clone"):
        return value.clone()
    if type(value) is dict:
        return {key: clone(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(clone, value))
    return copy.deepcopy(value)


#: A copy of the same type, so that a tensor stays a tensor on its device.
clone = functools.partial(_core.clone, clone_slowly)


def act(
    policy: Callable[[Any], Any], obs: Any, extras: bool, needed: bool = True
) -> tuple[Any, Any]:
    """The policy's action, and its extras or None. It may leave out those that are not `needed`."""
    chosen = policy(clone(obs))
    if (
        extras
        and isinstance(chosen, tuple)
        and len(chosen) == 2
        and (needed or isinstance(chosen[1], Mapping))
    ):
        return chosen[0], clone(chosen[1])
    if extras and needed:
        raise InputError("there are extras, so the policy must return (action, extras)")
    return chosen, None


def has_ended(terminated: Any, truncated: Any, rows: int = -1) -> Any:
    """From flags in any form: for one env, or with `rows` for each of several."""
    if isinstance(terminated, _BOOLS) and isinstance(truncated, _BOOLS) and rows < 0:
        return terminated or truncated
    return _FLAGS[0].convert(terminated, rows) | _FLAGS[1].convert(truncated, rows)


def final_in(info: Any, obs: Any) -> Any:
    """At an episode's end: the final observation, which is `obs` unless the env has reset."""
    key = env_facts.final_key(info)
    return info[key] if key else obs


@contextlib.contextmanager
def replaced(attributes: dict[str, Any], stand_ins: dict[str, Any]) -> Iterator[None]:
    originals = {name: attributes[name] for name in stand_ins if name in attributes}
    attributes.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del attributes[name]
        attributes.update(originals)


class _ResetWatch:
    """Stands in for an env's `reset`, to see whether it is called."""

    def __init__(self, reset: Callable[..., Any]) -> None:
        self._reset, self.called = reset, False

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.called = True
        return self._reset(*arguments, **options)


class Stepper:
    """Steps one env, and says which true step each call made."""

    def __init__(self, env: Any, autoreset_mode: Any = None) -> None:
        self._env, self._mode = env, env_facts.parse_mode(autoreset_mode)
        layers = env_facts.wrappers(env)
        if not self._mode and any(isinstance(layer, gym.wrappers.Autoreset) for layer in layers):
            self._mode = AutoresetMode.NEXT_STEP
        self.obs: Any = None
        self.ended = self._reset_due = self._warned = False

    def reset(self, **options: Any) -> Any:
        result = self._env.reset(**options)
        self.obs, self.ended, self._reset_due = clone(result[0]), False, False
        return result

    def step(self, action: Any) -> tuple[Any, tuple[Any, ...] | None]:
        """The env's own result, and the six values of the step, or None if it only reset."""
        action = clone(action)
        if self._reset_due and not self._mode:
            return self.digest(action, self._step_past_end(clone(action)))
        return self.digest(action, self._env.step(clone(action)))

    def _step_past_end(self, action: Any) -> Any:
        """With no mode stated, it counts as a step unless the env is seen to reset itself."""
        inner = env_facts.unwrapped(self._env)
        watch = _ResetWatch(inner.reset)
        with replaced(getattr(inner, "__dict__", {}), {"reset": watch}):
            result = self._env.step(action)
        ends = bool(has_ended(result[2], result[3]))  # which a mere reset never does
        self._reset_due = watch.called and not ends
        if not ends and not watch.called and not self._warned:
            self._warned = True
            warn(
                "the env was stepped after its episode's end without a reset, and that step is "
                "stored. If it was the env's own reset, the row is false. "
                + env_facts.STATE_THE_MODE
            )
        return result

    def digest(self, action: Any, result: Any) -> tuple[Any, tuple[Any, ...] | None]:
        """The same, for a step that the caller has taken from `obs`."""
        obs, reset_due = self.obs, self._reset_due
        next_obs, reward, terminated, truncated, info = result
        self.obs = next_obs = clone(next_obs)
        if terminated is False is truncated and not self.ended:
            return result, (obs, action, reward, next_obs, False, False)
        self.ended = self._reset_due = bool(has_ended(terminated, truncated))
        if reset_due and self._mode is not AutoresetMode.DISABLED:
            return result, None
        if self.ended and self._mode in (None, AutoresetMode.SAME_STEP):
            if info and env_facts.final_key(info):
                next_obs, self._reset_due = final_in(info, next_obs), False
            elif self._mode:
                raise InputError(
                    "info: an episode ended in same-step mode, but 'final_obs' is missing"
                )
        return result, (obs, action, reward, next_obs, terminated, truncated)


def require_spaces(buffer: ReplayBuffer, env: Any) -> None:
    """Refuse an env whose steps do not fit the buffer."""
    if not isinstance(buffer, ReplayBuffer):
        raise InputError(f"buffer: expected a ReplayBuffer, whose rows are steps; got {buffer!r}")
    buffer._schema.require_spaces_of(env)
