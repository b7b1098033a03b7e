"""Mixture: batches with a fixed share from each of several tables or buffers."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._api.base import TableBase
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._api.mixed import Mixed, Order, edges_of, merge
from shmreplay._api.parts import Part
from shmreplay._api.table import Table
from shmreplay._base import checks, limits
from shmreplay._base.convert import Ids, Leaf
from shmreplay._base.tree import Batch
from shmreplay._replay.hindsight import Hindsight, relabel
from shmreplay._table.choosing.loan import Loan
from shmreplay._table.choosing.plan import Plan
from shmreplay._table.layout import Layout
from shmreplay._table.stats import slots_in_use
from shmreplay.errors import EmptyError, InputError


class Mixture(Mixed):
    """Draws each batch from several tables or buffers, with a fixed share from each.

    A batch's `source` gives each row's index in `sources`. Its ids are the mixture's own, and
    `get`, `update` and `update_priorities` send them to the right source.

    Args:
        sources: Tables or buffers with the same fields. They may differ in all else.
        shares: A number for each. A batch is split exactly where they divide it, and otherwise
            without bias.

    Raises:
        InputError: The sources' fields differ, or the shares do not fit them.
    """

    _ID_BITS = 54  # source i has the number i + 1, so that no id of a source is one of these

    def __init__(
        self, sources: Sequence[TableBase], shares: Sequence[float] | NDArray[Any]
    ) -> None:
        self._sources = tuple(_listed("sources", sources))
        checks.integer("the number of sources", len(self._sources), 1, limits.MAX_SOURCES)
        for source in self._sources:
            if not isinstance(source, TableBase):
                raise InputError(f"sources: expected Tables or ReplayBuffers, got {source!r}")
        given = [checks.number("shares", share, 1e300) for share in _listed("shares", shares)]
        if len(given) != len(self._sources) or not any(given):
            raise InputError(
                f"shares: expected {len(self._sources)} numbers, not all 0; got {given}"
            )
        _require_same_fields(self._sources)
        self._shares, self._edges = tuple(share / sum(given) for share in given), edges_of(given)
        self._tags = tuple(n + 1 << self._ID_BITS for n in range(len(given)))
        self._samplers = [source._sampler for source in self._sources]
        self._limited = [sampler.store for sampler in self._samplers if sampler.limited]
        self._varying = self._sources[0]._store.schema.varying
        self._parts = [Part(source) for source in self._sources]
        self._open([source._store.layout for source in self._sources])

    @property
    def sources(self) -> tuple[Table | ReplayBuffer, ...]:
        """The tables or buffers, in order."""
        return self._sources

    @property
    def shares(self) -> tuple[float, ...]:
        """The sources' shares, scaled to a sum of 1."""
        return self._shares

    def _draw(
        self, order: Order, hindsight: Hindsight | None, out: Any, timeout: float | None
    ) -> tuple[Batch, Ids]:
        plans, samplers = order.plans, self._samplers
        rows, seed = plans[0].rows, self._sources[0]._ring.next_seed()
        if not plans[0].replace:
            self._check_room(order)
        shares, sources, tags = _core.deal(self._edges, self._tags, rows, seed)
        batch: Any = None if out is None else _without_source(out, rows)
        if len(self._limited) < 2:
            batch = self._fill(plans, shares, batch, timeout)
        else:
            with self._lending(rows):
                batch = self._fill(plans, shares, batch, timeout)
        for index, places in shares if hindsight else ():
            assert hindsight
            relabel(hindsight, samplers[index].store, plans[index], batch, places)
        if out is None:
            batch["source"] = sources
        else:
            out["source"][:], batch = sources, out
        return batch, tags

    def _fill(
        self, plans: list[Plan], shares: list[tuple[int, Ids]], batch: Any, timeout: float | None
    ) -> Batch:
        """Each source copies its rows straight to their places in one batch, unless they vary in
        size: then it fills a batch of its own."""
        samplers, begun = self._samplers, list[tuple[int, _core.Request]]()
        apart = self._varying and batch is None and set(self._varying) & set(plans[0].leaves)
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            for index, places in shares:
                if apart:
                    own = plans[index]._replace(rows=len(places))
                    request = samplers[index].begin(own, None, _until(deadline))
                else:
                    request = samplers[index].begin(plans[index], batch, _until(deadline), places)
                    batch = request.batch
                begun.append((index, request))
            scales, parts, due = {}, {}, list[tuple[int, _core.Request, bool]]()
            for index, request in begun:
                if self._limited:  # a later source may have made us wait
                    samplers[index].aim(plans[index], request)
                if self._weighted:
                    scales[index] = self._scale(index, plans[index])
                filled = samplers[index].fill(plans[index], request, 0, request.rows)
                # Those that come up short go first, before any draw is spent.
                due.insert(len(due) * filled, (index, request, filled))
            for index, request, filled in due:
                if self._weighted and not filled:
                    del scales[index]
                parts[index] = samplers[index].finish(
                    plans[index], request, filled, None, _until(deadline), False
                )
        except BaseException as error:
            for source, request in begun:
                samplers[source].charge(-request.rows * plans[source].row_cost)
            if isinstance(error, EmptyError):
                error.args = (f"sources[{index}]: {error}",)
            raise
        if apart:
            batch = merge([parts[i] for i, _ in shares], np.concatenate([p for _, p in shares]))
        for index, places in shares if self._weighted else ():
            if self._layouts[index].alpha is None:
                batch["weights"][places] = 1
            else:
                batch["weights"][places] *= scales.get(index) or self._scale(index, plans[index])
        result: Batch = batch
        return result

    def _scale(self, index: int, plan: Plan) -> float:
        """One over the mean mass of the rows that can be drawn, so that a weight corrects only the
        draw within its source."""
        sampler = self._samplers[index]
        count, mass = sampler.store.ring.held(), sampler.store.ring.masses()[0]
        if mass and (plan.conditions or plan.newest or plan.across_episodes):
            ids, mass = sampler.eligible(plan)
            count = len(ids)
        return max(count, 1) / (mass or 1)

    @contextlib.contextmanager
    def _lending(self, rows: int) -> Iterator[None]:
        """While a draw waits for one source's writers, those may wait for another's limiter."""
        loans = [Loan(store) for store in self._limited]

        def lend() -> None:
            writers = [
                [slot for slot in slots_in_use(store) if slot["role"] == "writer"]
                for store in self._limited
            ]
            free = {s["pid"] for own in writers for s in own if s["alive"] and not s["waiting_for"]}
            for loan, own in zip(loans, writers, strict=True):
                if any(slot["waiting_for"] == "learners" and slot["pid"] in free for slot in own):
                    loan.offer(rows)

        with contextlib.ExitStack() as ending:
            for store, loan in zip(self._limited, loans, strict=True):
                store.watchers.append(lend)
                ending.callback(loan.close)
                ending.callback(store.watchers.remove, lend)
            yield

    def _check_room(self, order: Order) -> None:
        if len({source._store.segment.path for source in self._sources}) < len(self._sources):
            raise InputError("replace=False is refused with a source that is listed twice")
        for index, (source, plan) in enumerate(zip(self._sources, order.plans, strict=True)):
            if math.ceil(round(self._shares[index] * plan.rows, 6)) > min(
                source.capacity, plan.newest or plan.rows
            ):
                raise InputError(
                    f"replace=False: the share of sources[{index}] exceeds its capacity, or newest"
                )

    def _layout_of(self, number: int) -> Layout | None:
        return self._layouts[number - 1] if 0 < number <= len(self._layouts) else None

    def _call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        for number in arguments if method != "get" else ():
            self._sources[number - 1]._store.require_writable("update rows or priorities")
        return {n: getattr(self._parts[n - 1], method)(*given) for n, given in arguments.items()}

    def _any_source(self) -> int:
        return 1

    def _label(self, batch: Batch, numbers: Ids) -> None:
        batch["source"] = np.maximum(numbers - 1, -1)

    def _refund(self, order: Order, batch: Batch) -> None:
        for index, rows in enumerate(np.bincount(batch["source"]).tolist()):
            self._sources[index]._sampler.charge(-rows * order.plans[index].row_cost)

    def _check_jams(self) -> None:
        for source in self._sources:
            source._sampler.check_jams()

    def close(self) -> None:
        """End its `batches`. The sources stay open."""
        self._children.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._sources, self._shares)

    def __repr__(self) -> str:
        parts = (
            f"{share:.0%} {source.name}"
            for source, share in zip(self._sources, self._shares, strict=True)
        )
        return f"<Mixture {', '.join(parts)}>"


