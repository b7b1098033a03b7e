"""Gymnasium spaces and NumPy dtypes to JSON, and back."""

from __future__ import annotations

import base64
import string
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from shmreplay._base import checks, limits
from shmreplay._base.ragged import Ragged
from shmreplay.errors import InputError

Description = dict[str, Any]
_SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, Text, Sequence, Dict and Tuple"
#: Stands for a space of strings that is no Text, such as the missions of MiniGrid.
_ANY_TEXT = spaces.Text(4096, min_length=0, charset=string.printable)


def describe(
    space: Any, path: str, depth: int = 0, seen: dict[int, Description] | None = None
) -> Description:
    """A leaf has `dtype` and `shape`; a Dict has `items`, a Tuple `parts`, and a Sequence `of`.

    A space that occurs many times is described once, so that a huge nest can be refused at once.
    """
    seen = {} if seen is None else seen
    if id(space) not in seen:
        seen[id(space)] = _describe(space, path, depth, seen)
    return seen[id(space)]


def _describe(space: Any, path: str, depth: int, seen: dict[int, Description]) -> Description:
    if depth > limits.MAX_DEPTH:
        raise InputError(f"{path}: spaces may be nested {limits.MAX_DEPTH} deep at most")
    if isinstance(space, spaces.Dict):
        for key in space.spaces:
            if not isinstance(key, (str, int)):
                raise InputError(f"{path}: Dict keys must be strings or integers, got {key!r}")
        items = [[k, describe(s, f"{path}.{k}", depth + 1, seen)] for k, s in space.spaces.items()]
        return {"type": "Dict", "items": items}
    if isinstance(space, spaces.Tuple):
        parts = [describe(s, f"{path}.{i}", depth + 1, seen) for i, s in enumerate(space.spaces)]
        return {"type": "Tuple", "parts": parts}
    if isinstance(space, spaces.Sequence):
        if not space.stack:
            raise InputError(
                f"{path}: a Sequence needs stack=True, which makes each value an array"
            )
        return {"type": "Sequence", "of": describe(space.feature_space, path, depth + 1, seen)}
    if isinstance(space, spaces.Space) and space.dtype is not None and space.dtype.kind == "U":
        text = space if isinstance(space, spaces.Text) else _ANY_TEXT
        lengths = {"min_length": text.min_length, "max_length": text.max_length}
        return {"type": "Text", "charset": "".join(sorted(text.character_set)), **lengths}
    if isinstance(space, spaces.Box):
        detail: Description = {"type": "Box", "low": _pack(space.low), "high": _pack(space.high)}
    elif isinstance(space, spaces.Discrete):
        detail = {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    elif isinstance(space, spaces.MultiDiscrete):
        detail = {"type": "MultiDiscrete", "nvec": _pack(space.nvec), "start": _pack(space.start)}
    elif isinstance(space, spaces.MultiBinary):
        detail = {"type": "MultiBinary", "flat": isinstance(space.n, int)}
    elif isinstance(space, type):
        raise InputError(
            f"{path}: expected a space, got the class {space.__name__}. The supported spaces are "
            f"{_SUPPORTED}"
        )
    else:
        raise InputError(
            f"{path}: {type(space).__name__} is not a supported space. The supported ones are "
            f"{_SUPPORTED}; wrap the env to encode it as one of those"
        )
    return detail | _leaf(np.dtype(space.dtype), space.shape or (), path)


def describe_field(
    field: Any, path: str, depth: int = 1, seen: dict[int, Description] | None = None
) -> Description:
    """A field is a space, a NumPy dtype, a Ragged, str, bytes, or a mapping of fields."""
    if field is str or field is bytes:
        return {"type": field.__name__}
    if isinstance(field, Ragged):
        return {"type": "Ragged", "of": describe_field(field.dtype, path)}
    if isinstance(field, spaces.Space):
        return describe(field, path, depth)
    if isinstance(field, Mapping):
        if depth > limits.MAX_DEPTH:
            raise InputError(f"{path}: fields may be nested {limits.MAX_DEPTH} deep at most")
        seen = {} if seen is None else seen
        if id(field) not in seen:
            seen[id(field)] = {
                "type": "Mapping",
                "items": describe_fields(field, path, depth, seen),
            }
        return seen[id(field)]
    dtype = checks.dtype(
        path, field, "a space, a NumPy dtype, a Ragged, str, bytes or a dict of them"
    )
    return {"type": "Array"} | _leaf(dtype.base, dtype.shape, path)


def describe_fields(
    fields: Any, path: str, depth: int = 0, seen: dict[int, Description] | None = None
) -> list[list[Any]]:
    """Pairs of name and description. `path` is "" for the fields of a whole row."""
    if not isinstance(fields, Mapping) or not all(isinstance(name, str) for name in fields):
        raise InputError(
            f"{path or 'fields'}: expected a dict from names to spaces or dtypes, got {fields!r}"
        )
    prefix = path and f"{path}."
    return [[name, describe_field(f, prefix + name, depth + 1, seen)] for name, f in fields.items()]


def leaf_dtype(dtype: Any, path: str) -> np.dtype[Any]:
    checked: np.dtype[Any] = np.dtype(dtype)
    if checked.kind not in "biufc":
        raise InputError(f"{path}: expected a boolean or numeric dtype, got {checked}")
    return checked.newbyteorder("=") if not checked.isnative else checked


def rebuild(description: Description) -> Any:
    """The space, or the dtype or the dict that was declared."""
    kind = description["type"]
    if kind == "Mapping":
        return {key: rebuild(item) for key, item in description["items"]}
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(item)) for key, item in description["items"]])
    if kind == "Tuple":
        return spaces.Tuple([rebuild(part) for part in description["parts"]])
    if kind in ("str", "bytes"):
        return str if kind == "str" else bytes
    if kind == "Text":
        return spaces.Text(**{key: value for key, value in description.items() if key != "type"})
    if "of" in description:
        element = rebuild(description["of"])
        return Ragged(element) if kind == "Ragged" else spaces.Sequence(element, stack=True)
    dtype: Any = np.dtype(description["dtype"])
    shape = tuple(description["shape"])
    if kind == "Box":
        low, high = (_unpack(description[end], dtype, shape) for end in ("low", "high"))
        return spaces.Box(low, high, shape, dtype)
    if kind == "Discrete":
        return spaces.Discrete(description["n"], start=description["start"], dtype=dtype)
    if kind == "MultiDiscrete":
        nvec, start = (_unpack(description[key], dtype, shape) for key in ("nvec", "start"))
        return spaces.MultiDiscrete(nvec, dtype=dtype, start=start)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if description["flat"] else shape)
    return np.dtype((dtype, shape)) if shape else dtype


def _leaf(dtype: np.dtype[Any], shape: tuple[int, ...], path: str) -> Description:
    return {"dtype": leaf_dtype(dtype, path).name, "shape": [int(size) for size in shape]}


def _pack(array: NDArray[Any]) -> str:
    """Little-endian bytes in base64; one element stands for all if they are equal."""
    flat = array.astype(array.dtype.newbyteorder("<"), copy=False).reshape(-1)
    return base64.b64encode((flat[:1] if (flat == flat[:1]).all() else flat).tobytes()).decode()


def _unpack(text: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    flat = np.frombuffer(base64.b64decode(text), dtype.newbyteorder("<")).astype(dtype)
    return np.full(shape, flat[0], dtype) if flat.size == 1 else flat.reshape(shape)
