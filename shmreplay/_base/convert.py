"""Any array-like into a field's dtype and shape, without changing a value."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shmreplay.errors import InputError

Ids = NDArray[np.int64]
"""An array of row ids, of any shape."""
Columns = list[NDArray[Any]]
OMITTED = object()  # stands for a value that an add has left out, and becomes zeros


@dataclass(frozen=True)
class Leaf:
    """One array of a row."""

    keys: tuple[str | int, ...]
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    varies: ClassVar[bool] = False  # see varying.py

    @property
    def path(self) -> str:
        return ".".join(map(str, self.keys))

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def is_scalar(self) -> bool:
        return self.shape in ((), (1,))

    @property
    def is_one_number(self) -> bool:
        """Whether the core can compare its values."""
        return self.is_scalar and not self.varies and self.dtype.kind != "c" and self.nbytes <= 8

    @property
    def form(self) -> tuple[str, list[int | None]]:
        """Its type and its shape, for people. None stands for an axis of any length."""
        return self.dtype.name, [*self.shape]

    def count_rows(self, value: Any) -> int:
        return count_rows(value, self.path)

    def for_batch(self, column: NDArray[Any]) -> Any:
        """A column, in the form that a batch has it."""
        return column

    def convert(self, value: Any, rows: int = -1) -> NDArray[Any]:
        """A C-contiguous array, with a leading axis of `rows` unless that is -1."""
        return self.convert_many(value, () if rows < 0 else (rows,))

    def convert_many(self, value: Any, lead: tuple[int, ...]) -> NDArray[Any]:
        """The same, with any leading axes."""
        shape = lead + self.shape
        if value is OMITTED:
            return np.zeros(shape, self.dtype)
        array = as_array(value, self.path)
        if array.shape != shape:
            scalar = self.is_scalar and array.shape in (lead, (*lead, 1))
            if not scalar and not (0 in lead and array.shape == (0,)):
                raise InputError(f"{self.path}: expected shape {shape}, got {array.shape}")
        if array.dtype != self.dtype:
            array = self._cast(array)
        return np.asarray(array, order="C").reshape(shape)

    def _cast(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind == "O":
            return self._cast_objects(array)
        if array.dtype.kind not in ("biufc" if self.dtype.kind == "c" else "biuf"):
            raise InputError(f"{self.path}: expected {self.dtype} values, got {array.dtype}")
        with np.errstate(all="ignore"):
            cast = array.astype(self.dtype)
            if self.dtype.kind in "fc":
                changed = np.isfinite(array) & ~np.isfinite(cast)
            elif array.dtype.kind == "f" and self.dtype.kind != "b":
                wide = array.astype(np.promote_types(array.dtype, np.float64))
                limits = np.iinfo(self.dtype)
                changed = (wide != cast) | (wide < float(limits.min)) | (wide >= limits.max + 1.0)
            else:
                changed = (cast.astype(array.dtype) != array) | ((cast < 0) != (array < 0))
        if changed.any():
            raise self._changed(array[changed].flat[0].item())
        return cast

    def _cast_objects(self, array: NDArray[Any]) -> NDArray[Any]:
        cast = np.empty(array.shape, self.dtype)
        for index, item in np.ndenumerate(array):
            if hasattr(item, "__array__") and not isinstance(item, np.generic):  # such as a tensor
                item = as_array(item, self.path)
            if not isinstance(item, (numbers.Real, np.bool_, np.ndarray)):
                raise InputError(f"{self.path}: expected {self.dtype} values, got {item!r}")
            if isinstance(item, int) and not -(2**63) <= item < 2**64:
                if self.dtype.kind not in "fc" or abs(item) >= 2**1023:
                    raise self._changed(item)
                item = float(item)
            one = np.asarray(item)
            if one.shape or one.dtype.kind == "O":
                raise InputError(f"{self.path}: expected {self.dtype} values, got {item!r}")
            cast[index] = self._cast(one)
        return cast

    def _changed(self, value: Any) -> InputError:
        return InputError(
            f"{self.path}: {value!r} cannot be stored as {self.form[0]} without changing it. Cast "
            "it yourself, or declare a dtype that holds it"
        )


def as_array(value: Any, path: str) -> NDArray[Any]:
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise InputError(f"{path}: some values are masked. Fill them, or leave them out")
    try:
        array = _from_tensor(value) if hasattr(value, "detach") else _from_other(value)
        if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # from JAX
            return array.astype(np.float32)
        if array.dtype.kind == "O" and array.size and _is_nested(array.flat[0]):
            return _from_other(array.tolist())
        return array
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path}: expected an array-like of numbers ({error})") from error


def _is_nested(item: Any) -> bool:
    return isinstance(item, (np.ndarray, list)) or hasattr(item, "detach")


def _from_tensor(tensor: Any) -> NDArray[Any]:
    """From PyTorch, on any device, and with or without a gradient."""
    tensor = tensor.detach().cpu()
    return np.asarray(tensor.float() if "bfloat16" in str(tensor.dtype) else tensor)


def _from_other(value: Any) -> NDArray[Any]:
    try:
        return _unrounded(value) if isinstance(value, (list, tuple)) else np.asarray(value)
    except (TypeError, RuntimeError):  # it may hold tensors that NumPy cannot read by itself
        return _unrounded(_without_tensors(value))


def _without_tensors(value: Any) -> Any:
    if hasattr(value, "detach"):
        return _from_tensor(value)
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return [_without_tensors(item) for item in value]
    return value


def as_index(index: Any) -> Any:
    """With arrays in place of tensors. NumPy would take a tensor of one element for a number."""
    if isinstance(index, tuple):
        return tuple(map(as_index, index))
    if isinstance(index, list) or hasattr(index, "detach"):
        return _without_tensors(index)
    return index


def _unrounded(items: Any) -> NDArray[Any]:
    """NumPy would turn numbers beside text into text, strip NULs, and round large integers."""
    array = np.asarray(items)
    if array.dtype.kind in "SU":
        return np.array(items, object)
    if array.dtype == np.float64 and (np.abs(array) >= 2**53).any():
        exact = np.array(items, object)
        if any(isinstance(n, numbers.Integral) and abs(int(n)) >= 2**53 for n in exact.flat):
            return exact
    return array


def count_rows(value: Any, path: str) -> int:
    shape = value.shape if type(value) is np.ndarray else as_array(value, path).shape
    if not shape:
        raise InputError(
            f"{path}: expected a leading axis with one entry for each row, got a scalar"
        )
    return int(shape[0])


def priorities(value: Any, rows: int) -> NDArray[np.float64]:
    """One priority for all rows, or one for each."""
    leaf, array = Leaf(("priority",), np.dtype(np.float64)), as_array(value, "priority")
    return np.full(rows, leaf.convert(array)) if array.ndim == 0 else leaf.convert(array, rows)


def as_ids(ids: Any) -> Ids:
    """Ids of any shape, as int64."""
    array = as_array(ids, "ids")
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"ids: expected integers, got {array.dtype}")
    return np.require(
        Leaf(("ids",), np.dtype(np.int64)).convert_many(array, array.shape), requirements="A"
    )


def updates(ids: Any, values: Any, alpha: float | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """The arguments of `update_priorities`, as int64 and float64 vectors of their own."""
    if alpha is None:
        raise InputError("this buffer has no priorities; create it with alpha=")
    array = np.atleast_1d(as_array(ids, "ids"))
    if array.size and (array.dtype.kind not in "iu" or array.dtype.itemsize != 8):
        raise InputError(
            f"ids: expected int64, got {array.dtype}, which cannot hold every id. Keep "
            "batch['ids'] as a NumPy array (JAX cuts it to int32)"
        )
    if array.size != len(array):
        raise InputError(
            f"ids: expected one axis, got shape {array.shape}. For step_ids, index them and the "
            "priorities with `step_ids >= 0`"
        )
    array = Leaf(("ids",), np.dtype(np.int64)).convert(array, len(array))
    return array.copy(), priorities(values, len(array)).copy()
