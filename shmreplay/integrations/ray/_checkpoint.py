"""A sharded checkpoint: one ordinary checkpoint for each shard, and a manifest that lists them."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
from collections.abc import Callable
from pathlib import Path

from shmreplay._api.kinds import KINDS
from shmreplay._base import checks
from shmreplay._base.files import described_by, storage_errors, whole_file
from shmreplay._base.warning import warn
from shmreplay.errors import ClosedError, FormatError, ShmReplayError
from shmreplay.integrations.ray._actors import Member, Silence, get, insist, on_node, ray

VERSION = 1
_MANIFEST = "shards.json"


def _save_shard(kind: str, name: str, directory: str, path: str) -> None:
    with KINDS[kind].attach(name, directory=directory, readonly=True) as buffer:
        buffer.save(path)


def save(
    kind: str,
    members: list[Member],
    directory: str | os.PathLike[str],
    note_files: Callable[[dict[str, int]], dict[str, int]],
) -> None:
    """The manifest changes last, so the previous checkpoint stays whole until this one is.

    `note_files` is the registry's `files`.
    """
    root, token, older = (
        Path(checks.path("directory", directory)).absolute(),
        secrets.token_hex(4),
        [],
    )
    with storage_errors(f"create the directory {root}"):
        root.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(ShmReplayError):
        older = shard_files(root)[1]
    saving, numbers = {}, {}
    for member, names in zip(members, insist([m.actor.names.remote for m in members]), strict=True):
        if (
            names is not Silence.DEAD
        ):  # in a task of its own, so that the shard goes on serving batches
            path = root / f"shard-{token}-{member.number}.ckpt"
            numbers[os.path.realpath(path)] = member.number
            saving[path] = on_node(ray.remote(_save_shard), member.node).remote(
                kind, *names[:2], str(path)
            )
    if not saving:
        raise ClosedError(f"no shard is alive, so there is nothing to save; {root} is unchanged")
    ray.wait(list(saving.values()), num_returns=len(saving))
    try:
        for path, reference in saving.items():
            get(reference)
            with storage_errors(f"see {path}; all nodes must share its directory"):
                path.stat()
        known = note_files(numbers)
    except BaseException:
        for path in saving:
            path.unlink(missing_ok=True)
        raise
    with whole_file(root / _MANIFEST) as file:
        file.write(
            json.dumps(
                {"version": VERSION, "kind": kind, "shards": [p.name for p in saving]}
            ).encode()
        )
    gone = set(known.values()) - set(numbers.values())
    kept = [old for old in older if known.get(os.path.realpath(old)) in gone]
    for old in set(older) - set(kept):
        Path(old).unlink(missing_ok=True)
    if kept:
        warn(
            f"{len(kept)} of the previous checkpoint's shards have been lost since, so this one "
            f"lacks their rows. Their files are kept, and open with {kind}.load: {kept}"
        )


def shard_files(directory: str | os.PathLike[str]) -> tuple[str, list[str]]:
    """The kind of the shards, and their paths."""
    path = Path(checks.path("directory", directory)).absolute() / _MANIFEST
    with storage_errors(f"read {path}"), described_by(str(path)):
        manifest = json.loads(path.read_bytes())
        if (version := manifest["version"]) == VERSION and manifest["shards"]:
            return KINDS[manifest.get("kind", "ReplayBuffer")].__name__, [
                str(path.with_name(name)) for name in manifest["shards"]
            ]
    raise FormatError(f"{path} has format {version}, or no shard; this shmreplay reads {VERSION}")