def _until(deadline: float | None) -> float | None:
    return deadline and max(0, round(deadline - time.monotonic(), 3))


def _listed(name: str, values: Any) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, (str, set, Mapping)):
        raise InputError(f"{name}: expected a list, got {values!r}")
    return list(values)


def _require_same_fields(sources: Sequence[TableBase]) -> None:
    first, *others = (
        {leaf.keys: leaf for leaf in source._store.schema.leaves} for source in sources
    )
    for index, other in enumerate(others, 1):
        for keys, leaf in (first | other).items():
            if first.get(keys) != other.get(keys):
                raise InputError(
                    f"{leaf.path}: sources[0] has {_in_words(first.get(keys))}, and "
                    f"sources[{index}] has {_in_words(other.get(keys))}"
                )


def _in_words(leaf: Leaf | None) -> str:
    return f"{leaf.form[0]} of shape {tuple(leaf.form[1])}" if leaf else "no such field"


def _without_source(out: Any, rows: int) -> Batch:
    source = out.get("source") if isinstance(out, dict) else None
    if not isinstance(source, np.ndarray) or (
        source.dtype,
        source.shape,
        source.flags.writeable,
    ) != (np.int64, (rows,), True):
        raise InputError("out.source: expected that of an earlier batch with the same arguments")
    return {key: value for key, value in out.items() if key != "source"}
