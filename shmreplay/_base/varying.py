"""Leaves whose values vary in size: ragged arrays, text and bytes.

A column of such values is an array of objects. Only a batch has a RaggedArray.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import ragged
from shmreplay._base.convert import Ids, Leaf, as_array
from shmreplay._base.ragged import RaggedArray
from shmreplay.errors import InputError

_USUAL_BYTES = 4096


@dataclass(frozen=True)
class VaryingLeaf(Leaf):
    """`dtype` and `shape` are those of one element. `kind` is "ragged", "str" or "bytes"."""

    kind: str = "ragged"
    varies = True

    @property
    def nbytes(self) -> int:
        """Only a guess, by which long jobs choose the size of their pieces."""
        return _USUAL_BYTES

    @cached_property
    def element_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def form(self) -> tuple[str, list[int | None]]:
        return (self.dtype.name, [None, *self.shape]) if self.kind == "ragged" else (self.kind, [])

    def count_rows(self, value: Any) -> int:
        return len(value if isinstance(value, RaggedArray) else self._items(value))

    def _items(self, value: Any) -> list[Any]:
        by_key = isinstance(value, Mapping) or hasattr(value, "columns")  # as a DataFrame iterates
        if (
            by_key
            or isinstance(value, (str, bytes, set, frozenset))
            or not (
                isinstance(value, Iterable)
                and hasattr(value, "__len__")
                and getattr(value, "ndim", True)
            )
        ):
            raise InputError(
                f"{self.path}: expected a list with a value for each row, got {_kind_of(value)}"
            )
        return list(value.unbind() if hasattr(value, "unbind") else value)

    def _require_rows(self, count: int, rows: int) -> None:
        if count != rows:
            raise InputError(f"{self.path}: expected values for {rows:,} rows, got {count:,}")

    def stored(self, value: Any) -> Any:
        """One value, as bytes or as a contiguous array, which may be the caller's own."""
        if self.kind == "ragged":
            return self._elements(value)
        if isinstance(value, np.ndarray) and not value.shape:
            value = value.item()
        if self.kind == "bytes" and isinstance(value, (bytes, bytearray, memoryview)):
            return bytes(value)
        if self.kind == "bytes" or not isinstance(value, str):
            raise InputError(f"{self.path}: expected {self.kind}, got {_kind_of(value)}")
        try:
            return str.encode(value)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path}: the text cannot be encoded as UTF-8, because of the lone surrogate "
                f"{value[error.start]!r} at {error.start}. Replace it, or declare bytes"
            ) from None

    def _elements(self, value: Any) -> NDArray[Any]:
        array = value if type(value) is np.ndarray else as_array(value, self.path)
        if array.dtype == self.dtype and array.ndim and array.shape[1:] == self.shape:
            return np.ascontiguousarray(array)
        if not array.ndim:
            raise InputError(
                f"{self.path}: expected any number of elements along a first axis, got "
                f"{_kind_of(value)}"
            )
        if array.ndim > 1 and math.prod(array.shape[1:]) != math.prod(self.shape):
            shape = ", ".join(map(str, ("any length", *self.shape)))
            raise InputError(f"{self.path}: expected shape ({shape}), got {array.shape}")
        given = value if isinstance(value, list) else array
        return Leaf(self.keys, self.dtype, self.shape).convert(given, len(array))

    def stored_rows(self, value: Any, rows: int) -> Any:
        """As csrc/bindings/packing.c takes them. `rows` is -1 for one with no leading axis."""
        if rows < 0:
            return (self.stored(value),)
        if isinstance(value, RaggedArray) and self.kind == "ragged":
            self._require_rows(len(value), rows)
            values, offsets = self._elements(value.values), as_array(value.offsets, self.path)
            ragged.check_offsets(values, offsets, self.path)
            return [values, offsets.astype(np.int64) * self.element_bytes]
        items = self._items(value)
        self._require_rows(len(items), rows)
        return tuple(map(self.stored, items))

    def convert_many(self, value: Any, lead: tuple[int, ...]) -> NDArray[Any]:
        """An array of objects that share no memory with the caller's."""
        items = self._items(value) if lead else [value]
        self._require_rows(len(items), math.prod(lead))
        stored = map(self.stored, items)
        if self.kind == "bytes":
            return ragged.objects(list(stored)).reshape(lead)
        own: Any = bytes.decode if self.kind == "str" else np.copy
        return ragged.objects(list(map(own, stored))).reshape(lead)

    def column(self, data: NDArray[np.uint8], offsets: Ids, lead: tuple[int, ...]) -> Any:
        """For a batch, from values end to end and their offsets in bytes. Raises ValueError."""
        if self.kind == "ragged":
            counts, rest = np.divmod(offsets, self.element_bytes)
            if rest.any():
                raise ValueError("a value ends within an element")
            return RaggedArray._of(data.view(self.dtype).reshape(-1, *self.shape), counts, lead)
        bounds = offsets.tolist()
        parts = map(data.tobytes().__getitem__, map(slice, bounds, bounds[1:]))
        items = list(map(bytes.decode, parts) if self.kind == "str" else parts)
        return ragged.objects(items).reshape(lead)

    def for_batch(self, column: NDArray[Any]) -> Any:
        if self.kind != "ragged":
            return column
        return ragged.from_rows(column.tolist(), np.zeros((0, *self.shape), self.dtype))


def _kind_of(value: Any) -> str:
    return f"one {type(value).__name__}"


def bytes_of(value: Any) -> bytes:
    """Of one entry of any column."""
    if isinstance(value, (str, bytes)):
        return value.encode() if isinstance(value, str) else value
    return np.asarray(value).tobytes()


def rows_differ(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.bool_]:
    """For two columns of a leaf. It compares bits, so NaN equals itself."""
    if one.dtype.hasobject:
        return np.array([bytes_of(a) != bytes_of(b) for a, b in zip(one, other, strict=True)], bool)
    shape = len(one), math.prod(one.shape[1:])
    a, b = (np.ascontiguousarray(side).reshape(shape).view(np.uint8) for side in (one, other))
    differ: NDArray[np.bool_] = np.any(a != b, axis=1)
    return differ
