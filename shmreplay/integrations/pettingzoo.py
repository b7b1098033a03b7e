"""PettingZoo: a wrapper that writes every agent's steps to a buffer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gymnasium as gym

from shmreplay import ReplayBuffer, Writer
from shmreplay._base import optional
from shmreplay._rollout.agents import AgentStepper
from shmreplay._rollout.infos import InfoReader
from shmreplay._rollout.stepping import require_spaces
from shmreplay.errors import InputError

if TYPE_CHECKING:
    _Wrapper: Any
else:
    _Wrapper = optional.require("pettingzoo.utils", "pettingzoo").BaseParallelWrapper

__all__ = ["ParallelWriteToBuffer"]


class ParallelWriteToBuffer(_Wrapper):  # type: ignore[misc]
    """For a ParallelEnv. Each agent is a stream, and declared extras come from its info.

    The options are those of `buffer.writer`. The slot is taken at the first reset, in the process
    that steps the env.
    """

    _writer: Writer | None = None

    def __init__(self, env: Any, buffer: ReplayBuffer, **options: Any) -> None:
        if not callable(getattr(env, "observation_space", None)):
            raise InputError(f"env: expected a PettingZoo ParallelEnv, got {env!r}")
        require_spaces(buffer, env)
        super().__init__(env)
        self._buffer, self._options = buffer, options
        self._extras = InfoReader(buffer, buffer.extras)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if not self._writer:
            writer = self._buffer.writer(**self._options)
            self._stepper, self._writer = AgentStepper(self.env, writer, self._extras), writer
        return self._stepper.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        if not self._writer:
            raise gym.error.ResetNeeded("call reset() before step()")
        return self._stepper.step(actions)[0]

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self.env.close()

    def __enter__(self) -> ParallelWriteToBuffer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
