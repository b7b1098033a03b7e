"""Copying shared weights straight into a caller's arrays or tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import optional
from shmreplay._base.weight_values import WeightLeaf, dtype_name, is_tensor, signed_view
from shmreplay.errors import InputError


def check_target(leaf: WeightLeaf, target: Any) -> None:
    """Refuse a target that could not take the leaf, before anything is written."""
    if isinstance(target, np.ndarray):
        if not target.flags.writeable:
            raise InputError(f"into.{leaf.path}: the array is read-only. Pass a copy")
        strides = target.strides
    elif is_tensor(target):
        if not target.is_cpu or dtype_name(target.layout) != "strided" or target.is_nested:
            raise InputError(f"into.{leaf.path}: expected a dense tensor on the CPU")
        strides = target.stride()
    else:
        raise InputError(
            f"into.{leaf.path}: expected a NumPy array or a CPU tensor, got {type(target).__name__}"
        )
    if target.shape != leaf.shape:
        raise InputError(f"into.{leaf.path}: expected shape {leaf.shape}, got {(*target.shape,)}")
    name = dtype_name(target.dtype)
    if name != leaf.name and not (name == "float32" and leaf.fits_float32):
        raise InputError(f"into.{leaf.path}: expected {leaf.name}, got {name}")
    if 0 in strides and 0 not in leaf.shape:
        repeated = [size for size, stride in zip(leaf.shape, strides, strict=True) if not stride]
        if max(repeated) > 1:
            raise InputError(f"into.{leaf.path}: its elements share memory. Pass a copy")


class CopyViews:
    """One of the segment's copies of the weights, as arrays."""

    def __init__(self, leaves: list[WeightLeaf], arrays: list[NDArray[Any]]) -> None:
        self._leaves = leaves
        self.arrays = arrays
        self._tensors: dict[int, Any] = {}

    def read_into(self, targets: list[Any]) -> None:
        for number, (leaf, target) in enumerate(zip(self._leaves, targets, strict=True)):
            if isinstance(target, np.ndarray):
                _read_into_array(leaf, self.arrays[number], target)
            else:
                self._read_into_tensor(number, target)

    def _read_into_tensor(self, number: int, target: Any) -> None:
        """PyTorch does the copy, so that autograd learns of the change."""
        leaf = self._leaves[number]
        if not leaf.is_bits:
            destination, source = target.detach(), self._tensor(number)
        elif dtype_name(target.dtype) == leaf.name:
            destination, source = signed_view(target), self._tensor(number)
        else:
            destination, source = target.detach(), _from_numpy(leaf.widen(self.arrays[number]))
        if target.is_inference():
            with optional.require("torch", "torch").inference_mode():
                destination.copy_(source)
        else:
            destination.copy_(source)

    def _tensor(self, number: int) -> Any:
        if number not in self._tensors:
            array = self.arrays[number]
            if self._leaves[number].is_bits:
                array = array.view(f"i{array.itemsize}")
            self._tensors[number] = _from_numpy(array)
        return self._tensors[number]


def _from_numpy(array: NDArray[Any]) -> Any:
    return optional.require("torch", "torch").from_numpy(array)


def _read_into_array(leaf: WeightLeaf, source: NDArray[Any], target: NDArray[Any]) -> None:
    if not leaf.is_bits or target.dtype == leaf.dtype:
        target[...] = source
    elif dtype_name(target.dtype) == leaf.name:
        target.view(leaf.dtype)[...] = source
    else:
        target[...] = leaf.widen(source)
