"""Arrays whose rows differ in length."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from shmreplay._base import checks
from shmreplay._base.convert import Leaf, as_array, as_index
from shmreplay.errors import InputError

_Self = TypeVar("_Self", bound="RaggedArray")
_NO_ARRAY = "a RaggedArray is no array; use its .values, or .padded()"


@dataclass(frozen=True, init=False)
class Ragged:
    """Declares a field whose length differs from row to row, such as a list of tokens.

    Only the first axis varies. The values lie in the heap, so the table or buffer needs
    `heap_bytes`. A batch returns the field as a `RaggedArray`.

    Args:
        dtype: The dtype of one element. It may carry a shape, as `np.dtype((np.float32, (3,)))`
            does.

    Raises:
        InputError: `dtype` is not a boolean or numeric dtype. A `Box` or another `Ragged` is not
            accepted.

    Examples:
        >>> import numpy as np
        >>> import shmreplay as sr
        >>> with sr.Table(10, {"tokens": sr.Ragged(np.int32)}, heap_bytes=1 << 20) as table:
        ...     ids = table.writer().add_batch({"tokens": [[17, 4, 9], [5]]})
        ...     tokens = table.get(ids)["tokens"]
        >>> tokens.lengths
        array([3, 1])
        >>> padded, mask = tokens.padded(fill=-1)
        >>> padded.tolist()
        [[17, 4, 9], [5, -1, -1]]
    """

    dtype: np.dtype[Any]

    def __init__(self, dtype: DTypeLike) -> None:
        object.__setattr__(self, "dtype", checks.dtype("Ragged", dtype, "one element's dtype"))


class RaggedArray:
    """Rows of different lengths, which is how a batch holds a `Ragged` field.

    Row `i` is `values[offsets[i]:offsets[i + 1]]`, or simply `array[i]`. Call `padded` to get an
    ordinary array.

    A batch of sequences has several leading axes. `len`, iteration and an integer index then count
    the rows in C order, as if those axes were flattened. `lengths` and `padded` keep the axes. Any
    other index, such as a slice or a mask, picks along the axes as it does in the batch's other
    fields.

    Args:
        values: The elements of all rows, end to end.
        offsets: Where each row starts, followed by `len(values)`. These integers start at 0 and
            never fall.

    Raises:
        InputError: The offsets do not fit the values.
    """

    values: Any
    offsets: Any
    _lead: tuple[int, ...]

    def __init__(self, values: ArrayLike, offsets: ArrayLike) -> None:
        values = np.asarray(as_array(values, "values"), order="C")
        offsets = as_array(offsets, "offsets")
        check_offsets(values, offsets, "RaggedArray")
        self.values, self.offsets = values, np.ascontiguousarray(offsets, np.int64)
        self._lead = (len(offsets) - 1,)

    @classmethod
    def _of(cls: type[_Self], values: Any, offsets: Any, lead: tuple[int, ...]) -> _Self:
        self = cls.__new__(cls)
        self.values, self.offsets, self._lead = values, offsets, lead
        return self

    @property
    def lengths(self) -> Any:
        """The number of elements in each row."""
        return (self.offsets[1:] - self.offsets[:-1]).reshape(self._lead)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        bounds = self.offsets.tolist()
        return map(self.values.__getitem__, map(slice, bounds, bounds[1:]))

    def __getitem__(self, index: Any) -> Any:
        try:
            if not isinstance(index, (int, np.integer)):
                return take(self, index)
            row = range(len(self))[index]
        except IndexError:
            raise IndexError(
                f"{index!r} picks no rows of {self!r}. To index within rows, use .padded()"
            ) from None
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, numbers.Number) or hasattr(other, "shape"):  # False is no mask
            raise TypeError(_NO_ARRAY)
        return self is other

    __hash__ = object.__hash__

    def _take(self, index: Any) -> Any:
        """Index the leading axes."""
        if self._lead and isinstance(index, slice):
            return self._slice(range(self._lead[0])[index])
        if len(self._lead) == 1 and type(index) is int:
            return self[index]
        return self._pick(np.arange(len(self)).reshape(self._lead)[as_index(index)])

    def _slice(self, chosen: range) -> Any:
        """A copy of these places on the first axis. The other rows cost no time."""
        lead, width = (len(chosen), *self._lead[1:]), math.prod(self._lead[1:])
        if chosen.step != 1:
            firsts = np.array(chosen, np.int64) * width
            return self._pick((firsts[:, None] + np.arange(width)).reshape(lead))
        first, count = chosen.start * width, len(chosen) * width
        bounds = as_array(self.offsets[first : first + count + 1], "offsets")
        return self._join([self.values[bounds[0] : bounds[-1]]], bounds - bounds[0], lead)

    def _pick(self, rows: Any) -> Any:
        """These rows, with the axes of `rows` in front."""
        if not rows.shape:
            return self[int(rows)]
        flat, bounds = rows.reshape(-1), as_array(self.offsets, "offsets")
        starts, stops = bounds[flat], bounds[flat + 1]
        parts = map(self.values.__getitem__, map(slice, starts.tolist(), stops.tolist()))
        return self._join([self.values[:0], *parts], offsets_of(stops - starts), rows.shape)

    def _join(self, parts: list[Any], offsets: Any, lead: tuple[int, ...]) -> RaggedArray:
        return self._of(np.concatenate(parts), offsets, lead)

    def padded(self, fill: ArrayLike = 0) -> tuple[Any, Any]:
        """Make an ordinary array, by padding each row to the length of the longest.

        Args:
            fill: The number to pad with.

        Returns:
            The padded array, and a mask that is false in the padding.

        Raises:
            InputError: The dtype cannot hold `fill`.
        """
        lengths, dtype = self.lengths, self.values.dtype
        fill = checked_fill(fill, dtype)
        mask = np.arange(lengths.max(initial=0)) < lengths[..., None]
        array = np.full(mask.shape + self.values.shape[1:], fill, dtype)
        array[mask] = self.values
        return array, mask

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError(_NO_ARRAY)

    def __repr__(self) -> str:
        shape = ", ".join(map(str, (*self._lead, "?", *self.values.shape[1:])))
        return f"<RaggedArray {self.values.dtype} ({shape}) of {len(self.values):,} elements>"


def checked_fill(fill: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    return Leaf(("fill",), dtype).convert(fill)


def check_offsets(values: NDArray[Any], offsets: NDArray[Any], name: str) -> None:
    if not (
        values.ndim
        and offsets.ndim == 1
        and offsets.dtype.kind in "iu"
        and len(offsets)
        and (offsets[0], offsets[-1]) == (0, len(values))
        and (offsets[1:] >= offsets[:-1]).all()
    ):
        raise InputError(f"{name}: expected integer offsets that rise from 0 to len(values)")


def offsets_of(lengths: Any) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def from_rows(rows: Sequence[NDArray[Any]], empty: NDArray[Any] | None = None) -> RaggedArray:
    """`empty` has the dtype and the elements' shape, in case there are no rows."""
    filled = [row for row in rows if len(row)] or [rows[0] if empty is None else empty]
    offsets = offsets_of([len(row) for row in rows])
    return RaggedArray._of(np.concatenate(filled), offsets, (len(rows),))


def objects(items: Any) -> NDArray[np.object_]:
    """One entry for each item, even if those are arrays of one length."""
    return np.fromiter(items, object, len(items))


# These three work on the leading axes of an array and of a RaggedArray alike.


def take(column: Any, index: Any) -> Any:
    if isinstance(column, RaggedArray):
        return column._take(index)
    return column[index]


def concatenate(*columns: Any) -> Any:
    if not any(isinstance(column, RaggedArray) for column in columns):
        return np.concatenate(columns)
    parts = [c if isinstance(c, RaggedArray) else from_rows(c) for c in columns]
    lengths = np.concatenate([part.lengths for part in parts])
    values = [part.values for part in parts if len(part.values)] or [parts[0].values]
    return RaggedArray._of(np.concatenate(values), offsets_of(lengths.ravel()), lengths.shape)


def unflatten(column: Any, lead: tuple[int, ...]) -> Any:
    """With these axes in place of the first."""
    if isinstance(column, RaggedArray):
        assert math.prod(lead) == len(column)
        return column._of(column.values, column.offsets, lead)
    return column.reshape(lead + column.shape[1:])
