"""A rollout worker's process: its start, its end, and its failures."""

from __future__ import annotations

import contextlib
import os
import random
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._base import waiting
from shmreplay._replay import env_facts
from shmreplay._rollout import mail
from shmreplay._rollout.desk import Desk
from shmreplay._rollout.factories import WorkerInfo, make_envs
from shmreplay._rollout.gate import Gate
from shmreplay._rollout.loops import Job, Loops
from shmreplay.errors import InputError

_STUCK_SECONDS = 3  # after being told to stop, for a step to end
KILL_AFTER_SECONDS = 30  # for a recording to be written too


def main(
    payload: bytes, index: int, seed: int, desk: Desk, connection: socket.socket, parent_pid: int
) -> None:
    _core.exit_after_parent(parent_pid, _STUCK_SECONDS)
    gate = Gate(outbox := mail.Outbox(desk, connection))
    outbox.send(mail.STARTED)
    waiting.cancellation.event = gate.stopping
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    terminated: list[
        bool
    ] = []  # a handler must not take an Event's lock, which its thread may hold
    signal.signal(signal.SIGTERM, lambda *_: terminated.append(True))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    last_acts: list[Callable[[], None]] = []

    def flush() -> None:
        while not outbox.push() and os.getppid() == parent_pid:
            time.sleep(0.002)

    def watch() -> None:
        """Stop when the parent says so or dies, and exit even if the env or the policy is stuck."""
        (poller := select.poll()).register(connection, select.POLLIN)
        while not terminated and os.getppid() == parent_pid:
            if poller.poll(50):
                if not outbox.answer():
                    break
                gate.bell.set()
            outbox.push()
        gate.stop()
        _core.exit_after_parent(parent_pid, KILL_AFTER_SECONDS)
        time.sleep(_STUCK_SECONDS)
        try:
            for last_act in last_acts:
                last_act()
        except Exception:
            traceback.print_exc()
        flush()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        job = mail.unpack(payload)
        if job.recorder:
            last_acts.append(job.recorder.stop)
        with contextlib.suppress(waiting.Cancelled):
            _roll_out(job, gate, index, seed)
    except BaseException as error:
        try:
            pickled = mail.pack(error)
        except Exception:
            pickled = b""
        outbox.send(mail.FAILURE, mail.pack((traceback.format_exc(), pickled)))
    flush()


def _roll_out(job: Job, gate: Gate, index: int, seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    job.buffer._store.watchers.append(gate.rest_in_wait)

    def describe(count: int, source: Any) -> WorkerInfo:
        observation_space, action_space = env_facts.spaces_of(source)
        observation_space.seed(seed)
        action_space.seed(seed)
        return WorkerInfo(index, seed, count, observation_space, action_space)

    with contextlib.closing(
        make_envs(job.make_env, describe(job.envs_per_worker, job.buffer))
    ) as env:
        several, agents = env_facts.is_vector(env), env_facts.has_agents(env)
        count = env_facts.rows_per_step(env) if several else 1
        policy = job.make_policy(describe(count, job.buffer if agents else env))
        if not callable(policy):
            raise InputError(
                "make_policy: expected a factory that returns a policy, such as "
                f"lambda info: lambda obs: action; it returned {policy!r}"
            )
        loops = Loops(job, gate, policy, seed)
        (loops.agents if agents else loops.vector_env if several else loops.one_env)(env)
