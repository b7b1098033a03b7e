"""What a row is: its leaves, in a fixed order, and how they nest."""

from __future__ import annotations

import copy
import difflib
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import checks, limits
from shmreplay._base.convert import OMITTED, Columns, Leaf
from shmreplay._base.tree import Batch, branches, flatten, nest, tree_leaves
from shmreplay._base.varying import VaryingLeaf
from shmreplay._table import descriptions
from shmreplay._table.descriptions import Description
from shmreplay.errors import InputError

_PIECE_BYTES = 32 << 20
_TEXTS = {"Text": "str", "str": "str", "bytes": "bytes"}
#: The keys that a batch needs for itself, and what to call a field instead.
_RESERVED = {
    "ids": "row_ids",
    "mask": "loss_mask",
    "weights": "loss_weights",
    "first": "is_first",
    "step_ids": "step_numbers",
    "source": "origin",
}


class Selection(NamedTuple):
    """Some of a schema's leaves, by number, and how they nest."""

    template: Batch
    leaves: tuple[int, ...]


class Schema:
    """Leaves are numbered depth first. `template` is a row with those numbers for values."""

    KIND = "Table"

    def __init__(self, description: Description) -> None:
        self.description = description
        self.leaves: list[Leaf] = []
        self._empty = 0  # dicts and tuples with nothing in them, which count as leaves
        self.template: Batch = {
            sys.intern(name): self._add(node, (name,)) for name, node in self._nodes()
        }
        if len(list(tree_leaves(self.template))) < len(self.leaves):
            raise InputError("fields: two have the same name")
        if not self.row_bytes:
            raise InputError("fields: expected at least one that holds a value")
        #: For the path of each rewritable unit, its leaves.
        self.units: dict[str, range] = {}
        self._unit_of: dict[int, range] = {}

    @classmethod
    def from_fields(cls, fields: Any) -> Schema:
        items = descriptions.describe_fields(fields, "")
        if reserved := _RESERVED.keys() & fields:
            name = min(reserved)
            raise InputError(
                f"{name}: a batch needs this key itself. Call the field {_RESERVED[name]!r}, say"
            )
        return cls({"fields": items})

    def _nodes(self) -> Iterable[tuple[str, Description]]:
        return [(name, node) for name, node in self.description["fields"]]

    def _add(self, node: Description, keys: tuple[str | int, ...], ragged: bool = False) -> Any:
        if len(keys) > limits.MAX_DEPTH + 1 or len(self.leaves) + self._empty >= limits.MAX_LEAVES:
            raise InputError(
                f"{keys[0]}: a row has at most {limits.MAX_LEAVES:,} leaves, nested at most "
                f"{limits.MAX_DEPTH} deep"
            )
        self._empty += [] in (node.get("items"), node.get("parts"))
        path, text = ".".join(map(str, keys)), _TEXTS.get(node["type"])
        if ragged and (text or node.keys() & {"of", "parts"}):
            raise InputError(
                f"{path}: a Sequence holds arrays or Dicts of them, not {node['type']}"
            )
        if "of" in node:
            return self._add(node["of"], keys, True)
        if "items" in node:
            return {_interned(k): self._add(item, (*keys, k), ragged) for k, item in node["items"]}
        if "parts" in node:
            return tuple(self._add(part, (*keys, i)) for i, part in enumerate(node["parts"]))
        if text:
            self.leaves.append(VaryingLeaf(keys, np.dtype(np.uint8), (), text))
            return len(self.leaves) - 1
        most = limits.MAX_AXES - ragged
        checks.integer(f"{path}: the number of axes", len(node["shape"]), 0, most)
        shape = tuple(checks.integer(f"{path}: an axis", n, +ragged, 2**31) for n in node["shape"])
        kind = VaryingLeaf if ragged else Leaf
        self.leaves.append(kind(keys, descriptions.leaf_dtype(node["dtype"], path), shape))
        return len(self.leaves) - 1

    @property
    def fields(self) -> dict[str, Any]:
        return {name: descriptions.rebuild(node) for name, node in self._nodes()}

    @cached_property
    def row_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in self.leaves)

    @cached_property
    def varying(self) -> list[int]:
        return [number for number, leaf in enumerate(self.leaves) if leaf.varies]

    @property
    def piece_rows(self) -> int:
        """How many rows a bulk import handles at a time."""
        return max(1, _PIECE_BYTES // self.row_bytes)

    # Paths.

    @cached_property
    def _paths(self) -> dict[str, list[Any]]:
        """For each dotted path, the branches of the template that it can mean."""
        paths: dict[str, list[Any]] = {}
        due = [(str(key), branch) for key, branch in self.template.items()]
        for path, branch in due:
            paths.setdefault(path, []).append(branch)
            due += [(f"{path}.{key}", part) for key, part in branches(branch)]
        return paths

    def leaves_at(self, path: str, option: str) -> range:
        found = self._paths.get(path, [])
        if len(found) > 1:
            raise InputError(f"{option}: {path!r} can mean several fields; name one above them")
        if not found:
            near = difflib.get_close_matches(path, self._paths, 5, 0)
            raise InputError(f"{option}: there is no field {path!r}; the nearest are {near}")
        numbers = list(tree_leaves(found[0]))
        return range(numbers[0], numbers[-1] + 1) if numbers else range(0)

    def select(self, paths: tuple[str, ...] | None) -> Selection:
        """These fields, or all. A tuple that loses some parts becomes a dict of the others."""
        if paths is None:
            return Selection(self.template, tuple(range(len(self.leaves))))
        chosen = {leaf for path in paths for leaf in self.leaves_at(path, "fields")}

        def pruned(branch: Any) -> Any:
            if chosen.issuperset(tree_leaves(branch)):
                return branch
            return {
                k: pruned(b) for k, b in branches(branch) if not chosen.isdisjoint(tree_leaves(b))
            }

        return Selection(pruned(self.template), tuple(sorted(chosen)))

    def compressed_by(self, paths: Iterable[str]) -> set[int]:
        """The leaves that `compress=paths` means."""
        return {leaf for path in paths for leaf in self.leaves_at(path, "compress")}

    def with_units(self: _Self, paths: Iterable[str]) -> _Self:
        """A copy in which these paths are the rewritable units."""
        schema = copy.copy(self)
        schema.units, schema._unit_of = {}, {}
        for path in paths:
            unit = self.leaves_at(path, "rewritable")
            if not unit or any(leaf in schema._unit_of for leaf in unit):
                raise InputError(f"rewritable: {path!r} is empty, or overlaps another path")
            schema.units[path] = unit
            schema._unit_of |= dict.fromkeys(unit, unit)
        return schema

    def is_rewritable(self, branch: Any) -> bool:
        """Whether a branch of the template is one or more whole units."""
        numbers = set(tree_leaves(branch))
        ends = [(u[0], u[-1]) if (u := self._unit_of.get(n)) else (-1,) for n in numbers]
        return bool(numbers) and all(map(numbers.issuperset, ends))

    # An add has one or more arguments that hold fields: its values.

    @property
    def arguments(self) -> dict[str, Any]:
        """For each value, its path and its template, or None if it holds no field."""
        return {"": self.template}

    def values_of(self, batch: Mapping[str, Any]) -> tuple[Any, ...]:
        return (batch,)

    def flatten(self, values: Sequence[Any]) -> list[Any]:
        """Each leaf, still unconverted; or OMITTED."""
        leaves: list[Any] = [OMITTED] * len(self.leaves)
        for (path, template), value in zip(self.arguments.items(), values, strict=True):
            flatten({} if template is None else template, value, leaves, path, self.is_rewritable)
        return leaves

    def columns(self, values: Sequence[Any], rows: int) -> Columns:
        """The same, converted. There is a leading axis even where `rows` is -1, for one row."""
        pairs = zip(self.leaves, self.flatten(values), strict=True)
        return [leaf.convert(value, rows)[None if rows < 0 else ...] for leaf, value in pairs]

    def nest(self, columns: Sequence[Any]) -> Batch:
        batch: Batch = nest(self.template, columns)
        return batch

    def batch(self, columns: Columns) -> Batch:
        """As `nest`, with a RaggedArray for each ragged field."""
        return self.nest([leaf.for_batch(c) for leaf, c in zip(self.leaves, columns, strict=True)])

    def ended(self, columns: Columns) -> NDArray[np.bool_]:
        """Which rows say that they end their episode."""
        return np.zeros(len(columns[0]), bool)


_Self = TypeVar("_Self", bound=Schema)


def _interned(key: Any) -> Any:
    """So that looking it up in a caller's dict compares addresses."""
    return sys.intern(key) if isinstance(key, str) else key
