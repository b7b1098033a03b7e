"""Everything that differs between Linux and macOS, apart from mmap (csrc/bindings/mapping.c)."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import secrets
import signal
import stat
import struct
import sys
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

from . import _core
from .errors import InputError, NoSpaceError, NotFoundError, StorageError

LINUX = sys.platform == "linux"
_HUGE_PAGE = 2 << 20
_GET_LOCK, _SET_LOCK = (36, 37) if LINUX else (92, 90)  # F_OFD_GETLK, F_OFD_SETLK

Path = str | os.PathLike[str]


def memory_directory() -> str:
    """Where segments live. macOS cannot lock its POSIX shared memory, so it maps plain files."""
    return "/dev/shm" if LINUX else tempfile.gettempdir()


def reopen(fd: int, path: str) -> int:
    """A new open file description. On Linux this works even after the name is removed."""
    if not LINUX:
        return os.open(path, os.O_RDWR)
    try:
        return os.open(f"/proc/self/fd/{fd}", os.O_RDWR)
    except FileNotFoundError:
        raise StorageError(
            f"cannot take a lock on {path}: shmreplay needs /proc to be mounted"
        ) from None


def _lock_call(fd: int, command: int, kind: int, byte: int) -> int:
    if LINUX:
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, 1, 0)
        return int(struct.unpack("hhqqi4x", fcntl.fcntl(fd, command, request))[0])
    request = struct.pack("qqihh", byte, 1, 0, kind, os.SEEK_SET)
    return int(struct.unpack("qqihh", fcntl.fcntl(fd, command, request))[3])


def try_lock(fd: int, byte: int, *, shared: bool = False) -> bool:
    """Lock a byte for as long as the open file description lives. Never waits."""
    try:
        _lock_call(fd, _SET_LOCK, fcntl.F_RDLCK if shared else fcntl.F_WRLCK, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock(fd: int, byte: int) -> None:
    _lock_call(fd, _SET_LOCK, fcntl.F_UNLCK, byte)


def is_locked(fd: int, byte: int) -> bool:
    """Whether any other open file description holds the byte."""
    return _lock_call(fd, _GET_LOCK, fcntl.F_WRLCK, byte) != fcntl.F_UNLCK


def free_bytes(directory: str) -> int | None:
    """None where the file system has no set size."""
    usage = os.statvfs(directory)
    return usage.f_bavail * usage.f_frsize if usage.f_blocks else None


def reserve(fd: int, size: int, *, huge: bool) -> _core.Mapping:
    """Give the file all of its space, so that no access can fault later, and map it."""
    os.ftruncate(fd, size)
    mapping = _core.Mapping(fd, size, True)
    if sys.platform == "linux":
        # Huge pages spare the first lap its page faults, and every draw a TLB miss. Where the
        # kernel cannot give one, the rest is ordinary pages.
        for offset in range(0, size if huge else 0, _HUGE_PAGE):
            os.posix_fallocate(fd, offset, 1)
            if not mapping.collapse(offset):
                break
        for offset in range(0, size, 64 * _HUGE_PAGE):  # in pieces, for Ctrl-C
            os.posix_fallocate(fd, offset, min(64 * _HUGE_PAGE, size - offset))
    else:
        for offset in range(os.lseek(fd, 0, os.SEEK_CUR), size, _HUGE_PAGE):
            os.pwrite(fd, bytes(min(_HUGE_PAGE, size - offset)), offset)
    return mapping


# The work is done in a subshell, because Ray kills a worker's direct children as the worker exits.
_JANITOR = """trap '' INT TERM HUP QUIT; file=$1 inode=$2
(read -r _ || { set -- $(ls -di -- "$file"); [ "$1" = "$inode" ] && rm -f -- "$file"; }); :"""


def start_janitor(path: str, inode: int, pipe: int) -> int:
    """Start a shell that removes the file once the pipe's other end closes, even by SIGKILL."""
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    try:
        return os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", _JANITOR, "shmreplay-janitor", path, str(inode)],
            {"PATH": os.defpath + os.pathsep + os.environ.get("PATH", "")},
            file_actions=[(os.POSIX_SPAWN_DUP2, pipe, 0), *quiet],
            setpgroup=0,  # Ctrl-C, `timeout` and Ray signal whole process groups
        )
    except OSError as error:
        raise StorageError(
            f"cannot start /bin/sh, with its output to {os.devnull}, to remove the segment should "
            f"this process be killed: {error.strerror}"
        ) from error


def stop_janitor(pid: int, pipe: int) -> None:
    """Tell the janitor to exit without removing the file."""
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, b"\n")
    with contextlib.suppress(ChildProcessError, ProcessLookupError):
        if os.waitpid(pid, os.WNOHANG)[0] == 0:
            os.killpg(pid, signal.SIGCONT)
            os.waitpid(pid, 0)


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
        if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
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
            os.fsync(fd)
            if nameless:
                os.link(f"/proc/self/fd/{fd}", draft, dst_dir_fd=parent)
        os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        try:
            os.fsync(parent)
        except OSError as error:  # some file systems cannot sync a directory
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise


def _remove_draft(draft: str, parent: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(draft, dir_fd=parent)
