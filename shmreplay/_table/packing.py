"""Values on their way into the heap and out of it. Compression is LZ4's block format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import optional, ragged
from shmreplay._base.convert import Ids
from shmreplay._base.varying import VaryingLeaf
from shmreplay._table.layout import Layout
from shmreplay.errors import FormatError

_MOST_REMEMBERED_BYTES = 64 << 20
_GREATEST_RATIO = 256  # that LZ4 can reach


def lz4() -> Any:
    return optional.require("lz4.block", "compress")


class Packer:
    """Turns an add's values into the bytes that the heap gets."""

    def __init__(self, layout: Layout) -> None:
        leaves = layout.schema.leaves
        compress: Any = lz4().compress if layout.compressed else None
        self._compress = compress
        self._varying = [
            (number, leaf, number in layout.compressed)
            for number, leaf in enumerate(leaves)
            if isinstance(leaf, VaryingLeaf)
        ]
        obs_count, _, next_obs, *_ = layout.roles or (0, 0, 0)
        self._fixed = []
        for number in layout.compressed:
            if leaves[number].varies or next_obs <= number < next_obs + obs_count:
                continue
            with_twin = [number, next_obs + number] if number < obs_count else [number]
            self._fixed.append(_Frames(layout, with_twin, compress))

    def pack(self, values: list[Any], rows: int) -> list[Any]:
        for number, leaf, compressed in self._varying:
            stored = leaf.stored_rows(values[number], rows)
            values[number] = self._compressed(stored) if compressed else stored
        for frames in self._fixed:
            frames.pack(values, rows)
        return values

    def _compressed(self, stored: Any) -> tuple[bytes, ...]:
        """Each starts with its full size, since the schema does not give that."""
        if isinstance(stored, list):
            stored = ragged.RaggedArray(stored[0].reshape(-1).view(np.uint8), stored[1])
        return tuple(self._compress(value) if len(value) else b"" for value in stored)


@dataclass(slots=True)
class _Stack:
    raw: bytes  # the frames, end to end
    packed: tuple[bytes, ...]


