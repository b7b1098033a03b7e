"""Removing a segment's name if its creator is killed: by the system, or by a small process."""

from __future__ import annotations

import contextlib
import os

from shmreplay._os import system
from shmreplay._shm.descriptors import Descriptor, PrivateDescriptor


def remove_if_killed(
    path: str, file: Descriptor, stopping: contextlib.ExitStack, is_kept: bool
) -> None:
    """Until `stopping` is closed. A segment that `is_kept` must outlast that."""
    if system.needs_janitor:
        _start_janitor(path, file, stopping)
    elif not is_kept:
        stopping.callback(Descriptor(system.open_for_removal(path)).close)


def _start_janitor(path: str, file: Descriptor, stopping: contextlib.ExitStack) -> None:
    """It waits on a pipe whose other end only this process has."""
    reading = Descriptor(-1)

    def make_pipe() -> int:
        reading.fd, writing = os.pipe()
        return writing

    writing = PrivateDescriptor(make_pipe)
    stopping.callback(writing.close)
    janitor = system.start_janitor(path, file.fd, reading.fd)
    stopping.callback(system.stop_janitor, janitor, writing.fd)
    reading.close()
