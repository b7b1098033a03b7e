"""Opening what a command is to look at: a live segment, or a checkpoint."""

from __future__ import annotations

import os

from shmreplay import Channel, ReplayBuffer, Table, segments
from shmreplay.errors import FormatError, InputError


def attach(name: str, directory: str | None, command: str) -> ReplayBuffer | Table:
    kinds = {segment.name: segment.kind for segment in segments.find(directory)}
    if held := {"SharedWeights": "weights", "Channel": "a channel"}.get(kinds.get(name, "")):
        raise InputError(f"{name} holds {held}, and {command} needs a buffer or a table")
    if name not in kinds and os.path.isfile(name) and not os.path.dirname(name):
        raise InputError(
            f"{name} is a file, and {command} needs the name of a live buffer, as `shmreplay ls` "
            "lists it. Look at a checkpoint with `shmreplay episodes` and `shmreplay show`, or "
            "open it in Python with ReplayBuffer.load"
        )
    kind = Table if kinds.get(name) == "Table" else ReplayBuffer
    return kind.attach(name, directory=directory, readonly=True)


def attach_to_watch(
    name: str, directory: str | None, command: str
) -> ReplayBuffer | Table | Channel:
    if any((found.name, found.kind) == (name, "Channel") for found in segments.find(directory)):
        return Channel.attach(name, directory=directory, readonly=True)
    return attach(name, directory, command)


def attach_or_load(source: str, directory: str | None, command: str) -> ReplayBuffer | Table:
    """A checkpoint is loaded into a segment of this command's own."""
    is_live = any(segment.name == source for segment in segments.find(directory))
    if is_live or not (os.path.isfile(source) or os.path.dirname(source)):
        return attach(source, directory, command)
    try:
        return ReplayBuffer.load(source, directory=directory)
    except FormatError as error:
        if "Table.load" not in str(error):
            raise
    return Table.load(source, directory=directory)
