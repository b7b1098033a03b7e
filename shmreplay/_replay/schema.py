"""The fields of an env's step, and their roles."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base import checks
from shmreplay._base.convert import Columns, Leaf
from shmreplay._base.ragged import concatenate
from shmreplay._base.tree import Batch, tree_map
from shmreplay._envs.families import spaces_of
from shmreplay._table import descriptions
from shmreplay._table.descriptions import Description
from shmreplay._table.schema import Schema
from shmreplay._table.store import Store
from shmreplay.errors import InputError

STEP_KEYS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")


class StepSchema(Schema):
    """Leaves come in the order of STEP_KEYS, then the extras. A leaf's role is its first key."""

    KIND = "ReplayBuffer"

    def __init__(self, description: Description) -> None:
        super().__init__(description)
        self.reward: int = self.template["reward"]
        self.terminated: int = self.template["terminated"]
        self.truncated: int = self.template["truncated"]
        self.next_obs = range(self.reward + 1, self.terminated)
        self.obs = range(len(self.next_obs))
        self.reward_shape = self.leaves[self.reward].shape
        checks.integer("reward_shape: its size", math.prod(self.reward_shape), 1, _core.MAX_REWARDS)

    @classmethod
    def from_spaces(
        cls, observation_space: Any, action_space: Any, extras: Any = None, reward_shape: Any = ()
    ) -> StepSchema:
        description: Description = {
            "obs": descriptions.describe(observation_space, "obs"),
            "action": descriptions.describe(action_space, "action"),
            "extras": descriptions.describe_fields({} if extras is None else extras, "extras"),
        }
        axes = reward_shape if isinstance(reward_shape, (tuple, list)) else [reward_shape]
        shape = [checks.integer("reward_shape", size) for size in axes]
        if shape:
            description["reward_shape"] = shape
        return cls(description)

    def _nodes(self) -> Iterable[tuple[str, Description]]:
        given = self.description
        reward = {"type": "Array", "dtype": "float32", "shape": given.get("reward_shape", [])}
        flag = {"type": "Array", "dtype": "bool", "shape": []}
        nodes = [given["obs"], given["action"], reward, given["obs"], flag, flag]
        named = list(zip(STEP_KEYS, nodes, strict=True))
        if given["extras"]:
            named.append(("extras", {"type": "Mapping", "items": given["extras"]}))
        return named

    @cached_property
    def observation_space(self) -> Any:
        return descriptions.rebuild(self.description["obs"])

    @cached_property
    def action_space(self) -> Any:
        return descriptions.rebuild(self.description["action"])

    @property
    def extras(self) -> dict[str, Any]:
        return {name: descriptions.rebuild(extra) for name, extra in self.description["extras"]}

    @property
    def arguments(self) -> dict[str, Any]:
        return {key: self.template.get(key) for key in (*STEP_KEYS, "extras")}

    def values_of(self, batch: Mapping[str, Any]) -> tuple[Any, ...]:
        return (*(batch[key] for key in STEP_KEYS), batch.get("extras"))

    def flatten(self, values: Sequence[Any]) -> list[Any]:
        *step, extras = values
        return super().flatten([*step, {} if extras is None else extras])

    def compressed_by(self, paths: Iterable[str]) -> set[int]:
        chosen = super().compressed_by(paths)
        if chosen & {self.reward, self.terminated, self.truncated}:
            raise InputError(
                "compress: the reward and the flags are refused, because returns and episodes read "
                "them in place"
            )
        pairs = zip(self.obs, self.next_obs, strict=True)
        return chosen.union(*(pair for pair in pairs if chosen.intersection(pair)))

    def ended(self, columns: Columns) -> NDArray[np.bool_]:
        ended: NDArray[np.bool_] = columns[self.terminated] | columns[self.truncated]
        return ended

    def require_spaces_of(self, env: Any) -> None:
        """Refuse an env unless its spaces have the same leaves and shapes, in any order."""
        ours = _shapes_of_spaces(self)
        theirs = _shapes_of_spaces(self.from_spaces(*spaces_of(env)))
        for path in ours | theirs:
            if ours.get(path) != theirs.get(path):
                raise InputError(
                    f"{path}: expected {ours.get(path, 'no such field')}, but the env has "
                    f"{theirs.get(path, 'no such field')}"
                )


def observations_of(rows: Batch) -> Any:
    """The T + 1 observations of T steps that follow each other."""
    return tree_map(lambda a, b: concatenate(a, b[-1:]), rows["obs"], rows["next_obs"])


def _shapes_of_spaces(schema: StepSchema) -> dict[str, str]:
    return {leaf.path: _shape(leaf) for leaf in schema.leaves[: schema.reward]}


def _shape(leaf: Leaf) -> str:
    kind, shape = leaf.form
    return kind if kind in ("str", "bytes") else f"shape {tuple(shape)}"


def steps_in(store: Store) -> StepSchema:
    """The schema of a replay buffer's store."""
    assert isinstance(store.schema, StepSchema)
    return store.schema