class _Frames:
    """Compresses a leaf of fixed shape, with its twin in next_obs if it has one.

    Most of a step's frames have just been seen, in this row, in the row before it, or in the same
    row of the last call. Finding them again is far quicker than compressing them.
    """

    def __init__(self, layout: Layout, numbers: list[int], compress: Callable[..., bytes]) -> None:
        self._numbers, self._leaves = numbers, layout.schema.leaves
        leaf = self._leaves[numbers[0]]
        frame = layout.placement["fields"][numbers[0]].get("frame")
        self._outer: int = frame[0] if frame else 1
        self._inner: int = frame[1] if frame else leaf.nbytes
        self._frames, self._compress = layout.stack if frame else 1, compress
        self._dtype, self._shape = leaf.dtype, leaf.shape
        self._frame_bytes, self._row_bytes = self._outer * self._inner, leaf.nbytes
        self._last: list[_Stack] = []  # for each row of the last call, that of its next_obs

    def pack(self, values: list[Any], rows: int) -> None:
        if len(self._numbers) == 1:
            self._pack_field(values, rows)
        elif rows < 0:
            self._pack_step(values)
        else:
            self._pack_steps(values, rows)

    def _pack_field(self, values: list[Any], rows: int) -> None:
        (number,) = self._numbers
        value = values[number]
        given = [self._row(number, value)] if rows < 0 else self._rows(number, value, rows)
        values[number] = _frames_of([self._pack(row, ()) for row in given])

    def _pack_step(self, values: list[Any]) -> None:
        obs, next_obs = self._numbers
        before = self._pack(self._row(obs, values[obs]), self._last[:1])
        after = self._pack(self._row(next_obs, values[next_obs]), (before,))
        self._last = [after] if self._row_bytes <= _MOST_REMEMBERED_BYTES else []
        values[obs], values[next_obs] = before.packed, after.packed

    def _pack_steps(self, values: list[Any], rows: int) -> None:
        obs, next_obs = self._numbers
        given = self._rows(obs, values[obs], rows), self._rows(next_obs, values[next_obs], rows)
        before: list[_Stack] = []
        after: list[_Stack] = []
        for row, (seen, next_seen) in enumerate(zip(*given, strict=True)):
            before.append(self._pack(seen, self._last[row : row + 1] + after[-1:]))
            after.append(self._pack(next_seen, before[-1:]))
        self._last = after if len(after) * self._row_bytes <= _MOST_REMEMBERED_BYTES else []
        values[obs], values[next_obs] = _frames_of(before), _frames_of(after)

    def _row(self, number: int, value: Any) -> Any:
        """The one row of a single add. Usually it can be used as it is."""
        is_plain = type(value) is np.ndarray and value.dtype == self._dtype and self._outer == 1
        if is_plain and value.shape == self._shape and value.flags.c_contiguous:
            return value
        return self._rows(number, value, -1)[0]

    def _rows(self, number: int, value: Any, rows: int) -> Any:
        """A contiguous array for each row, with its frames one after the other."""
        data = self._leaves[number].convert(value, rows).reshape(-1).view(np.uint8)
        by_frame = data.reshape(-1, self._outer, self._frames, self._inner).swapaxes(1, 2)
        return np.ascontiguousarray(by_frame)

    def _pack(self, row: Any, known: Sequence[_Stack]) -> _Stack:
        for stack in known:
            if stack.raw.startswith(row):  # which compares without a copy
                return stack
        raw, size = row.tobytes(), self._frame_bytes
        for stack in known:
            if raw.startswith(memoryview(stack.raw)[size:]):  # it has moved on by one frame
                return _Stack(raw, (*stack.packed[1:], self._shrink(raw[-size:])))
        packed: list[bytes] = []
        for start in range(0, len(raw), size):
            frame = raw[start : start + size]
            is_padding = start > 0 and raw.startswith(frame, start - size)
            packed.append(packed[-1] if is_padding else self._shrink(frame))
        return _Stack(raw, tuple(packed))

    def _shrink(self, frame: bytes) -> bytes:
        """One that does not shrink is stored as it is, which readers see from its size."""
        small = self._compress(frame, store_size=False)
        return small if len(small) < len(frame) else frame


def _frames_of(stacks: list[_Stack]) -> tuple[bytes, ...]:
    return tuple(frame for stack in stacks for frame in stack.packed)


class Unpacker:
    """`_core.Unpacker` declares this."""

    def __init__(self, layout: Layout) -> None:
        self._leaves, self._compressed = layout.schema.leaves, layout.compressed

    @cached_property
    def decompress(self) -> Callable[..., bytes]:
        function: Callable[..., bytes] = lz4().decompress
        return function

    def column(
        self, number: int, data: NDArray[np.uint8], offsets: Ids, lead: tuple[int, ...]
    ) -> Any:
        leaf = self._leaves[number]
        assert isinstance(leaf, VaryingLeaf)
        try:
            if number in self._compressed:
                rows = [self._expanded(value) for value in ragged.RaggedArray(data, offsets)]
                whole = ragged.from_rows(rows, data[:0])
                data, offsets = whole.values, whole.offsets
            return leaf.column(data, offsets, lead)
        except ValueError as error:
            raise FormatError(
                f"the segment is damaged: a value of {leaf.path!r} cannot be read ({error})"
            ) from None

    def _expanded(self, value: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if int.from_bytes(value[:4].tobytes(), "little") > _GREATEST_RATIO * len(value):
            raise ValueError("its size is impossible")
        decompress = self.decompress
        try:
            return np.frombuffer(decompress(value), np.uint8) if len(value) else value
        except lz4().LZ4BlockError as error:
            raise ValueError(error) from None
