"""Values on their way into the heap and out of it. Compression is LZ4's block format."""

from __future__ import annotations

from collections.abc import Callable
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


class _Frames:
    """Compresses a leaf of fixed shape, with its twin in next_obs if it has one.

    Most of a step's frames have just been seen, in this row, in the row before it, or in the same
    row of the last call. Finding them again is far quicker than compressing them.
    """

    def __init__(self, layout: Layout, numbers: list[int], compress: Callable[..., bytes]) -> None:
        self._leaves = {number: layout.schema.leaves[number] for number in numbers}
        frame = layout.placement["fields"][numbers[0]].get("frame")
        outer, inner = frame or (1, self._leaves[numbers[0]].nbytes)
        self._stack, self._compress = layout.stack if frame else 1, compress
        self._shape, self._size = (-1, outer, self._stack, inner), outer * inner
        self._last: list[tuple[list[bytes], list[bytes]]] = []  # each row's last stack, both ways

    def pack(self, values: list[Any], rows: int) -> None:
        stack, size, last = self._stack, self._size, self._last
        sides = [
            np.ascontiguousarray(
                leaf.convert(values[number], rows)
                .reshape(-1)
                .view(np.uint8)
                .reshape(self._shape)
                .swapaxes(1, 2)
            ).reshape(-1, stack, size)
            for number, leaf in self._leaves.items()
        ]
        remembers = len(sides) > 1 and sides[0].nbytes <= _MOST_REMEMBERED_BYTES
        packed: list[list[bytes]] = [[] for _ in sides]
        raw, small, self._last = list[bytes](), list[bytes](), []
        for row in range(len(sides[0])):
            if row < len(last):
                raw, small = raw + last[row][0], small + last[row][1]
            for side, into in zip(sides, packed, strict=True):
                for frame in map(np.ndarray.tobytes, side[row]):
                    small.append(small[raw.index(frame)] if frame in raw else self._shrink(frame))
                    raw.append(frame)
                into += small[-stack:]
            raw, small = raw[-stack:], small[-stack:]
            if remembers:
                self._last.append((raw[:], small[:]))
        for number, into in zip(self._leaves, packed, strict=True):
            values[number] = tuple(into)

    def _shrink(self, frame: bytes) -> bytes:
        """One that does not shrink is stored as it is, which readers see from its size."""
        small = self._compress(frame, store_size=False)
        return small if len(small) < len(frame) else frame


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
