"""`inspect`."""

from __future__ import annotations

from typing import Any

from .._buffer import ReplayBuffer
from . import _text


def describe(buffer: ReplayBuffer) -> dict[str, Any]:
    layout = buffer._store.layout
    settings = {key: value for key, value in layout.describe().items() if key != "schema"}
    fields = [
        {"path": leaf.path, "dtype": leaf.dtype.name, "shape": list(leaf.shape)}
        for leaf in layout.schema.leaves
    ]
    return {
        "name": buffer.name,
        "nbytes": buffer.nbytes,
        **settings,
        **buffer.stats(),
        "fields": fields,
    }


def render(facts: dict[str, Any]) -> str:
    plain = [(k, v) for k, v in facts.items() if k not in ("fields", "slots") and v is not None]
    fields = [(field["path"], field["dtype"], tuple(field["shape"])) for field in facts["fields"]]
    return _text.table(plain) + "\n\n" + _text.table([("FIELD", "DTYPE", "SHAPE"), *fields])
