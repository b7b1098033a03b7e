"""PettingZoo's AECEnv, whose agents take turns.

An agent's step runs from one of its moves to its next turn or its end, and has all the reward that
it got in between. That is what `env.last()` gives at that turn.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from shmreplay._envs.agents import AgentsAdapter, Streams, is_nonzero, require_same_spaces
from shmreplay._envs.copies import clone
from shmreplay._envs.modes import has_ended
from shmreplay.errors import InputError

UNFINISHED_MOVE = (
    "{agent!r} has no further turn, and no flag has ended its episode, so its last move is not "
    "stored. Nor is the reward that it got since then, so its stored rewards do not sum to what it "
    "was paid. To stop a game early, have the env truncate it"
)


class Move(NamedTuple):
    """The first half of a step."""

    obs: Any
    action: Any
    extras: Any


class TurnsAdapter(AgentsAdapter):
    run_refusal = "the agents take turns, and a move has no row until that agent's next turn"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._moves: dict[Hashable, Move] = {}  # that wait for their agents' next turns
        self._movers: set[Hashable] = set()  # the agents that have moved in their open episodes
        self._first_agent: Hashable = None  # whose spaces all others must have

    @staticmethod
    def recognizes(env: Any) -> bool:
        return callable(getattr(env, "observation_space", None)) and hasattr(env, "agent_iter")

    def reset(self, streams: Streams, **options: Any) -> Any:
        for agent in list(self._moves):
            self._settle_without_turn(streams, agent)
        for agent in self._movers:
            streams.cut(agent)
        self._movers = set()
        self.obs = {}
        result = self.env.reset(**options)
        self._first_agent = next(iter(self.possible_agents or self.env.agents), None)
        self._begin_turn(streams)
        return result

    def step(self, streams: Streams, actions: Any, extras: Any = None) -> None:
        """Make the mover's move, and then step the agents that have ended, which have no action."""
        self._check_by_agent(actions, extras)
        if not self.obs:
            raise InputError("env: no agent can move after its reset")
        (mover,) = self.obs
        self.take_turn(streams, actions[mover], extras.get(mover) if extras else None)
        stepped = set()  # an env that never removes such an agent must not hold us for ever
        while self.env.agents and not self.obs and self.env.agent_selection not in stepped:
            stepped.add(self.env.agent_selection)
            self.take_turn(streams, None)

    def take_turn(self, streams: Streams, action: Any, extras: Any = None) -> Any:
        """One `env.step`, for a mover or for an agent that has ended."""
        action = clone(action)
        result = self.env.step(clone(action))
        for mover, obs in self.obs.items():
            self._moves[mover] = Move(obs, action, extras)
            self._movers.add(mover)
        self.obs = {}
        for agent in self._moves.keys() - self.env.agents:  # the env owed it a last turn
            self._settle_without_turn(streams, agent)
        self._begin_turn(streams)
        return result

    def note_observation(self, agent: Hashable, obs: Any) -> None:
        """The caller chooses on its own look at the env, which noise may make unlike ours."""
        if agent in self.obs:
            self.obs[agent] = clone(obs)

    def finish(self, streams: Streams) -> None:
        """Many loops stop at the first agent that has ended, and give the others no last turn."""
        for agent in list(self._moves):
            if has_ended(*self._flags(agent)):
                self._settle_without_turn(streams, agent)

    def _begin_turn(self, streams: Streams) -> None:
        if not self.env.agents:
            return
        agent = self.env.agent_selection
        if agent not in self._possible and agent not in self._movers:
            require_same_spaces(self.env, self._first_agent, agent)
        obs, reward, terminated, truncated, info = self.env.last()
        obs = clone(obs)
        if not has_ended(terminated, truncated):
            self.obs = {agent: obs}
        if agent in self._moves:
            self._complete(streams, agent, obs, reward, (terminated, truncated), info)

    def _complete(
        self, streams: Streams, agent: Hashable, next_obs: Any, reward: Any, flags: Any, info: Any
    ) -> None:
        move = self._moves.pop(agent)
        if next_obs is None:
            next_obs = self._instead_of_final_obs(agent, move.obs, flags[0])
        ended = bool(has_ended(*flags))
        step = move.obs, move.action, reward, next_obs, *flags
        streams.add(agent, step, move.extras, info, ended)
        if ended:
            self._movers.discard(agent)

    def _settle_without_turn(self, streams: Streams, agent: Hashable) -> None:
        """Complete the agent's move if it has ended. Otherwise the move has no outcome."""
        # It is where `last()` finds the reward, and PettingZoo's wrappers pass the name on.
        reward = getattr(self.env, "_cumulative_rewards", {}).get(agent)
        flags = self._flags(agent)
        if reward is not None and has_ended(*flags):
            try:
                next_obs = self.env.observe(agent)
            except KeyError:  # the env has forgotten an agent that it no longer lists
                next_obs = None
            self._complete(streams, agent, next_obs, reward, flags, self.env.infos.get(agent))
            return
        del self._moves[agent]
        self._movers.discard(agent)
        streams.cut(agent)
        if reward is None or is_nonzero(reward):
            self._warn_once("lost reward", UNFINISHED_MOVE.format(agent=agent))

    def _flags(self, agent: Hashable) -> tuple[Any, Any]:
        return self.env.terminations.get(agent, False), self.env.truncations.get(agent, False)
