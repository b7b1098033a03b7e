"""The Channel class."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any

from shmreplay import _core
from shmreplay._base import checks, interrupts, limits
from shmreplay._base.aliases import Fields
from shmreplay._base.files import Path, described_by
from shmreplay._base.handle import Children, Handle
from shmreplay._base.tree import Batch
from shmreplay._channel import forms
from shmreplay._channel.client import Client
from shmreplay._channel.seats import Seats
from shmreplay._channel.server import Server
from shmreplay._shm.segment import CHANNEL, Segment
from shmreplay.errors import InputError

_LONGEST_WAIT = 3600  # seconds


class _ThreadsClient(threading.local):
    """A thread that ends drops its client, which frees the mailbox."""

    client: Client | None = None


class Channel(Handle):
    """Lets many processes call one function, which gets their rows in batches.

    This is how all workers share one network on a GPU. Each worker sends its observations with
    `call`, and `serve` runs the network on the calls that are waiting. To share the channel, pass
    this object to another process, or give its `name` to `attach`.

    Args:
        request: The fields of a row that a client sends: a dict from names to Gymnasium spaces or
            dtypes, which may be nested. Each field has a fixed size.
        reply: The fields of a row that comes back, in the same form.
        max_rows: How many rows one call may have.
        max_clients: How many threads, in all processes, may have called and still be there.
        name: The name by which other programs can `attach`. By default a random one.
        directory: Put the segment in a file in this directory instead of `/dev/shm`, which may be
            too small.
        keep: Leave the segment in place until `unlink`, even if this handle closes.

    Raises:
        InputError: A field varies in size, or an option is invalid.
        NoSpaceError: There is not enough room for the segment.
        NameInUseError: A segment of that name exists already.

    Examples:
        >>> import numpy as np
        >>> import shmreplay as sr
        >>> with sr.Channel({"x": np.int64}, {"square": np.int64}, max_rows=4) as channel:
        ...     with channel.serve(lambda rows: {"square": rows["x"] ** 2}):  # in the learner
        ...         print(channel.call({"x": [1, 2, 3]}))  # in a worker
        {'square': array([1, 4, 9])}
    """

    def __init__(
        self,
        request: Fields,
        reply: Fields,
        *,
        max_rows: int = 1,
        max_clients: int = 64,
        name: str | None = None,
        directory: Path | None = None,
        keep: bool = False,
    ) -> None:
        description = {
            "request": forms.describe("request", request),
            "reply": forms.describe("reply", reply),
            "max_rows": checks.integer("max_rows", max_rows, 1, limits.MAX_CALL_ROWS),
            "max_clients": checks.integer("max_clients", max_clients, 1, limits.MAX_CLIENTS),
        }
        mailboxes = self._read(description)
        with Segment.create(
            CHANNEL,
            description,
            mailboxes.sizes()[-1],
            name=name,
            directory=directory,
            keep=checks.flag("keep", keep),
            remedies=", or lower max_clients or max_rows",
        ) as segment:
            self._open(segment, mailboxes)

    @classmethod
    def attach(cls, name: str, *, directory: Path | None = None, readonly: bool = False) -> Channel:
        """Open an existing channel by its name, from any program of the same user.

        Args:
            name: The `name` property of the handle that created the segment.
            directory: The `directory` that the segment was created with, if any.
            readonly: Open a handle that can neither call nor serve, which suits a monitor.

        Returns:
            A new handle. Closing it leaves the segment in place.

        Raises:
            NotFoundError: There is no such segment.
            FormatError: The segment belongs to another class, is damaged, or has a newer format.
        """
        writable = not checks.flag("readonly", readonly)
        segment, self = (
            Segment.attach(CHANNEL, name, directory, writable=writable),
            cls.__new__(cls),
        )
        with described_by(segment.path):
            self._open(segment, self._read(segment.description))
        return self

    def _read(self, description: dict[str, Any]) -> _core.Mailboxes:
        self._request = forms.Form("request", description["request"])
        self._reply = forms.Form("reply", description["reply"])
        self._max_rows = checks.integer(
            "max_rows", description["max_rows"], 1, limits.MAX_CALL_ROWS
        )
        self._max_clients = checks.integer("max_clients", description["max_clients"])
        return _core.Mailboxes(
            self._max_clients, self._max_rows, self._request.for_core(), self._reply.for_core()
        )

    def _open(self, segment: Segment, mailboxes: _core.Mailboxes) -> None:
        self._segment, self._children, self._thread = segment, Children(), _ThreadsClient()
        self._seats = Seats(segment, mailboxes, self._max_clients, self._request, self._reply)

    @property
    def name(self) -> str:
        """The segment's name, which another program passes to `attach`."""
        return self._segment.name

    @property
    def nbytes(self) -> int:
        """The size of the whole segment, in bytes."""
        return self._segment.header.size

    @property
    def max_rows(self) -> int:
        """How many rows one call may have."""
        return self._max_rows

    @property
    def max_clients(self) -> int:
        """How many threads may be clients at once."""
        return self._max_clients

    def call(self, rows: Mapping[str, Any], timeout: float | None = None) -> Batch:
        """Send rows to the server, and wait for its reply to exactly these rows.

        If there is no server, the call waits for one. A pool's worker that waits here counts as
        paused.

        Args:
            rows: A value for each field of the request. Each has a leading axis, with one entry
                for each row.
            timeout: How many seconds to wait. By default there is no limit.

        Returns:
            A dict with an array for each field of the reply, with one entry for each row.

        Raises:
            InputError: A value does not fit its field, or there are more than `max_rows` rows.
            WorkerError: The server's function raised an exception, or its reply did not fit.
            WaitTimeoutError: The `timeout` ran out. The call is withdrawn.
            NoSlotError: The channel has `max_clients` other clients.
            ClosedError: This handle is closed, or the creator has closed its handle or died.
        """
        if timeout is not None:
            timeout = checks.seconds(timeout)
        client = self._thread.client
        if client is None or not client.has_mailbox():
            client = self._new_client()
        return client.call(rows, timeout)

    def _new_client(self) -> Client:
        self._require_writable("call")
        if self._thread.client:  # Ctrl-C may have come just after it took a lock
            self._thread.client.close()
        client = self._children.open(lambda: Client(self._seats, self._max_rows))
        self._thread.client = client
        client.take_mailbox()
        return client

    def serve(
        self,
        function: Callable[[Batch], Mapping[str, Any]],
        *,
        batch_rows: int | None = None,
        max_wait: float = 0.0,
    ) -> Server:
        """Start a thread that answers calls. Up to 4 servers, in any processes, share the calls.

        If the function raises, or its reply does not fit, the callers in that batch get a
        `WorkerError`, and serving goes on. If a server is killed, its calls go to the next, so the
        function may see a request twice.

        Args:
            function: Takes the rows of the waiting calls, joined into one dict of arrays. It
                returns a value for each field of the reply, with as many rows. Tensors on any
                device will do.
            batch_rows: How many rows a batch has at most, which may not be below `max_rows`. By
                default there is no limit.
            max_wait: How many seconds a call may wait for others to join its batch. The batch
                starts at once if it is full, or if all clients are waiting.

        Returns:
            A context manager. Leaving it, or calling its `close`, stops the thread and raises the
            function's first exception.

        Raises:
            InputError: An option is invalid, or the handle is read-only.
            NoSlotError: The channel has 4 servers already.
        """
        if not callable(function):
            raise InputError(f"function: expected one that takes a batch, got {function!r}")
        most_rows = self._max_rows * self._max_clients
        if batch_rows is not None:
            most_rows = checks.integer("batch_rows", batch_rows, self._max_rows)
        max_wait = checks.number("max_wait", max_wait, _LONGEST_WAIT)
        self._require_writable("serve")
        self.check_owner()
        server = self._children.open(lambda: Server(self._seats, function))
        try:
            server._start(most_rows, max_wait)
            return server
        except BaseException:
            server._close_with_parent()
            raise

    def _require_writable(self, doing: str) -> None:
        if not self._segment.writable:
            raise InputError(f"this handle is read-only; attach without readonly=True to {doing}")

    def describe(self) -> dict[str, Any]:
        """Describe the settings and fields, in plain values that JSON can hold.

        Returns:
            A dict with `name`, `kind`, `format`, `nbytes`, `max_rows` and `max_clients`. Its
            `fields` lists the `path`, `dtype` and `shape` of each field.
        """
        return {
            "name": self.name,
            "kind": "Channel",
            "format": self._segment.header.version,
            "nbytes": self.nbytes,
            "max_rows": self._max_rows,
            "max_clients": self._max_clients,
            "fields": self._request.listed() + self._reply.listed(),
        }

    def stats(self) -> dict[str, Any]:
        """Read the counters that all processes share, for logging or monitoring.

        Returns:
            A dict with the `batches`, `calls` and `rows` that have been served, and how many were
            `failed_calls`. `servers` and `clients` say how many there are now, and `waiting` how
            many of the clients are in a call. `slots` has an entry for each server and client.
        """
        return self._seats.stats()

    def check_owner(self) -> None:
        """Raise if the creator is gone, so that a server's process can end when the learner does.

        Raises:
            ClosedError: The creator has closed its handle or died. For a segment made with
                `keep=True`, this is raised only after `unlink`.
        """
        self._segment.check_owner()

    def unlink(self) -> None:
        """Remove the segment's name now. This is how you delete a segment made with `keep=True`.

        Its servers stop, and calls raise `ClosedError`.

        Raises:
            InputError: The handle is read-only.
        """
        self._segment.unlink()

    def close(self) -> None:
        """Close this handle, with its servers and clients.

        Closing the creator's handle also removes the segment's name, unless it was created with
        `keep=True`. Calls in other processes then raise `ClosedError`.
        """

        def close_all() -> None:
            self._seats.mailboxes.close()  # first, so that no call goes on without its lock
            self._children.close()
            self._segment.close()

        interrupts.complete(close_all)

    def __reduce__(self) -> tuple[Any, ...]:
        self._segment.file  # noqa: B018 - raises if closed
        return _attach, (type(self), self.name, self._segment.directory, not self._segment.writable)

    def __repr__(self) -> str:
        return f"<Channel {self.name} max_rows={self._max_rows} max_clients={self._max_clients}>"


def _attach(kind: type[Channel], name: str, directory: str, readonly: bool) -> Channel:
    return kind.attach(name, directory=directory, readonly=readonly)
