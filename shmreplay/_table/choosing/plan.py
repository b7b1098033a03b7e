"""A checked description of the batch that a caller wants."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from shmreplay import _core
from shmreplay._base import checks, limits
from shmreplay._base.convert import Leaf
from shmreplay._base.tree import Batch, flatten
from shmreplay._table.choosing.where import Condition, Where, conditions, freeze
from shmreplay._table.layout import Layout
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

DEFAULT_BETA = 0.4
_Made = TypeVar("_Made")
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


class Options(NamedTuple):
    """What a caller asks of a draw, still unchecked."""

    length: Any = None  # None for single rows
    burn_in: Any = 0
    replace: Any = True
    fields: tuple[str, ...] | None = None
    step_ids: Any = False
    n_step: Any = 1
    gamma: Any = None
    where: Where | None = None
    newest: Any = None
    across_episodes: Any = False


class Plan(NamedTuple):
    """The core reads the items up to `conditions`, in this order."""

    template: Batch
    leaves: tuple[int, ...]
    rows: int
    length: int = 1  # rows to follow from the drawn one on: a sequence's, or a return's
    burn_in: int = 0
    sequences: bool = False
    replace: bool | None = None  # None if the rows are given, and not drawn
    step_ids: bool = False
    gamma: float | None = None
    across_episodes: bool = False
    weighted: bool = False
    conditions: tuple[Condition, ...] = ()
    newest: int = 0  # 0 for any row
    slice_rows: int = 1  # how many to fill between two chances for Ctrl-C
    row_cost: int = 1  # what each counts as, for the rate limiter and the statistics
    follows_links: bool = False
    simple: bool = False  # whether one call of the core can do all of a draw
    demands: str = ""  # in words, whatever may keep a held row from being drawn


def added_keys(schema: Schema, *keys: str) -> dict[str, int]:
    """The part of a template for these keys."""
    return {key: n for n, key in enumerate(_ADDED, len(schema.leaves)) if key in keys}


def make_plan(
    layout: Layout,
    batch_size: Any,
    options: Options,
    *,
    capacity: int | None = None,
    weighted: bool = False,
) -> Plan:
    """`capacity` and `weighted` are for a batch that other rings fill too."""
    rows = checks.integer("batch_size", batch_size, 1, limits.MAX_BATCH)
    options = _checked(layout, rows, options)
    length, burn_in, replace, fields, step_ids, n_step, gamma, where, newest, across = options
    if not replace and layout.alpha is not None:
        raise InputError(
            "replace=False is refused with priorities: rows would no longer be drawn in proportion "
            "to them, and the weights would be wrong"
        )
    if not replace and rows > (capacity or min(layout.capacity, newest or rows)):
        raise InputError(
            f"replace=False: batch_size {rows:,} exceeds "
            f"{'newest' if newest and rows > newest else 'the capacity'}"
        )
    most = min(layout.capacity, newest or layout.capacity) * (layout.max_times_sampled or rows)
    if rows > most and not capacity:
        raise InputError(
            f"batch_size {rows:,} exceeds the {most:,} draws that max_times_sampled allows so "
            "few rows"
        )
    sequences, (template, leaves) = length is not None, layout.schema.select(fields)
    weighted = weighted or layout.alpha is not None
    wanted = True, gamma is not None, weighted, sequences, step_ids, across
    steps, row_bytes = burn_in + (length or 1), sum(layout.schema.leaves[n].nbytes for n in leaves)
    slice_rows = min(_SLICE_STEPS // (steps * n_step), _SLICE_BYTES // (steps * row_bytes + 1))
    demands = {
        f"pass where={dict(where or ())}": where,
        f"are among the newest {newest or 0:,}": newest,
        f"lie in a whole window of {steps:,} rows of one stream": across,
        "have draws left under max_times_sampled": layout.max_times_sampled,
    }
    plan = Plan(
        template | added_keys(layout.schema, *itertools.compress(_ADDED, wanted)),
        leaves,
        rows,
        length or n_step,
        burn_in,
        sequences,
        replace,
        step_ids,
        gamma,
        across,
        weighted,
        conditions(layout, where or ()),
        newest or 0,
        max(1, slice_rows),
        length or 1,
        steps * n_step > 1,
        rows <= slice_rows and not (newest or where or across or layout.has_census),
        " and ".join(itertools.compress(demands, demands.values())),
    )
    for number, *_ in plan.conditions if n_step > 1 else ():
        if layout.is_late(number) or layout.role_of(number) == "reward":
            raise InputError(
                f"where: {layout.schema.leaves[number].path!r} is refused with n_step, which "
                f"returns it from later steps than the drawn one"
            )
    return plan


def _checked(layout: Layout, rows: int, options: Options) -> Options:
    length, gamma, newest = options.length, options.gamma, options.newest
    n_step = checks.integer("n_step", options.n_step, 1, limits.MAX_STEPS)
    burn_in = checks.integer("burn_in", options.burn_in, 0, limits.MAX_STEPS)
    step_ids = checks.flag("step_ids", options.step_ids)
    across = checks.flag("across_episodes", options.across_episodes)
    if gamma is not None:
        gamma = checks.number("gamma", gamma, 1)
    elif n_step > 1:
        raise InputError(f"n_step={n_step} needs gamma, to discount the rewards")
    if gamma is not None and not layout.roles:
        raise InputError("n_step and gamma need the rewards of a ReplayBuffer, and this is a Table")
    if length is not None:
        length = checks.integer("length", length, 1, limits.MAX_STEPS)
        checks.integer("steps in the batch", rows * (burn_in + length), 1, limits.MAX_BATCH)
        if gamma is not None:
            raise InputError("n_step and gamma are for transitions; sequences hold single steps")
        layout.require_neighbours("a sequence")
    elif burn_in or across:
        raise InputError(f"{'burn_in' if burn_in else 'across_episodes'} needs length")
    elif step_ids and not layout.roles:
        raise InputError("step_ids needs length: a single row has only its own id, in 'ids'")
    elif step_ids:
        checks.integer("step_ids in the batch", rows * n_step, 1, limits.MAX_BATCH)
    if n_step > 1:
        layout.require_neighbours("n_step")
    if newest is not None:
        newest = checks.integer("newest", newest)
        layout.require_order("newest")
    if across:
        layout.require_format_2("across_episodes", "its rows are linked within episodes only")
        if burn_in + length > layout.capacity:
            raise InputError(
                f"across_episodes: no whole window of {burn_in + length:,} rows fits the "
                f"capacity, {layout.capacity:,}"
            )
        if length > (newest or length):
            raise InputError(
                f"across_episodes: no whole window of {length:,} rows starts among the newest "
                f"{newest:,}"
            )
    replace = checks.flag("replace", options.replace)
    return Options(
        length,
        burn_in,
        replace,
        options.fields,
        step_ids,
        n_step,
        gamma,
        options.where,
        newest,
        across,
    )


def cached_planner(make: Callable[[Any, Options], _Made]) -> Callable[..., _Made]:
    """A function of a batch's size and the items of Options, as a caller gave them."""

    @functools.lru_cache(32, typed=True)
    def cached(rows: Any, *options: Any) -> _Made:
        return make(rows, Options(*options))

    def plan(
        rows: Any,
        length: Any,
        burn_in: Any,
        replace: Any,
        fields: Any,
        step_ids: Any,
        n_step: Any,
        gamma: Any,
        where: Any,
        newest: Any,
        across: Any,
    ) -> _Made:
        if fields is not None:
            fields = checks.paths("fields", fields)
        if where is not None:
            where = freeze(where)
        key = rows, length, burn_in, replace, fields, step_ids, n_step, gamma, where, newest, across
        try:
            return cached(*key)
        except TypeError:  # something unhashable, which the checks will name
            return cached.__wrapped__(*key)

    return _core.Memo(plan)


def check_beta(weighted: bool, beta: Any) -> float:
    checked = checks.number("beta", beta)
    if not weighted and checked != DEFAULT_BETA:
        raise InputError("beta: this buffer has no priorities; create it with alpha=")
    return checked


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
        shape = (plan.rows, *([plan.length] if leaf.keys == ("step_ids",) else leaf.shape))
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
