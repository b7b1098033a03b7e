"""`ls` and `clean`."""

from __future__ import annotations

import os
from collections.abc import Iterator

from .. import _segment, _system
from .._descriptors import Descriptor
from ..errors import ShmReplayError
from . import _text


def _find(directory: str | None) -> Iterator[tuple[str, Descriptor, _segment.Header, str]]:
    """Each segment that this user may read: its path, an open file, its header and its state."""
    root = os.path.expanduser(directory) if directory else _system.memory_directory()
    with _system.storage_errors(f"list {root}"), os.scandir(root) as entries:
        paths = sorted(entry.path for entry in entries if entry.is_file(follow_symlinks=False))
    for path in paths:
        try:
            file = _segment.open_file(path)
            header = _segment.Header.read(file.fd, path)
        except ShmReplayError:
            continue
        yield path, file, header, _segment.state_of(file, header)


def show(directory: str | None) -> None:
    rows = [
        (
            os.path.basename(path),
            _segment.KINDS.get(header.kind, "?"),
            _text.size(os.fstat(file.fd).st_size),
            header.creator,
            state,
        )
        for path, file, header, state in _find(directory)
    ]
    print(
        _text.table([("NAME", "KIND", "SIZE", "CREATOR", "STATE"), *rows])
        if rows
        else "no segments"
    )


def clean(directory: str | None, dry_run: bool) -> None:
    found = False
    for path, file, _, state in _find(directory):
        if state == "orphan":
            found = True
            if not dry_run:
                with _system.storage_errors(f"remove {path}"):
                    _segment.remove(path, file)
            verb = "would remove" if dry_run else "removed"
            print(f"{verb} {path} ({_text.size(os.fstat(file.fd).st_size)})")
    if not found:
        print("no orphans")
