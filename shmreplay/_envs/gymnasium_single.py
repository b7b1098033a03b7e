"""Gymnasium's Env, and anything else that is reset and stepped as one is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from shmreplay._base.warning import warn
from shmreplay._envs.adapter import Adapter, unwrapped, wrappers
from shmreplay._envs.copies import clone
from shmreplay._envs.infos import final_key, final_or
from shmreplay._envs.modes import STATE_THE_MODE, has_ended, parse_mode
from shmreplay._envs.stand_ins import replaced
from shmreplay.errors import InputError

#: obs, action, reward, next_obs, terminated and truncated.
Step = tuple[Any, ...]


class SingleAdapter(Adapter):
    """Steps one env, and says which true step each call made.

    The pool's core calls `env.step` directly. So a family that is stepped in another way sets `env`
    to a wrapper that has Gymnasium's `reset` and `step`.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._mode: AutoresetMode | None = None
        if any(isinstance(wrapper, gym.wrappers.Autoreset) for wrapper in wrappers(env)):
            self._mode = AutoresetMode.NEXT_STEP
        self.obs: Any = None  # on which the next action is chosen
        self.ended = False  # whether the last step ended its episode
        self._reset_due = False
        self._warned = False

    @staticmethod
    def recognizes(env: Any) -> bool:
        return True

    def state_mode(self, mode: Any) -> None:
        """Take the user's `autoreset_mode`, unless it is None."""
        self._mode = parse_mode(mode) or self._mode

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self.obs = clone(result[0])
        self.ended = self._reset_due = False
        return result

    def step(self, action: Any) -> tuple[Any, Step | None]:
        """The env's own result, and the step, or None if the env only reset."""
        action = clone(action)
        if self._reset_due and not self._mode:
            return self.interpret(action, self._step_past_end(clone(action)))
        return self.interpret(action, self.env.step(clone(action)))

    def interpret(self, action: Any, result: Any) -> tuple[Any, Step | None]:
        """The same as `step`, for a step that the caller has taken from `obs`."""
        obs = self.obs
        next_obs, reward, terminated, truncated, info = result
        self.obs = next_obs = clone(next_obs)
        if terminated is False and truncated is False and not self.ended:
            return result, (obs, action, reward, next_obs, False, False)
        reset_was_due = self._reset_due
        self.ended = self._reset_due = bool(has_ended(terminated, truncated))
        if reset_was_due and self._mode is not AutoresetMode.DISABLED:
            return result, None
        if self.ended and self._mode in (None, AutoresetMode.SAME_STEP):
            if info and final_key(info):
                next_obs = final_or(info, next_obs)
                self._reset_due = False
            elif self._mode:
                raise InputError(
                    "info: an episode ended in same-step mode, but 'final_obs' is missing"
                )
        return result, (obs, action, reward, next_obs, terminated, truncated)

    def _step_past_end(self, action: Any) -> Any:
        """With no mode stated, it counts as a step unless the env is seen to reset itself."""
        inner = unwrapped(self.env)
        watch = _ResetWatch(inner.reset)
        with replaced(getattr(inner, "__dict__", {}), {"reset": watch}):
            result = self.env.step(action)
        ends = bool(has_ended(result[2], result[3]))  # which a mere reset never does
        self._reset_due = watch.called and not ends
        if not ends and not watch.called and not self._warned:
            self._warned = True
            warn(
                "the env was stepped after its episode's end without a reset, and that step is "
                f"stored. If it was the env's own reset, the row is false. {STATE_THE_MODE}"
            )
        return result


class _ResetWatch:
    """Stands in for an env's `reset`, to see whether it is called."""

    def __init__(self, reset: Callable[..., Any]) -> None:
        self._reset = reset
        self.called = False

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.called = True
        return self._reset(*arguments, **options)
