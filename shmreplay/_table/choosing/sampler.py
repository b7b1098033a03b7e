"""What a handle draws with."""

from __future__ import annotations

import functools
from typing import Any

from shmreplay._base import checks
from shmreplay._base.tree import Batch
from shmreplay._base.waiting import Deadline
from shmreplay._table.choosing.draw import Draw
from shmreplay._table.choosing.learner import Learner
from shmreplay._table.choosing.options import DEFAULT_BETA, cached_planner, check_beta
from shmreplay._table.choosing.plan import Plan, make_plan
from shmreplay._table.choosing.selection import Selector
from shmreplay._table.store import Store


class Sampler:
    def __init__(self, store: Store, limited: bool = True) -> None:
        self.store, self._ring = store, store.ring
        self.learner, self.selector = Learner(store, limited), Selector(store.ring)
        self.plan = cached_planner(functools.partial(make_plan, store.layout))

    def sample(self, plan: Plan, beta: Any, out: Any, timeout: Any) -> Batch:
        """From a caller's own arguments."""
        if beta is not DEFAULT_BETA:
            beta = check_beta(plan.weighted, beta)
        if timeout is not None:
            timeout = checks.seconds(timeout)
        learner = self.learner
        slot = learner.slot
        if slot and out is None and plan.fits_one_call and slot.seat.fd >= 0:
            # The core does all of `Draw.run` in one call, if the first try is enough.
            if plan.follows_links:
                self.store.check_links()
            newest = plan.options.newest
            lowest = self.selector.lowest_id(newest) if newest else 0
            batch = self._ring.draw(
                plan.query, plan.rows, lowest, beta, slot.index, learner.limited
            )
            if batch:
                return batch
        return Draw(self, plan, plan.rows, Deadline(timeout), out).run(beta)
