"""Properties whose names a user's subclass may take for attributes of its own.

A subclass that sets `self.added` must keep working when a later release adds a property of that
name. So our own code never reads such a property, and never calls a public method that the first
release of its class lacked: it goes to the private state behind them.
"""

from __future__ import annotations

from typing import Any


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "shmreplay"


class overridable(property):
    """Read-only on our own classes. On a subclass, an assignment hides it for that instance."""

    _name: str

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is not None and not _is_ours(type(instance)) and self._name in vars(instance):
            return vars(instance)[self._name]
        return super().__get__(instance, owner)

    def __set__(self, instance: Any, value: Any) -> None:
        if _is_ours(type(instance)):
            raise AttributeError(f"{type(instance).__name__}.{self._name} is read-only")
        vars(instance)[self._name] = value

    def __delete__(self, instance: Any) -> None:
        if self._name not in vars(instance):
            raise AttributeError(self._name)
        del vars(instance)[self._name]


class Overridable:
    """A base class. Each public, read-only `@property` that we define below it is `overridable`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not _is_ours(cls):
            return
        for name, value in list(vars(cls).items()):
            if type(value) is property and value.fset is None and not name.startswith("_"):
                replacement = overridable(value.fget)
                replacement.__set_name__(cls, name)
                setattr(cls, name, replacement)
