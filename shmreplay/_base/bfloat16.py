"""bfloat16, which NumPy lacks. It is the upper half of a float32, and is kept as those bits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import optional
from shmreplay._base.convert import Leaf, as_array
from shmreplay.errors import InputError


@dataclass
class Bits:
    """An array of bfloat16 in a form that needs neither PyTorch nor JAX."""

    bits: NDArray[np.uint16]

    def __array__(self, *arguments: Any, **options: Any) -> NDArray[np.float32]:
        return widen(self.bits)


def portable(value: Any, path: str) -> Bits | NDArray[Any]:
    if isinstance(value, Bits):
        return value
    if isinstance(value, Mapping):
        raise InputError(f"{path}: weights are one flat dict; join nested keys, as in '{path}.w'")
    if "bfloat16" not in str(getattr(value, "dtype", "")):
        return as_array(value, path)
    if hasattr(value, "detach"):  # a PyTorch tensor
        value = value.detach().cpu().view(optional.require("torch", "torch").int16)
    return Bits(np.asarray(value).view(np.uint16))


def widen(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    wide = bits.astype(np.uint32)
    wide <<= np.uint32(16)  # NumPy 1 would make int64 of a plain number, if there are no axes
    return wide.view(np.float32)


@dataclass(frozen=True)
class BFloat16Leaf(Leaf):
    """Its `dtype` is uint16."""

    @property
    def form(self) -> tuple[str, list[int | None]]:
        return "bfloat16", [*self.shape]

    def convert_many(self, value: Any, lead: tuple[int, ...]) -> NDArray[Any]:
        """Other numbers are rounded to the nearest, and ties to even."""
        if isinstance(value := portable(value, self.path), Bits):
            return super().convert_many(value.bits, lead)
        floats = Leaf(self.keys, np.dtype(np.float32), self.shape).convert_many(value, lead).ravel()
        wide = np.where(np.isnan(floats), np.float32("nan"), floats).view(np.uint32)
        bits = (wide + 0x7FFF + (wide >> 16 & 1) >> 16).astype(np.uint16)
        if (overflowed := np.isinf(widen(bits)) & np.isfinite(floats)).any():
            raise self._changed(floats[overflowed][0].item())
        return bits.reshape(lead + self.shape)
