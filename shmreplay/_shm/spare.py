"""Seats on a segment whose name is gone, for macOS and Windows, which cannot open it again.

A seat needs an open file description that no other process has. So each handle opens one spare
while the name exists, and so does each fork. All later seats share it. The kernel then keeps other
descriptions out, and this module keeps the sharing seats apart.
"""

from __future__ import annotations

import contextlib
import errno
import os
import threading
import weakref
from collections.abc import Callable

from shmreplay._os import system
from shmreplay._shm.descriptors import Descriptor, PrivateDescriptor, Seat
from shmreplay.errors import NotFoundError

_ALONE = -1  # in place of a count of holders


class Spare:
    def __init__(self, fd: int, path: str) -> None:
        self._path = path
        self._for_children: dict[int, Descriptor] = {}  # by the thread that is forking
        self._begin(PrivateDescriptor(lambda: system.reopen(fd, path)))
        _spares.add(self)

    def _begin(self, file: Descriptor) -> None:
        self._file, self.pid = file, os.getpid()
        self.holders: dict[int, int] = {}
        self.guard = threading.RLock()

    def seat(self) -> Seat:
        if self._file.fd < 0:
            raise NotFoundError(
                errno.ENOENT,
                f"{self._path} was removed before this process was forked, and on macOS it can "
                "then only be read. Fork before the owner closes it",
            )
        return _SharedSeat(self, self._file.fd)

    def open_for_child(self) -> None:
        with contextlib.suppress(OSError):
            self._for_children[threading.get_ident()] = Descriptor(
                system.reopen(self._file.fd, self._path)
            )

    def after_fork(self, in_child: bool) -> None:
        inherited = self._for_children.pop(threading.get_ident(), None)
        if in_child:
            self._for_children.clear()
            self._begin(
                PrivateDescriptor(lambda: os.dup(inherited.fd)) if inherited else Descriptor(-1)
            )


class _SharedSeat(Seat):
    def __init__(self, spare: Spare, fd: int) -> None:
        self._spare, self._pid = spare, spare.pid
        super().__init__(lambda: os.dup(fd))

    def _lock(self, number: int, shared: bool) -> bool:
        with self._spare.guard:
            holders = self._spare.holders.get(number, 0)
            if holders and (holders == _ALONE or not shared):
                return False
            if not holders and not super()._lock(number, shared):
                return False
            self._spare.holders[number] = holders + 1 if shared else _ALONE
            return True

    def _unlock(self, fd: int, number: int) -> None:
        with self._spare.guard:
            if (left := self._spare.holders.pop(number, 0) - 1) > 0:
                self._spare.holders[number] = left
            else:
                super()._unlock(fd, number)

    def is_only_holder(self) -> bool:
        return self._spare.holders.get(self.number, 0) <= 1 and super().is_only_holder()

    def __del__(self, _getpid: Callable[[], int] = os.getpid) -> None:
        if self._pid == _getpid():  # closing would not unlock, since the spare stays open
            self.release()


_spares: weakref.WeakSet[Spare] = weakref.WeakSet()


def _before_fork() -> None:
    for spare in list(_spares):
        spare.open_for_child()


def _after_fork(in_child: bool) -> None:
    for spare in list(_spares):
        spare.after_fork(in_child)


system.on_fork(
    before=_before_fork,
    in_parent=lambda: _after_fork(False),
    in_child=lambda: _after_fork(True),
)
