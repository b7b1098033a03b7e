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

from shmreplay._base import interrupts
from shmreplay._rollout import messages


class _Figures(NamedTuple):
    worker: int
    total_reward: Any  # a float, or an array of the buffer's reward_shape
    length: int


class EpisodeReport(_Figures):
    """The result of one finished episode, from `RolloutPool.episodes`.

    A report unpacks into `worker, total_reward, length`.

    Attributes:
        worker: The index of the worker that played the episode.
        total_reward: The undiscounted return. It is a float, or an array of the buffer's
            `reward_shape`.
        length: The number of steps.
        agent: The agent whose episode it was, in a PettingZoo env. Otherwise None.
        last_id: The id of the episode's last step, or -1 if the buffer did not keep it. Pass it to
            the buffer's `episode_ids`.
    """

    agent: Hashable = None
    last_id: int = -1

    @functools.cached_property
    def info(self) -> dict[str, Any]:
        """The entries of the episode's last info whose keys are in the pool's `info_keys`."""
        return {}


class Reports:
    """The latest so many."""

    def __init__(self, reward_shape: tuple[int, ...]) -> None:
        self._shape = reward_shape
        self.due: collections.deque[EpisodeReport] = collections.deque(maxlen=messages.MOST_REPORTS)

    def decode(self, worker: int, kind: bytes, data: bytes) -> list[EpisodeReport]:
        details = {}
        if kind == messages.DETAILED:
            data, details["info"], details["agent"] = messages.unpack(data)
        records = np.frombuffer(data).reshape(-1, 2 + math.prod(self._shape))
        last_ids, numbers = records[:, 0].view(np.int64), records[:, 1:]
        totals = numbers[:, 1:].reshape(-1, *self._shape)
        figures = zip(
            itertools.repeat(worker),
            totals.copy() if self._shape else totals.tolist(),
            numbers[:, 0].astype(int).tolist(),
            strict=False,
        )
        # This skips the named tuple's own constructor, which is Python and far slower.
        reports = list(map(tuple.__new__, itertools.repeat(EpisodeReport), figures))
        for report, last_id in zip(reports, last_ids.tolist(), strict=True):
            report.last_id = last_id
        if details:
            vars(reports[0]).update(details)
        return reports

    def take(self) -> list[EpisodeReport]:
        """After Ctrl-C, they are all still here."""
        reports: list[EpisodeReport] = []
        try:
            with contextlib.suppress(IndexError):  # another thread has taken the rest
                reports.extend(itertools.islice(iter(self.due.popleft, None), len(self.due)))
            return reports
        except interrupts.INTERRUPTS:
            self.due.extendleft(reversed(reports))
            raise
