"""The checkpoint file, as docs/formats.md describes it."""

from __future__ import annotations

import json
import os
import struct
import zlib
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _core
from .._layout import Layout
from .._segment import MAX_DESCRIPTION, described_by
from ..errors import FormatError

MAGIC = b"SHMRCKPT"
VERSION = 1
ENTRY = np.dtype([("id", "<i8"), ("mass", "<f4"), ("back", "<u4"), ("kind", "u1")])
_PREFIX = struct.Struct("<8sII")  # magic, version, length of the JSON
_TRAILER = struct.Struct("<9qd")
_CRC = struct.Struct("<I")
_CHUNK_BYTES = 1 << 19  # small enough to stay in the cache between checksum and copy


class Trailer(NamedTuple):
    records: int
    origin: int
    head: int
    added: int
    inserted: int
    charged: int
    sampled: int
    updated: int
    dropped: int
    largest_mass: float


class Packing:
    """A record in the file: frame distances, if any, then each stored leaf with no padding."""

    def __init__(self, layout: Layout) -> None:
        self.distances = 2 * (layout.frame_stack or 0)
        self.size = 4 * self.distances
        pieces = [[_core.ROW_HEADER, 0, self.size]]
        for leaf, field in zip(layout.schema.leaves, layout.fields, strict=True):
            if field.outer and field.late:  # obs and next_obs share the record's one frame
                continue
            size = field.outer * field.inner or leaf.nbytes
            if pieces[-1][0] + pieces[-1][2] == field.offset:
                pieces[-1][2] += size
            else:
                pieces.append([field.offset, self.size, size])
            self.size += size
        self.pieces = np.array([piece for piece in pieces if piece[2]], np.int64)

    def new_chunk(self, records: int) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        return np.empty(records, ENTRY), np.empty((records, self.size), np.uint8)


class CheckpointWriter:
    def __init__(self, file: BinaryIO, layout: Layout) -> None:
        self._file, self._blocks = file, 0
        self.packing = Packing(layout)
        self.chunk_records = max(1, _CHUNK_BYTES // (self.packing.size + ENTRY.itemsize))
        text = json.dumps({"buffer": layout.describe(), "chunk": self.chunk_records}).encode()
        self._block(_PREFIX.pack(MAGIC, VERSION, len(text)) + text)

    def _block(self, data: Any) -> None:
        self._file.write(data)
        self._file.write(_CRC.pack(zlib.crc32(data, self._blocks)))
        self._blocks += 1

    def chunk(self, entries: NDArray[Any], records: NDArray[np.uint8]) -> None:
        self._block(entries.view(np.uint8))
        self._block(records)

    def finish(self, trailer: Trailer) -> None:
        self._blocks = 0
        self._block(_TRAILER.pack(*trailer))


class CheckpointReader:
    """Checks all sizes on opening, and each block as it is read. Threads may share it."""

    def __init__(self, fd: int, path: str) -> None:
        self._fd, self._path = fd, path
        size, prefix = os.fstat(fd).st_size, os.pread(fd, _PREFIX.size, 0)
        if len(prefix) < _PREFIX.size or not prefix.startswith(MAGIC):
            raise FormatError(f"{path} is not a shmreplay checkpoint")
        _, version, length = _PREFIX.unpack(prefix)
        if version != VERSION:
            raise FormatError(
                f"{path} has checkpoint format {version}; this shmreplay reads format {VERSION}. "
                "Upgrade shmreplay"
            )
        self._start = _PREFIX.size + length + _CRC.size
        end = size - _TRAILER.size - _CRC.size
        if length > MAX_DESCRIPTION or self._start > end:
            raise self.damaged("it is truncated")
        header, trailer = bytearray(_PREFIX.size + length), bytearray(_TRAILER.size)
        self._block(header, 0, 0)
        self._block(trailer, end, 0)
        self.trailer = Trailer(*_TRAILER.unpack(trailer))
        with described_by(path):
            description = json.loads(header[_PREFIX.size :])
            self.layout = Layout.from_description(description["buffer"])
            self.chunk_records = _checks.integer("chunk", description["chunk"])
        self.packing = Packing(self.layout)
        records, origin, head, *counters, largest = self.trailer
        self.chunk_count = -(-records // self.chunk_records)
        self._record_size = self.packing.size + ENTRY.itemsize
        sane = (
            0 <= records <= self.layout.capacity
            and 0 <= origin <= head <= _core.MAX_ID // 2
            and all(abs(counter) < 2**62 for counter in counters)
            and 0 <= largest <= 2e28
        )
        if not sane or end - self._start != records * self._record_size + 8 * self.chunk_count:
            raise self.damaged("its sizes do not add up")

    def damaged(self, how: str) -> FormatError:
        return FormatError(f"the checkpoint {self._path} is damaged: {how}")

    def _block(self, into: Any, offset: int, number: int) -> None:
        checksum = bytearray(_CRC.size)
        read = os.preadv(self._fd, [into, checksum], offset)
        if read != len(into) + _CRC.size or _CRC.pack(zlib.crc32(into, number)) != checksum:
            raise self.damaged(f"it is truncated, or fails its checksum after byte {offset:,}")

    def read(self, chunk: int, entries: NDArray[Any], records: NDArray[np.uint8] | None) -> int:
        """Read a chunk into the front of the arrays, and return its number of records."""
        count = min(self.chunk_records, self.trailer.records - chunk * self.chunk_records)
        offset = self._start + chunk * (self.chunk_records * self._record_size + 2 * _CRC.size)
        entries = entries[:count]
        self._block(entries.view(np.uint8), offset, 1 + 2 * chunk)
        ids, masses = entries["id"], entries["mass"]
        in_range = self.trailer.origin <= ids.min() and ids.max() < self.trailer.head
        if not (in_range and masses.min() >= 0 and masses.max() <= 2e28):
            raise self.damaged("it holds impossible ids or priorities")
        if records is not None:
            offset += entries.nbytes + _CRC.size
            self._block(records[:count].reshape(-1), offset, 2 + 2 * chunk)
        return count
