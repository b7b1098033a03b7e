"""What runs in a rollout worker's process."""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import CloudpickleWrapper

from .. import _waiting
from .._buffer import ReplayBuffer
from .._episode import owned
from .._spaces import spaces_of
from .._storage.recorder import Recorder
from .._writing.vector import autoreset_mode
from ..errors import InputError
from .collect import act

EPISODE, FAILURE = b"e", b"f"  # the first byte of a message to the parent
REPORT = struct.Struct("<dq")  # return, length
_STUCK_SECONDS = 3.0


@dataclass(frozen=True)
class WorkerInfo:
    """What a policy factory is told. The spaces are those of one env, and seeded."""

    index: int
    seed: int
    num_envs: int
    observation_space: Any
    action_space: Any


@dataclass
class Job:
    buffer: ReplayBuffer
    make_env: Callable[[], Any]
    make_policy: Callable[[WorkerInfo], Callable[[Any], Any]]
    envs_per_worker: int
    recorder: Recorder | None


def pack(value: Any) -> bytes:
    """Functions and classes from a script or notebook go by value, globals included."""
    return pickle.dumps(CloudpickleWrapper(value))


def unpack(data: bytes) -> Any:
    return pickle.loads(data).fn


def main(payload: bytes, index: int, seed: int, parent: Any, parent_pid: int) -> None:
    stopping = threading.Event()
    _waiting.cancellation.set(stopping)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    last_acts: list[Callable[[], None]] = []
    watched = parent, parent_pid, stopping, last_acts
    threading.Thread(target=_watch, args=watched, daemon=True).start()
    try:
        job = unpack(payload)
        if job.recorder:
            last_acts.append(job.recorder.stop)
        with contextlib.suppress(_waiting.Cancelled):
            _Rollout(job, parent, stopping).run(index, seed)
    except BaseException as error:
        try:
            pickled = pack(error)
        except Exception:
            pickled = b""
        with contextlib.suppress(OSError):
            parent.send_bytes(FAILURE + pack((traceback.format_exc(), pickled)))


def _watch(
    parent: Any, parent_pid: int, stopping: threading.Event, last_acts: list[Callable[[], None]]
) -> None:
    """Stop when the parent says so or dies, and exit even if the env or the policy is stuck."""
    with contextlib.suppress(OSError):
        while not stopping.is_set() and os.getppid() == parent_pid and not parent.poll(0.2):
            pass
    stopping.set()
    threading.Event().wait(_STUCK_SECONDS)
    try:
        for last_act in last_acts:
            last_act()
    except Exception:
        traceback.print_exc()
    os._exit(1)


class _Rollout:
    def __init__(self, job: Job, parent: Any, stopping: threading.Event) -> None:
        self._job, self._parent, self._stopping = job, parent, stopping
        self._has_extras = bool(job.buffer.extras)

    def run(self, index: int, seed: int) -> None:
        job = self._job
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        with contextlib.closing(self._make_env()) as env:
            observation_space, action_space = spaces_of(env)
            observation_space.seed(seed)
            action_space.seed(seed)
            count = env.num_envs if isinstance(env, VectorEnv) else 1
            self._policy = job.make_policy(
                WorkerInfo(index, seed, count, observation_space, action_space)
            )
            if not callable(self._policy):
                raise InputError(
                    "make_policy: expected a factory that returns a policy, such as "
                    f"lambda info: lambda obs: action; it returned {self._policy!r}"
                )
            self._reset_policy = getattr(self._policy, "reset", lambda *mask: None)
            (self._run_many if isinstance(env, VectorEnv) else self._run_one)(env, seed)

    def _make_env(self) -> Any:
        job = self._job
        if job.envs_per_worker == 1:
            return job.make_env()

        def single() -> Any:
            if isinstance(env := job.make_env(), VectorEnv):
                raise InputError("envs_per_worker needs a factory of single envs, got a VectorEnv")
            return env

        return SyncVectorEnv([single] * job.envs_per_worker, autoreset_mode=AutoresetMode.SAME_STEP)

    def _act(self, obs: Any) -> tuple[Any, Any]:
        return act(self._policy, obs, self._has_extras)

    def _report(self, total: float, length: int) -> None:
        try:
            self._parent.send_bytes(EPISODE + REPORT.pack(total, length))
        except OSError:
            self._stopping.set()

    def _run_one(self, env: Any, seed: int) -> None:
        obs, total, length = env.reset(seed=seed)[0], 0.0, 0
        with self._job.buffer.writer(record=self._job.recorder) as writer:
            while not self._stopping.is_set():
                if not length:
                    self._reset_policy()
                seen, obs = obs, owned(obs)  # the policy may edit its array, and the env reuse it
                action, extras = self._act(seen)
                next_obs, reward, terminated, truncated, _ = env.step(action)
                writer.add_transition(
                    obs, action, reward, next_obs, terminated, truncated, extras=extras
                )
                obs, total, length = next_obs, total + float(reward), length + 1
                if terminated or truncated:
                    self._report(total, length)
                    obs, total, length = env.reset()[0], 0.0, 0

    def _run_many(self, envs: Any, seed: int) -> None:
        obs, mode = envs.reset(seed=seed)[0], autoreset_mode(envs)
        totals, lengths = np.zeros(envs.num_envs), np.zeros(envs.num_envs, np.int64)
        stepping = np.ones(envs.num_envs, bool)  # false for a step that only resets
        with self._job.buffer.vector_writer(envs, record=self._job.recorder) as writer:
            while not self._stopping.is_set():
                if (starting := stepping & (lengths == 0)).any():
                    self._reset_policy(starting)
                seen, obs = obs, owned(obs)
                actions, extras = self._act(seen)
                next_obs, rewards, terminated, truncated, infos = envs.step(actions)
                writer.add_step(
                    obs, actions, rewards, next_obs, terminated, truncated, infos, extras=extras
                )
                obs, ended = next_obs, terminated | truncated
                totals += rewards * stepping
                lengths += stepping
                if mode is AutoresetMode.NEXT_STEP:
                    stepping = ~ended
                if ended.any():
                    for lane in np.flatnonzero(ended):
                        self._report(totals[lane], lengths[lane])
                    totals[ended] = lengths[ended] = 0
                    if mode is AutoresetMode.DISABLED:
                        obs = envs.reset(options={"reset_mask": ended})[0]
