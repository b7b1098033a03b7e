"""One of several rings that are read as one, in the process that has it."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmreplay._api.base import TableBase
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._api.table import Table
from shmreplay._base import limits
from shmreplay._base.convert import Ids
from shmreplay._base.tree import Batch
from shmreplay._replay.hindsight import Hindsight, relabel
from shmreplay._replay.schema import StepSchema
from shmreplay._table.choosing.loan import Loan
from shmreplay._table.choosing.plan import Options, make_plan
from shmreplay._table.choosing.sampler import Sampler
from shmreplay._table.layout import Layout
from shmreplay._table.schema import Schema
from shmreplay._table.writing.updater import NewValues
from shmreplay.errors import EmptyError

KINDS: dict[str, type[Table | ReplayBuffer]] = {"Table": Table, "ReplayBuffer": ReplayBuffer}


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
        return self._table.get(ids, fields=fields)

    def update(self, ids: Ids, columns: NewValues) -> NDArray[np.bool_]:
        return self._table._updater.apply(ids, columns)

    def update_priorities(self, ids: Ids, priorities: NDArray[np.float64]) -> int:
        return self._table.update_priorities(ids, priorities)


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
        self._loans: dict[str, Loan] = {}

    def describe(self) -> dict[str, Any]:
        """For `layout_of`."""
        return self._store.layout.describe(placed=False)

    def load(self, options: Options | None = None) -> Load:
        """Of all its rows, or of those that a draw with these options allows."""
        ring = self._ring
        if options and (options.where or options.newest or options.across_episodes):
            ids, mass = self._sampler.eligible(self._plan(1, options))
            size = len(ids)
        else:
            size = ring.held()
            mass = size if self._store.layout.alpha is None else ring.masses()[0]
        return Load(size, mass, ring.admit(0), not ring.may_add())

    def lend(self, waiter: str, rows: int) -> None:
        """For `wait_for`, which ends by lending no rows."""
        loan = self._loans.setdefault(waiter, Loan(self._store))
        if rows:
            loan.offer(rows)
        else:
            self._loans.pop(waiter).close()

    def draw(self, rows: int, options: Options, hindsight: Hindsight | None) -> Batch | None:
        """A batch with masses for weights, or None if the rows have gone since `load`."""
        plan = self._plan(rows, options)
        with contextlib.suppress(EmptyError):
            batch = self._sampler.finish(
                plan, self._sampler.begin(plan, None, None), None, None, None
            )
            self._ring.charge(rows * plan.row_cost)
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
        self._ring.charge(-rows)
        self._sampler.count(-rows)

    def clear(self) -> None:
        self._table.clear()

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
