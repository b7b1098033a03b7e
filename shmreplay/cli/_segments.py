"""`ls` and `clean`."""

from __future__ import annotations

from shmreplay import segments
from shmreplay.cli import _text


def show(directory: str | None) -> None:
    rows = [
        (s.name, s.kind, _text.size(s.nbytes), s.creator, s.state) for s in segments.find(directory)
    ]
    print(
        _text.table([("NAME", "KIND", "SIZE", "CREATOR", "STATE"), *rows])
        if rows
        else "no segments"
    )


def clean(directory: str | None, dry_run: bool) -> None:
    found = segments.find(directory) if dry_run else segments.remove_orphans(directory)
    verb = "would remove" if dry_run else "removed"
    lines = [f"{verb} {s.path} ({_text.size(s.nbytes)})" for s in found if s.state == "orphan"]
    print("\n".join(lines) or "no orphans")
