"""The arrays that an Episode gives for text, and for the return of vector rewards."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay.errors import InputError

_MOST_PADDING = 2**24  # characters. One long text widens every step of its series.
_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal


class _Array(np.ndarray[Any, Any]):
    """It prints as a plain array does, and what is computed from it is one."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar or not plain.ndim else plain

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class Text(_Array):
    """Text or bytes of a fixed width, which refuses a value that NumPy would cut short."""

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.dtype.kind in "SU" and not _holds(self.dtype, np.array(value, object)):
            raise InputError(
                f"this array of {self.dtype} cannot hold that value whole. Replace the series with "
                "its .astype(object), which holds any text"
            )
        super().__setitem__(index, value)


def _holds(dtype: np.dtype[Any], items: NDArray[np.object_]) -> bool:
    """NumPy cuts off what is too long, and any NULs at the end."""
    kept = items.astype(dtype)
    return all(
        len(after) == len(before if isinstance(before, (str, bytes)) else str(before))
        for before, after in zip(items.flat, kept.ravel().tolist(), strict=True)
    )


def as_text(array: Any) -> Any:
    """Objects as NumPy's own text or bytes, which `np.savez` needs, if that loses nothing."""
    if not isinstance(array, np.ndarray) or not array.dtype.hasobject or not array.size:
        return array
    kinds = set(map(type, array.flat))
    if not (kinds <= {str, np.str_} or kinds <= {bytes, np.bytes_}):
        return array
    lengths = [len(item) for item in array.flat]
    if max(lengths) * len(lengths) - sum(lengths) > _MOST_PADDING:
        return array
    code = "U" if kinds <= {str, np.str_} else "S"
    dtype = np.dtype(f"{code}{max(*lengths, 1)}")
    return array.astype(dtype).view(Text) if _holds(dtype, array) else array


class _Verdicts(_Array):
    """A comparison of each objective. An `if` asks about their sum."""

    of_sum: bool | None = None

    def __bool__(self) -> bool:
        return bool(self.view(np.ndarray)) if self.of_sum is None else self.of_sum


class Total(_Array):
    """The return of each objective. Where Python needs one number, it stands for their sum."""

    def __float__(self) -> float:
        return float(self.sum())

    def __int__(self) -> int:
        return int(float(self))

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else str(self)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        result = getattr(ufunc, method)(*map(_plain, inputs), **options)
        compares = ufunc in _COMPARISONS and method == "__call__" and np.ndim(result)
        if compares and all(isinstance(side, Total) or not np.ndim(side) for side in inputs):
            result = result.view(_Verdicts)
            result.of_sum = bool(ufunc(*map(np.sum, inputs)))
        return result


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, Total) else value
