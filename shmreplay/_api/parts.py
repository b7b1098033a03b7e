"""One of several rings that are read as one, in the process that has it."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmreplay._api.base import TableBase
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._api.table import Table
from shmreplay._base import limits
from shmreplay._base.convert import Ids
from shmreplay._base.tree import Batch
from shmreplay._base.waiting import Deadline
from shmreplay._replay.hindsight import Hindsight, relabel
from shmreplay._replay.schema import StepSchema
from shmreplay._table.choosing.plan import Options, make_plan
from shmreplay._table.choosing.sampler import Sampler
from shmreplay._table.layout import Layout
from shmreplay._table.permits import Permit, writers_may_add
from shmreplay._table.schema import Schema
from shmreplay._table.store import Store
from shmreplay._table.writing.updater import NewValues
from shmreplay.errors import EmptyError

KINDS: dict[str, type[Table | ReplayBuffer]] = {"Table": Table, "ReplayBuffer": ReplayBuffer}
_LEASE_SECONDS = 1.0


class Load(NamedTuple):
    size: int
    mass: float  # its size, without priorities
    admits: bool  # its limiter, if any, lets learners go on
    holds_writers: bool
    batch: Batch | None = None  # rows that came along


class Part:
    """What can be asked of any source, with ids of its own."""

    def __init__(self, table: TableBase) -> None:
        self._table, self._store, self._ring = table, table._store, table._ring

    def get(self, ids: Ids, fields: tuple[str, ...] | None) -> Batch:
        return self._table._lookup.get(ids, fields)

    def update(self, ids: Ids, columns: NewValues) -> NDArray[np.bool_]:
        return self._table._updater.apply(ids, columns)

    def update_priorities(self, ids: Ids, priorities: NDArray[np.float64]) -> int:
        return self._table.update_priorities(ids, priorities)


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


class RemotePart(Part):
    """One whose learners are in other processes. They wait for the whole, never inside a part."""

    def __init__(self, table: TableBase) -> None:
        super().__init__(table)
        self.directory, self._sampler = (
            self._store.segment.directory,
            Sampler(self._store, limited=False),
        )
        self._plan = functools.lru_cache(64)(
            functools.partial(make_plan, self._store.layout, capacity=limits.MAX_BATCH)
        )
        self._leases: dict[str, _Lease] = {}  # by waiter

    def describe(self) -> dict[str, Any]:
        """For `layout_of`."""
        return self._store.layout.describe(placed=False)

    def load(self, options: Options | None = None) -> Load:
        """Of all its rows, or of those that a draw with these options allows."""
        ring = self._ring
        if options and (options.where or options.newest or options.across_episodes):
            ids, mass = self._sampler.selector.eligible(self._plan(1, options))
            size = len(ids)
        else:
            size = ring.held()
            mass = size if self._store.layout.alpha is None else ring.masses()[0]
        return Load(size, mass, ring.may_sample(), not writers_may_add(self._store))

    def permit(self, waiter: str, rows: int) -> None:
        """Let the writers add so many more rows, for a `wait_for`. It ends by asking for none."""
        self._leases = {name: lease for name, lease in self._leases.items() if lease.is_running()}
        if rows and waiter not in self._leases:
            self._leases[waiter] = _Lease(self._store)
        if lease := self._leases.get(waiter):
            lease.renew(rows)

    def draw(self, rows: int, options: Options, hindsight: Hindsight | None) -> Batch | None:
        """A batch with masses for weights, or None if the rows have gone since `load`."""
        plan = self._plan(rows, options)
        with contextlib.suppress(EmptyError):
            draw = self._sampler.draw(plan, Deadline(None))
            draw.aim()
            batch = draw.finish(draw.fill(0, rows), None)
            self._sampler.learner.count(rows * plan.row_cost, charge=True)
            if hindsight:
                relabel(hindsight, self._store, plan, batch)
            return batch
        return None

    def load_and_draw(self, rows: int, options: Options, hindsight: Hindsight | None) -> Load:
        load = self.load(options)
        return (
            load._replace(batch=self.draw(rows, options, hindsight)) if rows and load.mass else load
        )

    def refund(self, rows: int) -> None:
        """For rows that were drawn, and not used."""
        self._sampler.learner.count(-rows, charge=True)

    def clear(self) -> None:
        self._store.clear()

    def stats(self) -> dict[str, Any]:
        return self._table.stats()


def attach(kind: str, name: str, directory: str) -> Any:
    """A handle whose adds fail once the part's owner is gone, since nobody would see them."""
    table = KINDS[kind].attach(name, directory=directory)
    table._store.needs_owner = True
    return table


def layout_of(description: dict[str, Any]) -> Layout:
    kind = Table if "fields" in description["schema"] else ReplayBuffer
    return kind._LAYOUT.from_description(description)


def kind_for(row: tuple[Any, ...]) -> str:
    """From a table's fields, or two spaces. It refuses what neither kind can hold."""
    return (Schema.from_fields(*row) if len(row) == 1 else StepSchema.from_spaces(*row)).KIND


def arguments_for(layout: Layout) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Those of the constructor, for a further part like this."""
    schema, options = layout.schema, layout.settings() | {"limiter": layout.limiter}
    if not isinstance(schema, StepSchema):
        return (options.pop("capacity"), schema.fields), options
    options |= {"extras": schema.extras, "reward_shape": schema.reward_shape}
    return (options.pop("capacity"), schema.observation_space, schema.action_space), options
