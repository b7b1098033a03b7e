"""`inspect`."""

from __future__ import annotations

from typing import Any

from shmreplay.cli import _text


def render(facts: dict[str, Any]) -> str:
    plain = [
        (k, v)
        for k, v in facts.items()
        if k not in ("fields", "slots", "groups") and v not in (None, [])
    ]
    fields = [(field["path"], field["dtype"], tuple(field["shape"])) for field in facts["fields"]]
    tables = [_text.table(plain), _text.table([("FIELD", "DTYPE", "SHAPE"), *fields])]
    return "\n\n".join([*tables, *_text.groups(facts.get("groups", {}))])
