"""`inspect`."""

from __future__ import annotations

from typing import Any

from shmreplay.cli import _text


def render(facts: dict[str, Any]) -> str:
    plain = [
        (k, v) for k, v in facts.items() if k not in ("fields", "slots") and v not in (None, [])
    ]
    fields = [(field["path"], field["dtype"], tuple(field["shape"])) for field in facts["fields"]]
    return _text.table(plain) + "\n\n" + _text.table([("FIELD", "DTYPE", "SHAPE"), *fields])
