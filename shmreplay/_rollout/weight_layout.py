"""What one copy of shared weights holds: the arrays, their nesting, and where each one lies."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shmreplay._base import checks
from shmreplay._base.tree import flatten, tree_leaves
from shmreplay._base.weight_values import Portable, WeightLeaf
from shmreplay._table.descriptions import leaf_dtype

LINE = 128  # the stamp and each array begin on a cache line of their own


def describe(given: dict[Any, Any]) -> tuple[dict[str, Any], int]:
    """The description of a tree of Portables, and the oldest format that can hold it.

    That format is the one written, so that earlier releases can read what they know.
    """
    arrays: list[list[Any]] = []
    bits: dict[str, Any] = {}

    def nesting_of(tree: dict[Any, Any], prefix: str) -> list[list[Any]]:
        pairs = []
        for key, value in tree.items():
            if isinstance(value, dict):
                pairs.append([key, nesting_of(value, f"{prefix}{key}.")])
                continue
            pairs.append([key, len(arrays)])
            arrays.append([f"{prefix}{key}", value.dtype, value.array.shape])
            if not value.is_bits:
                leaf_dtype(value.array.dtype, f"{prefix}{key}")
            elif value.dtype != "bfloat16":
                bits[value.dtype] = _describe_bits(value)
        return pairs

    nesting = nesting_of(given, "")
    description = {"arrays": arrays, "origins": [value.origin for value in tree_leaves(given)]}
    is_flat = all(isinstance(key, str) and isinstance(number, int) for key, number in nesting)
    if bits or not is_flat:
        return description | {"nesting": nesting, "bits": bits}, 3
    has_bfloat16 = any(dtype == "bfloat16" for _, dtype, _ in arrays)
    return description, 2 if has_bfloat16 else 1


def _describe_bits(value: Portable) -> dict[str, Any]:
    description = {"stored": value.array.dtype.name}
    if value.byte_values is not None:
        values = value.byte_values.astype("<f4").tobytes()
        description["values"] = base64.b64encode(values).decode()
    return description


class WeightLayout:
    def __init__(self, description: dict[str, Any]) -> None:
        arrays = description["arrays"]
        origins = description.get("origins", ["tensor"] * len(arrays))
        bits = {"bfloat16": {"stored": "uint16"}} | description.get("bits", {})
        self.leaves: list[WeightLeaf] = []
        self.offsets: list[int] = []
        self.nbytes = LINE  # the stamp
        for (path, dtype, shape), origin in zip(arrays, origins, strict=True):
            leaf = _leaf(path, dtype, shape, origin, bits.get(dtype))
            self.leaves.append(leaf)
            self.offsets.append(self.nbytes)
            self.nbytes += leaf.nbytes + -leaf.nbytes % LINE
        flat = [[path, number] for number, (path, _, _) in enumerate(arrays)]
        #: Nested as the weights are, with each leaf's number in its place.
        self.template: dict[Any, Any] = dict(_branches(description.get("nesting", flat)))
        if list(tree_leaves(self.template)) != list(range(len(arrays))):
            raise ValueError("the nesting does not match the arrays")

    def values_of(self, tree: Mapping[Any, Any], argument: str) -> list[Any]:
        """One for each leaf. Raises if the tree is nested otherwise."""
        values = [None] * len(self.leaves)
        flatten(self.template, tree, values, argument)
        return values


def _leaf(path: str, dtype: str, shape: Any, origin: str, bits: Any) -> WeightLeaf:
    sizes = tuple(checks.integer(path, size, 0) for size in shape)
    if bits is None:
        stored = leaf_dtype(dtype, path)
        return WeightLeaf((path,), stored, sizes, stored.name, origin)
    byte_values = None
    if "values" in bits:
        byte_values = np.frombuffer(base64.b64decode(bits["values"]), "<f4").reshape(256)
    return WeightLeaf((path,), leaf_dtype(bits["stored"], path), sizes, dtype, origin, byte_values)


def _branches(nesting: list[Any]) -> Iterator[tuple[Any, Any]]:
    for key, branch in nesting:
        yield key, branch if isinstance(branch, int) else dict(_branches(branch))
