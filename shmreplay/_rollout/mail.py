"""Messages between a pool and a worker. Neither end ever waits for the other."""

from __future__ import annotations

import collections
import contextlib
import os
import select
import socket
import struct
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import multiprocess.reduction

from shmreplay._base.files import storage_errors

STARTED, FAILURE = b"s", b"f"
EPISODE = b"e"  # its data is float64: the length, then each element of the return
MOST_REPORTS = 1_000_000
_FRAME = struct.Struct("<cQ")  # kind, size


class Outbox:
    """The worker's end. What the socket cannot take waits here, and the oldest is dropped first."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._connection, self._lock = connection, threading.Lock()
        self._waiting: collections.deque[bytes] = collections.deque(maxlen=MOST_REPORTS)
        self._unsent = b""

    def send(self, kind: bytes, data: bytes = b"") -> None:
        self._waiting.append(_FRAME.pack(kind, len(data)) + data)
        if not self._unsent:  # or else the socket was full, and `wait` goes on
            self._push()

    def _push(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # it is full, or the parent is gone
            while self._unsent or self._waiting:
                if not self._unsent:
                    count = min(len(self._waiting), 4096)
                    self._unsent = b"".join([self._waiting.popleft() for _ in range(count)])
                self._unsent = self._unsent[self._connection.send(self._unsent) :]

    def wait(self, seconds: float) -> bool:
        """Send what there is room for. True if the parent says to stop, or has closed its end."""
        poller = select.poll()
        poller.register(self._connection, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        events = poller.poll(1000 * seconds)
        self._push()
        return any(event & ~select.POLLOUT for _, event in events)

    def flush(self) -> None:
        """Wait until everything is sent, or the parent is gone."""
        self._connection.setblocking(True)
        self._push()


class Inbox:
    """The pool's end."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection, self._data = connection, bytearray()
        self.started = False  # whether the worker has got as far as our own code

    def receive(self) -> Iterator[tuple[bytes, bytes]]:
        """The kind and the data of each message that has arrived whole."""
        with contextlib.suppress(OSError):
            self._data += self.connection.recv(1 << 20)
        data, start = self._data, 0
        while len(data) - start >= _FRAME.size:
            kind, size = _FRAME.unpack_from(data, start)
            if (stop := start + _FRAME.size + size) > len(data):
                break
            self.started = True
            yield kind, bytes(data[stop - size : stop])
            start = stop
        del data[:start]

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)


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
        return _open_parcel, (multiprocess.reduction.DupFd(self._file.fileno()),)


def _open_parcel(handle: Any) -> bytes:
    fd, parts = handle.detach(), list[bytes]()
    while part := os.pread(fd, 1 << 26, sum(map(len, parts))):  # all workers share the offset
        parts.append(part)
    os.close(fd)
    return b"".join(parts)
