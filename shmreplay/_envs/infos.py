"""The forms in which envs give their infos.

A single env gives a dict. A vector env gives a dict with a column for each key, or a list, tuple
or array with a dict for each row. None stands for an empty dict anywhere.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from shmreplay._base.convert import Ids, Leaf, count_rows
from shmreplay.errors import InputError

#: Where an env that resets in the same step leaves the final observation: Gymnasium's name, its
#: older one, and that of Stable-Baselines3 and SuperSuit.
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")

_DICTS = dict, Mapping  # the first is much quicker to test for


def is_by_row(infos: Any) -> bool:
    """Whether there is a dict for each row."""
    return isinstance(infos, (list, tuple)) or (isinstance(infos, np.ndarray) and infos.ndim == 1)


def as_dict(info: Any, name: str = "info") -> Mapping[Any, Any]:
    if isinstance(info, _DICTS):
        return info
    if info is None or (is_by_row(info) and not len(info)):
        return {}
    raise InputError(f"{name}: expected a dict, got {type(info).__name__}")


def keys_in(infos: Any, keys: Collection[str]) -> set[str]:
    """Those of the keys that any row has."""
    return {key for key in keys if column_of(infos, key) is not None}


def column_of(infos: Any, key: str) -> Any:
    """The rows' values for `key`, or None if no row has one."""
    if isinstance(infos, _DICTS):
        return infos.get(key)
    if not is_by_row(infos):
        return None
    values = [info.get(key) if isinstance(info, _DICTS) else None for info in infos]
    return values if any(value is not None for value in values) else None


def integers_of(infos: Any, key: str) -> Ids | None:
    """A copy of a column of whole numbers, or None."""
    column = column_of(infos, key)
    if column is None:
        return None
    rows = count_rows(column, f"infos.{key}")
    return Leaf(("infos", key), np.dtype(np.int64)).convert(column, rows).copy()


def has_each_row(column: Any, rows: int) -> bool:
    """If not, it is about the whole vector env, as a simulator's averages are."""
    if type(column) is np.ndarray:
        return column.ndim > 0 and len(column) == rows
    is_series = isinstance(column, (list, tuple)) or getattr(column, "ndim", 0) > 0
    return is_series and len(column) == rows


def row_of(infos: Any, row: int, rows: int, keys: Collection[Any]) -> Mapping[Any, Any]:
    """One row's info, with at least those of the keys that it has."""
    if not is_by_row(infos) or not len(infos):
        return _row_of_columns(as_dict(infos, "infos"), row, rows, keys)
    if len(infos) != rows:
        raise InputError(f"infos: expected a dict for each of {rows} rows, got {len(infos)}")
    return as_dict(infos[row], f"infos[{row}]")


def _row_of_columns(
    columns: Mapping[Any, Any], row: int, rows: int, keys: Collection[Any]
) -> dict[Any, Any]:
    values = {}
    for key in keys:
        if key not in columns or not _is_marked(columns.get(f"_{key}"), row, rows, key):
            continue
        column = columns[key]
        if isinstance(column, _DICTS):
            masks = {f"_{inner}" for inner in column}
            inner_keys = [inner for inner in column if inner not in masks]
            values[key] = _row_of_columns(column, row, rows, inner_keys)
        elif has_each_row(column, rows):
            values[key] = column[row]
        else:
            values[key] = column
    return values


def _is_marked(mask: Any, row: int, rows: int, key: Any) -> bool:
    """Gymnasium marks the rows that have `key` in a mask under `_key`. With no mask, all have."""
    if mask is None:
        return True
    flag = mask[row] if has_each_row(mask, rows) else mask
    if isinstance(flag, (bool, np.bool_)):
        return bool(flag)
    return bool(Leaf(("infos", f"_{key}"), np.dtype(bool)).convert(flag))


def final_key(infos: Any) -> str | None:
    """Under which key a step's infos, or a single env's info, hold final observations."""
    for key in FINAL_KEYS:
        if column_of(infos, key) is not None:
            return key
    return None


def final_or(info: Any, obs: Any) -> Any:
    """At a single env's end: the final observation, which is `obs` unless the env has reset."""
    key = final_key(info)
    return as_dict(info)[key] if key else obs


def final_observation(infos: Any, key: str, row: int, rows: int, template: Any) -> Any:
    """One row's final observation, or None. `template` is nested as observations are."""
    if not _is_marked(column_of(infos, f"_{key}"), row, rows, key):
        return None
    return take_row(column_of(infos, key), row, rows, template, f"infos.{key}")


def take_row(batch: Any, row: int, rows: int, template: Any, name: str) -> Any:
    """A batch has an observation for each row, or is nested like one with rows in its leaves."""
    if isinstance(template, dict) and isinstance(batch, _DICTS):
        keys = [key for key in template if key in batch]
        return {key: take_row(batch[key], row, rows, template[key], name) for key in keys}
    if isinstance(template, tuple) and isinstance(batch, tuple):
        pairs = zip(batch, template, strict=False)
        return tuple(take_row(part, row, rows, branch, name) for part, branch in pairs)
    try:
        # A dict may be keyed by row. A series of only the rows that ended would give wrong ones.
        if isinstance(batch, _DICTS) or len(batch) == rows:
            return batch[row]
    except (LookupError, TypeError):
        pass
    raise InputError(
        f"{name}: expected an entry for each row, also for those that have not ended; "
        f"there are {rows}"
    )
