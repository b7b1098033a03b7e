"""Turning a plan into a batch: the limiter's say, the draw, and what to do if it comes up empty."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from shmreplay import _core
from shmreplay._base import checks, waiting
from shmreplay._base.convert import Ids
from shmreplay._base.tree import Batch
from shmreplay._table.choosing.loan import Loan
from shmreplay._table.choosing.plan import (
    DEFAULT_BETA,
    Plan,
    cached_planner,
    check_beta,
    make_plan,
    refuse_out,
)
from shmreplay._table.slots import Slot, Waiting, reader_slot
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError, EmptyError, WaitTimeoutError

# On a tiny ring, every row can be in the middle of a write for a moment.
_GRACE_SECONDS = 0.5
_MOST_HORIZONS = 32


class Sampler:
    def __init__(self, store: Store, limited: bool = True) -> None:
        self.store, self._ring = store, store.ring
        self._counted, self._spends = store.segment.writable, bool(store.layout.max_times_sampled)
        self.limited = limited and self._counted and store.layout.limiter is not None
        self._unpacks = bool(store.layout.in_heap)
        self._slot: Slot | None = None
        self._seated = self._closed = False
        self._seating = threading.Lock()
        self._waits = 0  # how many threads are in one
        self._horizons: dict[int, tuple[int, ...]] = {}  # for each value of `newest`
        self.plan = cached_planner(functools.partial(make_plan, store.layout))

    def sample(self, plan: Plan, beta: Any, out: Any, timeout: Any) -> Batch:
        """From a caller's own arguments."""
        if beta is not DEFAULT_BETA:
            beta = check_beta(plan.weighted, beta)
        if timeout is not None:
            timeout = checks.seconds(timeout)
        slot = self._slot
        if slot and out is None and plan.simple and slot.seat.fd >= 0:
            if plan.follows_links:
                self.store.check_links()
            if batch := self._ring.draw(plan, beta, slot.index, self.limited):
                return batch
        return self.finish(plan, self.begin(plan, out, timeout), None, beta, timeout)

    def begin(
        self, plan: Plan, out: Any, timeout: float | None, places: Ids | None = None
    ) -> _core.Request:
        """An unfilled batch that the limiter has admitted. `places` are its rows to fill, if not
        all."""
        if plan.follows_links:
            self.store.check_links()
        if self._spends:
            self.store.require_writable("draw rows that max_times_sampled counts")
        request = self._ring.request(plan, out, places)
        if request is None:
            refuse_out(self.store.layout, plan, out)
        if self.limited:
            self.admit(request.rows * plan.row_cost, timeout)
        if plan.newest:
            self.aim(plan, request)
        return request

    def aim(self, plan: Plan, request: _core.Request) -> None:
        """Have the request draw among the rows that are the newest now."""
        request.lowest = plan.newest and self._lowest(plan.newest)

    def _lowest(self, newest: int) -> int:
        horizons = self._horizons
        if len(horizons) > _MOST_HORIZONS:
            horizons.clear()
        horizons[newest] = horizon = self._ring.horizon(newest, horizons.get(newest, (0, 0, 0, 0)))
        return horizon[0]

    def eligible(self, plan: Plan) -> tuple[Ids, float]:
        """The rows that the plan allows, whatever their priorities, and their total mass."""
        request = self._ring.request(plan._replace(rows=0, replace=None), None, None)
        assert request
        self.aim(plan, request)
        return request.eligible()

    def fill(self, plan: Plan, request: _core.Request, start: int, stop: int) -> bool:
        """False if too few rows could be read just now."""
        while stop - start > plan.slice_rows:
            waiting.check_cancelled()
            if not request.fill(start, start := start + plan.slice_rows):
                return False
        return request.fill(start, stop)

    def finish(
        self,
        plan: Plan,
        request: _core.Request,
        filled: bool | None,
        beta: float | None,
        timeout: float | None,
        refund: bool = True,
    ) -> Batch:
        """`filled` is how others fared in filling the request, or None to fill it here.

        With a `beta` of None, the weights are left as masses: priority ** alpha. `refund` says
        whether to pay the limiter back if this fails.
        """
        rows = request.rows
        try:
            if filled is None:
                short = rows <= plan.slice_rows
                filled = request.fill(0, rows) if short else self.fill(plan, request, 0, rows)
            if not filled or (self._spends and not request.spend()):
                self._draw_again(plan, request, filled, timeout)
            batch = request.unpack(rows) if self._unpacks else request.batch
        except BaseException:
            self.charge(-rows * plan.row_cost * refund)
            raise
        if plan.weighted and beta is not None:
            _core.weigh(batch["weights"], beta)
        self.count(rows * plan.row_cost)
        return batch

    def _draw_again(
        self, plan: Plan, request: _core.Request, filled: bool, timeout: float | None
    ) -> None:
        """Into the same batch. One that is `filled` keeps the draws that it has spent."""
        store, rows, reason = self.store, request.rows, ""
        if any(condition.lowest > condition.highest for condition in plan.conditions):
            raise EmptyError(f"nothing to sample: no row can ever {plan.demands}")

        def attempt() -> bool:
            nonlocal filled, reason
            if not (reason := "" if filled else self._shortage(plan, rows)):
                if not filled:
                    request.restart()
                    self.aim(plan, request)
                    # A clear and new rows may have come since the look above.
                    filled = self.fill(plan, request, 0, rows) and not self._below_min_size()
                if filled and (not self._spends or request.spend()):
                    return True
                if not (plan.demands and (request.exhausted or self.limited)):
                    return False
                reason = f"too few of the {self._ring.held():,} rows {plan.demands}"
            if not self.limited:
                raise EmptyError(f"nothing to sample: {reason}")
            if not plan.replace and not plan.demands and store.is_full_early():
                raise EmptyError(f"nothing to sample: {reason}, and is full")
            if plan.demands and loan.rows < store.layout.capacity:
                loan.grant(rows * (plan.burn_in + plan.row_cost))
            elif not self._ring.may_add():
                raise _hopeless(reason)
            return False

        with contextlib.closing(Loan(store)) as loan:
            self.retry(attempt, lambda: reason or "too few rows are whole", timeout)

    def _below_min_size(self) -> bool:
        ring, limiter = self._ring, self.store.layout.limiter
        if not (self.limited and limiter):
            return False
        return max(ring.held(), ring.counters()["inserted"]) < limiter.min_size

    def _shortage(self, plan: Plan, rows: int) -> str:
        held = self._ring.held()
        if not held:
            return "the buffer is empty; add rows, call wait_for, or give it a RateLimiter"
        if self._below_min_size():
            return "the buffer has been cleared, and holds less than the limiter's min_size"
        if not plan.replace and held < rows:
            return f"replace=False needs {rows:,} rows and the buffer holds {held:,}"
        if self.store.layout.alpha is not None and not self._ring.masses()[0] > 0:
            self._ring.resum()  # in case the only process that knew better was killed
            return "" if self._ring.masses()[0] > 0 else "every priority is zero"
        return ""

    def retry(
        self, attempt: Callable[[], bool], why: Callable[[], str], timeout: float | None
    ) -> None:
        """Repeat an attempt: as a wait if there is a limiter, otherwise for a moment only."""
        if self.limited:
            writers_free_at, added = time.monotonic(), self._ring.added()

            def attempt_unless_hopeless() -> bool:
                nonlocal writers_free_at, added
                if attempt():
                    return True
                if self._ring.may_add() or added != (added := self._ring.added()):
                    writers_free_at = time.monotonic()
                elif time.monotonic() - writers_free_at > _GRACE_SECONDS:
                    raise _hopeless(why())
                return False

            self._wait(
                self._own_slot(),
                attempt_unless_hopeless,
                lambda: f"rows to sample: {why()}",
                timeout,
            )
            return
        try:
            grace = _GRACE_SECONDS if timeout is None else min(timeout, _GRACE_SECONDS)
            waiting.wait(attempt, why, grace)
        except WaitTimeoutError:
            raise EmptyError(f"nothing to sample: {why()}") from None

    def admit(self, rows: int, timeout: float | None) -> None:
        if self.limited and not self._ring.admit(rows):
            self._wait(self._own_slot(), lambda: self._ring.admit(rows), self._why, timeout)

    def _wait(
        self,
        slot: Slot | None,
        ready: Callable[[], bool],
        why: Callable[[], str],
        timeout: float | None,
    ) -> None:
        def ready_unless_jammed() -> bool:
            if not ready():
                self.check_jams()
                return False
            return True

        self._waits += 1
        try:
            with slot.showing(Waiting.writers) if slot else contextlib.nullcontext():
                self.store.wait(ready_unless_jammed, why, timeout)
        finally:
            self._waits -= 1

    def check_jams(self) -> None:
        """Raise if a draw waits for writers who wait for a cursor that the calling thread reads."""
        if self._waits and any(jams(cursor) for cursor, jams in list(self.store.jams.items())):
            raise EmptyError(
                "nothing to sample: writers wait for a lossless cursor that this thread reads. "
                "Read it first, or in another thread"
            )

    def _why(self) -> str:
        held, limiter = self._ring.held(), self.store.layout.limiter
        if limiter and self._ring.counters()["inserted"] < limiter.min_size:
            return f"the limiter's min_size of {limiter.min_size:,} rows; the buffer holds {held:,}"
        return "writers to add: learners are ahead of the rate limiter"

    def charge(self, rows: int) -> None:
        """Count rows against the limiter without asking it; a negative number pays it back."""
        if self.limited:
            with contextlib.suppress(ClosedError):
                self._ring.charge(rows)

    def count(self, rows: int) -> None:
        if self._counted:
            slot = self._slot
            if slot is None or slot.seat.fd < 0:
                slot = self._own_slot()
            self._ring.count_sampled(rows, slot.index if slot else -1)

    def _own_slot(self) -> Slot | None:
        """Taken at the first draw, and again after a fork."""
        wanted = not self._seated or (self._slot and self._slot.seat.fd < 0)
        if wanted and not self._closed and self._seating.acquire(blocking=False):
            try:
                if self._slot:
                    self._slot.release()
                self._slot, self._seated = reader_slot(self.store), True
            finally:
                self._seating.release()
            if self._closed:  # meanwhile, by another thread
                self.close()
        return self._slot

    def wait_for(self, size: int, timeout: float | None) -> None:
        """Wait until `size` rows are held, or as many as there is room for."""
        store, ring = self.store, self._ring
        earlier = ring.counters()["heap_evicted"] * self._spends  # draws may have made room since

        def reached() -> bool:
            if ring.held() >= size or store.is_full_early(earlier):
                return True
            loan.offer(size - ring.held(), self._slot.index if self._slot else -1)
            return False

        def why() -> str:
            held_back = "" if ring.may_add() else ", and writers wait for the rate limiter"
            return f"{size:,} rows; the buffer holds {ring.held():,}{held_back}"

        with contextlib.closing(Loan(store)) as loan:
            self._wait(self._slot, reached, why, timeout)

    def close(self) -> None:
        self._closed = True
        if self._slot:
            self._slot.release()


def _hopeless(reason: str) -> EmptyError:
    return EmptyError(
        f"nothing to sample: {reason}, and the rate limiter lets no writer add. Raise its min_size "
        "or its tolerance"
    )
