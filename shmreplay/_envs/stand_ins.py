"""Replacing attributes of an env for the length of one step."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def replaced(attributes: dict[str, Any], stand_ins: dict[str, Any]) -> Iterator[None]:
    originals = {name: attributes[name] for name in stand_ins if name in attributes}
    attributes.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del attributes[name]
        attributes.update(originals)
