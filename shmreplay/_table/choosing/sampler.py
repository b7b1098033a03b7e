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
from shmreplay._base.tree import Batch
from shmreplay._table.choosing.loan import Loan
from shmreplay._table.choosing.plan import DEFAULT_BETA, Plan, check_beta, make_plan, refuse_out
from shmreplay._table.slots import Slot, Waiting, reader_slot
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError, EmptyError, WaitTimeoutError

# On a tiny ring, every row can be in the middle of a write for a moment.
_GRACE_SECONDS = 0.5


class Sampler:
    def __init__(self, store: Store, limited: bool = True) -> None:
        self.store, self._ring = store, store.ring
        self._counted, self._weighted = store.segment.writable, store.layout.alpha is not None
        self.limited = limited and self._counted and store.layout.limiter is not None
        self._slot: Slot | None = None
        self._seated = self._closed = False
        self._seating = threading.Lock()
        self._plans = functools.lru_cache(32, typed=True)(
            functools.partial(make_plan, store.layout)
        )

    def plan(
        self,
        batch_size: Any,
        length: Any,
        burn_in: Any,
        replace: Any,
        fields: Any,
        step_ids: Any,
        n_step: Any = 1,
        gamma: Any = None,
    ) -> Plan:
        fields = fields if fields is None else checks.paths("fields", fields)
        try:
            return self._plans(
                batch_size, length, burn_in, replace, fields, step_ids, n_step, gamma
            )
        except TypeError:  # something unhashable, which the checks will name
            return self._plans.__wrapped__(
                batch_size, length, burn_in, replace, fields, step_ids, n_step, gamma
            )

    def sample(self, plan: Plan, beta: Any, out: Any, timeout: Any) -> Batch:
        """From a caller's own arguments."""
        if beta is not DEFAULT_BETA:
            beta = check_beta(self.store.layout, beta)
        if timeout is not None:
            timeout = checks.seconds(timeout)
        return self.finish(plan, self.begin(plan, out, timeout), None, beta, timeout)

    def begin(self, plan: Plan, out: Any, timeout: float | None) -> _core.Request:
        """An unfilled batch that the limiter has admitted."""
        if plan.follows_links:
            self.store.check_links()
        request = self._ring.request(plan, out)
        if request is None:
            refuse_out(self.store.layout, plan, out)
        if self.limited:
            self.admit(plan.cost, timeout)
        return request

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
    ) -> Batch:
        """`filled` is how others fared in filling the request, or None to fill it here.

        With a `beta` of None, the weights are left as masses: priority ** alpha.
        """
        try:
            if filled is None:
                rows = plan.rows
                short = rows <= plan.slice_rows
                filled = request.fill(0, rows) if short else self.fill(plan, request, 0, rows)
            if not filled:
                request = self._draw_again(plan, request.batch, timeout)
        except BaseException:
            self.charge(-plan.cost)
            raise
        batch = request.batch
        if self._weighted and beta is not None:
            _core.weigh(batch["weights"], beta)
        self.count(plan.cost)
        return batch

    def _draw_again(self, plan: Plan, out: Batch, timeout: float | None) -> _core.Request:
        ring, filled = self._ring, []

        def attempt() -> bool:
            if reason := self._shortage(plan):
                if not self.limited:
                    raise EmptyError(f"nothing to sample: {reason}")
                if not ring.may_add():
                    raise _hopeless(reason)
                if not plan.replace and self.store.is_full_of_frames():
                    raise EmptyError(f"nothing to sample: {reason}, and is full")
                return False
            request = ring.request(plan, out)
            if request and self.fill(plan, request, 0, plan.rows):
                filled.append(request)
            return bool(filled)

        self.retry(attempt, lambda: self._shortage(plan) or "too few rows are whole", timeout)
        return filled[0]

    def _shortage(self, plan: Plan) -> str:
        held = self._ring.held()
        if not held:
            return "the buffer is empty; add rows, call wait_for, or give it a RateLimiter"
        limiter = self.store.layout.limiter
        if (
            self.limited
            and limiter
            and max(held, self._ring.counters()["inserted"]) < limiter.min_size
        ):
            return "the buffer has been cleared, and holds less than the limiter's min_size"
        if not plan.replace and held < plan.rows:
            return f"replace=False needs {plan.rows:,} rows and the buffer holds {held:,}"
        if self.store.layout.alpha is not None and not self._ring.masses()[0] > 0:
            self._ring.resum()  # in case the only process that knew better was killed
            return "" if self._ring.masses()[0] > 0 else "every priority is zero"
        return ""

    def retry(
        self, attempt: Callable[[], bool], why: Callable[[], str], timeout: float | None
    ) -> None:
        """Repeat an attempt: as a wait if there is a limiter, otherwise for a moment only."""
        if self.limited:
            writers_free_at = time.monotonic()

            def attempt_unless_hopeless() -> bool:
                nonlocal writers_free_at
                if attempt():
                    return True
                if self._ring.may_add():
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
        with slot.showing(Waiting.writers) if slot else contextlib.nullcontext():
            self.store.wait(ready, why, timeout)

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
        """Wait until `size` rows are held, or with frames until the ring is full."""
        store, ring = self.store, self._ring

        def reached() -> bool:
            if ring.held() >= size or store.is_full_of_frames():
                return True
            loan.offer(size - ring.held())
            return False

        def why() -> str:
            held_back = "" if ring.may_add() else ", and writers wait for the rate limiter"
            return f"{size:,} rows; the buffer holds {ring.held():,}{held_back}"

        with contextlib.closing(Loan(store, self._slot)) as loan:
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
