"""macOS."""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import tempfile

from shmreplay import _core
from shmreplay._os.posix import Posix

_GET_LOCK, _SET_LOCK, _FULL_SYNC = 92, 90, 51  # F_OFD_GETLK, F_OFD_SETLK, F_FULLFSYNC
_FLOCK = struct.Struct("qqihh")  # start, length, pid, kind, whence
_AT_ONCE = 2 << 20  # bytes of zeros to write


class MacOS(Posix):
    reopens_removed_files = False

    def memory_directory(self) -> str:
        """Its POSIX shared memory cannot be locked, so segments are plain files."""
        return tempfile.gettempdir()

    def reserve(self, fd: int, size: int, huge: bool) -> _core.Mapping:
        written = os.lseek(fd, 0, os.SEEK_CUR)
        os.ftruncate(fd, size)
        mapping = _core.Mapping(fd, size, True)
        for offset in range(written, size, _AT_ONCE):
            os.pwrite(fd, bytes(min(_AT_ONCE, size - offset)), offset)
        return mapping

    def reopen(self, fd: int, path: str) -> int:
        return self._open_if_same(fd, path, writable=True)

    def _set_lock(self, fd: int, kind: int, byte: int) -> None:
        fcntl.fcntl(fd, _SET_LOCK, _FLOCK.pack(byte, 1, 0, kind, os.SEEK_SET))

    def _get_lock(self, fd: int, byte: int, length: int) -> int:
        request = _FLOCK.pack(byte, length, 0, fcntl.F_WRLCK, os.SEEK_SET)
        return int(_FLOCK.unpack(fcntl.fcntl(fd, _GET_LOCK, request))[3])

    def _sync(self, fd: int) -> None:
        """Its fsync leaves the data in the drive's cache."""
        try:
            fcntl.fcntl(fd, _FULL_SYNC)
        except OSError as error:  # some file systems have nothing better than fsync
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):
                raise
            os.fsync(fd)
