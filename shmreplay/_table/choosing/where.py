"""`where=`, turned into the conditions of csrc/table/filter.h."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from shmreplay._base.convert import Leaf
from shmreplay._table.layout import Layout
from shmreplay.errors import InputError

#: The items of a `where`, as plain values that can be a key of a cache.
Where = tuple[tuple[str, Any], ...]


class Condition(NamedTuple):
    leaf: int
    flip: int
    flip_negative: int
    lowest: int
    highest: int


def freeze(where: Any) -> Where:
    if not isinstance(where, (dict, Mapping)):
        raise InputError(f"where: expected a dict such as {{'task': 3}}, got {where!r}")
    return tuple([(path, _plain(value)) for path, value in where.items()])


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.item() if getattr(value, "shape", None) == () else value


def conditions(layout: Layout, where: Where) -> tuple[Condition, ...]:
    return tuple(_condition(layout, path, value) for path, value in where)


def _condition(layout: Layout, path: Any, value: Any) -> Condition:
    if not isinstance(path, str):
        raise InputError(f"where: expected paths for keys, got {path!r}")
    numbered = layout.schema.leaves_at(path, "where")
    leaf = layout.schema.leaves[numbered[0]] if len(numbered) == 1 else None
    if not leaf or leaf.path != path or not leaf.is_one_number:
        raise InputError(
            f"where: {path!r} is no field of one boolean, integer or float; name one by its whole "
            f"path"
        )
    if "frame" in layout.placement["fields"][numbered[0]]:
        raise InputError(f"where: {path!r} is refused, because frame_stack keeps it in other rows")
    if numbered[0] in layout.compressed:
        raise InputError(f"where: {path!r} is refused, because it is compressed")
    is_range = isinstance(value, tuple)
    if is_range:
        is_valid = len(value) == 2 and all(end is None or _is_number(end) for end in value)
    else:
        is_valid = _is_number(value)
    if not is_valid:
        raise InputError(
            f"where: {path!r}: expected a number, or a tuple (low, high) of numbers or None; got "
            f"{value!r}"
        )
    if not is_range:
        value = Leaf((f"where: {path}",), leaf.dtype).convert(value).item()
    sign = 1 << (8 * leaf.nbytes - 1)
    if leaf.dtype.kind == "f":
        return Condition(numbered[0], sign, sign - 1, *_float_keys(leaf.dtype, value))
    flip = sign if leaf.dtype.kind == "i" else 0
    return Condition(numbered[0], flip, 0, *_integer_keys(flip, 2 * sign, value))


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and value == value  # which NaN does not


def _integer_keys(shift: int, count: int, value: Any) -> tuple[int, int]:
    """The lowest and the highest that pass, where a value's key is it plus `shift`."""

    def key(bound: Any, default: int) -> int:
        if bound is None:
            return default
        return int(math.ceil(min(max(bound, -shift), count - shift)) + shift)

    if not isinstance(value, tuple):
        return value + shift, value + shift
    low, high = key(value[0], 0), key(value[1], count)
    return (low, high - 1) if low < high else (1, 0)


def _float_keys(dtype: np.dtype[Any], value: Any) -> tuple[int, int]:
    """Bounds are rounded as a stored value is. No NaN passes, and both zeros are equal."""
    sign = 1 << (8 * dtype.itemsize - 1)

    def key(number: Any, zero: float) -> int:
        if isinstance(number, int) and abs(number) > 2**1023:
            number = math.inf if number > 0 else -math.inf
        with np.errstate(over="ignore"):
            rounded = np.array(float(number), dtype)
        bits = int(np.array(rounded or zero, dtype).view(f"u{dtype.itemsize}"))
        return bits ^ (2 * sign - 1 if bits & sign else sign)

    if not isinstance(value, tuple):
        return key(value, -0.0), key(value, 0.0)
    low, high = value
    return key(-math.inf if low is None else low, -0.0), (
        key(math.inf, 0) if high is None else key(high, -0.0) - 1
    )
