"""Single values of shared weights, including those of a dtype that NumPy lacks.

Such a dtype, like bfloat16 or float8, is kept as its bits, in unsigned integers of the same size.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import optional
from shmreplay._base.convert import Leaf, as_array
from shmreplay.errors import InputError

_NUMPY_DTYPES = frozenset(np.dtype(code).name for code in np.typecodes["All"])
_PYTHON_NUMBERS = (bool, int, float, complex)


@dataclass
class Portable:
    """A value in a form that needs neither PyTorch nor JAX."""

    array: NDArray[Any]
    dtype: str
    #: What the value was: "tensor", "array", "scalar" (NumPy's), "number", "list", "tuple" or
    #: "other".
    origin: str
    #: For a float8 dtype: the number that each of the 256 bytes stands for.
    byte_values: NDArray[np.float32] | None = None

    @property
    def is_bits(self) -> bool:
        return self.dtype != self.array.dtype.name

    def __array__(self, *arguments: Any, **options: Any) -> NDArray[Any]:
        if self.dtype == "bfloat16":
            return widen_bfloat16(self.array)
        if self.is_bits:
            raise TypeError(f"NumPy has no {self.dtype}")
        return self.array


def is_tensor(value: Any) -> bool:
    return hasattr(value, "is_quantized")  # which needs no import of PyTorch


@functools.cache
def dtype_name(dtype: Any) -> str:
    """The same for PyTorch, JAX and NumPy, such as "float32"."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def signed_view(tensor: Any) -> Any:
    """A tensor's bits as integers, which PyTorch can always copy and give to NumPy."""
    torch = optional.require("torch", "torch")
    return tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}"))


def portable_tree(tree: Mapping[Any, Any], prefix: str = "") -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for key, value in tree.items():
        if not isinstance(key, str) and type(key) is not int:
            raise InputError(f"{prefix}{key}: expected a key that is text or an integer")
        if isinstance(value, Mapping):
            result[key] = portable_tree(value, f"{prefix}{key}.")
        else:
            result[key] = portable(value, f"{prefix}{key}")
    return result


def portable(value: Any, path: str) -> Portable:
    if isinstance(value, Portable):
        return value
    if is_tensor(value):
        return _from_tensor(value, path)
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.type.__module__ == "ml_dtypes":  # as JAX has them
        bits = np.asarray(value).view(f"u{dtype.itemsize}")
        return Portable(bits, dtype.name, _origin(value), _byte_values(dtype))
    array = as_array(value, path)
    if array.dtype.kind not in "biufc" and not isinstance(value, (np.ndarray, list, tuple, int)):
        raise InputError(f"{path}: expected an array of numbers, got {type(value).__name__}")
    return Portable(array, array.dtype.name, _origin(value))


def _from_tensor(tensor: Any, path: str) -> Portable:
    if tensor.is_quantized:
        raise InputError(f"{path}: a quantized tensor cannot be shared. Publish its dequantize()")
    name = dtype_name(tensor.dtype)
    tensor = tensor.resolve_conj().resolve_neg()
    if name in _NUMPY_DTYPES:
        return Portable(as_array(tensor, path), name, "tensor")
    try:
        signed = as_array(signed_view(tensor), path)
    except RuntimeError as error:  # a sparse tensor, for one
        raise InputError(f"{path}: expected a dense tensor ({error})") from error
    return Portable(signed.view(f"u{signed.itemsize}"), name, "tensor", _byte_values(tensor.dtype))


@functools.cache
def _byte_values(dtype: Any) -> NDArray[np.float32] | None:
    """The publisher's library tells these, so that a reader needs no such library."""
    if not dtype_name(dtype).startswith("float8"):
        return None
    every_byte = np.arange(256, dtype=np.uint8)
    if isinstance(dtype, np.dtype):
        return every_byte.view(dtype).astype(np.float32)
    torch = optional.require("torch", "torch")
    return np.asarray(torch.from_numpy(every_byte).view(dtype).float())


def _origin(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return "array"
    if isinstance(value, np.generic):
        return "scalar"
    if type(value) in _PYTHON_NUMBERS:
        return "number"
    if type(value) in (list, tuple):
        types = set(map(type, value))
        if len(types) <= 1 and types.issubset(_PYTHON_NUMBERS):
            return type(value).__name__
    return "other"


def widen_bfloat16(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    """A bfloat16 is the upper half of a float32."""
    wide = bits.astype(np.uint32)
    wide <<= np.uint32(16)  # NumPy 1 would make int64 of a plain number, if there are no axes
    return wide.view(np.float32)


@dataclass(frozen=True, eq=False)
class WeightLeaf(Leaf):
    """One array of the weights. Its `dtype` is how it is stored, and `name` what it stands for."""

    name: str = ""
    origin: str = "tensor"
    byte_values: NDArray[np.float32] | None = None

    @functools.cached_property
    def is_bits(self) -> bool:
        return self.name != self.dtype.name

    @property
    def fits_float32(self) -> bool:
        """Whether NumPy lacks the dtype, but float32 holds each of its values."""
        return self.name == "bfloat16" or self.byte_values is not None

    @property
    def form(self) -> tuple[str, list[int | None]]:
        return self.name, [*self.shape]

    def widen(self, bits: NDArray[Any]) -> NDArray[np.float32]:
        if self.byte_values is None:
            return widen_bfloat16(bits)
        return np.asarray(self.byte_values[bits])

    def convert_many(self, value: Any, lead: tuple[int, ...]) -> NDArray[Any]:
        given = portable(value, self.path)
        if given.dtype == self.name:
            return super().convert_many(given.array, lead)
        if not self.is_bits:
            return super().convert_many(given, lead)
        if self.name == "bfloat16":
            return self._round_to_bfloat16(given, lead)
        raise InputError(f"{self.path}: expected {self.name} values, got {given.dtype}")

    def _round_to_bfloat16(self, value: Portable, lead: tuple[int, ...]) -> NDArray[np.uint16]:
        """To the nearest, and ties to even."""
        floats = Leaf(self.keys, np.dtype(np.float32), self.shape).convert_many(value, lead).ravel()
        wide = np.where(np.isnan(floats), np.float32("nan"), floats).view(np.uint32)
        is_odd = (wide >> 16) & 1
        bits: NDArray[np.uint16] = ((wide + 0x7FFF + is_odd) >> 16).astype(np.uint16)
        overflowed = np.isinf(widen_bfloat16(bits)) & np.isfinite(floats)
        if overflowed.any():
            raise self._changed(floats[overflowed][0].item())
        return bits.reshape(lead + self.shape)
