"""Shards in other processes that are sampled as if they were one ring. shard.py has their side."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._api.kinds import layout_of
from shmreplay._api.multi_source import Drawn, MultiSource, edges_of, merge
from shmreplay._api.shard import Status
from shmreplay._base import waiting
from shmreplay._base.convert import Ids
from shmreplay._base.tree import tree_take
from shmreplay._envs.families import spaces_of
from shmreplay._replay.hindsight import Hindsight
from shmreplay._table.choosing.plan import Plan
from shmreplay._table.layout import Layout
from shmreplay.errors import EmptyError, InputError

ID_BITS = 50
_MOST_FAILURES = 3  # of draws whose rows had gone since their shard counted them
_ANSWER_SECONDS = 2.0  # that a call with a timeout leaves the shards beyond it


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout + _ANSWER_SECONDS


class Sharded(MultiSource):
    """A mixture whose shares follow its shards' sizes or masses. A subclass carries the calls."""

    _ID_BITS = ID_BITS
    _spaces_of = staticmethod(spaces_of)

    def _connect(self, description: dict[str, Any], seed: int | None = None) -> None:
        self._description, self._layout = description, layout_of(description)
        self._random = np.random.default_rng(seed)
        self._open([self._layout])
        self._masses: dict[int, float] = {}  # of the shards, at the last draw that was admitted

    def _ask_all(
        self, method: str, arguments: Callable[[int], tuple[Any, ...]], deadline: float | None
    ) -> dict[int, Any]:
        """Call a method of each live ShardSource, by number. One out of reach gives None."""
        raise NotImplementedError

    def _fetch(
        self, calls: list[tuple[int, str, tuple[Any, ...]]], deadline: float | None
    ) -> list[Any]:
        """The result of each call of a shard's method; for a silent shard, something else."""
        raise NotImplementedError

    def _layout_of(self, number: int) -> Layout:
        return self._layout

    def _threads(self, prefetch: int) -> int:
        return prefetch + 1

    def _draw(
        self, plans: list[Plan], hindsight: Hindsight | None, out: Any, timeout: float | None
    ) -> Drawn:
        if out is not None:
            raise InputError("out is refused: the rows arrive from other processes in new arrays")
        (plan,) = plans
        deadline = deadline_after(timeout)
        drawn: list[Drawn] = []
        failures = 0

        def attempt() -> bool:
            nonlocal failures
            parts, shares, tags = self._try(plan, hindsight, deadline)
            if None in parts and not self._layout.limiter:
                failures += 1
                if failures > _MOST_FAILURES:
                    raise EmptyError("nothing to sample: the shards hold too few whole rows")
            elif shares and all(isinstance(part, dict) for part in parts):
                drawn.append(Drawn(merge(parts, np.concatenate(list(shares.values()))), tags))
            return bool(drawn)

        waiting.wait(attempt, lambda: "writers to add rows to any shard", timeout)
        return drawn[0]

    def _try(
        self, plan: Plan, hindsight: Hindsight | None, deadline: float | None
    ) -> tuple[list[Any], dict[int, Ids], Ids]:
        """The parts of a batch, each shard's places in it, and each row's tag.

        To save a round trip, the shards send along with their status the rows that their last one
        called for. Those are independent draws, so any can be dropped, and more can follow.
        """
        seed = int(self._random.integers(2**63))
        independent = plan.options.replace and not self._layout.max_times_sampled
        masses = self._masses
        guess = _deal(masses, plan.rows, seed)[0] if masses and independent else {}
        answers = self._ask_all(
            "status_and_draw", lambda n: (len(guess.get(n, ())), plan.options, hindsight), deadline
        )
        statuses: dict[int, Status] = {n: answer for n, answer in answers.items() if answer}
        masses = {number: status.mass for number, status in statuses.items()}
        held = sum(status.size for status in statuses.values())
        enough = any(masses.values()) and held >= (1 if independent else plan.rows)

        shares, tags = dict[int, Ids](), np.zeros(0, np.int64)
        if enough and any(status.admits for status in statuses.values()):
            shares, tags = _deal(masses, plan.rows, seed)
        self._masses = masses if shares else {}
        early = {number: status for number, status in statuses.items() if status.batch}
        parts = self._complete(plan, hindsight, shares, early, deadline)

        writers_held = any(status.holds_writers for status in statuses.values())
        can_wait = self._layout.limiter is not None and not writers_held
        if not enough and not can_wait and len(statuses) == len(answers):
            raise EmptyError("nothing to sample: the shards hold too few rows that can be drawn")
        return parts, shares, tags

    def _complete(
        self,
        plan: Plan,
        hindsight: Hindsight | None,
        shares: dict[int, Ids],
        early: dict[int, Status],
        deadline: float | None,
    ) -> list[Any]:
        """Batches that make up the shares in order, from the early ones and from further draws."""
        calls: list[tuple[int, str, tuple[Any, ...]]] = []
        parts: dict[int, list[Any]] = {}
        for number in {**shares, **early}:
            wanted = len(shares.get(number, ()))
            batch = early[number].batch if number in early else None
            sent = len(batch["ids"]) if batch else 0
            if sent > wanted:
                batch = tree_take(batch, slice(wanted))
                unused = (sent - wanted) * plan.row_cost
                calls.append((number, "refund", (unused, early[number].charge_tag)))
            elif sent < wanted:
                calls.append((number, "draw", (wanted - sent, plan.options, hindsight)))
            parts[number] = [batch] if batch else []
        for (number, method, _), answer in zip(calls, self._fetch(calls, deadline), strict=True):
            if method == "draw":
                parts[number].append(answer)
        return [part for number in shares for part in parts[number]]


def _deal(masses: dict[int, float], rows: int, seed: int) -> tuple[dict[int, Ids], Ids]:
    """Each shard's places in the batch, and each row's tag."""
    numbers = list(masses)
    tags = tuple(number << ID_BITS for number in numbers)
    shares, _, tagged = _core.deal(edges_of(list(masses.values())), tags, rows, seed)
    return {numbers[index]: places for index, places in shares}, tagged
