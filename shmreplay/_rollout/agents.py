"""Stepping PettingZoo's ParallelEnv into a writer, with a stream for each agent."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from shmreplay._base.warning import warn
from shmreplay._replay import env_facts
from shmreplay._replay.writer import Writer
from shmreplay._rollout.infos import InfoReader
from shmreplay._rollout.stepping import clone, has_ended
from shmreplay.errors import InputError


class AgentStep(NamedTuple):
    agent: Hashable
    id: int
    reward: Any
    ended: bool  # or it has left the env without a flag


def info_of(infos: Any, agent: Hashable) -> dict[Any, Any]:
    """Its own, and whatever the env puts beside the agents' dicts."""
    return {**infos, **infos.get(agent, {})}


class AgentStepper:
    """`obs` has the agents that act next. It is empty once the env must be reset."""

    def __init__(self, env: Any, writer: Writer, extras: InfoReader) -> None:
        self._env, self._writer, self._extras = env, writer, extras
        self._listed = set(getattr(env, "possible_agents", ()))
        self.obs: dict[Hashable, Any] = {}
        self._flagged: set[Hashable] = set()  # in the last step
        self._warned = False

    def reset(self, **options: Any) -> Any:
        for agent in self.obs.keys() - self._flagged:
            self._writer.end_episode(agent)
        self.obs, self._flagged = {}, set()
        result = self._env.reset(**options)
        self._observe(clone(dict(result[0])))
        return result

    def _observe(self, obs: dict[Hashable, Any]) -> None:
        agents = self._env.agents
        for newcomer in set(agents) - self._listed - self.obs.keys():
            env_facts.require_alike(
                self._env, next(iter(self._listed or self.obs or agents)), newcomer
            )
        over = self._flagged.issuperset(agents)  # some envs keep their agents listed to the end
        self.obs = {agent: obs[agent] for agent in agents if agent in obs and not over}

    def step(self, actions: Any, extras: Any = None) -> tuple[Any, list[AgentStep]]:
        """The env's own result, and the steps that were stored."""
        if not isinstance(actions, Mapping) or not isinstance(extras, (Mapping, type(None))):
            raise InputError("expected a dict with an action for each agent, and so for any extras")
        if extras and extras.keys() - actions.keys() - self._listed:
            raise InputError(
                f"extras: expected {{agent: {{name: value}}}}, got the keys {[*extras]}"
            )
        obs, actions, flagged_before = self.obs, clone(dict(actions)), self._flagged
        next_obs, rewards, terminated, truncated, infos = result = self._env.step(clone(actions))
        next_obs, steps = clone(dict(next_obs)), []
        flags = {a: (terminated.get(a, False), truncated.get(a, False)) for a in (*obs, *next_obs)}
        self._flagged = {agent for agent, pair in flags.items() if has_ended(*pair)}
        self._observe(next_obs)
        for agent, before in obs.items():
            ended = agent in self._flagged
            if agent in flagged_before:  # it stayed listed, so it is still dead, or only comes back
                continue
            if agent not in actions:
                self._writer.end_episode(agent)
                continue
            if agent not in rewards:
                raise InputError(f"{agent!r} has acted, and the env gives it no reward")
            own = extras.get(agent) if extras else None
            id = self._writer.add_transition(
                before,
                actions[agent],
                rewards[agent],
                next_obs[agent]
                if agent in next_obs
                else self._stand_in(agent, before, flags[agent][0]),
                *flags[agent],
                extras=self._extras.for_step(own, info_of(infos, agent)) if self._extras else own,
                stream=agent,
            )
            if gone := not ended and agent not in self.obs:
                self._writer.end_episode(agent)
            steps.append(AgentStep(agent, id, rewards[agent], ended or gone))
        return result, steps

    def _stand_in(self, agent: Hashable, obs: Any, terminated: Any) -> Any:
        """For a missing final observation. No value is bootstrapped from a terminal one."""
        if not terminated:
            raise InputError(f"{agent!r} has not terminated, and the env gives it no observation")
        if not self._warned:
            self._warned = True
            warn(
                "the env gives an agent that terminates no observation, so next_obs repeats its obs"
            )
        return clone(obs)
