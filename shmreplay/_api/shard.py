"""A shard's side of a sharded buffer. sharded.py has the learners' side."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from typing import Any, NamedTuple

from shmreplay._api.base import TableBase
from shmreplay._api.source import Source
from shmreplay._base.tree import Batch
from shmreplay._base.waiting import Deadline
from shmreplay._replay.hindsight import Hindsight, relabel
from shmreplay._table.choosing.draw import Draw
from shmreplay._table.choosing.options import DrawOptions
from shmreplay._table.choosing.plan import make_plan
from shmreplay._table.choosing.sampler import Sampler
from shmreplay._table.permits import Permit, writers_may_add
from shmreplay._table.store import Store
from shmreplay.errors import EmptyError

_LEASE_SECONDS = 1.0


class Status(NamedTuple):
    size: int
    mass: float  # its size, without priorities
    admits: bool  # its limiter, if any, lets learners go on
    holds_writers: bool
    batch: Batch | None = None  # rows that came along
    charge_tag: int = 0  # for a refund of those


class _Lease:
    """The permit of a waiter in another process, whose death cannot end it. So it lapses unless it
    is renewed."""

    def __init__(self, store: Store) -> None:
        self._store, self._permit, self._lock = store, Permit(store), threading.Lock()
        self._lapses_at = time.monotonic() + _LEASE_SECONDS
        threading.Thread(target=self._lapse, name="shmreplay-lease", daemon=True).start()

    def is_running(self) -> bool:
        return time.monotonic() < self._lapses_at

    def renew(self, rows: int) -> None:
        with self._lock:
            if rows and self.is_running():
                self._lapses_at = time.monotonic() + _LEASE_SECONDS
                capacity = self._store.layout.capacity
                self._permit.offer(self._store.ring.added() + min(rows, capacity))
            else:
                self._permit.withdraw()

    def _lapse(self) -> None:
        while self.is_running():
            time.sleep(_LEASE_SECONDS / 4)
        self.renew(0)


class ShardSource(Source):
    """One whose learners are in other processes. They wait for the whole, never inside a shard."""

    def __init__(self, table: TableBase) -> None:
        super().__init__(table)
        self.directory = self._store.segment.directory
        self._sampler = Sampler(self._store, limited=False)
        self._plan = functools.lru_cache(64)(
            functools.partial(make_plan, self._store.layout, is_shared=True)
        )
        self._leases: dict[str, _Lease] = {}  # by waiter

    def describe(self) -> dict[str, Any]:
        """For `layout_of`."""
        return self._store.layout.describe(placed=False)

    def status(self, options: DrawOptions | None = None) -> Status:
        """Of all its rows, or of those that a draw with these options allows."""
        ring = self._ring
        if options and options.rules_out_rows:
            ids, mass = self._sampler.selector.eligible(self._plan(1, options))
            size = len(ids)
        else:
            size = ring.held()
            mass = size if self._store.layout.alpha is None else ring.masses()[0]
        return Status(size, mass, ring.may_sample(), not writers_may_add(self._store))

    def permit(self, waiter: str, rows: int) -> None:
        """Let the writers add so many more rows, for a `wait_for`. It ends by asking for none."""
        self._leases = {name: lease for name, lease in self._leases.items() if lease.is_running()}
        if rows and waiter not in self._leases:
            self._leases[waiter] = _Lease(self._store)
        if lease := self._leases.get(waiter):
            lease.renew(rows)

    def draw(self, rows: int, options: DrawOptions, hindsight: Hindsight | None) -> Batch | None:
        """A batch with masses for weights, or None if the rows have gone since `status`."""
        batch, _ = self._draw_and_charge(rows, options, hindsight)
        return batch

    def _draw_and_charge(
        self, rows: int, options: DrawOptions, hindsight: Hindsight | None
    ) -> tuple[Batch | None, int]:
        plan = self._plan(rows, options)
        with contextlib.suppress(EmptyError):
            draw = Draw(self._sampler, plan, rows, Deadline(None))
            draw.aim()
            batch = draw.finish(draw.fill(0, rows), None)
            tag = self._sampler.learner.count(rows * plan.row_cost, charge=True)
            if hindsight:
                relabel(hindsight, self._store, plan, batch)
            return batch, tag
        return None, 0

    def status_and_draw(
        self, rows: int, options: DrawOptions, hindsight: Hindsight | None
    ) -> Status:
        status = self.status(options)
        if rows and status.mass:
            batch, tag = self._draw_and_charge(rows, options, hindsight)
            return status._replace(batch=batch, charge_tag=tag)
        return status

    def refund(self, rows: int, charge_tag: int) -> None:
        """For rows that came with a status, and were not used."""
        self._sampler.learner.count(-rows)
        self._ring.refund(rows, charge_tag)

    def clear(self) -> None:
        self._store.clear()

    def stats(self) -> dict[str, Any]:
        return self._table.stats()
