"""The worker's side of the commands that control.py describes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from shmreplay._base import waiting
from shmreplay._base.convert import Ids
from shmreplay._rollout import messages
from shmreplay._rollout.control import BUSY, COMMAND, DONE, FREE, STOPPING
from shmreplay._table.writing.base import BaseWriter


class Command(NamedTuple):
    """Step for as long as the command stands and there are steps left."""

    command: int
    steps: int
    ids: Ids | None  # to fill in, for a run


class CommandReader:
    def __init__(self, outbox: messages.Outbox) -> None:
        self.outbox, self._control, self.current = outbox, outbox.control, outbox.control.current
        self.stopping = waiting.Flag()
        self._command: int | None = None  # that is being carried out

    def stop(self) -> None:
        self.stopping.is_set = True
        self._control.store(COMMAND, STOPPING)
        self._control.for_worker.notify()

    def each(self, writer: BaseWriter, lanes: int, refusal: str = "") -> Iterator[Command]:
        """Each command in turn, until a stop raises Cancelled. `refusal` says why not a run."""
        self.outbox.send(messages.READY, messages.pack((lanes, refusal)))
        while True:
            self._command = command = self._rest()
            writer._leave_no_gaps(command != FREE)  # so that a run may fill the whole ring
            if command == FREE:
                yield Command(command, sys.maxsize, None)
                continue
            ids = self._control.begin_run(command, lanes)
            yield Command(command, ids.shape[1], ids)
            waiting.wait(self.outbox.push, str, None, self._control.for_worker)
            self._control.store(DONE, command)
            self._control.for_pool.notify()

    def rest_in_wait(self) -> None:
        """For a call that waits. It must not go on during a pause, though it could."""
        changed = self._command not in (None, self.current[0])
        if changed and threading.current_thread() is threading.main_thread():
            self._rest()

    def _rest(self) -> int:
        """Wait for a command to step, and return it."""
        control, command = self._control, 0

        def may_step() -> bool:
            nonlocal command
            waiting.check_cancelled()
            if (command := control.load(COMMAND)) == FREE or command > control.load(DONE):
                control.store(BUSY, 1)
                if control.load(COMMAND) == command:
                    return True
            if control.load(BUSY):
                control.store(BUSY, 0)
                control.for_pool.notify()
            return False

        waiting.wait(may_step, str, None, control.for_worker)
        return command
