"""RolloutPool: worker processes that step envs into a buffer."""

from __future__ import annotations

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import multiprocess.util
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base import checks, waiting
from shmreplay._base.aliases import Env
from shmreplay._base.files import Path
from shmreplay._base.handle import Handle
from shmreplay._base.warning import warn
from shmreplay._formats.recorder import Recorder
from shmreplay._replay import env_facts
from shmreplay._rollout import messages
from shmreplay._rollout.control import BUSY, DONE, FREE, PAUSED
from shmreplay._rollout.factories import WorkerInfo, required_parameters
from shmreplay._rollout.loops import Job
from shmreplay._rollout.reports import EpisodeReport, Reports
from shmreplay._rollout.supervisor import Supervisor, Worker
from shmreplay._table.slots import slots_in_use
from shmreplay.errors import ClosedError, InputError, WaitTimeoutError


class RolloutPool(Handle):
    """Worker processes that step envs and write to a buffer until `stop`.

    They start at once, and are spawned, so a script needs `if __name__ == "__main__":`.

    Args:
        buffer: Where the steps go. A wait on this handle raises a worker's exception.
        make_env: Is called once in each worker, and returns an env, a vector env or a ParallelEnv.
            If it requires an argument, it gets the `WorkerInfo`, or by name its `index` or `seed`.
        make_policy: Gets the `WorkerInfo`, and returns a function from an observation to an action:
            for several envs, from a batch to a batch. If the buffer has extras, that returns
            `(action, extras)`. Its `reset()`, or `reset(mask)`, is called before each episode if it
            has one.
        workers: How many processes.
        envs_per_worker: Call `make_env` this many times in each, and step those envs side by side.
        seed: Is mixed with the buffer's `added`, so that a resumed run gathers new experience.
        max_restarts: How many killed workers are replaced, in the whole pool.
        blas_threads: For each worker. None leaves the environment alone.
        record: A `Recorder`, or a directory for one. Each worker writes files of its own.
        autoreset_mode: That of the factory's env, in place of what it declares.
        paused: Let the workers wait for `resume` or `run`.
        info_keys: Are read from an episode's last info into its report. Those that are also extras
            are stored at every step.

    Raises:
        InputError: An option is refused, or a factory cannot be sent to a worker.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        make_env: Callable[..., Env],
        make_policy: Callable[[WorkerInfo], Callable[[Any], Any]],
        *,
        workers: int = 1,
        envs_per_worker: int = 1,
        seed: int | None = None,
        max_restarts: int = 3,
        blas_threads: int | None = 1,
        record: Recorder | Path | None = None,
        autoreset_mode: AutoresetMode | str | None = None,
        paused: bool = False,
        info_keys: Sequence[str] = (),
    ) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise InputError(
                f"buffer: expected a ReplayBuffer, whose rows are steps; got {buffer!r}"
            )
        for name, factory in (("make_env", make_env), ("make_policy", make_policy)):
            if not callable(factory):
                raise InputError(f"{name}: expected a function that makes one, got {factory!r}")
        self._store, self._reports = buffer._store, Reports(buffer._schema.reward_shape)
        count = checks.integer("workers", workers, 1, self._store.layout.slots)
        envs_per_worker = checks.integer("envs_per_worker", envs_per_worker, 1, 2**16)
        max_restarts = checks.integer("max_restarts", max_restarts, 0)
        threads = None if blas_threads is None else checks.integer("blas_threads", blas_threads)
        command = PAUSED if checks.flag("paused", paused) else FREE
        keys = checks.paths("info_keys", info_keys, "keys, such as ['is_success']")
        seed = secrets.randbits(32) if seed is None else checks.integer("seed", seed, 0)
        # A pool that goes on from earlier rows must not repeat them.
        seed += self._store.ring.added() * 0x632BE5AB
        required_parameters(make_env)
        if (mode := env_facts.parse_mode(autoreset_mode)) and envs_per_worker > 1:
            raise InputError("autoreset_mode: with envs_per_worker the pool resets each env itself")
        if record is not None:
            record = record if isinstance(record, Recorder) else Recorder(record)
            record._bind(self._store.schema)
        job = Job(buffer, make_env, make_policy, envs_per_worker, record, mode, keys)
        try:
            payload = messages.pack(job)
        except Exception as error:
            raise InputError(f"the factories cannot be sent to a worker: {error}") from error

        self._failure_seen, self._pid, self._runs = False, os.getpid(), 0
        self._commanding = threading.Lock()
        self._supervisor = Supervisor(
            payload, count, seed, threads, max_restarts, self._reports, command
        )
        self._at_exit = multiprocess.util.Finalize(None, self._halt, exitpriority=10)
        self._store.watchers.append(self.check)
        self._store.hints.append(self._hint)

    @property
    def pids(self) -> list[int]:
        """The workers' process ids, by index."""
        return [worker.process.pid for _, worker in sorted(self._supervisor.running.copy().items())]

    @property
    def restarts(self) -> int:
        """How many killed workers have been replaced."""
        return sum(self._supervisor.restarts)

    def episodes(self) -> list[EpisodeReport]:
        """Take the reports that have come since the last call.

        Returns:
            One for each episode that has ended, up to the last million.

        Raises:
            Exception: What `check` raises.
        """
        if os.getpid() == self._pid:
            self._supervisor.receive()
        self.check()
        return self._reports.take()

    def check(self) -> None:
        """Raise if a worker has failed. Without a limiter nothing waits, so call this in your loop.

        Raises:
            Exception: The worker's own, with its traceback as the cause.
            WorkerError: Workers were killed more than `max_restarts` times.
        """
        if self._supervisor.failure:
            self._failure_seen = True
            raise self._supervisor.failure.with_traceback(None)

    def pause(self, timeout: float | None = None) -> None:
        """Wait until no worker adds a row. One that waits inside an add counts as paused.

        Args:
            timeout: In seconds; by default it waits for ever.

        Raises:
            WaitTimeoutError: The time ran out. Each worker still pauses when its step is over.
            ClosedError: The pool has been stopped.
            Exception: What `check` raises.
        """
        with self._command(timeout) as wait:
            self._pause(wait)

    def resume(self) -> None:
        """Let the workers step freely.

        Raises:
            ClosedError: The pool has been stopped.
            Exception: What `check` raises.
        """
        with self._command(None):
            self._supervisor.command(FREE)

    def run(self, steps: int, timeout: float | None = None) -> NDArray[np.int64]:
        """Pause, step each env `steps` times, and pause again. Episodes go on from run to run.

        Args:
            steps: For each env.
            timeout: In seconds, for the whole call; by default it waits for ever.

        Returns:
            The rows' ids, shaped `(envs, steps)`. They are -1 where a step only reset, and for the
            rest of a killed worker's run.

        Raises:
            InputError: The rows exceed the capacity, or the limiter has a ratio.
            WaitTimeoutError: The time ran out.
            Exception: What `check` raises.
        """
        steps, layout, supervisor = (
            checks.integer("steps", steps),
            self._store.layout,
            self._supervisor,
        )
        if layout.limiter and layout.limiter.samples_per_insert:
            raise InputError("run is refused with samples_per_insert, which would hold it up")
        layout.require_order("run")
        with self._command(timeout) as wait:
            try:
                wait(
                    lambda: [
                        n for n in range(len(supervisor.restarts)) if n not in supervisor.lanes
                    ],
                    "start",
                )
            except BaseException:
                supervisor.command(PAUSED)
                raise
            for refusal in filter(None, (refusal for _, refusal in supervisor.lanes.values())):
                raise InputError(f"run is refused, because {refusal}")
            if (
                rows := steps * sum(lanes for lanes, _ in supervisor.lanes.values())
            ) > layout.capacity:
                raise InputError(f"run: its {rows:,} rows exceed the capacity, {layout.capacity:,}")
            self._pause(wait)
            self._runs = run = self._runs + 1
            try:
                workers = supervisor.command(run, steps)
                wait(lambda: _whose(workers, DONE, lambda done: done != run), "finish the run")
            finally:
                supervisor.command(PAUSED)
        ids = np.concatenate(
            [
                workers[n].inbox.control.ids_of(run, supervisor.lanes[n][0], steps)
                for n in sorted(workers)
            ]
        )
        if gone := np.count_nonzero(~self._store.ring.holds(ids[ids >= 0])):
            warn(
                f"{gone:,} rows of this run are gone already, so `get` masks them. Leave more room "
                "for its frames, its values in the heap, or other writers"
            )
        return ids

    def _pause(self, wait: _Wait) -> None:
        workers = self._supervisor.command(PAUSED)
        wait(lambda: _whose(workers, BUSY, bool), "pause")

    @contextlib.contextmanager
    def _command(self, timeout: float | None) -> Iterator[_Wait]:
        """Yields a function that waits until a list of workers is empty, within one timeout."""
        timeout, start = checks.seconds(timeout), time.monotonic()

        def wait(lagging: Callable[[], list[int]], what: str) -> None:
            def ready() -> bool:
                none_left = not lagging()
                self.check()
                if self._supervisor.stopping.is_set():
                    raise ClosedError("this pool has been stopped")
                return none_left

            left = None if timeout is None else max(0, start + timeout - time.monotonic())
            try:
                waiting.wait(ready, str, left, self._supervisor.bell)
            except WaitTimeoutError:
                self.check()
                held = any(slot["waiting_for"] == "cursor" for slot in slots_in_use(self._store))
                raise WaitTimeoutError(
                    f"timed out after {timeout:g} s waiting for workers {lagging()} to {what}"
                    + "; a lossless cursor holds writers back" * held
                ) from None

        if os.getpid() != self._pid:
            raise ClosedError("this pool belongs to the parent process")
        if not self._commanding.acquire(blocking=False):
            raise InputError("another thread is in this pool's pause or run")
        try:
            wait(list, "")
            yield wait
        finally:
            self._commanding.release()

    def stop(self) -> None:
        """End the workers, once they have flushed their recordings.

        Raises:
            Exception: What `check` raises, unless you have seen it already.
        """
        self._at_exit()
        if os.getpid() == self._pid:
            self._supervisor.finished.wait()  # another thread may be the one that is stopping them
        if not self._failure_seen:
            self.check()

    def close(self) -> None:
        """The same as `stop`."""
        self.stop()

    def __exit__(self, *exception: object) -> None:
        self._failure_seen |= exception[0] is not None
        self.stop()

    def __repr__(self) -> str:
        return f"<RolloutPool workers={len(self._supervisor.running)} restarts={self.restarts}>"

    def _hint(self) -> str:
        return "; its pool is paused until resume() or run()" * (
            self._supervisor.standing == PAUSED
        )

    def _halt(self) -> None:
        self._supervisor.stopping.set()
        self._store.watchers.remove(self.check)
        self._store.hints.remove(self._hint)
        self._supervisor.finished.wait()


_Wait = Callable[[Callable[[], list[int]], str], None]


def _whose(workers: dict[int, Worker], word: int, lags: Callable[[int], bool]) -> list[int]:
    return [
        n
        for n, worker in workers.items()
        if not worker.over and lags(worker.inbox.control.load(word))
    ]
