"""RolloutPool: worker processes that step envs into a buffer, and the thread that minds them."""

from __future__ import annotations

import collections
import contextlib
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import multiprocess
import multiprocess.connection
import multiprocess.resource_tracker
import multiprocess.util
import numpy as np
from gymnasium.vector import AutoresetMode

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base import checks
from shmreplay._base.files import Path
from shmreplay._base.handle import Handle
from shmreplay._formats.recorder import Recorder
from shmreplay._replay import env_facts
from shmreplay._rollout import mail, worker
from shmreplay._rollout.factories import WorkerInfo, required_parameters
from shmreplay.errors import InputError, WorkerError

_THREAD_SETTINGS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMEXPR_NUM", "VECLIB_MAXIMUM")
_GUARD_HINT = (
    ". It failed while importing the main script, which must start the pool only under "
    '`if __name__ == "__main__":`'
)
_starting = threading.Lock()


class EpisodeReport(NamedTuple):
    worker: int
    total_reward: Any  # a float, or an array of the buffer's reward_shape
    length: int


class RolloutPool(Handle):
    """Starts exactly `workers` processes that step envs and write to `buffer` until `stop`.

    Each calls `make_env()` and `make_policy(info)` once, then `policy(obs)` at every step. A
    `make_env` that requires an argument gets the `info` too, or by name its `index` or `seed`. With
    several envs the policy takes and returns batches. If the buffer has extras, it returns
    (action, extras). A recurrent policy may have `reset()`, or with several envs `reset(mask)`,
    which is called before an episode's first step. Workers are spawned, so a script needs
    `if __name__ == "__main__":`.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        make_env: Callable[..., Any],
        make_policy: Callable[[WorkerInfo], Callable[[Any], Any]],
        *,
        workers: int = 1,
        envs_per_worker: int = 1,
        seed: int | None = None,
        max_restarts: int = 3,
        blas_threads: int | None = 1,
        record: Recorder | Path | None = None,
        autoreset_mode: AutoresetMode | str | None = None,
    ) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise InputError(
                f"buffer: expected a ReplayBuffer, whose rows are steps; got {buffer!r}"
            )
        for name, factory in (("make_env", make_env), ("make_policy", make_policy)):
            if not callable(factory):
                raise InputError(f"{name}: expected a function that makes one, got {factory!r}")
        self._store, self._reward_shape = buffer._store, buffer.reward_shape
        count = checks.integer("workers", workers, 1, self._store.layout.slots)
        envs_per_worker = checks.integer("envs_per_worker", envs_per_worker, 1, 2**16)
        self._max_restarts = checks.integer("max_restarts", max_restarts, 0)
        self._threads = (
            None if blas_threads is None else checks.integer("blas_threads", blas_threads)
        )
        self._seed = secrets.randbits(32) if seed is None else checks.integer("seed", seed, 0)
        # A pool that goes on from earlier rows must not make them again.
        self._seed += buffer.added * 0x632BE5AB
        required_parameters(make_env)
        if (mode := env_facts.parse_mode(autoreset_mode)) and envs_per_worker > 1:
            raise InputError("autoreset_mode: with envs_per_worker the pool resets each env itself")
        if record is not None:
            record = record if isinstance(record, Recorder) else Recorder(record)
            record._bind(self._store.schema)
        job = worker.Job(buffer, make_env, make_policy, envs_per_worker, record, mode)
        try:
            payload = worker.pack(job)
        except Exception as error:
            raise InputError(f"the factories cannot be sent to a worker: {error}") from error

        self._payload = mail.Parcel(payload)
        self._lives = [0] * count
        self._running: dict[int, tuple[Any, mail.Inbox]] = {}  # by index, with the process
        self._reports: collections.deque[EpisodeReport] = collections.deque(
            maxlen=mail.MOST_REPORTS
        )
        self._failure: BaseException | None = None
        self._failure_seen, self._pid = False, os.getpid()
        self._stopping, self._finished = threading.Event(), threading.Event()
        try:
            for index in range(count):
                self._start(index)
        except BaseException:
            self._stopping.set()
            self._mind()
            raise
        threading.Thread(target=self._mind, name="shmreplay-pool", daemon=True).start()
        self._at_exit = multiprocess.util.Finalize(None, self._halt, exitpriority=10)
        self._store.watchers.append(self.check)

    @property
    def pids(self) -> list[int]:
        """The workers' process ids, by index."""
        return [process.pid for _, (process, _) in sorted(self._running.copy().items())]

    @property
    def restarts(self) -> int:
        return sum(self._lives)

    def episodes(self) -> list[EpisodeReport]:
        """The episodes that have ended since the last call. Raises if a worker has failed."""
        self.check()
        reports = []
        with contextlib.suppress(IndexError):  # another thread has taken the rest
            for _ in range(len(self._reports)):
                reports.append(self._reports.popleft())
        return reports

    def check(self) -> None:
        """Raise a worker's exception. So does any wait on the buffer handle that the pool got."""
        if self._failure:
            self._failure_seen = True
            raise self._failure.with_traceback(None)

    def stop(self) -> None:
        """End the workers, once they have flushed their recordings. Raises an unseen failure."""
        self._at_exit()
        if os.getpid() == self._pid:
            self._finished.wait()  # another thread may be the one that is stopping them
        if not self._failure_seen:
            self.check()

    def close(self) -> None:
        self.stop()

    def __exit__(self, *exception: object) -> None:
        self._failure_seen |= exception[0] is not None
        self.stop()

    def __repr__(self) -> str:
        return f"<RolloutPool workers={len(self._running)} restarts={self.restarts}>"

    def _halt(self) -> None:
        self._stopping.set()
        self._store.watchers.remove(self.check)
        self._finished.wait()

    def _start(self, index: int) -> None:
        context = multiprocess.get_context("spawn")
        ours, theirs = socket.socketpair()
        # Sub-environment i gets its worker's seed + i, so workers' seeds are far apart.
        serial = self._lives[index] * len(self._lives) + index
        seed = (self._seed * 0x9E3779B1 + serial * 65537) % (2**31 - 2**16)
        arguments = self._payload, index, seed, theirs, os.getpid()
        process = context.Process(target=worker.main, args=arguments, name=f"rollout-{index}")
        with theirs, _worker_environment(self._threads):
            process.start()
            self._running[index] = process, mail.Inbox(ours)

    def _mind(self) -> None:
        deadline = None
        try:
            while self._running:
                if self._stopping.is_set() and deadline is None:
                    deadline = time.monotonic() + worker.KILL_AFTER_SECONDS
                    for _, inbox in self._running.values():
                        inbox.ask_to_stop()
                connections = [inbox.connection for _, inbox in self._running.values()]
                multiprocess.connection.wait(connections, 0.05)
                for index, (process, inbox) in list(self._running.items()):
                    if deadline and time.monotonic() > deadline:
                        process.kill()
                    alive = process.is_alive()  # first, so that its last words are read
                    self._receive(index, inbox)
                    if not alive:
                        self._replace(index)
                time.sleep(0.005)  # let reports gather, and the learner have the GIL
        finally:
            self._payload.close()
            self._finished.set()

    def _receive(self, index: int, inbox: mail.Inbox) -> None:
        for kind, data in inbox.receive():
            if kind == mail.EPISODE:
                length, *parts = memoryview(data).cast("d")
                total = np.reshape(parts, self._reward_shape) if self._reward_shape else parts[0]
                self._reports.append(EpisodeReport(index, total, int(length)))
            elif kind == mail.FAILURE:
                self._fail(_rebuild(index, *worker.unpack(data)))

    def _replace(self, index: int) -> None:
        process, inbox = self._running[index]
        inbox.connection.close()
        unguarded = not inbox.started and process.exitcode > 0
        if not self._stopping.is_set() and self.restarts >= self._max_restarts:
            self._fail(
                WorkerError(
                    f"worker {index} died with exit code {process.exitcode}, and the pool has used "
                    f"its max_restarts={self._max_restarts}" + _GUARD_HINT * unguarded
                )
            )
        if not self._stopping.is_set():
            try:
                self._lives[index] += 1
                return self._start(index)
            except Exception as error:
                self._fail(error)
        del self._running[index]

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stopping.set()


def _rebuild(index: int, text: str, pickled: bytes) -> BaseException:
    """The worker's own exception, caused by its traceback; or the traceback alone."""
    remote = WorkerError(f"worker {index} failed:\n\n{text}")
    with contextlib.suppress(Exception):
        if isinstance(error := worker.unpack(pickled), Exception):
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
