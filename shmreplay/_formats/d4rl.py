"""Steps out of D4RL-style arrays."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from shmreplay._base.convert import Leaf, as_array, count_rows
from shmreplay._base.ragged import RaggedArray
from shmreplay._base.tree import tree_leaves, tree_map
from shmreplay._formats.lookalikes import Names, check_index, check_unread, warn_of_zeros
from shmreplay._formats.steps import Steps, reward_shape_of
from shmreplay._replay.schema import StepSchema
from shmreplay.errors import InputError

_NAMES = Names("'timeouts' or 'terminals'", "next_observations", "timeouts")


def _require(arrays: Any, *keys: str) -> None:
    if not hasattr(arrays, "keys"):
        raise InputError(f"arrays: expected a mapping, such as np.load gives, got {arrays!r}")
    for key in keys:
        if key not in arrays:
            raise InputError(f"arrays: {key!r} is missing; got {list(arrays.keys())}")


def _take(arrays: Any, key: str) -> Any:
    """A pandas column has keys and labels, so it is made an array. HDF5 stays on the disk."""

    def plain(leaf: Any) -> Any:
        if not hasattr(leaf, "iloc"):
            return leaf
        if missing := np.count_nonzero(leaf.isna()):
            raise InputError(f"{key}: {missing} values are missing")
        return (
            leaf.tolist() if getattr(leaf, "dtype", None) == np.dtype(object) else leaf.to_numpy()
        )

    return tree_map(plain, arrays[key])


def _check_unread(arrays: Any, read: set[str], ended: Any, prefix: str = "") -> None:
    given = {"has_truncated": "timeouts" in read, "has_next_obs": "next_observations" in read}
    for key in arrays.keys():  # noqa: SIM118 - not all that have keys iterate over them
        if (path := f"{prefix}{key}") not in read:
            check_unread(path, functools.partial(arrays.__getitem__, key), ended, _NAMES, **given)
            if key in ("info", "infos", "next") and isinstance(arrays[key], Mapping):
                _check_unread(arrays[key], read, ended, f"{path}/")


def infer_schema(arrays: Any, **options: Any) -> StepSchema:
    """Unbounded Box spaces with the arrays' own dtypes."""

    def box(values: Any) -> Any:
        array = as_array(values[:1], "arrays")
        if array.dtype.kind not in "biuf":
            raise InputError(f"arrays: expected numbers, got {array.dtype}")
        limits = {"b": (0, 1), "f": (-np.inf, np.inf)}.get(array.dtype.kind)
        low, high = limits or (np.iinfo(array.dtype).min, np.iinfo(array.dtype).max)
        return spaces.Box(low, high, array.shape[1:], array.dtype.type)

    def space(values: Any) -> Any:
        if isinstance(values, Mapping):
            return spaces.Dict({key: space(values[key]) for key in values})
        return spaces.Tuple(map(space, values)) if isinstance(values, tuple) else box(values)

    _require(arrays, "observations", "actions", "rewards")
    options.setdefault("reward_shape", reward_shape_of(_take(arrays, "rewards")))
    return StepSchema.from_spaces(
        space(_take(arrays, "observations")), space(_take(arrays, "actions")), **options
    )


def read_steps(arrays: Any, schema: StepSchema) -> Iterator[Steps]:
    """Without `next_observations`, a row's successor supplies its next_obs.

    A terminal row has none and needs none, so it repeats its own. A timeout row, or a last row,
    would need one: it is dropped, and a timeout passes to the row before it.
    """
    declared = schema.template.get("extras", {})
    extras = [k for k, part in declared.items() if not schema.is_rewritable(part) or k in arrays]
    _require(arrays, "observations", "actions", "rewards", "terminals", *extras)
    optional = [key for key in ("timeouts", "next_observations") if key in arrays]
    data = {
        key: _take(arrays, key)
        for key in ("observations", "actions", "rewards", *extras, *optional)
    }
    for key in extras:  # HDF5 gives text as bytes unless it is asked
        if schema.extras[key] is str and hasattr(data[key], "asstr"):
            with contextlib.suppress(TypeError):  # it holds no text, which is refused below
                data[key] = data[key].asstr()
    rows = count_rows(data["rewards"], "rewards")
    for key, values in data.items():
        tree_map(lambda leaf, key=key: _require_rows(leaf, rows, key), values)
    terminated = Leaf(("terminals",), np.dtype(bool)).convert(arrays["terminals"], rows)
    truncated = Leaf(("timeouts",), np.dtype(bool)).convert(data.get("timeouts", [0] * rows), rows)
    _check_unread(arrays, {"terminals", *data}, terminated | truncated)
    for key in declared.keys() - extras:
        warn_of_zeros(key)
    kept = np.ones(rows, bool)
    if "next_observations" not in data:
        for leaf in tree_leaves(arrays["observations"]):
            if hasattr(leaf, "iloc"):
                check_index(leaf.index, terminated | truncated, _NAMES)
        kept = terminated | (~truncated & (np.arange(rows) < rows - 1))
        truncated = truncated | np.append((truncated & ~terminated)[1:], False) & ~terminated

    piece = schema.piece_rows
    for start in range(0, rows, piece):
        chosen = np.flatnonzero(kept[start : start + piece])
        window = slice(start, start + piece + 1)

        def take(key: str, which: Any = chosen, window: slice = window) -> Any:
            return tree_map(lambda leaf: _pick(leaf[window], which, key), data[key])

        ends = terminated[window][chosen]
        given = "next_observations" in data
        next_obs = take("next_observations") if given else take("observations", chosen + ~ends)
        step = take("observations"), take("actions"), take("rewards"), next_obs, ends
        rest = truncated[window][chosen], {key: take(key) for key in extras}
        yield Steps(schema.columns(step + rest, len(chosen)), [0], np.zeros(len(chosen), np.int64))


def _pick(values: Any, rows: Any, key: str) -> Any:
    """Lists stay lists, since only the field knows whether its values vary in size."""
    if isinstance(values, list):
        return [values[row] for row in rows.tolist()]
    return (values if isinstance(values, (np.ndarray, RaggedArray)) else as_array(values, key))[
        rows
    ]


def _require_rows(values: Any, rows: int, key: str) -> None:
    length = len(values) if getattr(values, "ndim", hasattr(values, "__len__")) else 0
    if length != rows:
        raise InputError(f"{key}: expected {rows:,} rows, like rewards, got {length:,}")
