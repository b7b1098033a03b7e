"""A checkpoint inside a pickle, which passes through a temporary file and never through memory."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

from shmreplay._base.files import storage_errors

_PIECE = 1 << 14  # an unpickler holds a thousand at once
_PIECE_AS_TEXT = 1 << 10  # the oldest protocols write numbers in decimal, and limit their digits


class Spool:
    """A temporary file at `path` that pickles as a list of its pieces. Saved files name this class.

    Each piece is one large integer, because pickle keeps every bytes object until it has finished.
    """

    def __init__(self) -> None:
        with storage_errors(f"create a file in {tempfile.gettempdir()}"):
            directory = tempfile.TemporaryDirectory(prefix="shmreplay-")
        self.path = os.path.join(directory.name, "checkpoint")
        self.remove = weakref.finalize(self, directory.cleanup)

    def write(self, pieces: Iterable[bytes]) -> None:
        doing = f"write {self.path} (TMPDIR chooses the folder)"
        with storage_errors(doing), open(self.path, "ab") as file:
            file.writelines(pieces)

    def extend(self, numbers: Iterable[int]) -> None:
        self.write(n.to_bytes(n.bit_length() // 8 + 1, "little")[:-1] for n in numbers)

    def append(self, number: int) -> None:
        self.extend([number])

    def _numbers(self, size: int) -> Iterator[int]:
        with open(self.path, "rb") as file:
            while piece := file.read(size):
                yield int.from_bytes(piece + b"\1", "little")  # the 1 keeps trailing zeros
        self.remove()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return Spool, (), None, self._numbers(_PIECE if int(protocol) >= 2 else _PIECE_AS_TEXT)
