"""Objects among the recorded arguments of a Gymnasium wrapper.

A spec is copied, pickled and turned into JSON, often long after the buffer has gone. None of that
may attach to the buffer, or fail because of it.
"""

from __future__ import annotations

import pickle
from typing import Any

from typing_extensions import Self


class _Reference(str):
    """To JSON it is a description. A copy refers to the same object, and a pickle to its pickle."""

    value: Any = None
    pickled: bytes | None = None

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        pickled = self.pickled
        if pickled is None:
            try:
                pickled = pickle.dumps(self.value)
            except Exception:  # as for a closed buffer. An env made from the spec is then refused.
                return str, (str(self),)
        return _Reference, (str(self),), {"pickled": pickled}


def for_spec(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    reference = _Reference(f"<{type(value).__name__}>")
    reference.value = value
    return reference


def from_spec(value: Any) -> Any:
    if not isinstance(value, _Reference):
        return value
    return value.value if value.pickled is None else pickle.loads(value.pickled)
