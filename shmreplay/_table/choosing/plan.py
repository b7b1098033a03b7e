"""A checked description of the batch that a caller wants."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from shmreplay._base import checks, limits
from shmreplay._base.convert import Leaf
from shmreplay._base.tree import Batch, flatten
from shmreplay._table.layout import Layout
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

DEFAULT_BETA = 0.4
_SLICE_STEPS, _SLICE_BYTES = 1 << 20, 64 << 20
#: The keys that a batch may add, numbered after the schema's leaves as in csrc/bindings/bindings.h.
_ADDED = {
    "ids": np.int64,
    "discount": np.float32,
    "weights": np.float32,
    "mask": np.bool_,
    "step_ids": np.int64,
}


class Plan(NamedTuple):
    """The core reads the items up to `gamma`, in this order."""

    template: Batch
    leaves: tuple[int, ...]
    rows: int
    length: int  # rows to follow from the drawn one on: a sequence's, or a return's
    burn_in: int
    sequences: bool
    replace: bool
    step_ids: bool
    gamma: float | None
    slice_rows: int  # how many to fill between two chances for Ctrl-C
    cost: int  # what the batch counts as, for the rate limiter and the statistics
    follows_links: bool


def added_keys(schema: Schema, *keys: str) -> dict[str, int]:
    """The part of a template for these keys."""
    return {key: n for n, key in enumerate(_ADDED, len(schema.leaves)) if key in keys}


def make_plan(
    layout: Layout,
    batch_size: Any,
    length: Any,
    burn_in: Any,
    replace: Any,
    fields: tuple[str, ...] | None,
    step_ids: Any,
    n_step: Any = 1,
    gamma: Any = None,
    *,
    capacity: int | None = None,
) -> Plan:
    """`length` is None for single rows. `n_step` and `gamma` are for rows that have rewards."""
    rows = checks.integer("batch_size", batch_size, 1, limits.MAX_BATCH)
    n_step = checks.integer("n_step", n_step, 1, limits.MAX_STEPS)
    burn_in = checks.integer("burn_in", burn_in, 0, limits.MAX_STEPS)
    replace = checks.flag("replace", replace)
    step_ids = checks.flag("step_ids", step_ids)
    if gamma is not None:
        gamma = checks.number("gamma", gamma, 1)
    elif n_step > 1:
        raise InputError(f"n_step={n_step} needs gamma, to discount the rewards")
    if length is not None:
        length = checks.integer("length", length, 1, limits.MAX_STEPS)
        checks.integer("steps in the batch", rows * (burn_in + length), 1, limits.MAX_BATCH)
        if gamma is not None:
            raise InputError("n_step and gamma are for transitions; sequences hold single steps")
    elif burn_in:
        raise InputError("burn_in needs length")
    elif step_ids and not layout.roles:
        raise InputError("step_ids needs length: a single row has only its own id, in 'ids'")
    elif step_ids:
        checks.integer("step_ids in the batch", rows * n_step, 1, limits.MAX_BATCH)
    if not replace and layout.alpha is not None:
        raise InputError(
            "replace=False is refused with priorities: rows would no longer be drawn in proportion "
            "to them, and the weights would be wrong"
        )
    if not replace and rows > (capacity or layout.capacity):
        raise InputError(f"replace=False: batch_size {rows:,} exceeds the capacity")
    sequences, (template, leaves) = length is not None, layout.schema.select(fields)
    wanted = True, gamma is not None, layout.alpha is not None, sequences, step_ids
    template = template | added_keys(layout.schema, *itertools.compress(_ADDED, wanted))
    steps, row_bytes = burn_in + (length or 1), sum(layout.schema.leaves[n].nbytes for n in leaves)
    slice_rows = min(_SLICE_STEPS // (steps * n_step), _SLICE_BYTES // (steps * row_bytes + 1))
    return Plan(
        template,
        leaves,
        rows,
        length or n_step,
        burn_in,
        sequences,
        replace,
        step_ids,
        gamma,
        max(1, slice_rows),
        rows * (length or 1),
        steps * n_step > 1,
    )


def check_beta(layout: Layout, beta: Any) -> float:
    checked = checks.number("beta", beta)
    if layout.alpha is None and checked != DEFAULT_BETA:
        raise InputError("beta: this buffer has no priorities; create it with alpha=")
    return checked


def refuse_out(layout: Layout, plan: Plan, out: Any) -> NoReturn:
    """Say why the C core declined `out`."""
    leaves = layout.schema.leaves + [Leaf((key,), np.dtype(kind)) for key, kind in _ADDED.items()]
    arrays: dict[int, Any] = {}
    flatten(plan.template, out, arrays, "out")
    for index, array in arrays.items():
        leaf = leaves[index]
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
