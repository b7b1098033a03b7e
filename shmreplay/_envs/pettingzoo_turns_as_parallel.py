"""A game of turns that PettingZoo's `turn_based_aec_to_parallel` presents as a ParallelEnv.

It lists every agent, though only one moves. A caller that gives every agent an action gets a row
for each, as from any ParallelEnv. A caller that gives only the mover's gets the steps of the game,
as pettingzoo_turns.py defines them.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from shmreplay._envs.agents import Streams, is_nonzero
from shmreplay._envs.copies import clone
from shmreplay._envs.pettingzoo_parallel import ParallelAdapter, info_of
from shmreplay._envs.pettingzoo_turns import UNFINISHED_MOVE, Move


class TurnsAsParallelAdapter(ParallelAdapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._game = _game_in(env)
        self._by_turns: bool | None = None  # each game's first step decides
        self._moves: dict[Hashable, Move] = {}  # that wait for their agents' next turns
        self._rewards: dict[Hashable, Any] = {}  # since those moves

    @staticmethod
    def recognizes(env: Any) -> bool:
        return ParallelAdapter.recognizes(env) and _game_in(env) is not None

    def reset(self, streams: Streams, **options: Any) -> Any:
        for agent, reward in self._rewards.items():
            if is_nonzero(reward):
                self._warn_once("unfinished move", UNFINISHED_MOVE.format(agent=agent))
        self._by_turns = None
        self._moves = {}
        self._rewards = {}
        return super().reset(streams, **options)

    def step(self, streams: Streams, actions: Any, extras: Any = None) -> Any:
        self._check_by_agent(actions, extras)
        if self._by_turns is None:
            self._by_turns = bool(self.obs.keys() - actions.keys())
        mover = self._game.agent_selection
        if not self._by_turns or mover not in self.obs or mover not in actions:
            return super().step(streams, actions, extras)

        action = clone(actions[mover])
        move = Move(self.obs[mover], action, extras.get(mover) if extras else None)
        result, next_obs, flags = self._step_env(dict(actions))
        self._moves[mover] = move
        self._rewards[mover] = 0
        for agent in list(self._moves):
            self._rewards[agent] = self._rewards[agent] + result[1].get(agent, 0)
            ended = agent in self._ended
            if ended or agent == self._game.agent_selection:
                move = self._moves.pop(agent)
                reward = self._rewards.pop(agent)
                own_next_obs = next_obs.get(agent)
                if own_next_obs is None:
                    own_next_obs = self._instead_of_final_obs(agent, move.obs, flags[agent][0])
                step = move.obs, move.action, reward, own_next_obs, *flags[agent]
                info = info_of(result[4], agent) if streams.reads_infos else None
                streams.add(agent, step, move.extras, info, ended)
        return result


def _game_in(env: Any) -> Any:
    """The AECEnv inside the conversion, which other parallel wrappers may wrap; or None."""
    seen = set()
    while env is not None and id(env) not in seen and not hasattr(env, "agent_iter"):
        if type(env).__name__ == "turn_based_aec_to_parallel_wrapper":
            return env.aec_env
        seen.add(id(env))
        env = getattr(env, "__dict__", {}).get("env")
    return None
