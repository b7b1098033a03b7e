"""A rollout worker's process: its start, its end, and its failures."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable

from shmreplay import _core
from shmreplay._base import waiting
from shmreplay._rollout import messages
from shmreplay._rollout.commands import CommandReader
from shmreplay._rollout.control import ControlFile
from shmreplay._rollout.job import roll_out

_STUCK_SECONDS = 3  # after being told to stop, for a step to end
KILL_AFTER_SECONDS = 30  # for a recording to be written too


def main(
    payload: bytes,
    index: int,
    seed: int,
    control: ControlFile,
    connection: socket.socket,
    parent_pid: int,
) -> None:
    _core.exit_after_parent(parent_pid, _STUCK_SECONDS)
    commands = CommandReader(outbox := messages.Outbox(control, connection))
    outbox.send(messages.STARTED)
    waiting.cancellation.flag = commands.stopping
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
                commands.bell.set()
            outbox.push()
        commands.stop()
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
        job = messages.unpack(payload)
        if job.recorder:
            last_acts.append(job.recorder.stop)
        with contextlib.suppress(waiting.Cancelled):
            roll_out(job, commands, index, seed)
    except BaseException as error:
        try:
            pickled = messages.pack(error)
        except Exception:
            pickled = b""
        outbox.send(messages.FAILURE, messages.pack((traceback.format_exc(), pickled)))
    flush()
