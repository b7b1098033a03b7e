"""What a pool tells of each episode."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from shmreplay._rollout import messages


class _Figures(NamedTuple):
    worker: int
    total_reward: Any  # a float, or an array of the buffer's reward_shape
    length: int


class EpisodeReport(_Figures):
    """An episode that has ended. It unpacks into `worker`, `total_reward` and `length`.

    Attributes:
        worker: The index of the worker that played it.
        total_reward: Its undiscounted return: a float, or an array of the buffer's `reward_shape`.
        length: Its steps.
        agent: Whose episode it was in a ParallelEnv, and otherwise None.
    """

    agent: Hashable = None

    @functools.cached_property
    def info(self) -> dict[str, Any]:
        """Those of the pool's `info_keys` that the episode's last info had."""
        return {}


class Reports:
    """The latest so many."""

    def __init__(self, reward_shape: tuple[int, ...]) -> None:
        self._shape = reward_shape
        self._due: collections.deque[EpisodeReport] = collections.deque(
            maxlen=messages.MOST_REPORTS
        )

    def add(self, worker: int, kind: bytes, data: bytes) -> None:
        details = None
        if kind == messages.DETAILED:
            total, length, info, agent = messages.unpack(data)
            data, details = np.append(length, total).tobytes(), {"info": info, "agent": agent}
        numbers = np.frombuffer(data).reshape(-1, 1 + math.prod(self._shape))
        totals = numbers[:, 1:].reshape(-1, *self._shape)
        reports = zip(
            itertools.repeat(worker),
            totals.copy() if self._shape else totals.tolist(),
            numbers[:, 0].astype(int).tolist(),
            strict=False,
        )
        for report in map(tuple.__new__, itertools.repeat(EpisodeReport), reports):
            if details:
                vars(report).update(details)
            self._due.append(report)

    def take(self) -> list[EpisodeReport]:
        reports = []
        with contextlib.suppress(IndexError):  # another thread has taken the rest
            for _ in range(len(self._due)):
                reports.append(self._due.popleft())
        return reports
