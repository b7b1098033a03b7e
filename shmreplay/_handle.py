"""What everything with a `close` has in common."""

from __future__ import annotations

from typing import TypeVar

_Self = TypeVar("_Self", bound="Handle")


class Handle:
    """A context manager that closes on exit."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
