"""PettingZoo: wrappers that write every agent's steps to a buffer."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from shmreplay import ReplayBuffer
from shmreplay._base import checks, optional
from shmreplay._base.aliases import Env
from shmreplay._envs.agents import AgentsAdapter
from shmreplay._envs.families import family_of
from shmreplay._envs.pettingzoo_turns import TurnsAdapter
from shmreplay._rollout.agents import AgentStreams
from shmreplay._rollout.infos import InfoReader
from shmreplay._rollout.spaces import require_spaces
from shmreplay._rollout.wrapping import WritingWrapper
from shmreplay.errors import InputError
from shmreplay.typing import WriterOptions

if TYPE_CHECKING:
    _ParallelWrapper: Any
    _AECWrapper: Any
else:
    _ParallelWrapper = optional.require("pettingzoo.utils", "pettingzoo").BaseParallelWrapper
    _AECWrapper = optional.require("pettingzoo.utils", "pettingzoo").BaseWrapper

__all__ = ["AECWriteToBuffer", "ParallelWriteToBuffer"]


class ParallelWriteToBuffer(WritingWrapper, _ParallelWrapper):  # type: ignore[misc]
    """A wrapper that adds every step of a `ParallelEnv` to a buffer.

    Each agent has its own stream. Extras that the buffer declares are taken from each agent's info.
    The wrapper opens its writer at the first reset, in the process that steps the env.

    Args:
        env: A ParallelEnv whose agents all have the same spaces.
        buffer: A buffer with the spaces of one agent.
        **options: The options of `ReplayBuffer.writer`: `timeout`, `record` and `link`.

    Raises:
        InputError: `env` is of the wrong kind, its spaces differ from the buffer's, or an option is
            unknown.
    """

    def __init__(self, env: Env, buffer: ReplayBuffer, **options: Unpack[WriterOptions]) -> None:
        family = family_of(env)
        if issubclass(family, TurnsAdapter):
            raise InputError("env: its agents take turns. Use AECWriteToBuffer")
        if not issubclass(family, AgentsAdapter):
            raise InputError(f"env: expected a PettingZoo ParallelEnv, got {env!r}")
        checks.keywords(options, WriterOptions)
        require_spaces(buffer, env)
        super().__init__(env)
        self._adapter = family(env)
        self._buffer, self._options = buffer, options
        self._extras = InfoReader(buffer, buffer._schema.extras)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the env, and end every agent's unfinished episode in the buffer.

        Args:
            seed: Passed on to the wrapped env.
            options: Passed on to the wrapped env.

        Returns:
            The observations and the infos, by agent.

        Raises:
            NoSlotError: The first reset opens a writer, and `max_writers` writers are open already.
        """
        if not self._writer:
            self._writer = writer = self._buffer.writer(**self._options)
            self._streams = AgentStreams(writer, self._extras)
        return self._adapter.reset(self._streams, seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        """Step the env, and store the step of each agent.

        Args:
            actions: A dict with an action for each agent.

        Returns:
            What the wrapped env returns.

        Raises:
            InputError: A value does not fit the buffer, or the infos lack an extra.
            WaitTimeoutError: The writer's `timeout` ran out.
        """
        self._require_reset()
        return self._adapter.step(self._streams, actions)


class AECWriteToBuffer(WritingWrapper, _AECWrapper):  # type: ignore[misc]
    """A wrapper that adds the steps of an `AECEnv`, whose agents take turns, to a buffer.

    Each agent has its own stream. An agent's step runs from one of its moves to its next turn, or
    to the end of its episode, and has all the reward that the agent got in between.

    Extras that the buffer declares are taken from the agent's info at that next turn. The wrapper
    opens its writer at the first reset, in the process that steps the env.

    Args:
        env: An AECEnv whose agents all have the same spaces.
        buffer: A buffer with the spaces of one agent.
        **options: The options of `ReplayBuffer.writer`: `timeout`, `record` and `link`.

    Raises:
        InputError: `env` is of the wrong kind, its spaces differ from the buffer's, or an option is
            unknown.
    """

    def __init__(self, env: Env, buffer: ReplayBuffer, **options: Unpack[WriterOptions]) -> None:
        family = family_of(env)
        if not issubclass(family, TurnsAdapter):
            raise InputError(
                f"env: expected a PettingZoo AECEnv, got {env!r}. For a ParallelEnv, use "
                "ParallelWriteToBuffer"
            )
        checks.keywords(options, WriterOptions)
        require_spaces(buffer, env)
        super().__init__(env)
        self._adapter = family(env)
        self._buffer, self._options = buffer, options
        self._extras = InfoReader(buffer, buffer._schema.extras)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Reset the env.

        If the game is unfinished, each agent's last move is not stored, since no next turn has
        completed that step.

        Args:
            seed: Passed on to the wrapped env.
            options: Passed on to the wrapped env.

        Raises:
            NoSlotError: The first reset opens a writer, and `max_writers` writers are open already.
        """
        if not self._writer:
            self._writer = writer = self._buffer.writer(**self._options)
            self._streams = AgentStreams(writer, self._extras)
        self._adapter.reset(self._streams, seed=seed, options=options)

    def step(self, action: Any) -> None:
        """Make the selected agent's move, and store the step of the agent whose turn follows.

        Args:
            action: The move, or None for an agent that has ended.

        Raises:
            InputError: A value does not fit the buffer, or the info lacks an extra.
            WaitTimeoutError: The writer's `timeout` ran out.
        """
        self._require_reset()
        self._adapter.take_turn(self._streams, action)

    def observe(self, agent: Hashable) -> Any:
        """Return what an agent sees.

        When an agent moves, its step stores the observation that you last got for that agent.

        Args:
            agent: The name of the agent.

        Returns:
            The wrapped env's observation.
        """
        obs = self.env.observe(agent)
        self._adapter.note_observation(agent, obs)
        return obs

    def last(self, observe: bool = True) -> Any:
        """Return what the agent whose turn it is needs in order to move.

        Args:
            observe: With False, the observation is None.

        Returns:
            The wrapped env's observation, reward, `terminated`, `truncated` and info.
        """
        turn = self.env.last(observe)
        if observe:
            self._adapter.note_observation(self.env.agent_selection, turn[0])
        return turn

    def _finish(self) -> None:
        self._adapter.finish(self._streams)
