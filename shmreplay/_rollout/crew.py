"""A pool's worker processes, and the thread that minds them."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import multiprocess
import multiprocess.connection
import multiprocess.resource_tracker

from shmreplay._rollout import mail, worker
from shmreplay._rollout.desk import ORDER, STEPS, Desk
from shmreplay._rollout.reports import Reports
from shmreplay.errors import WorkerError

_THREAD_SETTINGS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMEXPR_NUM", "VECLIB_MAXIMUM")
_GUARD_HINT = (
    ". It failed while importing the main script, which must start the pool only under "
    '`if __name__ == "__main__":`'
)
_starting = threading.Lock()


@dataclass
class Life:
    """One process. A replacement is a new life, with a new desk."""

    process: Any
    inbox: mail.Inbox
    started: bool = False  # whether it has got as far as our own code
    over: bool = False

    def order(self, order: int) -> None:
        self.inbox.desk.store(ORDER, order)
        self.inbox.ring()


class Crew:
    def __init__(
        self,
        payload: bytes,
        count: int,
        seed: int,
        threads: int | None,
        max_restarts: int,
        reports: Reports,
        order: int,
    ) -> None:
        self._payload, self._seed, self._threads = mail.Parcel(payload), seed, threads
        self._max_restarts, self._reports, self.standing = max_restarts, reports, order
        self.restarts, self.running = [0] * count, dict[int, Life]()
        #: For each worker that has been ready: its envs or agents, and why it cannot do a run.
        self.lanes: dict[int, tuple[int, str]] = {}
        self.failure: BaseException | None = None
        self.stopping, self.finished, self.bell = (threading.Event() for _ in range(3))
        self._ordering = threading.Lock()
        try:
            for index in range(count):
                self._start(index)
        except BaseException:
            self.stopping.set()
            self._mind()
            raise
        threading.Thread(target=self._mind, name="shmreplay-pool", daemon=True).start()

    def order(self, order: int, steps: int = 0) -> dict[int, Life]:
        """Returns those who got it. Replacements get it too, unless it is a run of `steps`."""
        with self._ordering:
            self.standing = self.standing if steps else order
            for life in self.running.values():
                if steps:
                    life.inbox.desk.store(STEPS, steps)
                life.order(order)
            return self.running.copy()

    def receive(self) -> None:
        for index, life in self.running.copy().items():
            life.inbox.receive(functools.partial(self._take, index, life))

    def _take(self, index: int, life: Life, kind: bytes, data: bytes) -> None:
        try:
            if kind == mail.STARTED:
                life.started = True
            elif kind == mail.READY:
                self.lanes[index] = mail.unpack(data)
            elif kind == mail.FAILURE:
                self._fail(_rebuild(index, *mail.unpack(data)))
            else:
                self._reports.add(index, kind, data)
        except Exception as error:  # such as an info that cannot be unpickled here
            self._fail(error)

    def _start(self, index: int) -> None:
        context, desk = multiprocess.get_context("spawn"), Desk.create()
        ours, theirs = socket.socketpair()
        # Sub-environment i gets its worker's seed + i, so workers' seeds are far apart.
        serial = self.restarts[index] * len(self.restarts) + index
        seed = (self._seed * 0x9E3779B1 + serial * 65537) % (2**31 - 2**16)
        arguments = self._payload, index, seed, desk, theirs, os.getpid()
        process = context.Process(target=worker.main, args=arguments, name=f"rollout-{index}")
        with theirs, _worker_environment(self._threads):
            process.start()
            with self._ordering:
                self.running[index] = life = Life(process, mail.Inbox(desk, ours))
                life.order(self.standing)

    def _mind(self) -> None:
        deadline = None
        try:
            while self.running:
                if self.stopping.is_set() and deadline is None:
                    deadline = time.monotonic() + worker.KILL_AFTER_SECONDS
                    for life in self.running.values():
                        life.inbox.ask_to_stop()
                inboxes = {life.inbox.connection: life.inbox for life in self.running.values()}
                woken = multiprocess.connection.wait(list(inboxes), 0.05)
                if False in [inboxes[connection].answer() for connection in woken]:
                    time.sleep(0.005)  # one has hung up, and is about to end
                for life in self.running.values():
                    if deadline and time.monotonic() > deadline:
                        life.process.kill()
                dead = [
                    index for index, life in self.running.items() if not life.process.is_alive()
                ]
                self.receive()  # after that, so that their last words are read
                for index in dead:
                    self._replace(index)
                self.bell.set()
        finally:
            self._payload.close()
            self.finished.set()

    def _replace(self, index: int) -> None:
        life = self.running[index]
        code = life.process.exitcode
        if not self.stopping.is_set() and sum(self.restarts) >= self._max_restarts:
            self._fail(
                WorkerError(
                    f"worker {index} died with exit code {code}, and the pool has used its "
                    f"max_restarts={self._max_restarts}"
                    + _GUARD_HINT
                    * (not life.started and code > 0)
                )
            )
        if not self.stopping.is_set():
            try:
                self.restarts[index] += 1
                self._start(index)
            except Exception as error:
                self._fail(error)
        with self._ordering:
            if self.running[index] is life:
                del self.running[index]
        life.inbox.close()
        life.over = True

    def _fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.stopping.set()


def _rebuild(index: int, text: str, pickled: bytes) -> BaseException:
    """The worker's own exception, caused by its traceback; or the traceback alone."""
    remote = WorkerError(f"worker {index} failed:\n\n{text}")
    with contextlib.suppress(Exception):
        if isinstance(error := mail.unpack(pickled), Exception):
            error.__cause__ = remote
            return error
    return remote


@contextlib.contextmanager
def _worker_environment(threads: int | None) -> Iterator[None]:
    """BLAS reads its thread count while it loads, and Ctrl-C must not hit a half-started child."""
    names = [f"{prefix}_THREADS" for prefix in _THREAD_SETTINGS] if threads else []
    multiprocess.resource_tracker.ensure_running()  # starting it later would unblock SIGINT
    with _starting:
        before = {name: os.environ[name] for name in names if name in os.environ}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            os.environ.update(dict.fromkeys(names, str(threads)))
            yield
        finally:
            for name in names:
                os.environ.pop(name, None)
            os.environ.update(before)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
