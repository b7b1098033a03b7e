"""Hindsight relabelling, at sample time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .. import _checks, _waiting
from .._convert import Leaf
from .._schema import Batch, Schema
from .._store import Store
from .._tree import nest, tree_leaves, tree_map, tree_take
from ..errors import InputError
from .plan import Plan

GoalFunction = Callable[[Any, Any, Any], Any]
_REWARDS = Leaf(("reward_fn's result",), np.dtype(np.float32))
_ENDS = Leaf(("terminated_fn's result",), np.dtype(bool))


@dataclass(frozen=True)
class Hindsight:
    """Pass as `hindsight=` to give some of a batch's rows a goal that their episode reached.

    `reward_fn(achieved_goal, desired_goal, extras)` gets the relabelled rows, with a leading axis,
    and returns their rewards. `terminated_fn` is called alike, for envs that end at the goal.
    With "future" the goal is that achieved at any step from the row's own on; with "final", at the
    episode's last step so far.
    """

    reward_fn: GoalFunction
    _: KW_ONLY
    strategy: str = "future"
    probability: float = 0.8
    terminated_fn: GoalFunction | None = None
    achieved_key: str = "achieved_goal"
    desired_key: str = "desired_goal"

    def __post_init__(self) -> None:
        if not callable(self.reward_fn) or not callable(self.terminated_fn or self.reward_fn):
            raise InputError("reward_fn and terminated_fn: expected functions")
        if self.strategy not in ("future", "final"):
            raise InputError(f"strategy: expected 'future' or 'final', got {self.strategy!r}")
        _checks.number("probability", self.probability, 1)


def check_hindsight(hindsight: Any, schema: Schema, plan: Plan) -> None:
    if not isinstance(hindsight, Hindsight):
        raise InputError(f"hindsight: expected a Hindsight, got {hindsight!r}")
    if plan.n_step > 1 or plan.length:
        raise InputError(
            "hindsight relabels single steps only: the later steps of an n-step return or a "
            "sequence were chosen for the old goal, and may pass the new one"
        )
    obs, keys = schema.template["obs"], [hindsight.achieved_key, hindsight.desired_key]
    if not isinstance(obs, dict) or not all(key in obs for key in keys):
        raise InputError(f"hindsight: expected a Dict observation with the keys {keys}")
    achieved, desired = (tree_map(lambda i: schema.leaves[i].shape, obs[key]) for key in keys)
    if achieved != desired:
        raise InputError(f"hindsight: the shapes of {keys} differ: {achieved} and {desired}")


def relabel(hindsight: Hindsight, store: Store, plan: Plan, batch: Batch) -> None:
    schema, achieved, desired = store.schema, hindsight.achieved_key, hindsight.desired_key
    store.check_links()
    rows = np.flatnonzero(store.generator().random(plan.rows) < hindsight.probability)
    template = schema.template["next_obs"][achieved]
    leaves = list(tree_leaves(template))
    sources, done = batch["ids"][rows], 0
    while done < len(rows):
        _waiting.check_cancelled()
        later = store.ring.later(sources[done:], hindsight.strategy == "final")
        sources[done : done + len(later)] = later
        done += len(later)
    columns, held = store.ring.read(sources, leaves[0], leaves[-1] + 1)
    rows = rows[held]  # a row that was overwritten meanwhile keeps its goal
    if not len(rows):
        return
    found: Any = {index: column[held] for index, column in zip(leaves, columns, strict=True)}
    goals = tree_map(
        lambda index, goal: schema.leaves[index].convert(goal, len(rows)),
        schema.template["obs"][desired],
        nest(template, found),
    )
    for side in ("obs", "next_obs"):
        tree_map(lambda target, goal: target.__setitem__(rows, goal), batch[side][desired], goals)
    reached = tree_take(batch["next_obs"][achieved], rows)
    extras = tree_take(batch.get("extras", {}), rows)
    rewards = hindsight.reward_fn(reached, goals, extras)
    batch["reward"][rows] = _REWARDS.convert(rewards, len(rows))
    if hindsight.terminated_fn:
        ends = hindsight.terminated_fn(reached, goals, extras)
        batch["terminated"][rows] = _ENDS.convert(ends, len(rows))
        if plan.gamma is not None:
            batch["discount"][:] = np.where(batch["terminated"], 0, plan.gamma)
