"""What a row is: its leaves, in a fixed order, and how they nest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _checks, _spaces
from ._convert import Leaf
from ._tree import flatten, nest, tree_map
from .errors import InputError

Batch = dict[str, Any]
Columns = list[NDArray[Any]]
STEP_KEYS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
_PIECE_BYTES = 32 << 20


class Schema:
    """Leaves come in the order of STEP_KEYS, then the extras. The C core relies on that."""

    def __init__(self, description: _spaces.Description) -> None:
        self.description = description
        self.leaves: list[Leaf] = []
        self._empty = 0  # Dicts and Tuples with nothing in them, which count as leaves
        scalars = {"reward": "float32", "terminated": "bool", "truncated": "bool"}
        parts = {name: {"dtype": dtype, "shape": []} for name, dtype in scalars.items()}
        parts |= {"obs": description["obs"], "next_obs": description["obs"]}
        parts["action"] = description["action"]
        self.template: Batch = {key: self._add(parts[key], (key,)) for key in STEP_KEYS}
        if description["extras"]:
            self.template["extras"] = self._add({"items": description["extras"]}, ("extras",))
        self.reward: int = self.template["reward"]
        self.terminated: int = self.template["terminated"]
        self.truncated: int = self.template["truncated"]
        self.next_obs = range(self.reward + 1, self.terminated)
        self.obs = range(len(self.next_obs))

    @classmethod
    def from_spaces(cls, observation_space: Any, action_space: Any, extras: Any = None) -> Schema:
        extras = {} if extras is None else extras
        if not isinstance(extras, Mapping) or not all(isinstance(name, str) for name in extras):
            raise InputError(
                f"extras: expected a dict from names to spaces or dtypes, got {extras!r}"
            )
        return cls(
            {
                "obs": _spaces.describe(observation_space, "obs"),
                "action": _spaces.describe(action_space, "action"),
                "extras": [
                    [k, _spaces.describe_extra(v, f"extras.{k}")] for k, v in extras.items()
                ],
            }
        )

    def _add(self, node: _spaces.Description, keys: tuple[str | int, ...]) -> Any:
        if (
            len(keys) > _checks.MAX_DEPTH + 1
            or len(self.leaves) + self._empty >= _checks.MAX_LEAVES
        ):
            raise InputError(
                f"{keys[0]}: a row has at most {_checks.MAX_LEAVES:,} leaves, nested at most "
                f"{_checks.MAX_DEPTH} deep"
            )
        self._empty += [] in (node.get("items"), node.get("parts"))
        if "items" in node:
            return {key: self._add(item, (*keys, key)) for key, item in node["items"]}
        if "parts" in node:
            return tuple(self._add(part, (*keys, i)) for i, part in enumerate(node["parts"]))
        path = ".".join(map(str, keys))
        _checks.integer(f"{path}: the number of axes", len(node["shape"]), 0, _checks.MAX_AXES)
        shape = tuple(_checks.integer(f"{path}: an axis", n, 0, 2**31) for n in node["shape"])
        self.leaves.append(Leaf(keys, _spaces.leaf_dtype(node["dtype"], path), shape))
        return len(self.leaves) - 1

    @cached_property
    def observation_space(self) -> Any:
        return _spaces.rebuild(self.description["obs"])

    @cached_property
    def action_space(self) -> Any:
        return _spaces.rebuild(self.description["action"])

    @property
    def extras(self) -> dict[str, Any]:
        return {name: _spaces.rebuild(extra) for name, extra in self.description["extras"]}

    @property
    def piece_rows(self) -> int:
        """How many rows a bulk import or export handles at a time."""
        return max(1, _PIECE_BYTES // sum(leaf.nbytes for leaf in self.leaves))

    def flatten(self, *step: Any) -> list[Any]:
        """The leaves of the six values of a step and its extras, still unconverted."""
        values: list[Any] = [None] * len(self.leaves)
        for key, value in zip(STEP_KEYS, step, strict=False):
            flatten(self.template[key], value, values, key)
        extras = {} if step[6] is None else step[6]
        flatten(self.template.get("extras", {}), extras, values, "extras")
        return values

    def columns(self, step: Sequence[Any], rows: int) -> Columns:
        """The same, converted. There is a leading axis even where `rows` is -1, for one step."""
        values = zip(self.leaves, self.flatten(*step), strict=True)
        return [leaf.convert(value, rows)[None if rows < 0 else ...] for leaf, value in values]

    def nest(self, columns: Sequence[Any]) -> Batch:
        batch: Batch = nest(self.template, columns)
        return batch

    def require_same(self, other: Schema, source: str, *, extras: bool = True) -> None:
        """Refuse `other` unless it has the same leaves with the same shapes, in any order."""
        ours, theirs = (
            {leaf.path: leaf.shape for leaf in s.leaves if extras or leaf.keys[0] != "extras"}
            for s in (self, other)
        )
        for path in ours | theirs:
            if ours.get(path) != theirs.get(path):
                raise InputError(
                    f"{path}: expected {_shape(ours.get(path))}, but {source} has "
                    f"{_shape(theirs.get(path))}"
                )


def step_of(batch: Mapping[str, Any]) -> tuple[Any, ...]:
    """A batch as the seven arguments of an add."""
    return (*(batch[key] for key in STEP_KEYS), batch.get("extras"))


def observations_of(rows: Batch) -> Any:
    """The T + 1 observations of T steps that follow each other."""
    return tree_map(lambda a, b: np.concatenate([a, b[-1:]]), rows["obs"], rows["next_obs"])


def _shape(shape: tuple[int, ...] | None) -> str:
    return "no such field" if shape is None else f"shape {shape}"
