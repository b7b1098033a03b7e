"""Linux."""

from __future__ import annotations

import fcntl
import functools
import os
import struct
from concurrent.futures import ThreadPoolExecutor

from shmreplay import _core
from shmreplay._os.posix import Posix
from shmreplay.errors import StorageError

_GET_LOCK, _SET_LOCK = 36, 37  # F_OFD_GETLK, F_OFD_SETLK
_FLOCK = struct.Struct("hhqqi4x")  # kind, whence, start, length, pid
_HUGE_PAGE = 2 << 20
_AT_ONCE = 16 * _HUGE_PAGE  # bytes to reserve between two chances for Ctrl-C
_MOST_THREADS = 4


def _reserve_part(fd: int, mapping: _core.Mapping, huge: bool, part: range) -> None:
    if huge:
        # Huge pages spare the first lap its page faults, and every draw a TLB miss. Where the
        # kernel cannot give one, the rest is ordinary pages.
        for offset in part[::_HUGE_PAGE]:
            os.posix_fallocate(fd, offset, 1)
            if not mapping.collapse(offset):
                break
    os.posix_fallocate(fd, part.start, len(part))


class Linux(Posix):
    reopens_removed_files = True

    def memory_directory(self) -> str:
        return "/dev/shm"

    def how_to_make_room(self, size: int) -> str:
        return f"Enlarge it (docker run --shm-size={size // 2**20 + 64}m)"

    def reserve(self, fd: int, size: int, huge: bool) -> _core.Mapping:
        os.ftruncate(fd, size)
        mapping = _core.Mapping(fd, size, True)
        parts = [range(start, min(start + _AT_ONCE, size)) for start in range(0, size, _AT_ONCE)]
        reserve_part = functools.partial(_reserve_part, fd, mapping, huge)
        if huge and len(parts) > 1:  # the kernel zeroes the pages, which one core does slowly
            with ThreadPoolExecutor(min(self.usable_cores(), _MOST_THREADS)) as pool:
                list(pool.map(reserve_part, parts))
        else:
            for part in parts:
                reserve_part(part)
        return mapping

    def reopen(self, fd: int, path: str) -> int:
        try:
            return os.open(f"/proc/self/fd/{fd}", os.O_RDWR)
        except FileNotFoundError:
            raise StorageError(
                f"cannot take a lock on {path}: shmreplay needs /proc to be mounted"
            ) from None

    def _set_lock(self, fd: int, kind: int, byte: int) -> None:
        fcntl.fcntl(fd, _SET_LOCK, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0))

    def _get_lock(self, fd: int, byte: int, length: int) -> int:
        request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, length, 0)
        return int(_FLOCK.unpack(fcntl.fcntl(fd, _GET_LOCK, request))[0])

    def _sync(self, fd: int) -> None:
        os.fsync(fd)

    def _open_nameless(self, directory: str) -> int | None:
        if not os.path.isdir("/proc/self/fd"):
            return None
        try:
            return os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666)
        except OSError:  # not every file system has them
            return None

    def _give_name(self, fd: int, name: str, parent: int) -> None:
        os.link(f"/proc/self/fd/{fd}", name, dst_dir_fd=parent)

    def usable_cores(self) -> int:
        return len(os.sched_getaffinity(0))
