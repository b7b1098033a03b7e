"""Where everything lies in segment format 1 and checkpoint format 1.

Neither stores an offset, so this computation is the format. It must never change, and so it shares
no code with the layout of new buffers. tests/fixtures/layouts-1.json holds it to its results.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_IN_HEADER = {"reward": 20, "terminated": 24, "truncated": 25}
_HEADER, _CONTROL, _SLOT, _READER_SLOTS, _FANOUT = 26, 512, 128, 128, 16


class _Leaf(NamedTuple):
    role: str
    path: str  # below the role
    dtype: np.dtype[Any]
    shape: list[int]

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


def segment_placement(description: dict[str, Any]) -> dict[str, Any]:
    """The "placement" that a description of format 2 would have."""
    capacity, stack = description["capacity"], description["frame_stack"] or 0
    fields, end = _place(description, _HEADER + 8 * stack, _IN_HEADER)
    slots = min(description["max_writers"], capacity - max(2 * stack, 1) + 1)
    tree = records = _CONTROL + (slots + _READER_SLOTS) * _SLOT
    nodes = 0 if description["alpha"] is None else capacity
    while nodes:
        nodes += -nodes % _FANOUT
        records += 8 * nodes
        nodes = 0 if nodes == _FANOUT else nodes // _FANOUT
    return {
        "regions": {"slots": _CONTROL, "updaters": tree, "tree": tree, "records": records},
        "slots": slots,
        "stride": end + -end % (64 if -end % 64 <= end // 8 else 8),
        "distances": _HEADER,
        "fields": fields,
        "units": [],
    }


def checkpoint_record(description: dict[str, Any]) -> dict[str, Any]:
    """The "record" that a header of format 2 would have."""
    fields, size = _place(description, 8 * (description["frame_stack"] or 0), {})
    return {"size": size, "distances": 0, "fields": fields}


def _place(
    description: dict[str, Any], end: int, fixed: dict[str, int]
) -> tuple[list[dict[str, Any]], int]:
    schema, stack, axis = (description[key] for key in ("schema", "frame_stack", "frame_axis"))
    reward, flag = ({"dtype": dtype, "shape": ()} for dtype in ("float32", "bool"))
    nodes = {"obs": schema["obs"], "action": schema["action"], "reward": reward}
    nodes |= {"next_obs": schema["obs"], "terminated": flag, "truncated": flag}
    nodes |= {"extras": {"items": schema["extras"]}}
    stacked = _stacked(list(_leaves("obs", "", schema["obs"])), description)
    fields: list[dict[str, Any]] = []
    for role, node in nodes.items():
        for number, leaf in enumerate(_leaves(role, "", node)):
            field: dict[str, Any] = {"role": role, "offset": fixed.get(role, end)}
            if role == "next_obs" and "frame" in fields[number]:
                field = fields[number] | {"role": role}
            elif role == "obs" and number in stacked and leaf.nbytes:
                outer = math.prod(leaf.shape[:axis]) if stack > 1 else 1
                field["frame"] = [outer, leaf.nbytes // (outer * stack)]
                end += leaf.nbytes // stack
            elif role not in fixed:
                end += leaf.nbytes
            fields.append(field)
    return fields, end


def _leaves(role: str, path: str, node: dict[str, Any]) -> Iterator[_Leaf]:
    if "items" in node or "parts" in node:
        parts = node["items"] if "items" in node else enumerate(node["parts"])
        for key, part in parts:
            yield from _leaves(role, f"{path}{key}.", part)
    else:
        yield _Leaf(role, path, np.dtype(node["dtype"]), node["shape"])


def _stacked(leaves: list[_Leaf], description: dict[str, Any]) -> list[int]:
    stack, axis, names = (description[f"frame_{key}"] for key in ("stack", "axis", "leaves"))
    numbers = list(range(len(leaves) if stack else 0))
    if names is not None:
        return [
            n for n in numbers if leaves[n].path.startswith(tuple(f"{name}." for name in names))
        ]
    if stack == 1 or len(leaves) == 1:
        return numbers
    shapes = {n: leaves[n].shape for n in numbers if len(leaves[n].shape) > 1}
    fitting = [n for n, s in shapes.items() if -len(s) <= axis < len(s) and s[axis] % stack == 0]
    return [n for n in fitting if leaves[n].dtype == np.uint8] or fitting
