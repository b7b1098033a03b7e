"""One thread's mailbox, and its calls."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

from shmreplay import _core
from shmreplay._base import interrupts, waiting
from shmreplay._base.handle import Handle
from shmreplay._base.tree import Batch
from shmreplay._base.waiting import Deadline
from shmreplay._channel.seats import SERVER_LOCKS, TAKEN, Seats, server_of, state_of
from shmreplay._shm.descriptors import Seat
from shmreplay.errors import ClosedError, InputError, WorkerError

_OWNER_SECONDS = 0.01  # between two questions to the kernel about the creator
#: Most replies come within one sleep in the core. Without futexes, that sleep would be wasted.
_FIRST_SLEEP = waiting.LONGEST_NAP if _core.HAS_FUTEXES else 0.0


class Client(Handle):
    _number = -1
    _lock: Seat | None = None

    def __init__(self, seats: Seats, max_rows: int) -> None:
        self._seats, self._mailboxes, self._segment = seats, seats.mailboxes, seats.segment
        self._max_rows, self._check_owner_at = max_rows, 0.0

    def take_mailbox(self) -> None:
        lock = self._lock = self._segment.seat()
        self._number = self._seats.add_client(lock)

    def has_mailbox(self) -> bool:
        """False in a forked child, which needs one of its own."""
        return self._number >= 0 and self._lock is not None and self._lock.fd >= 0

    def call(self, rows: Any, timeout: float | None) -> Batch:
        now = time.monotonic()
        if now >= self._check_owner_at or self._segment.is_removed():
            self._segment.check_owner()
            self._check_owner_at = now + _OWNER_SECONDS
        deadline = None if timeout is None else Deadline(timeout)
        try:
            posted = self._mailboxes.post(self._number, rows) or self._convert_and_post(rows)
            if posted is None:
                return self._seats.reply.no_rows()
            sleep = _FIRST_SLEEP if timeout is None else min(_FIRST_SLEEP, timeout)
            answer = self._mailboxes.collect(self._number, posted, sleep)
            if isinstance(answer, int):
                answer = self._wait(posted, deadline)
        except BaseException:
            self._mailboxes.withdraw(self._number)  # so that no server works for nobody
            raise
        if isinstance(answer, str):
            raise WorkerError(answer)
        return answer

    def _convert_and_post(self, rows: Any) -> tuple[int, int] | None:
        """None if there are no rows."""
        converted, count = self._seats.request.convert(rows)
        if count > self._max_rows:
            raise InputError(
                f"a call has {self._max_rows:,} rows at most, and this one has {count:,}. Create "
                "the Channel with more max_rows"
            )
        return self._mailboxes.post(self._number, converted)

    def _wait(self, posted: tuple[int, int], deadline: Deadline | None) -> Batch | str:
        answers: list[Batch | str] = []

        def is_answered() -> bool:
            waiting.rest_if_paused()  # first, so that a reply is not missed for a long pause
            answer = self._mailboxes.collect(self._number, posted, 0.0)
            if not isinstance(answer, int):
                answers.append(answer)
                return True
            self._segment.check_owner()
            lock = SERVER_LOCKS[server_of(answer)]
            if state_of(answer) == TAKEN and not self._segment.is_locked(lock):
                self._mailboxes.post_again(self._number, answer)
            return False

        def why() -> str:
            if self._seats.living_servers():
                return "a reply from the channel's server"
            return "a reply, but the channel has no server: start one with serve()"

        waiting.wait(is_answered, why, deadline, self._seats.answered(self._number))
        return answers[0]

    def close(self) -> None:
        def leave(lock: Seat) -> None:
            lock.release()
            if self._number >= 0:
                with contextlib.suppress(ClosedError):
                    self._seats.note_absent(self._number)

        if (lock := self._lock) and lock.is_ours:
            interrupts.complete(lambda: leave(lock))

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing():
            self.close()
