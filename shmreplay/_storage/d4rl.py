"""Steps out of D4RL-style arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from .._convert import Leaf, as_array, count_rows
from .._schema import Schema
from .._tree import tree_map
from ..errors import InputError
from .steps import Steps

_OPTIONAL = {  # and other libraries' names for them
    "timeouts": ("truncations", "truncated", "truncateds"),
    "next_observations": ("next_obs", "new_obs"),
}


def _require(arrays: Any, *keys: str) -> None:
    if not hasattr(arrays, "keys"):
        raise InputError(f"arrays: expected a mapping, such as np.load gives, got {arrays!r}")
    for key, lookalikes in _OPTIONAL.items():
        for other in lookalikes:
            if other in arrays and key not in arrays:
                raise InputError(f"arrays: {other!r} would be ignored; name it {key!r}")
    for key in keys:
        if key not in arrays:
            raise InputError(f"arrays: {key!r} is missing; got {list(arrays)}")


def infer_schema(arrays: Any, extras: Any) -> Schema:
    """Unbounded Box spaces with the arrays' own dtypes."""

    def box(values: Any) -> Any:
        array = as_array(values[:1], "arrays")
        if array.dtype.kind not in "biuf":
            raise InputError(f"arrays: expected numbers, got {array.dtype}")
        limits = {"b": (0, 1), "f": (-np.inf, np.inf)}.get(array.dtype.kind)
        low, high = limits or (np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
        return spaces.Box(low, high, array.shape[1:], array.dtype.type)

    def space(values: Any) -> Any:
        if hasattr(values, "keys"):
            return spaces.Dict({key: space(values[key]) for key in values})
        return spaces.Tuple(map(space, values)) if isinstance(values, tuple) else box(values)

    _require(arrays, "observations", "actions")
    return Schema.from_spaces(space(arrays["observations"]), space(arrays["actions"]), extras)


def read_steps(arrays: Any, schema: Schema) -> Iterator[Steps]:
    """Without `next_observations`, a row's successor supplies its next_obs.

    A terminal row has none and needs none, so it repeats its own. A timeout row, or a last row,
    would need one: it is dropped, and a timeout passes to the row before it.
    """
    extras = list(schema.template.get("extras", ()))
    _require(arrays, "observations", "actions", "rewards", "terminals", *extras)
    optional = [key for key in _OPTIONAL if key in arrays]
    data = {key: arrays[key] for key in ("observations", "actions", "rewards", *extras, *optional)}
    rows = count_rows(data["rewards"], "rewards")
    for key, values in data.items():
        tree_map(lambda leaf, key=key: _require_rows(leaf, rows, key), values)
    terminated = Leaf(("terminals",), np.dtype(bool)).convert(arrays["terminals"], rows)
    truncated = Leaf(("timeouts",), np.dtype(bool)).convert(data.get("timeouts", [0] * rows), rows)
    kept = np.ones(rows, bool)
    if "next_observations" not in data:
        kept = terminated | (~truncated & (np.arange(rows) < rows - 1))
        truncated = truncated | np.append((truncated & ~terminated)[1:], False) & ~terminated

    piece = schema.piece_rows
    for start in range(0, rows, piece):
        chosen = np.flatnonzero(kept[start : start + piece])
        window = slice(start, start + piece + 1)

        def take(key: str, which: Any = chosen, window: slice = window) -> Any:
            return tree_map(lambda leaf: as_array(leaf[window], key)[which], data[key])

        ends = terminated[window][chosen]
        given = "next_observations" in data
        next_obs = take("next_observations") if given else take("observations", chosen + ~ends)
        step = take("observations"), take("actions"), take("rewards"), next_obs, ends
        rest = truncated[window][chosen], {key: take(key) for key in extras}
        yield Steps(schema.columns(step + rest, len(chosen)), [0], np.zeros(len(chosen), np.int64))


def _require_rows(values: Any, rows: int, key: str) -> None:
    if len(values) != rows:
        raise InputError(f"{key}: expected {rows:,} rows, like rewards, got {len(values):,}")
