"""A checked description of the batch that a caller wants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .. import _checks
from .._convert import Leaf
from .._layout import Layout
from .._schema import Batch
from .._tree import flatten
from ..errors import InputError

DEFAULT_BETA = 0.4
_SLICE_STEPS, _SLICE_BYTES = 1 << 20, 64 << 20
# Numbered after the schema's leaves, in the order of csrc/bindings/request.c.
_ADDED = {"ids": np.int64, "discount": np.float32, "weights": np.float32, "mask": np.bool_}


class Plan(NamedTuple):
    template: Batch
    rows: int
    n_step: int
    gamma: float | None
    length: int  # 0 for transitions
    burn_in: int
    replace: bool
    slice_rows: int  # how many to fill between two chances for Ctrl-C

    @property
    def cost(self) -> int:
        """What the batch counts as, for the rate limiter and the statistics."""
        return self.rows * (self.length or 1)


def make_plan(
    layout: Layout,
    batch_size: Any,
    n_step: Any,
    gamma: Any,
    length: Any,
    burn_in: Any,
    replace: Any,
    *,
    capacity: int | None = None,
) -> Plan:
    """`length` is None for transitions."""
    rows = _checks.integer("batch_size", batch_size, 1, _checks.MAX_BATCH)
    n_step = _checks.integer("n_step", n_step, 1, _checks.MAX_STEPS)
    burn_in = _checks.integer("burn_in", burn_in, 0, _checks.MAX_STEPS)
    replace = _checks.flag("replace", replace)
    if gamma is not None:
        gamma = _checks.number("gamma", gamma, 1)
    elif n_step > 1:
        raise InputError(f"n_step={n_step} needs gamma, to discount the rewards")
    if length is not None:
        length = _checks.integer("length", length, 1, _checks.MAX_STEPS)
        _checks.integer("steps in the batch", rows * (burn_in + length), 1, _checks.MAX_BATCH)
        if gamma is not None:
            raise InputError("n_step and gamma are for transitions; sequences hold single steps")
    elif burn_in:
        raise InputError("burn_in needs length")
    if not replace and layout.alpha is not None:
        raise InputError(
            "replace=False is refused with priorities: rows would no longer be drawn in proportion "
            "to them, and the weights would be wrong"
        )
    if not replace and rows > (capacity or layout.capacity):
        raise InputError(f"replace=False: batch_size {rows:,} exceeds the capacity")
    wanted = True, gamma is not None, layout.alpha is not None, length is not None
    first = len(layout.schema.leaves)
    added = {key: first + n for n, key in enumerate(_ADDED) if wanted[n]}
    steps, step_bytes = burn_in + (length or 1), sum(leaf.nbytes for leaf in layout.schema.leaves)
    slice_rows = max(1, min(_SLICE_STEPS // (steps * n_step), _SLICE_BYTES // (steps * step_bytes)))
    return Plan(
        layout.schema.template | added,
        rows,
        n_step,
        gamma,
        length or 0,
        burn_in,
        replace,
        slice_rows,
    )


def check_beta(layout: Layout, beta: Any) -> float:
    checked = _checks.number("beta", beta)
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
        shape = (plan.rows, *leaf.shape)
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
