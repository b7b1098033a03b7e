"""What everything with a `close` has in common."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import TypeVar

from shmreplay._base import interrupts
from shmreplay._base.overridable import Overridable
from shmreplay.errors import ClosedError

_Self = TypeVar("_Self", bound="Handle")


class Handle(Overridable):
    """A context manager that closes on exit."""

    def close(self) -> None:
        raise NotImplementedError

    def _close_with_parent(self) -> None:
        self.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Children:
    """The handles that close with another. Any threads may open and close at once."""

    def __init__(self) -> None:
        self._handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        self._closed = False

    def open(self, make: Callable[[], _Self]) -> _Self:
        return interrupts.opening(lambda: self._adopt(make()))

    def _adopt(self, child: _Self) -> _Self:
        self._handles[id(child)] = child
        if self._closed:
            child._close_with_parent()
            raise ClosedError("this handle is closed")
        return child

    def close(self) -> None:
        self._closed = True
        with contextlib.ExitStack() as closing:
            for reference in self._handles.valuerefs():  # a copy, made in one step
                if (child := reference()) is not None:
                    closing.callback(child._close_with_parent)
