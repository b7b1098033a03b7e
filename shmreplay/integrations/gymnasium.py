"""Gymnasium wrappers that write every step to a buffer."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from typing_extensions import Unpack

from shmreplay import ReplayBuffer, Writer
from shmreplay._base import checks
from shmreplay._envs.agents import AgentsAdapter
from shmreplay._envs.families import family_of
from shmreplay._envs.gymnasium_single import SingleAdapter
from shmreplay._rollout.infos import InfoReader
from shmreplay._rollout.spaces import require_spaces
from shmreplay._rollout.vector_stepping import VectorStepper
from shmreplay._rollout.wrapping import WritingWrapper
from shmreplay.errors import InputError
from shmreplay.integrations._spec import for_spec, from_spec
from shmreplay.typing import VectorWriterOptions, WriterOptions

__all__ = ["VectorWriteToBuffer", "WriteToBuffer"]


class WriteToBuffer(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """A wrapper that adds every step of one env to a buffer.

    Extras that the buffer declares are taken from each step's info. The wrapper opens its writer at
    the first reset, in the process that steps the env. An env that is made from this wrapper's
    `spec` writes to the buffer too.

    Args:
        env: A Gymnasium env. It may be one that resets itself after each episode.
        buffer: A buffer with the env's spaces.
        **options: The options of `ReplayBuffer.vector_writer`: `timeout`, `record`, `link` and
            `autoreset_mode`.

    Raises:
        InputError: `env` is of the wrong kind, its spaces differ from the buffer's, or an option is
            unknown.

    Examples:
        >>> import gymnasium as gym
        >>> import shmreplay as sr
        >>> from shmreplay.integrations.gymnasium import WriteToBuffer
        >>> env = gym.make("CartPole-v1")
        >>> with sr.ReplayBuffer.from_env(env, 1000) as buffer:
        ...     with WriteToBuffer(env, buffer) as env:
        ...         obs, info = env.reset(seed=0)
        ...         for action in (0, 1, 0):
        ...             result = env.step(action)
        ...     print(buffer.newest(3)["action"])
        [0 1 0]
    """

    _writer: Writer | None = None
    _ended = False  # whether the last step that was stored ended its episode

    def __init__(
        self, env: gym.Env[Any, Any], buffer: ReplayBuffer, **options: Unpack[VectorWriterOptions]
    ) -> None:
        family = family_of(env)
        if issubclass(family, AgentsAdapter):
            raise InputError(
                "env: use ParallelWriteToBuffer or AECWriteToBuffer, from "
                "shmreplay.integrations.pettingzoo"
            )
        is_vector = isinstance(env, gym.vector.VectorEnv) or hasattr(
            env, "single_observation_space"
        )
        if is_vector or not issubclass(family, SingleAdapter):
            raise InputError("env: use VectorWriteToBuffer for a vector env")
        checks.keywords(options, VectorWriterOptions)
        buffer = from_spec(buffer)
        given: Any = {name: from_spec(value) for name, value in options.items()}
        recorded = {name: for_spec(value) for name, value in given.items()}
        gym.utils.RecordConstructorArgs.__init__(self, buffer=for_spec(buffer), **recorded)
        super().__init__(env)
        require_spaces(buffer, env)
        self._adapter = family(env)
        self._adapter.state_mode(given.pop("autoreset_mode", None))
        self._options: WriterOptions = given
        self._buffer = buffer
        self._extras = InfoReader(buffer, buffer._schema.extras)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the env, and end any unfinished episode in the buffer.

        Args:
            seed: Passed on to the wrapped env.
            options: Passed on to the wrapped env.

        Returns:
            What the env returns.

        Raises:
            NoSlotError: The first reset opens a writer, and `max_writers` writers are open already.
        """
        self._writer = self._writer or self._buffer.writer(**self._options)
        if not self._ended:  # a cut would also keep windows from running on into the next episode
            self._writer.end_episode()
        result = self._adapter.reset(seed=seed, options=options)
        self._extras.note_reset(self._adapter, result[1])
        return result

    def step(self, action: Any) -> Any:
        """Step the env, and store what happened.

        Args:
            action: Passed on to the wrapped env.

        Returns:
            What the env returns.

        Raises:
            InputError: A value does not fit the buffer, or the info lacks an extra.
            WaitTimeoutError: The writer's `timeout` ran out.
        """
        if not self._writer:
            raise gym.error.ResetNeeded("call reset() before step()")
        result, step = self._adapter.step(action)
        if step:
            self._ended = False
            self._writer.add_transition(*step, extras=self._extras.for_step(None, result[4]))
            self._ended = self._adapter.ended
        return result

    def close(self) -> None:
        """Close the wrapper's writer, and then the env."""
        if self._writer:
            self._writer.close()
        self.env.close()


class VectorWriteToBuffer(WritingWrapper, gym.vector.VectorWrapper):
    """A wrapper that adds every step of a vector env to a buffer.

    Extras that the buffer declares are taken from each step's info. The wrapper opens its writer at
    the first reset, in the process that steps the env.

    Args:
        env: A Gymnasium `VectorEnv`, in any autoreset mode.
        buffer: A buffer with the spaces of one sub-environment.
        **options: The options of `ReplayBuffer.vector_writer`: `timeout`, `record`, `link` and
            `autoreset_mode`.

    Raises:
        InputError: `env` is of the wrong kind, its spaces differ from the buffer's, or an option is
            unknown.
    """

    def __init__(
        self,
        env: gym.vector.VectorEnv[Any, Any, Any],
        buffer: ReplayBuffer,
        **options: Unpack[VectorWriterOptions],
    ) -> None:
        if not isinstance(env, gym.vector.VectorEnv):
            raise InputError(
                "env: expected a Gymnasium VectorEnv. Use WriteToBuffer for a single env, and "
                "buffer.vector_writer for other vector envs"
            )
        checks.keywords(options, VectorWriterOptions)
        require_spaces(buffer, env)
        super().__init__(env)
        self._buffer, self._options = buffer, options
        self._extras = InfoReader(buffer, buffer._schema.extras)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the sub-environments, and end their unfinished episodes in the buffer.

        Args:
            seed: One seed, or a seed for each sub-environment.
            options: Passed on to the wrapped env. If it has a "reset_mask", only the episodes of
                the masked sub-environments are ended.

        Returns:
            The observations and the infos.

        Raises:
            NoSlotError: The first reset opens a writer, and `max_writers` writers are open already.
        """
        if not self._writer:
            writer = self._buffer.vector_writer(self.env, **self._options)
            obs_template = self._buffer._schema.template["obs"]
            self._stepper = VectorStepper(writer, self._extras, obs_template)
            self._writer = writer
        return self._stepper.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        """Step the env, and store the step of each sub-environment.

        Args:
            actions: An action for each sub-environment.

        Returns:
            What the wrapped env returns.

        Raises:
            InputError: A value does not fit the buffer, or the infos lack an extra.
            WaitTimeoutError: The writer's `timeout` ran out.
        """
        self._require_reset()
        return self._stepper.step(actions)[0]

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # Gymnasium closes a vector env here. Once Python is exiting, our modules may be gone.
        if not _is_finalizing() and not getattr(self, "closed", True):
            self.close()
