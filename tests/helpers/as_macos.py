"""`make as-macos`: tests of a copy of the project that takes its macOS branches on Linux.

The copy imports this module, which translates macOS's fcntl calls into Linux's. That shows that the
branches' logic holds, not that macOS behaves as its manual says.
"""

import fcntl
import os
import pathlib
import struct
import sys
import tempfile

TESTS = ["shm", "table/test_cursor.py", "table/test_groups.py", "table/test_update.py"]
TESTS += ["formats/test_checkpoint.py", "rollout/test_weights.py", "faults/test_queues.py"]
# macOS needs no /proc, and has no nameless files: a killed save leaves its hidden draft there.
SELECTION = "not (missing_part_of_the_system or no_litter)"
EDIT = (
    "_os/__init__.py",
    'if sys.platform == "linux":',
    "import tests.helpers.as_macos as shim\nif not shim.install():",
)
_linux_fcntl = fcntl.fcntl


def _fcntl(fd, command, argument=0):
    if command == 51:  # F_FULLFSYNC
        return os.fsync(fd) or 0
    if command not in (90, 92):  # F_OFD_SETLK, F_OFD_GETLK
        return _linux_fcntl(fd, command, argument)
    start, length, pid, kind, whence = struct.unpack("qqihh", argument)
    request = struct.pack("hhqqi4x", kind, whence, start, length, pid)
    answer = _linux_fcntl(fd, fcntl.F_OFD_SETLK if command == 90 else fcntl.F_OFD_GETLK, request)
    kind, whence, start, length, pid = struct.unpack("hhqqi4x", answer)
    return struct.pack("qqihh", start, length, pid, kind, whence)


def install():
    fcntl.fcntl = _fcntl
    del os.posix_fallocate
    return True


def run(directory, arguments):
    from tests.helpers.builds import build, run_tests  # not for every process of the copy

    # The tests look for segments in /dev/shm, and macOS puts them in the temporary folder.
    environment = {"TMPDIR": "/dev/shm", "PYTHONPATH": str(directory)}
    arguments = [f"--basetemp={directory}/tmp", *arguments]
    return run_tests(build(directory, edit=EDIT), arguments, TESTS, SELECTION, environment)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(run(pathlib.Path(name), sys.argv[1:]))
