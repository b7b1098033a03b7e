"""Locks on single bytes of a file, which the kernel frees when their holder dies."""

from __future__ import annotations

import errno
import fcntl
import os
import struct

from shmreplay._base.system import LINUX
from shmreplay.errors import StorageError

_GET_LOCK, _SET_LOCK = (36, 37) if LINUX else (92, 90)  # F_OFD_GETLK, F_OFD_SETLK


def reopen(fd: int, path: str) -> int:
    """A new open file description. Only on Linux does this work after the name is removed."""
    if not LINUX:
        again = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        if not os.path.sameopenfile(fd, again):
            os.close(again)
            raise FileNotFoundError(errno.ENOENT, "the name has passed to another file", path)
        return again
    try:
        return os.open(f"/proc/self/fd/{fd}", os.O_RDWR)
    except FileNotFoundError:
        raise StorageError(
            f"cannot take a lock on {path}: shmreplay needs /proc to be mounted"
        ) from None


def _lock_call(fd: int, command: int, kind: int, byte: int, length: int = 1) -> int:
    """A length of 0 covers every byte from that one on."""
    if LINUX:
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, length, 0)
        return int(struct.unpack("hhqqi4x", fcntl.fcntl(fd, command, request))[0])
    request = struct.pack("qqihh", byte, length, 0, kind, os.SEEK_SET)
    return int(struct.unpack("qqihh", fcntl.fcntl(fd, command, request))[3])


def try_lock(fd: int, byte: int, *, shared: bool = False) -> bool:
    """Lock a byte for as long as the open file description lives. Never waits."""
    try:
        _lock_call(fd, _SET_LOCK, fcntl.F_RDLCK if shared else fcntl.F_WRLCK, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock(fd: int, byte: int) -> None:
    _lock_call(fd, _SET_LOCK, fcntl.F_UNLCK, byte)


def is_locked(fd: int, byte: int, *, or_above: bool = False) -> bool:
    """Whether any other open file description holds the byte, or with `or_above` a later one."""
    return _lock_call(fd, _GET_LOCK, fcntl.F_WRLCK, byte, 0 if or_above else 1) != fcntl.F_UNLCK
