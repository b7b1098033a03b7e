"""The route from a plan to a batch: the limiter's say, the filling, and the tries that follow if
too few rows could be read. `sample`, `batches`, mixtures and shards all take it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from shmreplay import _core
from shmreplay._base import interrupts, waiting
from shmreplay._base.convert import Ids
from shmreplay._base.tree import Batch
from shmreplay._base.waiting import Deadline
from shmreplay._table.choosing.learner import hopeless
from shmreplay._table.choosing.plan import Plan, refuse_out
from shmreplay._table.permits import Permit
from shmreplay.errors import EmptyError

if TYPE_CHECKING:
    from shmreplay._table.choosing.sampler import Sampler


class Draw:
    """One batch on its way: `admit`, `fill`, `finish` and `count`, or at any point `cancel`.

    Making one changes nothing. The batch has `rows` rows, of which it fills `places`, or all.
    """

    __slots__ = ("_deadline", "_is_filled", "_plan", "_sampler", "_shortage", "request")

    def __init__(
        self,
        sampler: Sampler,
        plan: Plan,
        rows: int,
        deadline: Deadline,
        out: Any = None,
        places: Ids | None = None,
    ) -> None:
        store = sampler.store
        if plan.follows_links:
            store.check_links()
        if store.layout.max_times_sampled:
            store.require_writable("draw rows that max_times_sampled counts")
        request = store.ring.request_for_draw(plan.query, rows, out, places)
        if request is None:
            refuse_out(store.layout, plan, out)
        self._sampler = sampler
        self._plan = plan
        self._deadline = deadline
        self.request = request

    def run(self, beta: float | None) -> Batch:
        """All the steps, in one thread."""

        def steps() -> Batch:
            self.admit()
            batch = self.finish(self.fill(0, self.request.rows), beta)
            self.count()
            return batch

        if self._sampler.learner.limited:
            return interrupts.with_cleanup(steps, self.cancel)
        return steps()

    def admit(self) -> None:
        learner = self._sampler.learner
        if learner.limited:
            learner.wait_for_limiter(self.request.admit, self._deadline)
        if self._plan.options.newest:
            self.aim()

    def aim(self) -> None:
        """Draw among the rows that are the newest now."""
        if newest := self._plan.options.newest:
            self.request.lowest = self._sampler.selector.lowest_id(newest)

    def fill(self, start: int, stop: int) -> bool:
        """Threads may fill different ranges at once. False if too few rows could be read."""
        step = self._plan.slice_rows
        while stop - start > step:
            waiting.check_cancelled()
            if not self.request.fill(start, start + step):
                return False
            start += step
        return self.request.fill(start, stop)

    def finish(self, filled: bool, beta: float | None) -> Batch:
        """`filled` says whether all ranges were. With no `beta`, weights are left as masses."""
        request, layout = self.request, self._sampler.store.layout
        if not filled or not self._spend():
            self._try_again(filled)
        batch = request.unpack(request.rows) if layout.in_heap else request.batch
        if self._plan.weighted and beta is not None:
            _core.weigh(batch["weights"], beta)
        return batch

    def _spend(self) -> bool:
        """Count a draw of each row, where those are limited. False if too few had any left."""
        if not self._sampler.store.layout.max_times_sampled:
            return True
        return self.request.spend(self._sampler.learner.slot_index())

    def count(self) -> None:
        sampler = self._sampler
        if sampler.store.segment.writable:
            self.request.count(sampler.learner.slot_index())

    def cancel(self) -> None:
        """Pay the limiter back, unless the draw has been counted. It may be called twice."""
        if not self.request.counted:
            self.request.refund()

    def refund(self) -> None:
        """Pay the limiter back for a batch that nobody takes. It may be called twice."""
        self.request.refund()

    def _try_again(self, filled: bool) -> None:
        """Into the same batch. One that is `filled` keeps the draws that it has spent."""
        plan = self._plan
        if any(condition.lowest > condition.highest for condition in plan.conditions):
            raise EmptyError(f"nothing to sample: no row can ever {plan.demands}")
        self._is_filled, self._shortage = filled, ""
        permit = Permit(self._sampler.store)

        def attempt() -> bool:
            if self._attempt():
                permit.fulfil()
                return True
            self.request.refund()  # so that the limiter's counts are true while it waits
            if self._shortage:
                self._ask_for_rows(permit)
            return False

        def why() -> str:
            return self._shortage or "too few rows are whole"

        self.request.refund()  # each attempt pays for itself
        interrupts.with_cleanup(
            lambda: self._sampler.learner.retry(attempt, why, self._deadline), permit.withdraw
        )

    def _attempt(self) -> bool:
        """If it fails, `_shortage` says what is lacking; or nothing, if writers were in the way."""
        request, plan = self.request, self._plan
        self._shortage = "" if self._is_filled else self._obvious_shortage()
        if self._shortage:
            return False
        if self._sampler.learner.limited and not request.admit():
            self._shortage = "learners are ahead of the rate limiter"
            return False
        if not self._is_filled:
            request.restart()
            self.aim()
            # A clear and new rows may have come since the look above.
            self._is_filled = self.fill(0, request.rows) and not self._is_below_min_size()
        if self._is_filled and self._spend():
            return True
        if plan.demands and (request.exhausted or self._sampler.learner.limited):
            self._shortage = (
                f"too few of the {self._sampler.store.ring.held():,} rows {plan.demands}"
            )
        return False

    def _ask_for_rows(self, permit: Permit) -> None:
        """Raise unless the rows that are lacking can still come."""
        store, plan, rows = self._sampler.store, self._plan, self.request.rows
        if not self._sampler.learner.limited:
            raise EmptyError(f"nothing to sample: {self._shortage}")
        if not plan.options.replace and not plan.demands and store.is_full_early():
            raise EmptyError(f"nothing to sample: {self._shortage}, and is full")
        limiter = store.layout.limiter
        if not (limiter and limiter.samples_per_insert):
            return
        if plan.demands:
            wanted, most_ahead = (
                rows * (plan.options.burn_in + plan.row_cost),
                store.layout.capacity,
            )
        else:  # as many as this draw will pay for
            paid_for = min(rows * plan.row_cost / limiter.samples_per_insert, store.layout.capacity)
            wanted = most_ahead = math.ceil(paid_for) + 1
        if not permit.grant_for_draw(wanted, most_ahead):
            raise hopeless(self._shortage)

    def _is_below_min_size(self) -> bool:
        ring, limiter = self._sampler.store.ring, self._sampler.store.layout.limiter
        if not (self._sampler.learner.limited and limiter):
            return False
        return max(ring.held(), ring.counters()["inserted"]) < limiter.min_size

    def _obvious_shortage(self) -> str:
        ring, rows = self._sampler.store.ring, self.request.rows
        held = ring.held()
        if not held:
            return "the buffer is empty; add rows, call wait_for, or give it a RateLimiter"
        if self._is_below_min_size():
            return "the buffer has been cleared, and holds less than the limiter's min_size"
        if not self._plan.options.replace and held < rows:
            return f"replace=False needs {rows:,} rows and the buffer holds {held:,}"
        if self._sampler.store.layout.alpha is not None and not ring.masses()[0] > 0:
            ring.resum()  # in case the only process that knew better was killed
            return "" if ring.masses()[0] > 0 else "every priority is zero"
        return ""
