"""What a pool tells of each episode."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from shmreplay._rollout import mail


class _Figures(NamedTuple):
    worker: int
    total_reward: Any  # a float, or an array of the buffer's reward_shape
    length: int


class EpisodeReport(_Figures):
    """An episode that has ended. It unpacks into `worker`, `total_reward` and `length`.

    `info` has those of the pool's `info_keys` that the episode's last info had. `agent` is whose
    episode it was in a ParallelEnv, and otherwise None.
    """

    info: Mapping[str, Any] = MappingProxyType({})
    agent: Hashable = None


class Reports:
    """The latest so many. They are made into EpisodeReports only if somebody asks."""

    def __init__(self, reward_shape: tuple[int, ...]) -> None:
        self._shape, self._width = reward_shape, 1 + math.prod(reward_shape)
        self._due: collections.deque[tuple[Any, ...]] = collections.deque(maxlen=mail.MOST_REPORTS)

    def add(self, worker: int, kind: bytes, data: bytes) -> None:
        if kind == mail.DETAILED:
            total, length, info, agent = mail.unpack(data)
            self._due.append((worker, [length, *total], {"info": info, "agent": agent}))
            return
        numbers = memoryview(data).cast("d").tolist()
        for at in range(0, len(numbers), self._width):
            self._due.append((worker, numbers[at : at + self._width], None))

    def take(self) -> list[EpisodeReport]:
        reports, shape = [], self._shape
        with contextlib.suppress(IndexError):  # another thread has taken the rest
            for _ in range(len(self._due)):
                worker, numbers, details = self._due.popleft()
                total = np.reshape(numbers[1:], shape) if shape else numbers[1]
                reports.append(report := EpisodeReport(worker, total, int(numbers[0])))
                if details:
                    vars(report).update(details)
        return reports
