"""Parts in other processes that are sampled as if they were one ring."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._api.mixed import Drawn, Mixed, Order, edges_of, merge
from shmreplay._api.parts import Load, layout_of
from shmreplay._base import waiting
from shmreplay._base.convert import Ids
from shmreplay._base.tree import Batch, tree_take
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
        self._masses: dict[int, float] = {}  # of the parts, at the last draw that was admitted

    def _ask_all(
        self, method: str, arguments: Callable[[int], tuple[Any, ...]], deadline: float | None
    ) -> dict[int, Any]:
        """Call a method of each live RemotePart, by number. One that is out of reach gives None."""
        raise NotImplementedError

    def _fetch(
        self, calls: list[tuple[int, str, tuple[Any, ...]]], deadline: float | None
    ) -> list[Any]:
        """The result of each call of a part's method; for a part that is silent, something else."""
        raise NotImplementedError

    def _layout_of(self, number: int) -> Layout:
        return self._layout

    def _threads(self, prefetch: int) -> int:
        return prefetch + 1

    def _draw(
        self, order: Order, hindsight: Hindsight | None, out: Any, timeout: float | None
    ) -> Drawn:
        if out is not None:
            raise InputError("out is refused: the rows arrive from other processes in new arrays")
        (plan,), layout, deadline = order.plans, self._layout, deadline_after(timeout)
        least = plan.rows if not plan.replace or layout.max_times_sampled else 1
        drawn, failures = list[Drawn](), itertools.count()

        def attempt() -> bool:
            """Along with their loads, the parts send the rows that their last ones called for.

            Those are independent draws, so any can be dropped, and any that lack can follow.
            """
            seed, last = int(self._random.integers(2**63)), self._masses
            independent = plan.replace and not layout.max_times_sampled
            guess = _deal(last, plan.rows, seed)[0] if last and independent else {}
            answers = self._ask_all(
                "load_and_draw",
                lambda n: (len(guess.get(n, ())), order.options, hindsight),
                deadline,
            )
            loads: dict[int, Load] = {n: answer for n, answer in answers.items() if answer}
            early = {number: load.batch for number, load in loads.items() if load.batch}
            masses = {number: load.mass for number, load in loads.items()}
            enough = any(masses.values()) and sum(load.size for load in loads.values()) >= least
            admitted = enough and any(load.admits for load in loads.values())
            self._masses = masses if admitted else {}
            shares, tags = (
                _deal(masses, plan.rows, seed) if admitted else ({}, np.zeros(0, np.int64))
            )
            parts = self._complete(order, hindsight, shares, early, deadline)
            if not enough:
                free = layout.limiter and not any(load.holds_writers for load in loads.values())
                if not free and len(loads) == len(answers):
                    raise EmptyError(
                        "nothing to sample: the shards hold too few rows that can be drawn"
                    )
            elif None in parts and not layout.limiter and next(failures) > 2:
                raise EmptyError("nothing to sample: the shards hold too few whole rows")
            elif admitted and all(isinstance(part, dict) for part in parts):
                drawn.append(Drawn(merge(parts, np.concatenate(list(shares.values()))), tags))
            return bool(drawn)

        waiting.wait(attempt, lambda: "writers to add rows to any shard", timeout)
        return drawn[0]

    def _complete(
        self,
        order: Order,
        hindsight: Hindsight | None,
        shares: dict[int, Ids],
        early: dict[int, Batch],
        deadline: float | None,
    ) -> list[Any]:
        """Batches that make up the shares in order, from the early ones and from further draws."""
        calls, parts = list[tuple[int, str, tuple[Any, ...]]](), dict[int, list[Any]]()
        for number in {**shares, **early}:
            wanted, batch = len(shares.get(number, ())), early.get(number)
            lacking = wanted - (len(batch["ids"]) if batch else 0)
            parts[number] = [tree_take(batch, slice(wanted)) if lacking < 0 else batch] * bool(
                batch
            )
            if lacking > 0:
                calls.append((number, "draw", (lacking, order.options, hindsight)))
            elif lacking:
                calls.append((number, "refund", (-lacking * order.plans[0].row_cost,)))
        for (number, method, _), answer in zip(calls, self._fetch(calls, deadline), strict=True):
            parts[number] += [answer] * (method == "draw")
        return [part for number in shares for part in parts[number]]


def _deal(masses: dict[int, float], rows: int, seed: int) -> tuple[dict[int, Ids], Ids]:
    """Each part's places in the batch, and each row's tag."""
    numbers = list(masses)
    tags = tuple(number << ID_BITS for number in numbers)
    shares, _, tagged = _core.deal(edges_of(list(masses.values())), tags, rows, seed)
    return {numbers[index]: places for index, places in shares}, tagged
