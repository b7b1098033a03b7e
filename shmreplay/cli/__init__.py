"""The `shmreplay` command. It attaches read-only, so watching never disturbs a run."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence

from shmreplay import ShmReplayError, __version__
from shmreplay.cli import _episodes, _inspect, _segments, _show, _sources, _top

__all__ = ["main"]

_ARGUMENTS = {
    "name": "a segment's name, as `shmreplay ls` lists it",
    "source": "a buffer's name, or a checkpoint's file",
    "file": "where to write it",
}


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
    inspect = command("inspect", "show the fields and counters of a buffer or channel", "name")
    inspect.add_argument("--json", action="store_true", help="for programs to read")
    top = command("top", "watch the rates and waits of a buffer or channel", "name")
    top.add_argument("--interval", type=float, default=1.0, help="seconds between screens")
    top.add_argument("--count", type=int, help="stop after this many screens")
    episodes = command("episodes", "list episodes, with their length, return and ending", "source")
    episodes.add_argument("--sort", choices=_episodes.ORDERS, default="age", help="the most first")
    episodes.add_argument("--reverse", action="store_true", help="the least first")
    episodes.add_argument("--limit", type=int, metavar="N", help="list only the first N")
    episodes.add_argument("--json", action="store_true", help="for programs to read")
    show = command("show", "draw one episode, and print its text", "source")
    show.add_argument(
        "id", metavar="ID", nargs="?", type=int, help="of any of its rows; by default the newest"
    )
    show.add_argument(
        "-o", "--output", metavar="FILE", help="a .png, .jpg, .svg or .pdf; or a .gif or .mp4"
    )
    show.add_argument("--fields", nargs="+", metavar="PATH", help="show only these")
    clean = command("clean", "remove orphans; never a segment that is in use or kept")
    clean.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    command("save", "write a checkpoint of a live buffer", "name", "file")
    return parser


def _run(args: argparse.Namespace) -> None:
    if args.command == "ls":
        return _segments.show(args.directory)
    if args.command == "clean":
        return _segments.clean(args.directory, args.dry_run)
    if args.command in ("episodes", "show"):
        return _look_at_episodes(args)
    if args.command == "save":
        with _sources.attach(args.name, args.directory, args.command) as buffer:
            buffer.save(args.file)
        return print(f"saved {buffer.name} to {args.file}")
    with _sources.attach_to_watch(args.name, args.directory, args.command) as handle:
        if args.command == "top":
            return _top.watch(handle, args.interval, args.count)
        facts = handle.describe() | handle.stats()
        print(json.dumps(facts, indent=2) if args.json else _inspect.render(facts))


def _look_at_episodes(args: argparse.Namespace) -> None:
    with _sources.attach_or_load(args.source, args.directory, args.command) as buffer:
        if args.command == "show":
            _show.show(buffer, args.id, args.output, args.fields)
        else:
            episodes = _episodes.chosen(buffer, args.sort, args.reverse, args.limit)
            print(_episodes.as_json(episodes) if args.json else _episodes.render(episodes))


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
