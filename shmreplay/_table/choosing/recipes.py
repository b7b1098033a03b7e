"""The two ways in which one ring makes `batches`: by drawing, or in epochs."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shmreplay import _core
from shmreplay._base import checks
from shmreplay._base.convert import Ids
from shmreplay._base.prefetching import EndOfPass, Recipe, split
from shmreplay._base.tree import Batch, tree_take
from shmreplay._base.waiting import Deadline
from shmreplay._table.choosing.draw import Draw
from shmreplay._table.choosing.options import DEFAULT_BETA, check_beta
from shmreplay._table.choosing.plan import Plan
from shmreplay._table.choosing.sampler import Sampler
from shmreplay.errors import EmptyError, InputError

Beta = float | Callable[[], float]
Edit = Callable[[Batch], None]


def current(beta: Beta, weighted: bool) -> float:
    return check_beta(weighted, beta() if callable(beta) else beta)


class _OfOneRing(Recipe):
    def __init__(self, sampler: Sampler, plan: Plan, parts: Any, edit: Edit) -> None:
        self._sampler, self._plan, self._edit = sampler, plan, edit
        self.ranges = split(plan.rows, checks.integer("sample_parallelism", parts, 1, 1024))


class Draws(_OfOneRing):
    def __init__(
        self,
        sampler: Sampler,
        plan: Plan,
        parts: Any,
        edit: Edit,
        beta: Beta,
        timeout: float | None,
    ) -> None:
        super().__init__(sampler, plan, parts, edit)
        self._beta, self._timeout = beta, timeout
        check_beta(plan.weighted, 1 if callable(beta) else beta)

    def begin(self) -> Draw:
        draw = Draw(self._sampler, self._plan, self._plan.rows, Deadline(self._timeout))
        try:
            draw.admit()
        except BaseException:
            draw.cancel()
            raise
        return draw

    def fill(self, job: Draw, start: int, stop: int) -> bool:
        return job.fill(start, stop)

    def finish(self, job: Draw, filled: bool) -> Batch:
        batch = job.finish(filled, current(self._beta, self._plan.weighted))
        self._edit(batch)
        job.count()
        return batch

    def refund(self, job: Draw) -> None:
        job.refund()

    def check(self) -> None:
        self._sampler.learner.check_jams()


class _Portion(NamedTuple):
    request: _core.Request
    ids: list[Ids]  # those that it began with, then those that stood in for rows that had gone
    gaps: list[slice]  # where there was none left to stand in


class Epochs(_OfOneRing):
    """An epoch's rows are listed when its first batch is asked for, and never ahead of that."""

    def __init__(
        self, sampler: Sampler, plan: Plan, parts: Any, edit: Edit, beta: Beta, epochs: Any
    ) -> None:
        super().__init__(sampler, plan, parts, edit)
        self._epochs, self._lock = checks.integer("epochs", epochs), threading.Lock()
        self._order: Ids | None = None
        self._left = 0  # the ids still due are the first so many of that order
        if sampler.store.layout.max_times_sampled:
            raise InputError(
                "epochs is refused with max_times_sampled: an epoch returns every row, whatever "
                "its count of draws"
            )
        if beta != DEFAULT_BETA:
            raise InputError("beta is refused with epochs: each row comes once, with a weight of 1")

    def _next(self, count: int) -> Ids:
        with self._lock:
            assert self._order is not None
            stop, self._left = self._left, max(0, self._left - count)
            return self._order[self._left : stop].copy()

    def begin(self) -> _Portion:
        store, plan = self._sampler.store, self._plan
        if self._order is None:
            if plan.follows_links:
                store.check_links()
            if not len(order := self._sampler.selector.eligible(plan)[0]):
                raise EmptyError(f"nothing for an epoch: no rows {plan.demands or 'are held'}")
            store.generator().shuffle(order)
            self._order, self._left = order, len(order)
        ids = self._next(plan.rows)
        return _Portion(store.ring.request_for_ids(plan.query, len(ids)), [ids], [])

    def fill(self, job: _Portion, start: int, stop: int) -> bool:
        ids, stop = job.ids[0][start:stop], min(stop, job.request.rows)
        while len(ids):
            start = job.request.read(ids, start, stop)
            job.ids.append(ids := self._next(stop - start))
        job.gaps.append(slice(start, stop))
        return True

    def finish(self, job: _Portion, filled: bool) -> Batch:
        kept = np.ones(job.request.rows, bool)
        for gap in job.gaps:
            kept[gap] = False
        if not kept.any():
            raise EndOfPass
        batch = job.request.unpack(job.request.rows)
        if not kept.all():
            batch = tree_take(batch, kept)
        if self._plan.weighted:
            batch["weights"][:] = 1
        self._edit(batch)
        self._sampler.learner.count(len(batch["ids"]) * self._plan.row_cost)
        return batch

    def refund(self, job: _Portion) -> None:
        """Its rows are due again, for a loop that is left and then taken up."""
        with self._lock:
            if not job.ids or self._order is None:
                return
            ids = np.concatenate(job.ids)
            self._order[self._left : self._left + len(ids)] = ids
            self._left, job.ids[:] = self._left + len(ids), []

    def end_pass(self) -> bool:
        # Rows are left if one batch lost all its rows, and a later one has been put back.
        if self._order is not None and not self._left:
            self._order, self._epochs = None, self._epochs - 1
        return self._epochs > 0
