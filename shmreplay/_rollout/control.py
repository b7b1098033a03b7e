"""The file that a pool shares with one worker: commands, messages, and the ids of a run.

The pool writes a command: PAUSED, FREE, or the number of a run. The worker looks at it before each
step, and while it waits inside an add. The worker sets BUSY and then checks the command again, and
the pool sets the command and then checks BUSY. So once the pool has commanded a pause and seen BUSY
clear, the worker adds no row. Each side wakes the other through an event. A socket beside the
file wakes the threads that carry messages, and takes the request to stop.
"""

from __future__ import annotations

import os
import tempfile
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._base import waiting
from shmreplay._base.convert import Ids
from shmreplay._base.files import storage_errors
from shmreplay._os import system
from shmreplay._shm.descriptors import Descriptor

PAUSED, FREE, STOPPING = 0, -1, -2

# The offsets of words. The pool writes the first three. BEGUN and DONE are numbers of runs, and
# SENT and RECEIVED count the bytes that have gone through the pipe.
COMMAND, STEPS, RECEIVED, BUSY, BEGUN, DONE, SENT = 0, 8, 128, 256, 264, 272, 280
_FOR_WORKER, _FOR_POOL = 384, 392  # events
_PIPE, _PIPE_BYTES = 512, 1 << 18
_IDS = _PIPE + _PIPE_BYTES


class ControlFile:
    def __init__(self, fd: int) -> None:
        self._file = Descriptor(fd)
        mapping = _core.Mapping(fd, _IDS, True)
        self.load, self.store, self._pipe = mapping.load, mapping.store, memoryview(mapping)[_PIPE:]
        self.for_worker = waiting.Event(mapping, _FOR_WORKER)
        self.for_pool = waiting.Event(mapping, _FOR_POOL)
        self._sent = self._room = 0  # the worker's count, and what it can write without a look
        #: For a look at the command that costs next to nothing.
        self.current = memoryview(mapping)[COMMAND : COMMAND + 8].cast("q")

    @classmethod
    def create(cls) -> ControlFile:
        with storage_errors("write a worker's temporary file"), tempfile.TemporaryFile() as file:
            file.write(bytes(_IDS))
            file.flush()
            return cls(os.dup(file.fileno()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (system.for_child(self._file.fd),)

    def write(self, data: bytes) -> int:
        """Put as many of the bytes into the pipe as there is room for in one piece."""
        sent, size = self._sent, len(data)
        at = sent % _PIPE_BYTES
        if size > self._room:
            self._room = min(_PIPE_BYTES - at, _PIPE_BYTES - sent + self.load(RECEIVED))
            size = len(data := data[: self._room])
        self._pipe[at : at + size] = data
        self._sent, self._room = sent + size, self._room - size
        self.store(SENT, sent + size)
        return size

    def read(self, received: int) -> bytes:
        """What follows the first so many bytes. Storing RECEIVED then makes room."""
        at = received % _PIPE_BYTES
        end = at + self.load(SENT) - received
        return bytes(self._pipe[at:end]) + self._pipe[: max(0, end - _PIPE_BYTES)]

    def begin_run(self, run: int, lanes: int) -> Ids:
        """The array for its ids, which outlasts the worker."""
        shape = lanes, self.load(STEPS)
        with storage_errors("write a run's ids"), open(self._file.fd, "r+b", closefd=False) as file:
            file.seek(_IDS)
            file.write(np.full(shape, -1, np.int64).data)
        mapping: Any = _core.Mapping(self._file.fd, _IDS + 8 * lanes * shape[1], True)
        self.store(BEGUN, run)
        return np.frombuffer(mapping, np.int64, offset=_IDS).reshape(shape)

    def ids_of(self, run: int, lanes: int, steps: int) -> Ids:
        ids = np.full((lanes, steps), -1, np.int64)
        if self.load(BEGUN) == run:
            system.read_into(self._file.fd, [ids.data.cast("B")], _IDS)
        return ids


def _receive(handle: Any) -> ControlFile:
    return ControlFile(handle.detach())
