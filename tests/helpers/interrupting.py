"""Raising KeyboardInterrupt at each line of a call in turn."""

import collections
import dis
import functools
import linecache
import os
import sys

import shmreplay

_PACKAGE = os.path.dirname(shmreplay.__file__)
_VISITS = 2  # of each line: a loop's later rounds are like its second


@functools.cache
def _first_offsets(code):
    offsets = {}
    for offset, line in dis.findlinestarts(code):
        offsets.setdefault(line, offset)
    return offsets


def _ends_with_block(frame):
    """A trace sees a `with` line again as its block ends. No signal is handled there, and an
    exception would skip `__exit__`."""
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip()
    return text.startswith("with ") and frame.f_lasti > _first_offsets(frame.f_code)[frame.f_lineno]


def _in_destructor(frame):
    """Python ignores an exception there."""
    while frame and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None


class Interrupter:
    """Runs one call, and interrupts it at `point`: a file, a line and the number of its visit."""

    def __init__(self, point=None):
        self.point, self.points, self._visits = point, [], collections.Counter()
        self.interrupt = None  # kept, with its traceback, as a notebook keeps it

    def __call__(self, call, *arguments, **options):
        """The call's result, or None if it was interrupted."""
        before = sys.gettrace()
        sys.settrace(self._enter)
        try:
            return call(*arguments, **options)
        except KeyboardInterrupt as interrupt:
            self.interrupt = interrupt
        finally:
            sys.settrace(before)

    def _enter(self, frame, event, argument):
        if frame.f_code.co_filename.startswith(_PACKAGE) and not _in_destructor(frame):
            return self._step

    def _step(self, frame, event, argument):
        if event == "line" and not _ends_with_block(frame):
            line = frame.f_code.co_filename, frame.f_lineno
            self._visits[line] += 1
            if self._visits[line] <= _VISITS:
                self.points.append((*line, self._visits[line]))
            if (*line, self._visits[line]) == self.point:
                raise KeyboardInterrupt
        return self._step


def at_each_line(scenario):
    """Run `scenario(interrupted)` once for each line. It makes one call through `interrupted`, and
    then checks the promises."""
    scenario(Interrupter())  # which fills caches, and imports what is imported on use
    scenario(survey := Interrupter())
    interrupts, failures = 0, []
    for point in survey.points:
        interrupter = Interrupter(point)
        try:
            scenario(interrupter)
        except Exception as error:
            failures.append((point, error))
        interrupts += interrupter.interrupt is not None
    if failures:
        places = "\n".join(f"{file}:{line} {error!r:.150}" for (file, line, _), error in failures)
        raise AssertionError(f"after Ctrl-C at\n{places}") from failures[0][1]
    assert interrupts > len(survey.points) / 2
