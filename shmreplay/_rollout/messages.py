"""Messages between a pool and a worker. Neither end ever waits for the other."""

from __future__ import annotations

import collections
import contextlib
import itertools
import operator
import os
import pickle
import socket
import struct
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from gymnasium.vector.utils import CloudpickleWrapper

from shmreplay._base import interrupts
from shmreplay._base.files import storage_errors
from shmreplay._os import system
from shmreplay._rollout.control import RECEIVED, ControlFile

STARTED, FAILURE = b"s", b"f"
READY = b"r"  # its data is pickled: how many envs or agents there are, and why it cannot do a run
EPISODES = b"e"  # for each: its last id as int64, then the length and the return as float64
DETAILED = b"d"  # one episode, pickled: the same bytes, its info and its agent
MOST_REPORTS = 1_000_000
_BACKLOG_BYTES = 1 << 16
_FRAME = struct.Struct("<cQ")  # kind, size


def pack(value: Any) -> bytes:
    """Functions and classes from a script or notebook go by value, globals included."""
    return pickle.dumps(CloudpickleWrapper(value))


def unpack(data: bytes) -> Any:
    return pickle.loads(data).fn


class _End:
    def __init__(self, control: ControlFile, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.control, self.connection, self._lock = control, connection, threading.Lock()

    def ring(self) -> None:
        """Wake the other end."""
        with contextlib.suppress(OSError):  # it has been rung often enough, or is gone
            system.wake(self.connection)

    def answer(self) -> bool:
        """Take the wake-ups that have come. False if the other end has hung up."""
        try:
            return bool(self.connection.recv(4096))
        except OSError as error:
            return isinstance(error, BlockingIOError)


class Outbox(_End):
    """The worker's end. What the pipe cannot take waits here, and the oldest is dropped first."""

    def __init__(self, control: ControlFile, connection: socket.socket) -> None:
        super().__init__(control, connection)
        self._waiting: collections.deque[bytes] = collections.deque(maxlen=MOST_REPORTS)
        self._unsent = b""

    def send(self, kind: bytes, data: bytes = b"") -> None:
        message = _FRAME.pack(kind, len(data)) + data
        if self._unsent:
            with self._lock:
                if self._unsent:
                    return self._waiting.append(message)
        # With nothing unsent, `push` writes nothing, so this needs no lock.
        if (size := self.control.write(message)) < len(message):
            self._unsent = message[size:]
        if kind != EPISODES and kind != DETAILED:
            self.ring()

    def push(self) -> bool:
        """Send what there is room for. True if nothing is left."""
        with self._lock:
            while self._unsent and (size := self.control.write(self._unsent)):
                if size < len(self._unsent):
                    self._unsent = self._unsent[size:]
                else:
                    count = min(len(self._waiting), 4096)
                    self._unsent = b"".join([self._waiting.popleft() for _ in range(count)])
            if self._unsent:
                self.ring()
            return not self._unsent


class Inbox(_End):
    """The pool's end."""

    def __init__(self, control: ControlFile, connection: socket.socket) -> None:
        super().__init__(control, connection)
        self._received, self._unfinished = 0, b""  # bytes in all, and those of the last message

    def receive(
        self, decode: Callable[[bytes, bytes], list[Any]], into: collections.deque[Any]
    ) -> None:
        """Decode each message that has arrived whole, and append the results.

        After Ctrl-C the same messages are decoded again, so `decode` must not mind that.
        """
        with self._lock:
            arrived = self.control.read(self._received)
            if not arrived:
                return
            whole, unfinished = _split(self._unfinished + arrived)
            results = iter([result for message in whole for result in decode(*message)])
            received = self._received + len(arrived)

            def commit() -> None:
                self._received, self._unfinished = received, unfinished
                into.extend(results)
                self.control.store(RECEIVED, received)
                if len(arrived) > _BACKLOG_BYTES:  # more may be waiting for room
                    self.ring()
                    self.control.for_worker.notify()

            interrupts.complete(commit)

    def close(self) -> None:
        with self._lock:  # so that no other thread rings a descriptor that has been reused
            self.connection.close()

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)


def _split(data: bytes) -> tuple[list[tuple[bytes, bytes]], bytes]:
    """Each whole message's kind and data, and the rest. A run of EPISODES becomes one message."""
    frames, start = [], 0
    while len(data) - start >= _FRAME.size:
        kind, size = _FRAME.unpack_from(data, start)
        stop = start + _FRAME.size + size
        if stop > len(data):
            break
        frames.append((kind, data[stop - size : stop]))
        start = stop
    whole = []
    for kind, run in itertools.groupby(frames, operator.itemgetter(0)):
        if kind == EPISODES:
            whole.append((kind, b"".join(part for _, part in run)))
        else:
            whole.extend(run)
    return whole, data[start:]


class Parcel:
    """Bytes that a new process gets as an open file.

    As an argument they would go through a pipe, and starting the process would wait for ever if it
    died before it had read them.
    """

    def __init__(self, data: bytes) -> None:
        with storage_errors("write the factories to a temporary file"):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the pool
            self._file.write(data)
            self._file.flush()

    def close(self) -> None:
        self._file.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_parcel, (system.for_child(self._file.fileno()),)


def _open_parcel(handle: Any) -> bytes:
    fd, parts = handle.detach(), list[bytes]()
    while part := system.read_at(fd, 1 << 26, sum(map(len, parts))):  # all workers share the offset
        parts.append(part)
    os.close(fd)
    return b"".join(parts)
