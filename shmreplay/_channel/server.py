"""The thread that answers a channel's calls."""

from __future__ import annotations

import os
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from shmreplay import _core
from shmreplay._base import interrupts, waiting
from shmreplay._base.handle import Handle
from shmreplay._base.tree import Batch
from shmreplay._channel.seats import Seats
from shmreplay.errors import ClosedError, WorkerError

Function = Callable[[Batch], Mapping[str, Any]]


class Server(Handle):
    """A thread that answers the calls of a `Channel`, until you close it.

    You get one from `Channel.serve`, and usually put it in a `with` statement.
    """

    def __init__(self, seats: Seats, function: Function) -> None:
        self._seats, self._function, self._pid = seats, function, os.getpid()
        self._stopping = waiting.Flag()
        self._failure: BaseException | None = None
        self._lock = seats.segment.seat()
        self._finished = threading.Event()  # an interrupted `join` takes a thread for ended
        self._thread = threading.Thread()

    def _start(self, most_rows: int, max_wait: float) -> None:
        seat = self._seats.add_server(self._lock)
        batcher = _core.Batcher(self._seats.mailboxes, seat, most_rows, max_wait)
        self._thread = threading.Thread(
            target=self._run, args=(batcher,), name="shmreplay-server", daemon=True
        )
        self._thread.start()

    def _run(self, batcher: _core.Batcher) -> None:
        waiting.cancellation.flag = self._stopping
        try:
            self._serve(batcher)
        except (ClosedError, waiting.Cancelled):
            pass
        except BaseException as error:
            self._failure = self._failure or error
        finally:
            self._lock.release()  # any call that it had taken goes to the next server
            self._finished.set()

    def _serve(self, batcher: _core.Batcher) -> None:
        check_at, some_may_be_gone = 0.0, False
        while not self._stopping.is_set:
            if (rows := batcher.take(waiting.LONGEST_NAP)) is not None:
                self._answer(batcher, rows)
            some_may_be_gone = some_may_be_gone or batcher.waited_in_vain
            if (now := time.monotonic()) >= check_at:
                self._seats.segment.check_owner()
                if some_may_be_gone:
                    self._seats.note_all_absent()
                check_at, some_may_be_gone = now + waiting.LONGEST_NAP, False

    def _answer(self, batcher: _core.Batcher, rows: Batch) -> None:
        try:
            reply = self._function(rows)
            if not batcher.reply(reply):
                batcher.reply(self._seats.reply.convert(reply, batcher.rows)[0])
        except waiting.Cancelled:
            raise
        except BaseException as error:
            self._failure = self._failure or error
            summary = "".join(traceback.format_exception_only(error)).strip()
            message = f"the channel's server failed: {summary}\n\n{traceback.format_exc()}"
            batcher.fail(message.encode(errors="replace").replace(b"\0", b""))

    def close(self) -> None:
        """Stop serving, once the batch that is under way has been answered.

        Calls that are waiting go on waiting, for another server.

        Raises:
            Exception: The first exception of the function, or an `InputError` for the first reply
                that did not fit. It is raised once.
        """
        self._close_with_parent()
        failure, self._failure = self._failure, None
        if failure and self._pid == os.getpid():
            raise failure

    def _close_with_parent(self) -> None:
        def stop() -> None:
            self._stopping.is_set = True
            if self._thread.ident is None:
                self._lock.release()

        if self._pid == os.getpid():
            interrupts.complete(stop)
            if self._thread.ident not in (None, threading.get_ident()):
                self._finished.wait()

    def __exit__(self, *exception: object) -> None:
        if exception[1] is None or isinstance(exception[1], WorkerError):
            self.close()
        else:  # the block's own exception matters more
            self._close_with_parent()

    def __repr__(self) -> str:
        return f"<Server of {self._seats.segment.name}>"
