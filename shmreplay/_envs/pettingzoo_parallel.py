"""PettingZoo's ParallelEnv, whose agents may join, leave, end and come back."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from shmreplay._envs.agents import AgentsAdapter, Streams, is_nonzero, require_same_spaces
from shmreplay._envs.copies import clone
from shmreplay._envs.infos import as_dict
from shmreplay._envs.modes import has_ended
from shmreplay.errors import InputError


class ParallelAdapter(AgentsAdapter):
    """Each agent that acts gets a step at once. So no step can take a reward that comes later."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if not self.possible_agents:
            self.run_refusal = "its ids have a row for each of possible_agents, and there are none"
        self._ended: set[Hashable] = set()  # the agents that the last step flagged
        self._acted: set[Hashable] = set()  # since the reset

    @staticmethod
    def recognizes(env: Any) -> bool:
        return callable(getattr(env, "observation_space", None))

    def reset(self, streams: Streams, **options: Any) -> Any:
        for agent in self.obs.keys() - self._ended:
            streams.cut(agent)
        self.obs = {}
        self._ended = set()
        self._acted = set()
        result = self.env.reset(**options)
        self._observe(clone(dict(result[0])))
        return result

    def step(self, streams: Streams, actions: Any, extras: Any = None) -> Any:
        self._check_by_agent(actions, extras)
        obs = self.obs
        ended_before = self._ended
        actions = clone(dict(actions))
        result, next_obs, flags = self._step_env(actions)
        rewards = result[1]
        stored = []
        for agent, own_obs in obs.items():
            if agent in ended_before:  # it stayed listed, so it is still dead, or only comes back
                continue
            if agent not in actions:
                streams.cut(agent)
                continue
            if agent not in rewards:
                raise InputError(f"{agent!r} has acted, and the env gives it no reward")
            terminated, truncated = flags[agent]
            if agent in next_obs:
                own_next_obs = next_obs[agent]
            else:
                own_next_obs = self._instead_of_final_obs(agent, own_obs, terminated)
            step = own_obs, actions[agent], rewards[agent], own_next_obs, terminated, truncated
            ended = agent in self._ended
            left = not ended and agent not in self.obs
            info = info_of(result[4], agent) if streams.reads_infos else None
            streams.add(agent, step, extras.get(agent) if extras else None, info, ended or left)
            if left:
                streams.cut(agent)
            stored.append(agent)
        if len(stored) < len(rewards):
            self._warn_of_lost_rewards(rewards, stored)
        return result

    def _step_env(self, actions: dict[Hashable, Any]) -> tuple[Any, dict[Any, Any], dict[Any, Any]]:
        """The env's own result, a copy of its observations, and each agent's two flags."""
        next_obs, _, terminated, truncated, _ = result = self.env.step(clone(actions))
        next_obs = clone(dict(next_obs))
        flags = {
            agent: (terminated.get(agent, False), truncated.get(agent, False))
            for agent in self.obs | next_obs
        }
        self._ended = {agent for agent, pair in flags.items() if has_ended(*pair)}
        self._acted.update(actions)
        self._observe(next_obs)
        return result, next_obs, flags

    def _observe(self, obs: dict[Hashable, Any]) -> None:
        agents = self.env.agents
        for newcomer in set(agents) - self._possible - self.obs.keys():
            known = next(iter(self._possible or self.obs or agents))
            require_same_spaces(self.env, known, newcomer)
        if self._ended.issuperset(agents):  # some envs keep their agents listed to the end
            self.obs = {}
        else:
            self.obs = {agent: obs[agent] for agent in agents if agent in obs}

    def _warn_of_lost_rewards(self, rewards: Mapping[Any, Any], stored: list[Hashable]) -> None:
        for agent in self._acted.difference(stored):
            if is_nonzero(rewards.get(agent)):
                self._warn_once(
                    "lost reward",
                    f"the env gives an agent a reward that no row holds: {agent!r} got "
                    f"{rewards[agent]} while it was not listed, had no action or had ended. So its "
                    "stored rewards do not sum to what it was paid. If the agents take turns, make "
                    "the env an AECEnv, for the pool or AECWriteToBuffer. Otherwise keep each "
                    "agent listed and acting until its last reward, or pay that in its last step",
                )


def info_of(infos: Any, agent: Hashable) -> dict[Any, Any]:
    """The agent's own, and whatever the env puts beside the agents' dicts."""
    infos = as_dict(infos, "infos")
    return {**infos, **as_dict(infos.get(agent), "an agent's info")}
