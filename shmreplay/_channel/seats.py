"""A channel in its segment, and the seats of its clients and servers."""

from __future__ import annotations

import os
from typing import Any

from shmreplay import _core
from shmreplay._base import waiting
from shmreplay._channel.forms import Form
from shmreplay._shm.descriptors import Seat
from shmreplay._shm.segment import FIRST_LOCK, Segment
from shmreplay.errors import NoSlotError

SERVER_LOCKS = range(FIRST_LOCK, FIRST_LOCK + _core.SERVERS)
POSTED, TAKEN = 1, 2  # states of a call

# Offsets of words: see sr_channel_control, sr_server_counts and sr_mailbox in mailbox.h.
_POSTED_EVENT, _MAILBOXES_USED, _SERVERS, _SERVER_BYTES = 0, 128, 256, 128
_COUNTS = ("batches", "calls", "rows", "failed_calls")  # after a server's pid
_CALL, _ANSWERED_EVENT, _PRESENCE, _PID = 0, 8, 24, 32


def state_of(word: int) -> int:
    return word & 7


def server_of(word: int) -> int:
    return (word >> 3) % _core.SERVERS


class Seats:
    """A server waits for more calls unless all clients are waiting, so it must know who is there.

    A mailbox's `presence` tells it without a system call. Each new client raises that to an odd
    number. Whoever then finds the lock free swaps it for the next even one.
    """

    def __init__(
        self,
        segment: Segment,
        mailboxes: _core.Mailboxes,
        max_clients: int,
        request: Form,
        reply: Form,
    ) -> None:
        self.segment, self.mailboxes, self.request, self.reply = segment, mailboxes, request, reply
        self._client_locks = range(SERVER_LOCKS.stop, SERVER_LOCKS.stop + max_clients)
        self._first_mailbox, self._stride, _ = mailboxes.sizes()
        mailboxes.open(segment.mapping, segment.body)

    def _in_mailbox(self, client: int, offset: int) -> int:
        return self.segment.body + self._first_mailbox + client * self._stride + offset

    def _of_server(self, server: int) -> int:
        return self.segment.body + _SERVERS + server * _SERVER_BYTES

    def _used(self) -> range:
        used = self.segment.mapping.load(self.segment.body + _MAILBOXES_USED)
        return range(min(used, len(self._client_locks)))

    def answered(self, client: int) -> waiting.Event:
        return waiting.Event(self.segment.mapping, self._in_mailbox(client, _ANSWERED_EVENT))

    def add_client(self, lock: Seat) -> int:
        """Take a mailbox for as long as `lock` lasts, and return its number."""
        if not lock.take(self._client_locks):
            raise NoSlotError(
                f"{self.segment.name} has {len(self._client_locks)} clients already. Each thread "
                "that has called is one until it ends. Create the Channel with more max_clients"
            )
        client, mapping = self._client_locks.index(lock.number), self.segment.mapping
        used_at = self.segment.body + _MAILBOXES_USED
        while (used := mapping.load(used_at)) <= client:
            mapping.swap(used_at, used, client + 1)
        self.mailboxes.withdraw(client)  # a dead client's call
        mapping.store(self._in_mailbox(client, _PID), os.getpid())
        presence = self._in_mailbox(client, _PRESENCE)
        mapping.store(presence, (mapping.load(presence) % 2**62 + 2) | 1)
        return client

    def note_absent(self, client: int) -> None:
        """If the mailbox has no client any more, let the servers know."""
        mapping, offset = self.segment.mapping, self._in_mailbox(client, _PRESENCE)
        presence = mapping.load(offset)
        if presence & 1 and not self.segment.is_locked(self._client_locks[client]):
            mapping.swap(offset, presence, presence % 2**62 + 1)
            mapping.notify(self.segment.body + _POSTED_EVENT)

    def note_all_absent(self) -> None:
        for client in self._used():
            self.note_absent(client)

    def add_server(self, lock: Seat) -> int:
        if not lock.take(SERVER_LOCKS):
            raise NoSlotError(f"a channel has {len(SERVER_LOCKS)} servers at most")
        server = SERVER_LOCKS.index(lock.number)
        self.segment.mapping.store(self._of_server(server), os.getpid())
        return server

    def living_servers(self) -> list[int]:
        return [n for n, lock in enumerate(SERVER_LOCKS) if self.segment.is_locked(lock)]

    def stats(self) -> dict[str, Any]:
        load, totals = self.segment.mapping.load, dict.fromkeys(_COUNTS, 0)
        servers, living = [], self.living_servers()
        for server in range(len(SERVER_LOCKS)):
            at = self._of_server(server)
            counts = {name: load(at + 8 * n) for n, name in enumerate(_COUNTS, 1)}
            totals = {name: totals[name] + counts[name] for name in _COUNTS}
            if server in living:
                servers.append({"slot": server, "role": "server", "pid": load(at)} | counts)
        clients: list[dict[str, Any]] = [
            {
                "slot": client,
                "role": "client",
                "pid": load(self._in_mailbox(client, _PID)),
                "waiting": state_of(load(self._in_mailbox(client, _CALL))) in (POSTED, TAKEN),
            }
            for client in self._used()
            if self.segment.is_locked(self._client_locks[client])
        ]
        return totals | {
            "servers": len(servers),
            "clients": len(clients),
            "waiting": sum(client["waiting"] for client in clients),
            "slots": servers + clients,
        }
