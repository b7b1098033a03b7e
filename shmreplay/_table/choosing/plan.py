"""A draw's checked options, and all that follows from them for one ring."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from shmreplay import _core
from shmreplay._base import checks, limits
from shmreplay._base.convert import Leaf
from shmreplay._base.tree import Batch, flatten
from shmreplay._table.choosing.options import DrawOptions, checked
from shmreplay._table.choosing.where import Condition, conditions
from shmreplay._table.layout import Layout
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

_SLICE_STEPS, _SLICE_BYTES = 1 << 20, 64 << 20
#: The keys that a batch may add, numbered after the schema's leaves as in csrc/bindings/batch.h.
_ADDED = {
    "ids": np.int64,
    "discount": np.float32,
    "weights": np.float32,
    "mask": np.bool_,
    "step_ids": np.int64,
    "first": np.bool_,
}


@dataclass(frozen=True, slots=True)
class Plan:
    options: DrawOptions
    rows: int
    query: _core.Query
    template: Batch  # the batch's nesting, around the numbers of its leaves
    leaves: tuple[int, ...]  # the fields among those
    conditions: tuple[Condition, ...]
    weighted: bool
    slice_rows: int  # how many to fill between two chances for Ctrl-C
    row_cost: int  # what each counts as, for the rate limiter and the statistics
    follows_links: bool
    fits_one_call: bool  # whether one call of the core can do all of a draw
    demands: str  # in words, whatever may keep a held row from being drawn


def added_keys(schema: Schema, *keys: str) -> dict[str, int]:
    """The part of a template for these keys."""
    return {key: n for n, key in enumerate(_ADDED, len(schema.leaves)) if key in keys}


def make_plan(
    layout: Layout,
    batch_size: Any,
    options: DrawOptions,
    *,
    is_shared: bool = False,
    weighted: bool = False,
) -> Plan:
    """A batch `is_shared` if other rings fill it too. It is `weighted` if any has priorities."""
    rows = checks.integer("batch_size", batch_size, 1, limits.MAX_BATCH)
    options = checked(layout, rows, options)
    if not is_shared:
        _check_room(layout, rows, options)
    weighted = weighted or layout.alpha is not None
    template, leaves = layout.schema.select(options.fields)
    template = template | added_keys(layout.schema, *_further_keys(options, weighted))
    filters = conditions(layout, options.where or ())
    if options.n_step > 1:
        _check_filters_on_returns(layout, filters)

    length = options.length or 1
    steps_copied = options.burn_in + length
    steps_read = steps_copied * options.n_step
    row_bytes = steps_copied * sum(layout.schema.leaves[number].nbytes for number in leaves)
    slice_rows = max(1, min(_SLICE_STEPS // steps_read, _SLICE_BYTES // (row_bytes + 1)))
    query = _core.Query(
        template,
        leaves,
        conditions=filters,
        length=options.length or options.n_step,
        burn_in=options.burn_in,
        gamma=options.gamma,
        sequences=options.length is not None,
        distinct=not options.replace,
        step_ids=options.step_ids,
        weighted=weighted,
        across_episodes=options.across_episodes,
    )
    return Plan(
        options=options,
        rows=rows,
        query=query,
        template=template,
        leaves=leaves,
        conditions=filters,
        weighted=weighted,
        slice_rows=slice_rows,
        row_cost=length,
        follows_links=steps_read > 1,
        fits_one_call=rows <= slice_rows and not layout.max_times_sampled,
        demands=_demands(layout, options),
    )


def _check_room(layout: Layout, rows: int, options: DrawOptions) -> None:
    among = min(layout.capacity, options.newest or layout.capacity)
    if not options.replace and rows > among:
        limit = "newest" if options.newest and rows > options.newest else "the capacity"
        raise InputError(f"replace=False: batch_size {rows:,} exceeds {limit}")
    if layout.max_times_sampled and rows > among * layout.max_times_sampled:
        raise InputError(
            f"batch_size {rows:,} exceeds the {among * layout.max_times_sampled:,} draws that "
            "max_times_sampled allows so few rows"
        )


def _further_keys(options: DrawOptions, weighted: bool) -> list[str]:
    wanted = {
        "ids": True,
        "discount": options.gamma is not None,
        "weights": weighted,
        "mask": options.length is not None,
        "step_ids": options.step_ids,
        "first": options.across_episodes,
    }
    return [key for key, is_wanted in wanted.items() if is_wanted]


def _check_filters_on_returns(layout: Layout, filters: tuple[Condition, ...]) -> None:
    for condition in filters:
        if layout.is_late(condition.leaf) or layout.role_of(condition.leaf) == "reward":
            raise InputError(
                f"where: {layout.schema.leaves[condition.leaf].path!r} is refused with n_step, "
                "which returns it from later steps than the drawn one"
            )


def _demands(layout: Layout, options: DrawOptions) -> str:
    demands = []
    if options.where:
        demands.append(f"pass where={dict(options.where)}")
    if options.newest:
        demands.append(f"are among the newest {options.newest:,}")
    if options.across_episodes and options.length:
        window = options.burn_in + options.length
        demands.append(f"lie in a whole window of {window:,} rows of one stream")
    if layout.max_times_sampled:
        demands.append("have draws left under max_times_sampled")
    return " and ".join(demands)


def refuse_out(layout: Layout, plan: Plan, out: Any) -> NoReturn:
    """Say why the C core declined `out`."""
    leaves = layout.schema.leaves + [Leaf((key,), np.dtype(kind)) for key, kind in _ADDED.items()]
    arrays: dict[int, Any] = {}
    flatten(plan.template, out, arrays, "out")
    for index, array in arrays.items():
        if (leaf := leaves[index]).varies:
            raise InputError(
                f"out is refused with {leaf.path!r}, which varies in size: leave it out with "
                "fields="
            )
        shape = (plan.rows, *leaf.shape)
        if leaf.keys == ("step_ids",):
            shape = plan.rows, plan.options.n_step
        fits = isinstance(array, np.ndarray) and (array.shape, array.dtype) == (shape, leaf.dtype)
        if not fits or not array.flags.carray:
            got = (
                f"{array.dtype} {array.shape}" if hasattr(array, "dtype") else type(array).__name__
            )
            raise InputError(
                f"out.{leaf.path}: expected a writable, C-contiguous {leaf.dtype} array of shape "
                f"{shape}, got {got}. Pass a batch from an earlier call with the same arguments"
            )
    kind = "arrays that share no memory" if isinstance(out, Mapping) else "a dict"
    raise InputError(f"out: expected {kind}, nested in plain dicts and tuples")
