"""RolloutPool: worker processes that step envs into a buffer."""

from __future__ import annotations

import contextlib
import functools
import os
import secrets
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import multiprocess.util
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base import checks, interrupts, waiting
from shmreplay._base.aliases import Env
from shmreplay._base.files import Path
from shmreplay._base.handle import Handle
from shmreplay._base.waiting import Deadline
from shmreplay._base.warning import warn
from shmreplay._envs.modes import parse_mode
from shmreplay._formats.recorder import Recorder
from shmreplay._rollout import messages
from shmreplay._rollout.control import BUSY, DONE, FREE, PAUSED
from shmreplay._rollout.factories import WorkerInfo, required_parameters
from shmreplay._rollout.loops import Job
from shmreplay._rollout.reports import EpisodeReport, Reports
from shmreplay._rollout.supervisor import Supervisor, Worker
from shmreplay._table.slots import slots_in_use
from shmreplay._table.store import Store
from shmreplay.errors import ClosedError, InputError

_Result = TypeVar("_Result")


class RolloutPool(Handle):
    """Worker processes that step envs and add the steps to a buffer, until you call `stop`.

    The workers start at once. They are spawned, so a script must create the pool under
    `if __name__ == "__main__":`. A worker that is killed is replaced.

    Args:
        buffer: The buffer that gets the steps. If a worker fails, any call that waits on this
            handle raises the worker's exception.
        make_env: A function that each worker calls to make its env: a Gymnasium env or vector env,
            or a PettingZoo `ParallelEnv` or `AECEnv`. The function is given only its required
            parameters. Parameters named `index` and `seed` get the worker's index and seed. A
            single parameter of any other name gets the `WorkerInfo`.
        make_policy: A function that each worker calls with its `WorkerInfo`, and that returns the
            policy. The policy maps an observation to an action. With several envs it takes and
            returns batches, and with PettingZoo it takes and returns dicts by agent. If the buffer
            has extras, the policy returns `(action, extras)`. If the policy has a `reset` method,
            that is called before each episode, as `reset(mask)` with several envs.
        workers: How many worker processes to start.
        envs_per_worker: How many envs each worker makes with `make_env`, and steps side by side.
        seed: Seeds the workers. It is mixed with the buffer's `added`, so that a resumed run
            gathers new experience.
        max_restarts: How many killed workers are replaced, in the whole pool, before it gives up.
        blas_threads: How many threads the BLAS library of each worker may use. None leaves the
            environment variables as they are.
        record: A `Recorder`, or a directory, to also write every step to Parquet. Each worker
            writes files of its own.
        autoreset_mode: How the env resets after an episode: "NextStep", "SameStep" or "Disabled".
            It overrides the mode that the env declares.
        paused: Make the workers wait for `resume` or `run` before they step.
        info_keys: Keys to copy from an episode's last info into its `EpisodeReport`. A key that is
            also an extra of the buffer is stored at every step.

    Raises:
        InputError: An option is invalid, or `make_env` or `make_policy` cannot be sent to a worker.

    Examples:
        >>> import gymnasium as gym
        >>> import shmreplay as sr
        >>> def make_env():
        ...     return gym.make("CartPole-v1")
        >>> def make_policy(info):
        ...     return lambda obs: info.action_space.sample()
        >>> if __name__ == "__main__":
        ...     with make_env() as env, sr.ReplayBuffer.from_env(env, 1000) as buffer:
        ...         with sr.RolloutPool(buffer, make_env, make_policy, workers=2) as pool:
        ...             buffer.wait_for(100)
        ...             print(buffer.sample(32)["obs"].shape)
        (32, 4)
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
        if (mode := parse_mode(autoreset_mode)) and envs_per_worker > 1:
            raise InputError("autoreset_mode: with envs_per_worker the pool resets each env itself")
        if record is not None:
            record = record if isinstance(record, Recorder) else Recorder(record)
            record._bind(self._store.schema)
        job = Job(buffer, make_env, make_policy, envs_per_worker, record, mode, keys)
        try:
            payload = messages.pack(job)
        except Exception as error:
            raise InputError(f"the factories cannot be sent to a worker: {error}") from error

        self._pid, self._runs = os.getpid(), 0
        self._commander: dict[str, int] = {}  # the thread that is in `pause` or `run`
        self._supervisor = Supervisor(
            payload, count, seed, threads, max_restarts, self._reports, command
        )
        self._attachment = _Attachment(self._store, self._supervisor, self.check)

    @property
    def pids(self) -> list[int]:
        """The workers' process ids, by index."""
        return [worker.process.pid for _, worker in sorted(self._supervisor.running.copy().items())]

    @property
    def restarts(self) -> int:
        """How many killed workers have been replaced."""
        return sum(self._supervisor.restarts)

    def episodes(self) -> list[EpisodeReport]:
        """Return the reports of the episodes that have ended since the last call.

        Returns:
            An `EpisodeReport` for each episode. Only the last million are kept between calls.

        Raises:
            Exception: A worker has failed. This is the worker's own exception, or a `WorkerError`.
        """
        if os.getpid() == self._pid:
            self._supervisor.receive()
        self.check()
        return self._reports.take()

    def check(self) -> None:
        """Raise if a worker has failed.

        A worker's exception also reaches you through any call that waits on the buffer. Without a
        rate limiter, sampling never waits, so call `check` or `episodes` in your training loop.

        Raises:
            Exception: The worker's own exception, with the worker's traceback as its cause.
            WorkerError: Workers were killed more than `max_restarts` times.
        """
        self._supervisor.check()

    def pause(self, timeout: float | None = None) -> None:
        """Pause the workers, and return once none of them can add a row.

        A worker whose add is waiting for the rate limiter or a lossless cursor counts as paused.

        Args:
            timeout: How many seconds to wait. By default there is no limit.

        Raises:
            WaitTimeoutError: The time ran out. Each worker still pauses when its step is over.
            ClosedError: The pool has been stopped.
            Exception: A worker has failed. This is the worker's own exception, or a `WorkerError`.
        """
        deadline = Deadline(checks.seconds(timeout))
        self._alone(lambda: self._pause(deadline))

    def resume(self) -> None:
        """Let paused workers step again, until the next `pause`, `run` or `stop`.

        Raises:
            ClosedError: The pool has been stopped.
            Exception: A worker has failed. This is the worker's own exception, or a `WorkerError`.
        """
        self._alone(lambda: self._supervisor.command(FREE))

    def run(self, steps: int, timeout: float | None = None) -> NDArray[np.int64]:
        """Step each env exactly `steps` times, for a round of on-policy training.

        The pool pauses before the round and stays paused after it. Episodes continue from one round
        into the next.

        Args:
            steps: How many steps each env takes.
            timeout: How many seconds the whole call may take. By default there is no limit.

        Returns:
            The ids of the new rows, shaped `(envs, steps)`, to pass to `buffer.get`. An id is -1
            where a step only reset the env, and for the rest of a killed worker's round.

        Raises:
            InputError: The rows would exceed the capacity, the buffer has `samples_per_insert` or
                an `eviction` other than "oldest", or the env is an `AECEnv` or steps only some
                sub-environments at a time.
            WaitTimeoutError: The `timeout` ran out.
            Exception: A worker has failed. This is the worker's own exception, or a `WorkerError`.
        """
        steps, deadline = checks.integer("steps", steps), Deadline(checks.seconds(timeout))
        layout = self._store.layout
        if layout.limiter and layout.limiter.samples_per_insert:
            raise InputError("run is refused with samples_per_insert, which would hold it up")
        layout.rule.require_order("run")
        ids = self._alone(lambda: self._run(steps, deadline))
        if gone := np.count_nonzero(~self._store.ring.holds(ids[ids >= 0])):
            warn(
                f"{gone:,} rows of this run are gone already, so `get` masks them. Leave more room "
                "for its frames, its values in the heap, or other writers"
            )
        return ids

    def _run(self, steps: int, deadline: Deadline) -> NDArray[np.int64]:
        supervisor = self._supervisor
        self._wait_for_start(deadline)
        for _, refusal in supervisor.lanes.values():
            if refusal:
                raise InputError(f"run is refused, because {refusal}")
        rows = steps * sum(lanes for lanes, _ in supervisor.lanes.values())
        capacity = self._store.layout.capacity
        if rows > capacity:
            raise InputError(f"run: its {rows:,} rows exceed the capacity, {capacity:,}")
        self._pause(deadline)
        self._runs = run = self._runs + 1

        def step() -> dict[int, Worker]:
            workers = supervisor.command(run, steps)
            self._wait_for_each(workers, DONE, run, "finish the run", deadline)
            return workers

        workers = interrupts.with_cleanup(step, lambda: supervisor.command(PAUSED))
        ids = [
            workers[index].inbox.control.ids_of(run, supervisor.lanes[index][0], steps)
            for index in sorted(workers)
        ]
        return np.concatenate(ids)

    def _wait_for_start(self, deadline: Deadline) -> None:
        supervisor = self._supervisor

        def starting() -> list[int]:
            return [n for n in range(len(supervisor.restarts)) if n not in supervisor.lanes]

        try:
            self._wait(lambda: not starting(), starting, "start", deadline, None)
        except BaseException:
            supervisor.command(PAUSED)
            raise

    def _pause(self, deadline: Deadline) -> None:
        workers = self._supervisor.command(PAUSED)
        self._wait_for_each(workers, BUSY, 0, "pause", deadline)

    def _wait_for_each(
        self, workers: dict[int, Worker], word: int, value: int, what: str, deadline: Deadline
    ) -> None:
        """Until each worker has ended, or has stored that value in its control file."""

        def is_there(worker: Worker) -> bool:
            return worker.over or worker.inbox.control.load(word) == value

        def lagging() -> list[int]:
            return [index for index, worker in workers.items() if not is_there(worker)]

        for worker in workers.values():
            event = worker.inbox.control.for_pool
            self._wait(functools.partial(is_there, worker), lagging, what, deadline, event)
        self._require_running()

    def _wait(
        self,
        is_over: Callable[[], bool],
        lagging: Callable[[], list[int]],
        what: str,
        deadline: Deadline,
        event: waiting.Event | None,
    ) -> None:
        def ready() -> bool:
            over = is_over()
            self._require_running()
            return over

        def why() -> str:
            reason = f"workers {lagging()} to {what}"
            if any(slot["waiting_for"] == "cursor" for slot in slots_in_use(self._store)):
                reason += "; a lossless cursor holds writers back"
            return reason

        waiting.wait(ready, why, deadline, event)

    def _require_running(self) -> None:
        stopping = self._supervisor.stopping.is_set  # first, since a failure sets it too
        self.check()
        if stopping:
            raise ClosedError("this pool has been stopped")

    def _alone(self, command: Callable[[], _Result]) -> _Result:
        """Carry out a command, unless another thread is in one."""
        if os.getpid() != self._pid:
            raise ClosedError("this pool belongs to the parent process")
        thread = threading.get_ident()

        def carry_out() -> _Result:
            if self._commander.setdefault("thread", thread) != thread:
                raise InputError("another thread is in this pool's pause or run")
            self._require_running()
            return command()

        def leave() -> None:
            if self._commander.get("thread") == thread:
                self._commander.clear()

        return interrupts.with_cleanup(carry_out, leave)

    def stop(self) -> None:
        """End the workers, once they have flushed their recordings.

        Raises:
            Exception: A worker has failed, and no earlier call has raised its exception.
        """
        if os.getpid() == self._pid:
            self._attachment.stop()
        if not self._supervisor.failure_seen:
            self.check()

    def close(self) -> None:
        """End the workers, once they have flushed their recordings.

        This is another name for `stop`.
        """
        self.stop()

    def __exit__(self, *exception: object) -> None:
        if exception[0] is not None:  # which matters more than a worker's
            self._supervisor.failure_seen = True
        self.stop()

    def __repr__(self) -> str:
        return f"<RolloutPool workers={len(self._supervisor.running)} restarts={self.restarts}>"

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if _is_finalizing() or not hasattr(self, "_attachment") or os.getpid() != self._pid:
            return
        if not self._supervisor.stopping.is_set:
            pids = [worker.process.pid for worker in self._supervisor.running.copy().values()]
            warn(
                f"nothing refers to a RolloutPool any more, but its workers {pids} go on writing "
                f"to {self._store.segment.name} until this program ends. Call stop() on a pool "
                "before you replace it, as when a notebook cell is run again, or use `with`"
            )


class _Attachment:
    """What ties the workers to the buffer's handle and to this process's exit. It does not keep the
    pool alive, so that a pool can tell when it has been forgotten."""

    def __init__(self, store: Store, supervisor: Supervisor, check: Callable[[], None]) -> None:
        self._store, self._supervisor = store, supervisor
        self._pools_check = weakref.WeakMethod(check)
        self._at_exit = multiprocess.util.Finalize(None, self.stop, exitpriority=10)
        store.watchers.append(self._check)
        store.hints.append(supervisor.hint)

    def _check(self) -> None:
        check = self._pools_check() or self._supervisor.check
        check()

    def stop(self) -> None:
        """Any threads may call it, any number of times."""
        self._supervisor.stopping.is_set = True
        with contextlib.suppress(ValueError):
            self._store.watchers.remove(self._check)
        with contextlib.suppress(ValueError):
            self._store.hints.remove(self._supervisor.hint)
        # The garbage collector may call this in the supervisor's own thread.
        if threading.current_thread() is not self._supervisor.thread:
            self._supervisor.finished.wait()
        self._at_exit.cancel()
