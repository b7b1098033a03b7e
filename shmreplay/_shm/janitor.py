"""A small process that removes a segment's name if its creator is killed."""

from __future__ import annotations

import contextlib
import os

from shmreplay._os import system
from shmreplay._shm.descriptors import Descriptor, PrivateDescriptor


def start_janitor(path: str, file: Descriptor, stopping: contextlib.ExitStack) -> None:
    """It waits on a pipe whose other end only this process has. Closing `stopping` ends it."""
    reading = Descriptor(-1)

    def make_pipe() -> int:
        reading.fd, writing = os.pipe()
        return writing

    writing = PrivateDescriptor(make_pipe)
    stopping.callback(writing.close)
    janitor = system.start_janitor(path, file.fd, reading.fd)
    stopping.callback(system.stop_janitor, janitor, writing.fd)
    reading.close()
