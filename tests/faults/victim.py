"""A process that stops at a chosen pause point of the staged build."""

import atexit
import ctypes
import itertools
import mmap
import os
import signal
import traceback

from shmreplay import _core

CORE, NAME, REACHED = ctypes.CDLL(_core.__file__), mmap.mmap(-1, 64), set()


class Victim:
    """A forked child that runs `operation(arm)`, and stops at the n-th point after `arm()`."""

    def __init__(self, operation, n, also_at=b""):
        if not (pid := os.fork()):
            try:
                name = ctypes.byref(ctypes.c_char.from_buffer(NAME))
                CORE.sr_stop_also_at(also_at)
                operation(lambda point=n: CORE.sr_stop_at(ctypes.c_long(point), name))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        self.pid = pid
        atexit.register(self.end, signal.SIGKILL)  # or a failure would leave it stopped for ever
        self._wait()

    def _wait(self):
        status = os.waitpid(self.pid, os.WUNTRACED)[1]
        self.stopped = os.WIFSTOPPED(status)
        self.point = NAME[:].split(b"\0")[0].decode()
        assert self.stopped or status == 0
        REACHED.add(self.point)

    def resume(self):
        """Go on until it ends, or stops at `also_at`."""
        if self.stopped:
            os.kill(self.pid, signal.SIGCONT)
            self._wait()

    def end(self, how):
        if self.stopped:
            self.stopped = False
            while True:  # past any stop at `also_at`
                os.kill(self.pid, how)
                if not os.WIFSTOPPED(status := os.waitpid(self.pid, os.WUNTRACED)[1]):
                    break
            assert how == signal.SIGKILL or status == 0, f"it failed after resuming at {self.point}"


def stopped_at(point, operation):
    """A victim that has got as far as the named point. Earlier tries are killed."""
    for n in itertools.count(1):
        if (victim := Victim(operation, n)).point == point:
            return victim
        assert victim.stopped, f"it never got to {point}"
        victim.end(signal.SIGKILL)
