"""The `shmreplay` command. It attaches read-only, so watching never disturbs a run."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence

from shmreplay import ReplayBuffer, ShmReplayError, Table, __version__, segments
from shmreplay.cli import _inspect, _segments, _top
from shmreplay.errors import InputError

__all__ = ["main"]

_ARGUMENTS = {"name": "a buffer's name, as `shmreplay ls` lists it", "file": "where to write it"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("shmreplay", description="Look after shmreplay's segments.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, *positional: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose)
        for argument in positional:
            added.add_argument(argument, metavar=argument.upper(), help=_ARGUMENTS[argument])
        added.add_argument("--directory", help="for buffers that were created with directory=")
        return added

    command("ls", "list segments, their owners, and which are orphans")
    inspect = command("inspect", "show a buffer's schema and counters", "name")
    inspect.add_argument("--json", action="store_true", help="for programs to read")
    top = command("top", "watch a buffer's fill, rates and waits", "name")
    top.add_argument("--interval", type=float, default=1.0, help="seconds between screens")
    top.add_argument("--count", type=int, help="stop after this many screens")
    clean = command("clean", "remove orphans; never a segment that is in use or kept")
    clean.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    command("save", "write a checkpoint of a live buffer", "name", "file")
    return parser


def _run(args: argparse.Namespace) -> None:
    if args.command == "ls":
        return _segments.show(args.directory)
    if args.command == "clean":
        return _segments.clean(args.directory, args.dry_run)
    kinds = {segment.name: segment.kind for segment in segments.find(args.directory)}
    if kinds.get(args.name) == "SharedWeights":
        raise InputError(f"{args.name} holds weights, and {args.command} needs a buffer or a table")
    if args.name not in kinds and os.path.isfile(args.name) and "/" not in args.name:
        raise InputError(
            f"{args.name} is a file, and {args.command} needs the name of a live buffer, as "
            "`shmreplay ls` lists it. Open a checkpoint in Python, with ReplayBuffer.load"
        )
    kind = Table if kinds.get(args.name) == "Table" else ReplayBuffer
    with kind.attach(args.name, directory=args.directory, readonly=True) as buffer:
        if args.command == "inspect":
            facts = buffer.describe() | buffer.stats()
            print(json.dumps(facts, indent=2) if args.json else _inspect.render(facts))
        elif args.command == "top":
            _top.watch(buffer, args.interval, args.count)
        else:
            buffer.save(args.file)
            print(f"saved {buffer.name} to {args.file}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command.

    Args:
        argv: Its arguments; by default those of the process.

    Returns:
        The exit status.
    """
    try:
        _run(_parser().parse_args(argv))
    except ShmReplayError as error:
        print(f"shmreplay: {getattr(error, 'strerror', None) or error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        sys.stdout = None  # nothing more can be flushed
    return 0
