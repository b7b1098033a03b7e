"""What runs in a rollout worker's process."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import random
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import CloudpickleWrapper

from shmreplay import _core
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base import waiting
from shmreplay._base.convert import as_array
from shmreplay._formats.recorder import Recorder
from shmreplay._replay import env_facts
from shmreplay._replay.env_facts import spaces_of
from shmreplay._rollout import mail
from shmreplay._rollout.factories import WorkerInfo, make_envs
from shmreplay._rollout.stepping import Stepper, VectorStepper, act, has_ended, needs_extras
from shmreplay.errors import InputError

_STUCK_SECONDS = 3  # after being told to stop, for a step to end
KILL_AFTER_SECONDS = 30  # for a recording to be written too


@dataclass
class Job:
    buffer: ReplayBuffer
    make_env: Callable[..., Any]
    make_policy: Callable[[WorkerInfo], Callable[[Any], Any]]
    envs_per_worker: int
    recorder: Recorder | None
    autoreset_mode: AutoresetMode | None


def pack(value: Any) -> bytes:
    """Functions and classes from a script or notebook go by value, globals included."""
    return pickle.dumps(CloudpickleWrapper(value))


def unpack(data: bytes) -> Any:
    return pickle.loads(data).fn


def main(payload: bytes, index: int, seed: int, connection: socket.socket, parent_pid: int) -> None:
    _core.exit_after_parent(parent_pid, _STUCK_SECONDS)
    stopping, outbox = threading.Event(), mail.Outbox(connection)
    outbox.send(mail.STARTED)
    waiting.cancellation.set(stopping)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    last_acts: list[Callable[[], None]] = []

    def watch() -> None:
        """Stop when the parent says so or dies, and exit even if the env or the policy is stuck."""
        while not stopping.is_set() and os.getppid() == parent_pid and not outbox.wait(0.05):
            pass
        stopping.set()
        _core.exit_after_parent(parent_pid, KILL_AFTER_SECONDS)
        threading.Event().wait(_STUCK_SECONDS)
        try:
            for last_act in last_acts:
                last_act()
        except Exception:
            traceback.print_exc()
        outbox.flush()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        job = unpack(payload)
        if job.recorder:
            last_acts.append(job.recorder.stop)
        with contextlib.suppress(waiting.Cancelled):
            _Rollout(job, outbox, stopping).run(index, seed)
    except BaseException as error:
        try:
            pickled = pack(error)
        except Exception:
            pickled = b""
        outbox.send(mail.FAILURE, pack((traceback.format_exc(), pickled)))
    outbox.flush()


class _Rollout:
    def __init__(self, job: Job, outbox: mail.Outbox, stopping: threading.Event) -> None:
        self._job, self._outbox, self._stopping = job, outbox, stopping
        self._extras = bool(job.buffer.extras), needs_extras(job.buffer)

    def run(self, index: int, seed: int) -> None:
        job = self._job
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)

        def describe(count: int, source: Any) -> WorkerInfo:
            observation_space, action_space = spaces_of(source)
            observation_space.seed(seed)
            action_space.seed(seed)
            return WorkerInfo(index, seed, count, observation_space, action_space)

        env = make_envs(
            job.make_env, describe(job.envs_per_worker, job.buffer), job.buffer.reward_shape
        )
        with contextlib.closing(env):
            several = env_facts.is_vector(env)
            self._policy = job.make_policy(
                describe(env_facts.rows_per_step(env) if several else 1, env)
            )
            if not callable(self._policy):
                raise InputError(
                    "make_policy: expected a factory that returns a policy, such as "
                    f"lambda info: lambda obs: action; it returned {self._policy!r}"
                )
            self._reset_policy = getattr(self._policy, "reset", lambda *mask: None)
            (self._run_many if several else self._run_one)(env, seed)

    def _report(self, total: Any, length: int) -> None:
        self._outbox.send(mail.EPISODE, np.append(float(length), total).tobytes())

    def _run_one(self, env: Any, seed: int) -> None:
        stepper, length = Stepper(env, self._job.autoreset_mode), 0
        total: Any = 0.0
        stepper.reset(seed=seed)
        with self._job.buffer.writer(record=self._job.recorder) as writer:
            while not self._stopping.is_set():
                if not length:
                    self._reset_policy()
                action, extras = act(self._policy, stepper.obs, *self._extras)
                _, step = stepper.step(action)
                assert step  # the env is reset after each episode
                writer.add_transition(*step, extras=extras)
                reward = step[2]
                total += (
                    reward
                    if type(reward) is float
                    else as_array(reward, "reward").astype(float).ravel()
                )
                length += 1
                if stepper.ended:
                    self._report(total, length)
                    stepper.reset()
                    total, length = 0.0, 0

    def _run_many(self, envs: Any, seed: int) -> None:
        job, count = self._job, envs.num_envs
        if hasattr(self._policy, "reset") and env_facts.rows_per_step(envs) < count:
            raise InputError(
                "a policy with reset() keeps state for each row, but this env returns other "
                "sub-environments at each step. Make its batch_size equal to num_envs"
            )
        totals, lengths = (
            np.zeros((count, math.prod(job.buffer.reward_shape))),
            np.zeros(count, np.int64),
        )
        with job.buffer.vector_writer(
            envs, record=job.recorder, autoreset_mode=job.autoreset_mode
        ) as writer:
            stepper = VectorStepper(envs, writer)
            stepper.reset(seed=None if env_facts.comes_from(envs, "envpool") else seed)
            starting = np.ones(count, bool)
            while not self._stopping.is_set():
                if starting.any():
                    self._reset_policy(starting)
                actions, extras = act(self._policy, stepper.obs, *self._extras)
                (_, rewards, terminated, truncated, _), ids = stepper.step(actions, extras)
                lanes = stepper.lanes
                ended = has_ended(terminated, truncated, len(lanes))
                stepped = (ids >= 0) | ended
                totals[lanes] += np.where(
                    stepped[:, None], as_array(rewards, "reward").reshape(len(lanes), -1), 0
                )
                lengths[lanes] += stepped
                # After an end in ale-py, the next row may be a reset or a step of the next life.
                reset_row_follows = writer._mode is AutoresetMode.NEXT_STEP and not writer._ale
                starting = ~stepped if reset_row_follows else ~stepped | ended
                if ended.any():
                    for lane in lanes[ended]:
                        self._report(totals[lane], lengths[lane])
                    totals[lanes[ended]] = lengths[lanes[ended]] = 0
                    if writer._mode is AutoresetMode.DISABLED:
                        stepper.reset(options={"reset_mask": ended})
