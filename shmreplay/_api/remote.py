"""Parts in other processes that are sampled as if they were one ring."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._api.mixed import Mixed, Order, edges_of, merge
from shmreplay._api.parts import Load, layout_of
from shmreplay._base import waiting
from shmreplay._base.convert import Ids
from shmreplay._base.tree import Batch
from shmreplay._replay.env_facts import spaces_of
from shmreplay._replay.hindsight import Hindsight
from shmreplay._table.layout import Layout
from shmreplay.errors import EmptyError, InputError

ID_BITS = 50
_ANSWER_SECONDS = 2.0  # that a call with a timeout leaves the parts beyond it


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout + _ANSWER_SECONDS


class Remote(Mixed):
    """A mixture whose shares follow its parts' sizes or masses. A subclass carries the calls."""

    _ID_BITS = ID_BITS
    _spaces_of = staticmethod(spaces_of)

    def _connect(self, description: dict[str, Any], seed: int | None = None) -> None:
        self._description, self._layout = description, layout_of(description)
        self._random = np.random.default_rng(seed)
        self._open([self._layout])

    def _loads(self, options: Any, deadline: float | None) -> Mapping[int, Load | None]:
        """For each live part; None if it cannot be reached just now."""
        raise NotImplementedError

    def _fetch(self, arguments: dict[int, tuple[Any, ...]], deadline: float | None) -> list[Any]:
        """What `draw` gives on each of these parts, or anything but a dict if there is no
        answer."""
        raise NotImplementedError

    def _layout_of(self, number: int) -> Layout:
        return self._layout

    def _threads(self, prefetch: int) -> int:
        return prefetch + 1

    def _draw(
        self, order: Order, hindsight: Hindsight | None, out: Any, timeout: float | None
    ) -> tuple[Batch, Ids]:
        if out is not None:
            raise InputError("out is refused: the rows arrive from other processes in new arrays")
        (plan,), layout, deadline = order.plans, self._layout, deadline_after(timeout)
        least = plan.rows if not plan.replace or layout.max_times_sampled else 1
        drawn, failures = list[tuple[Batch, Ids]](), itertools.count()

        def attempt() -> bool:
            """Draws again in full if a part is lost or emptied on the way."""
            answers = self._loads(order.options, deadline)
            loads = {number: load for number, load in answers.items() if load}
            masses = [load.mass for load in loads.values()]
            if not any(masses) or sum(load.size for load in loads.values()) < least:
                free = layout.limiter and not any(load.holds_writers for load in loads.values())
                if free or len(loads) < len(answers):
                    return False
                raise EmptyError(
                    "nothing to sample: the shards hold too few rows that can be drawn"
                )
            if not any(load.admits for load in loads.values()):
                return False
            numbers, seed = list(loads), int(self._random.integers(2**63))
            tags = tuple(number << ID_BITS for number in numbers)
            shares, _, tagged = _core.deal(edges_of(masses), tags, plan.rows, seed)
            asked = {numbers[i]: (len(places), order.options, hindsight) for i, places in shares}
            parts = self._fetch(asked, deadline)
            if None in parts and not layout.limiter and next(failures) > 2:
                raise EmptyError("nothing to sample: the shards hold too few whole rows")
            if all(isinstance(part, dict) for part in parts):
                drawn.append(
                    (merge(parts, np.concatenate([places for _, places in shares])), tagged)
                )
            return bool(drawn)

        waiting.wait(attempt, lambda: "writers to add rows to any shard", timeout)
        return drawn[0]
