"""Writing files whole, and naming the operating system's refusals."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import BinaryIO

from shmreplay._os import system
from shmreplay.errors import (
    FormatError,
    InputError,
    NoSpaceError,
    NotFoundError,
    ShmReplayError,
    StorageError,
)

Path = str | os.PathLike[str]


@contextlib.contextmanager
def storage_errors(doing: str) -> Iterator[None]:
    """Turn the operating system's errors into ours."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        if error.errno is None:
            raise
        kinds = {
            errno.ENOENT: NotFoundError,
            errno.ENOSPC: NoSpaceError,
            errno.EDQUOT: NoSpaceError,
        }
        kind = kinds.get(error.errno, StorageError)
        # Many of Windows's errors share one errno, which would hide their cause.
        cause = error.strerror if getattr(error, "winerror", None) else os.strerror(error.errno)
        raise kind(error.errno, f"cannot {doing}: {cause}") from error


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Write a file that replaces `path` whole and durably, or not at all. It keeps its mode."""
    path = os.fspath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"path: {path} exists, and is not a regular file")
    with storage_errors(f"write {path}"), system.replacing(path) as file:
        yield file


class NewerFormatError(Exception):
    """Within `described_by`: the description is sound, but needs a later release."""


@contextlib.contextmanager
def described_by(source: str) -> Iterator[None]:
    """Around code that interprets stored JSON: whatever is wrong with it is a format error."""
    try:
        yield
    except NewerFormatError as error:
        raise FormatError(f"{source} {error}. Upgrade shmreplay") from None
    except (InputError, FormatError) as error:
        raise FormatError(f"{source} is damaged: {error}") from error
    except ShmReplayError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as e:
        raise FormatError(f"{source} is damaged: its description is invalid ({e!r})") from e
