"""A small shell that removes a segment's name if its creator is killed."""

from __future__ import annotations

import contextlib
import os
import signal

from shmreplay._shm.descriptors import Descriptor, PrivateDescriptor
from shmreplay.errors import StorageError

# The work is done in a subshell, because Ray kills a worker's direct children as the worker exits.
_JANITOR = """trap '' INT TERM HUP QUIT; file=$1 inode=$2
(read -r _ || { set -- $(ls -di -- "$file"); [ "$1" = "$inode" ] && rm -f -- "$file"; }); :"""


def hire_janitor(path: str, inode: int, dismissal: contextlib.ExitStack) -> None:
    reading = Descriptor(-1)

    def make_pipe() -> int:
        reading.fd, writing = os.pipe()
        return writing

    lifeline = PrivateDescriptor(make_pipe)
    dismissal.callback(lifeline.close)
    janitor = _start(path, inode, reading.fd)
    dismissal.callback(_stop, janitor, lifeline.fd)
    reading.close()


def _start(path: str, inode: int, pipe: int) -> int:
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


def _stop(pid: int, pipe: int) -> None:
    """Tell the janitor to exit without removing the file."""
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, b"\n")
    with contextlib.suppress(ChildProcessError, ProcessLookupError):
        if os.waitpid(pid, os.WNOHANG)[0] == 0:
            os.killpg(pid, signal.SIGCONT)
            os.waitpid(pid, 0)
