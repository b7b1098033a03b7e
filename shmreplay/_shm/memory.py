"""Where segments live, and how they get their memory. mmap is in csrc/bindings/mapping.c."""

from __future__ import annotations

import os
import tempfile

from shmreplay import _core
from shmreplay._base.system import LINUX

_HUGE_PAGE = 2 << 20


def memory_directory() -> str:
    """Where segments live. macOS cannot lock its POSIX shared memory, so it maps plain files."""
    return "/dev/shm" if LINUX else tempfile.gettempdir()


def free_bytes(directory: str) -> int | None:
    """None where the file system has no set size."""
    usage = os.statvfs(directory)
    return usage.f_bavail * usage.f_frsize if usage.f_blocks else None


def reserve(fd: int, size: int, *, huge: bool) -> _core.Mapping:
    """Give the file all of its space, so that no access can fault later, and map it."""
    os.ftruncate(fd, size)
    mapping = _core.Mapping(fd, size, True)
    if LINUX:
        # Huge pages spare the first lap its page faults, and every draw a TLB miss. Where the
        # kernel cannot give one, the rest is ordinary pages.
        for offset in range(0, size if huge else 0, _HUGE_PAGE):
            os.posix_fallocate(fd, offset, 1)
            if not mapping.collapse(offset):
                break
        for offset in range(0, size, 64 * _HUGE_PAGE):  # in pieces, for Ctrl-C
            os.posix_fallocate(fd, offset, min(64 * _HUGE_PAGE, size - offset))
    else:
        for offset in range(os.lseek(fd, 0, os.SEEK_CUR), size, _HUGE_PAGE):
            os.pwrite(fd, bytes(min(_HUGE_PAGE, size - offset)), offset)
    return mapping
