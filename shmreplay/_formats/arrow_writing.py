"""Rows to Arrow columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.convert import Leaf
from shmreplay._base.varying import VaryingLeaf
from shmreplay._formats.arrow import named_branches, pyarrow
from shmreplay.errors import InputError


def to_arrow(
    template: Any, leaves: Sequence[Leaf], columns: Sequence[NDArray[Any]], path: str, tensors: bool
) -> Any:
    """Dicts and tuples become structs, arrays `tensors` or nested lists, and ragged ones lists."""
    pa = pyarrow()
    if not isinstance(template, int):
        if not template:
            raise InputError(f"{path}: Parquet cannot hold an empty Dict or Tuple")
        parts = {
            key: to_arrow(branch, leaves, columns, f"{path}.{key}", tensors)
            for key, branch in named_branches(template)
        }
        return pa.StructArray.from_arrays(list(parts.values()), list(parts))
    leaf, column = leaves[template], columns[template]
    if not isinstance(leaf, VaryingLeaf):
        return _arrays(column, path, tensors)
    if leaf.kind != "ragged":
        return pa.array(
            column.tolist(), pa.large_string() if leaf.kind == "str" else pa.large_binary()
        )
    rows = leaf.for_batch(column)
    return pa.LargeListArray.from_arrays(rows.offsets, _arrays(rows.values, path, tensors))


def _arrays(column: NDArray[Any], path: str, tensors: bool) -> Any:
    pa = pyarrow()
    shape = column.shape[1:]
    if column.dtype.kind == "c" or column.dtype.itemsize > 8 or 0 in shape:
        raise InputError(f"{path}: Parquet cannot hold {column.dtype} arrays of shape {shape}")
    values = pa.array(np.ascontiguousarray(column).reshape(-1))
    if shape and tensors:
        storage = pa.FixedSizeListArray.from_arrays(values, math.prod(shape))
        return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(values.type, shape), storage)
    for length in reversed(shape):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return values
