"""Gymnasium wrappers that write every step to a buffer.

Extras that the buffer declares are taken from each step's `info`. The options are those of
`buffer.writer`. The slot is taken at the first reset, in the process that steps the env.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from .._buffer import ReplayBuffer
from .._episode import owned
from .._schema import Schema
from .._spaces import spaces_of
from .._writing.vector import VectorWriter
from .._writing.writer import Writer
from ..errors import InputError

__all__ = ["VectorWriteToBuffer", "WriteToBuffer"]


class _Feeding:
    def _feed(self, env: Any, buffer: ReplayBuffer, options: dict[str, Any]) -> None:
        schema = Schema.from_spaces(*spaces_of(env))
        buffer._store.schema.require_same(schema, "the env", extras=False)
        self._buffer, self._options, self._extras = buffer, options, list(buffer.extras)
        self._obs: Any = None

    def _extras_in(self, info: Mapping[str, Any]) -> dict[str, Any]:
        return {name: info[name] for name in self._extras if name in info}


class WriteToBuffer(gym.Wrapper[Any, Any, Any, Any], _Feeding):
    """For one env."""

    _writer: Writer | None = None

    def __init__(self, env: gym.Env[Any, Any], buffer: ReplayBuffer, **options: Any) -> None:
        if isinstance(env, gym.vector.VectorEnv):
            raise InputError("env: use VectorWriteToBuffer for a vector env")
        super().__init__(env)
        self._feed(env, buffer, options)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._writer = self._writer or self._buffer.writer(**self._options)
        self._writer.end_episode()
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = owned(obs)
        return obs, info

    def step(self, action: Any) -> Any:
        if not self._writer:
            raise gym.error.ResetNeeded("call reset() before step()")
        next_obs, reward, terminated, truncated, info = result = self.env.step(action)
        obs, self._obs = self._obs, owned(next_obs)
        self._writer.add_transition(
            obs, action, reward, next_obs, terminated, truncated, extras=self._extras_in(info)
        )
        return result

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self.env.close()


class VectorWriteToBuffer(gym.vector.VectorWrapper, _Feeding):
    """For a vector env, in any autoreset mode."""

    _writer: VectorWriter | None = None

    def __init__(self, env: Any, buffer: ReplayBuffer, **options: Any) -> None:
        if not isinstance(env, gym.vector.VectorEnv):
            raise InputError("env: use WriteToBuffer for a single env")
        if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs:
            raise InputError("env: it steps some sub-environments at a time; use vector_writer")
        if buffer.extras:
            raise InputError(
                "buffer: a vector env's infos mix those of steps and resets, so they cannot supply "
                "extras. Wrap each sub-environment in WriteToBuffer instead"
            )
        super().__init__(env)
        self._feed(env, buffer, options)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        self._writer = self._writer or self._buffer.vector_writer(self.env, **self._options)
        self._writer._after_reset((options or {}).get("reset_mask"))
        obs, infos = self.env.reset(seed=seed, options=options)
        self._obs = owned(obs)
        return obs, infos

    def step(self, actions: Any) -> Any:
        if not self._writer:
            raise gym.error.ResetNeeded("call reset() before step()")
        next_obs, rewards, terminated, truncated, infos = result = self.env.step(actions)
        obs, self._obs = self._obs, owned(next_obs)
        self._writer.add_step(obs, actions, rewards, next_obs, terminated, truncated, infos)
        return result

    def close(self, **kwargs: Any) -> None:
        if self._writer:
            self._writer.close()
        self.env.close(**kwargs)
