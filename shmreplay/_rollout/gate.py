"""The worker's side of the orders that desk.py describes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from shmreplay._base import waiting
from shmreplay._base.convert import Ids
from shmreplay._rollout import mail
from shmreplay._rollout.desk import BUSY, DONE, FREE, ORDER, STOPPING
from shmreplay._table.writing.base import BaseWriter


class Turn(NamedTuple):
    """Step for as long as the order stands and there are steps left."""

    order: int
    steps: int
    ids: Ids | None  # to fill in, for a run


class Gate:
    def __init__(self, outbox: mail.Outbox) -> None:
        self.outbox, self._desk, self.orders = outbox, outbox.desk, outbox.desk.orders
        self.stopping, self.bell = threading.Event(), threading.Event()
        self._order: int | None = None  # that is being carried out

    def stop(self) -> None:
        self.stopping.set()
        self._desk.store(ORDER, STOPPING)
        self.bell.set()

    def turns(self, writer: BaseWriter, lanes: int, refusal: str = "") -> Iterator[Turn]:
        """Each order in turn, until a stop raises Cancelled. `refusal` says why not a run."""
        self.outbox.send(mail.READY, mail.pack((lanes, refusal)))
        while True:
            self._order = order = self._rest()
            writer._leave_no_gaps(order != FREE)  # so that a run may fill the whole ring
            if order == FREE:
                yield Turn(order, sys.maxsize, None)
                continue
            ids = self._desk.begin_run(order, lanes)
            yield Turn(order, ids.shape[1], ids)
            waiting.wait(self.outbox.push, str, None, self.bell)
            self._desk.store(DONE, order)

    def rest_in_wait(self) -> None:
        """For an add that waits. It must not go on during a pause, though it could."""
        changed = self._order not in (None, self.orders[0])
        if changed and threading.current_thread() is threading.main_thread():
            self._rest()

    def _rest(self) -> int:
        """Wait for an order to step, and return it."""
        desk, order = self._desk, 0

        def may_step() -> bool:
            nonlocal order
            waiting.check_cancelled()
            if (order := desk.load(ORDER)) == FREE or order > desk.load(DONE):
                desk.store(BUSY, 1)
                if desk.load(ORDER) == order:
                    return True
            if desk.load(BUSY):
                desk.store(BUSY, 0)
                self.outbox.ring()
            return False

        waiting.wait(may_step, str, None, self.bell)
        return order
