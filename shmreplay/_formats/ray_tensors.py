"""The shapes that Ray records for its tensor columns."""

from __future__ import annotations

import json
import pickletools
from collections.abc import Sequence
from typing import Any

from shmreplay._base.convert import Leaf
from shmreplay._formats.arrow import is_list, named_branches, pyarrow
from shmreplay.errors import InputError


def require_ray_shapes(template: Any, field: Any, leaves: Sequence[Leaf], path: str) -> None:
    """Ray writes an array as a flat list, which would fit any shape of its size."""
    metadata = field.metadata or {}
    shape = getattr(field.type, "shape", None) if _is_rays(field.type) else None
    if metadata.get(b"ARROW:extension:name", b"").startswith(b"ray.data.arrow_tensor"):
        try:
            shape = json.loads(metadata[b"ARROW:extension:metadata"])
        except (KeyError, ValueError):  # some releases pickle it
            shape = _shape_in_pickle(metadata.get(b"ARROW:extension:metadata", b""))
    if shape is not None and isinstance(template, int):
        leaf = leaves[template]
        if (
            not leaf.varies
            and tuple(shape) != leaf.shape
            and not (leaf.is_scalar and [*shape] == [1])
        ):
            raise InputError(
                f"column {path!r}: expected shape {leaf.shape}, but Ray wrote {tuple(shape)}"
            )
    elif is_list(field):
        require_ray_shapes(template, field.type.value_field, leaves, path)
    elif pyarrow().types.is_struct(field.type):
        parts = {part.name: part for part in field.type}
        for key, branch in named_branches(template):
            if key in parts:
                require_ray_shapes(branch, parts[key], leaves, f"{path}.{key}")


def _is_rays(kind: Any) -> bool:
    """Arrow knows Ray's type only in a process that has imported `ray.data`."""
    return bool(getattr(kind, "extension_name", "").startswith("ray.data.arrow_tensor"))


def _shape_in_pickle(data: bytes) -> list[int] | None:
    """Its integers are listed, and nothing in it is run."""
    try:
        operations = list(pickletools.genops(data))
    except ValueError:
        return None
    return [int(size or 0) for code, size, _ in operations if code.name.startswith("BININT")]
