"""What all loaders do: check the whole dataset, make room for it, and add it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from shmreplay import _core
from shmreplay._api.base import TableBase
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._api.options import DatasetOptions
from shmreplay._api.table import Table
from shmreplay._base import checks, limits
from shmreplay._formats.steps import Steps, check_sizes, feed
from shmreplay._formats.survey import Read, Survey
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema
from shmreplay._table.store import Store
from shmreplay.errors import InputError

_FIRST_RATIO = 256  # of compression; if the heap is then too small, the rows are loaded again
_LISTS = "rewritable", "compress"


def load(
    find_schema: Callable[..., Schema],
    read: Callable[[Any, bool], Iterator[Steps]],
    into: TableBase | None,
    progress: bool,
    timeout: float | None,
    asked: DatasetOptions,
) -> Any:
    """`read` takes the schema, and whether this is the pass that checks the data."""
    options: dict[str, Any] = {k: v for k, v in asked.items() if v is not None or k not in _LISTS}
    if options.keys() & {"observation_space", "action_space", "fields"}:
        raise InputError(
            "to choose the spaces or fields, create a buffer with them and pass it as into="
        )
    checks.keywords(options, DatasetOptions)
    if into is not None and not isinstance(into, TableBase):
        raise InputError(f"into: expected a ReplayBuffer or a Table, got {into!r}")
    if into is not None and options:
        raise InputError(f"{min(options)} is refused with into=, which has its own options already")
    given = {k: v for k in ("extras", "reward_shape") if (v := options.pop(k, None)) is not None}
    if into is not None:
        _load_into(into._store, functools.partial(read, into._store.schema), progress, timeout)
        return into
    schema = find_schema(**given)
    schema = schema.with_units(checks.paths("rewritable", options.get("rewritable", ())))
    return _load_new(schema, functools.partial(read, schema), options, progress, timeout)


def _feed(store: Store, survey: Survey, progress: bool, timeout: float | None) -> None:
    link = "flags" if survey.exact else "obs"
    feed(store, survey.in_order(), survey.rows, link, progress, timeout)


def _load_into(store: Store, read: Read, progress: bool, timeout: float | None) -> None:
    survey = Survey(store.schema, read, store.layout.in_heap, progress)
    if survey.largest_row > min((store.layout.heap_bytes or 0) // 4, limits.MAX_ROW_BYTES):
        check_sizes(store, read(False))
    _feed(store, survey, progress, timeout)


def _load_new(
    schema: Schema, read: Read, options: dict[str, Any], progress: bool, timeout: float | None
) -> TableBase:
    """Into a buffer that is just large enough."""
    compress = checks.paths("compress", options.get("compress", ()))
    in_heap = sorted(schema.compressed_by(compress).union(schema.varying))
    survey = Survey(schema, read, in_heap, progress)

    stack = checks.integer("frame_stack", options.get("frame_stack") or 0, 0)
    records = survey.rows + (survey.starts + 2) * stack
    least_heap = max(4 * survey.largest_row, 1024 * (stack or 1))
    chosen = {"capacity": max(records, getattr(options.get("limiter"), "min_size", 1))}
    if in_heap:
        needed = survey.heap_blocks * _core.HEAP_BLOCK
        chosen["heap_bytes"] = max(least_heap, needed // (_FIRST_RATIO if compress else 1))
    chosen = {name: size for name, size in chosen.items() if options.get(name) is None}
    while True:
        buffer = _create(schema, options | chosen)
        try:
            _feed(buffer._store, survey, progress, timeout)
            counters, short = buffer._ring.counters(), {}
            if buffer._store.has_wrapped():  # frames overlapped less than declared
                short["capacity"] = counters["head"] + 1
            if counters["heap_head"] > buffer._store.layout.heap_blocks:  # or values shrank less
                short["heap_bytes"] = counters["heap_head"] * _core.HEAP_BLOCK
            if not short.keys() & chosen:
                return buffer
            chosen = {name: short.get(name, size) for name, size in chosen.items()}
        except BaseException:
            buffer.unlink()
            buffer.close()
            raise
        buffer.unlink()
        buffer.close()


def _create(schema: Schema, options: dict[str, Any]) -> TableBase:
    capacity = options.pop("capacity")
    if not isinstance(schema, StepSchema):
        return Table(capacity, schema.fields, **options)
    spaces = schema.observation_space, schema.action_space
    return ReplayBuffer(
        capacity, *spaces, extras=schema.extras, reward_shape=schema.reward_shape, **options
    )
