"""Storing the steps of several agents, with a stream for each."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from shmreplay._envs.gymnasium_single import Step
from shmreplay._replay.writer import Writer
from shmreplay._rollout.infos import InfoReader


class AgentStreams:
    """The `Streams` that an adapter of agents is given."""

    def __init__(self, writer: Writer, infos: InfoReader) -> None:
        self._writer = writer
        self._infos = infos
        self.reads_infos = bool(infos.keys)

    def add(self, agent: Hashable, step: Step, extras: Any, info: Any, last: bool) -> int:
        if self._infos.has_extras:
            extras = self._infos.for_step(extras, info)
        return self._writer.add_transition(*step, extras=extras, stream=agent)

    def cut(self, agent: Hashable) -> None:
        self._writer.end_episode(agent)
