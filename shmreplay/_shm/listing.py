"""Finding segments without attaching to them, and removing orphans."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from shmreplay._base import checks
from shmreplay._base.files import Path, storage_errors
from shmreplay._os import system
from shmreplay._shm.descriptors import Descriptor
from shmreplay._shm.segment import KINDS, Header, open_file, state_of
from shmreplay.errors import ShmReplayError


class SegmentInfo(NamedTuple):
    """One segment of shared memory, as `find` and `shmreplay ls` list it.

    Attributes:
        name: The name to pass to `attach`.
        path: The path of the segment's file.
        kind: "Table", "ReplayBuffer", "SharedWeights" or "Channel".
        nbytes: The segment's size, in bytes.
        creator: The id of the process that created the segment.
        state: One of "live", "live, kept", "kept", "in use, owner gone" and "orphan". For a segment
            of a newer format, it gives the number of that format instead.
    """

    name: str
    path: str
    kind: str
    nbytes: int
    creator: int
    state: str


def find(directory: Path | None = None) -> list[SegmentInfo]:
    """List the segments that this user may read.

    Args:
        directory: Where to look, for segments that were created with `directory=`. By default the
            usual place, which is `/dev/shm` on Linux.

    Returns:
        The segments, sorted by name.

    Raises:
        StorageError: The directory cannot be listed.
    """
    return [info for info, _ in _opened(directory)]


def remove_orphans(directory: Path | None = None) -> list[SegmentInfo]:
    """Free the memory of orphans, the segments that a killed program has left behind.

    A segment is an orphan if no process owns or uses it, and it was not made with `keep=True`.

    Args:
        directory: Where to look, for segments that were created with `directory=`. By default the
            usual place, which is `/dev/shm` on Linux.

    Returns:
        The segments that were removed.

    Raises:
        StorageError: The directory cannot be listed, or a segment cannot be removed.
    """
    removed = []
    for info, file in _opened(directory):
        if info.state == "orphan":
            with storage_errors(f"remove {info.path}"):
                system.remove_segment(info.path, file.fd)
            removed.append(info)
    return removed


def _opened(directory: Path | None) -> Iterator[tuple[SegmentInfo, Descriptor]]:
    root = checks.path("directory", directory or system.memory_directory())
    with storage_errors(f"list {root}"), os.scandir(root) as entries:
        names = sorted(entry.name for entry in entries if entry.is_file(follow_symlinks=False))
    for name in filter(system.is_segment_name, names):
        try:
            file = open_file(path := os.path.join(root, name))
            header = Header.read(file.fd, path)
        except ShmReplayError:
            continue
        size, kind = os.fstat(file.fd).st_size, KINDS.get(header.kind, "?")
        yield SegmentInfo(name, path, kind, size, header.creator, state_of(file, header)), file
