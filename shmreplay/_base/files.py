"""Writing files whole, and naming the operating system's refusals."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import secrets
import stat
from collections.abc import Iterator
from typing import BinaryIO

from shmreplay._base.system import LINUX
from shmreplay.errors import (
    FormatError,
    InputError,
    NoSpaceError,
    NotFoundError,
    ShmReplayError,
    StorageError,
)

Path = str | os.PathLike[str]
_FULL_SYNC = 51  # F_FULLFSYNC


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
        raise kind(error.errno, f"cannot {doing}: {os.strerror(error.errno)}") from error


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Write a file that replaces `path` whole and durably, or not at all. It keeps its mode."""
    directory, name = os.path.split(os.path.realpath(path))
    draft, nameless = f".{secrets.token_hex(8)}.draft", False
    with storage_errors(f"write {os.fspath(path)}"), contextlib.ExitStack() as cleanup:
        old = os.stat(path) if os.path.exists(path) else None
        if old and not stat.S_ISREG(old.st_mode):
            raise InputError(f"path: {os.fspath(path)} exists, and is not a regular file")
        parent = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        cleanup.callback(os.close, parent)
        cleanup.callback(_remove_draft, draft, parent)
        if LINUX and os.path.isdir("/proc/self/fd"):
            with contextlib.suppress(OSError):  # a nameless file leaves nothing after a kill
                fd = os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666)
                nameless = True
        if not nameless:
            fd = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=parent)
        with open(fd, "wb") as file:
            if old:
                with contextlib.suppress(PermissionError):  # only root can give a file away
                    os.fchown(fd, old.st_uid, old.st_gid)
                os.fchmod(fd, stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            _sync(fd)
            if nameless:
                os.link(f"/proc/self/fd/{fd}", draft, dst_dir_fd=parent)
        os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        try:
            _sync(parent)
        except OSError as error:  # some file systems cannot sync a directory
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise


def _sync(fd: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache."""
    try:
        if not LINUX:
            fcntl.fcntl(fd, _FULL_SYNC)
            return
    except OSError as error:  # some file systems have nothing better than fsync
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):
            raise
    os.fsync(fd)


def _remove_draft(draft: str, parent: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(draft, dir_fd=parent)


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
