"""What the wrappers of vector envs and of PettingZoo's envs have in common."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from typing_extensions import Self

from shmreplay._replay.vector import VectorWriter
from shmreplay._replay.writer import Writer
from shmreplay._rollout.agents import AgentStepper
from shmreplay._rollout.vector_stepping import VectorStepper


class StepperWrapper:
    """A base to list before the library's own. The first reset sets `_writer` and `_stepper`."""

    env: Any
    _stepper: VectorStepper | AgentStepper
    _writer: Writer | VectorWriter | None = None

    def step(self, actions: Any) -> Any:
        """Step the env, and store each of its rows.

        Args:
            actions: One for each sub-environment or agent.

        Returns:
            The env's own result.

        Raises:
            InputError: A value does not fit the buffer, or the infos lack an extra.
            WaitTimeoutError: The writer's `timeout` ran out.
        """
        if not self._writer:
            raise gym.error.ResetNeeded("call reset() before step()")
        return self._stepper.step(actions)[0]

    def close(self, **kwargs: Any) -> None:
        """Give the slot back, and close the env.

        Args:
            **kwargs: Passed on.
        """
        if self._writer:
            self._writer.close()
        self.env.close(**kwargs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
