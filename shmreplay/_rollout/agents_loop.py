"""A worker's loop over an env that has several agents."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from shmreplay._base.convert import Ids
from shmreplay._envs.agents import AgentsAdapter
from shmreplay._envs.gymnasium_single import Step
from shmreplay._replay.writer import Writer
from shmreplay._rollout.acting import act
from shmreplay._rollout.agents import AgentStreams
from shmreplay._rollout.loops import Loop, summand
from shmreplay._rollout.spaces import require_spaces
from shmreplay.errors import InputError


class AgentsLoop(Loop):
    def run(self, adapter: AgentsAdapter) -> None:
        job = self.job
        current = self.commands.current
        if job.autoreset_mode:
            raise InputError(
                "autoreset_mode is refused with a ParallelEnv or an AECEnv, which the pool resets"
            )
        extras_rules = self.infos.policy_may_give_extras, self.infos.policy_must_give_extras
        lanes = len(adapter.possible_agents)
        with job.buffer.writer(record=job.recorder) as writer:
            streams = _ReportingStreams(writer, self, adapter.possible_agents)
            adapter.reset(streams, seed=self.seed)
            require_spaces(job.buffer, adapter.env)
            starting = True
            for command, steps, ids in self.commands.each(writer, lanes, adapter.run_refusal):
                for t in range(steps):
                    if current[0] != command:
                        break
                    if starting:
                        self.reset_policy()
                    actions, extras = act(self.policy, adapter.obs, *extras_rules)
                    if isinstance(actions, dict) and (idle := adapter.obs.keys() - actions.keys()):
                        raise InputError(f"policy: it gave no action for {[*idle]}")
                    streams.ids = None if ids is None else ids[:, t]
                    adapter.step(streams, actions, extras)
                    starting = not adapter.obs
                    if starting:
                        adapter.reset(streams)


class _ReportingStreams(AgentStreams):
    """Also reports each agent's episodes, and notes the ids of a run."""

    def __init__(self, writer: Writer, loop: Loop, possible_agents: list[Hashable]) -> None:
        super().__init__(writer, loop.infos)
        self._report = loop.report
        self._lanes = {agent: lane for lane, agent in enumerate(possible_agents)}
        #: Each open episode's last id, return and length.
        self._totals: dict[Hashable, tuple[int, Any, int]] = {}
        self.ids: Ids | None = None  # during a run: its ids' column for this step

    def add(self, agent: Hashable, step: Step, extras: Any, info: Any, last: bool) -> int:
        id = AgentStreams.add(self, agent, step, extras, info, last)
        if self.ids is not None:
            if agent not in self._lanes:
                raise InputError(f"run: {agent!r} is none of possible_agents")
            self.ids[self._lanes[agent]] = id
        _, total, length = self._totals.get(agent, (-1, 0.0, 0))
        self._totals[agent] = id, total + summand(step[2]), length + 1
        if last:
            self._end(agent, self._infos.of_step(info, self._infos.keys))
        return id

    def cut(self, agent: Hashable) -> None:
        super().cut(agent)
        if agent in self._totals:
            self._end(agent, None)

    def _end(self, agent: Hashable, info: Any) -> None:
        self._report(*self._totals.pop(agent), info, agent)
