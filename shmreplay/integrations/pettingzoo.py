"""PettingZoo: a wrapper that writes every agent's steps to a buffer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from shmreplay import ReplayBuffer
from shmreplay._base import checks, optional
from shmreplay._base.aliases import Env
from shmreplay._rollout.agents import AgentStepper
from shmreplay._rollout.infos import InfoReader
from shmreplay._rollout.stepping import require_spaces
from shmreplay._rollout.wrapping import StepperWrapper
from shmreplay.errors import InputError
from shmreplay.typing import WriterOptions

if TYPE_CHECKING:
    _Wrapper: Any
else:
    _Wrapper = optional.require("pettingzoo.utils", "pettingzoo").BaseParallelWrapper

__all__ = ["ParallelWriteToBuffer"]


class ParallelWriteToBuffer(StepperWrapper, _Wrapper):  # type: ignore[misc]
    """Writes every step of a ParallelEnv to a buffer, with a stream for each agent.

    Declared extras come from each agent's info. The slot is taken at the first reset, in the
    process that steps the env.

    Args:
        env: A ParallelEnv whose agents all have the same spaces.
        buffer: One with those spaces.
        **options: Those of `ReplayBuffer.writer`.

    Raises:
        InputError: It is another kind of env, its spaces are not the buffer's, or an option is
            unknown.
    """

    def __init__(self, env: Env, buffer: ReplayBuffer, **options: Unpack[WriterOptions]) -> None:
        if not callable(getattr(env, "observation_space", None)):
            raise InputError(f"env: expected a PettingZoo ParallelEnv, got {env!r}")
        checks.keywords(options, WriterOptions)
        require_spaces(buffer, env)
        super().__init__(env)
        self._buffer, self._options = buffer, options
        self._extras = InfoReader(buffer, buffer._schema.extras)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the env, and cut every agent's open episode.

        Args:
            seed: Passed on.
            options: Passed on.

        Returns:
            The observations and the infos, by agent.

        Raises:
            NoSlotError: At the first reset, the buffer's `max_writers` are open.
        """
        if not self._writer:
            writer = self._buffer.writer(**self._options)
            self._stepper, self._writer = AgentStepper(self.env, writer, self._extras), writer
        return self._stepper.reset(seed=seed, options=options)
