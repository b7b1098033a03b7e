"""Hindsight relabelling, at sample time."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import checks, waiting
from shmreplay._base.convert import Ids, Leaf
from shmreplay._base.tree import Batch, flatten, nest, tree_leaves, tree_map, tree_take
from shmreplay._replay.schema import StepSchema, steps_in
from shmreplay._table.choosing.plan import Plan
from shmreplay._table.layout import Layout
from shmreplay._table.reading.lookup import read_columns
from shmreplay._table.store import Store
from shmreplay.errors import InputError

GoalFunction = Callable[[Any, Any, Any], Any]
_ENDS = Leaf(("terminated_fn's result",), np.dtype(bool))


@dataclass(frozen=True)
class Hindsight:
    """Hindsight experience replay (HER). Pass it to `sample` or `batches` as `hindsight=`.

    With sparse rewards, an agent rarely reaches its goal and so learns little. Hindsight replaces
    the goal of some sampled steps by a goal that their episode did reach, and computes their
    rewards again. The stored steps do not change.

    Args:
        reward_fn: Computes the new rewards. It is called as `reward_fn(achieved_goal, desired_goal,
            extras)`, with all relabelled rows at once.
        strategy: Where the new goal comes from. "future" picks a random step of the episode, from
            the sampled step on. "final" takes the episode's last step so far.
        probability: The chance that a row is relabelled.
        terminated_fn: Computes the new `terminated` flags, for envs that end at the goal. It gets
            the same arguments as `reward_fn`. By default the stored flags stay.
        achieved_key: The key of the achieved goal in the `Dict` observation.
        desired_key: The key of the desired goal in the `Dict` observation.

    Raises:
        InputError: A function is not callable, the strategy is unknown, or `probability` is not
            between 0 and 1.

    Examples:
        >>> from gymnasium.spaces import Dict, Discrete
        >>> import shmreplay as sr
        >>> space = Dict(achieved_goal=Discrete(9), desired_goal=Discrete(9))
        >>> obs = {"achieved_goal": 0, "desired_goal": 8}
        >>> next_obs = {"achieved_goal": 1, "desired_goal": 8}
        >>> her = sr.Hindsight(lambda got, goal, extras: (got == goal) - 1.0, probability=1)
        >>> with sr.ReplayBuffer(100, space, Discrete(2)) as buffer:
        ...     row_id = buffer.writer().add_transition(obs, 1, -1.0, next_obs, False, True)
        ...     batch = buffer.sample(1, hindsight=her)
        >>> batch["obs"]["desired_goal"], batch["reward"]
        (array([1]), array([0.], dtype=float32))
    """

    reward_fn: GoalFunction
    _: KW_ONLY
    strategy: Literal["future", "final"] = "future"
    probability: float = 0.8
    terminated_fn: GoalFunction | None = None
    achieved_key: str = "achieved_goal"
    desired_key: str = "desired_goal"

    def __post_init__(self) -> None:
        if not callable(self.reward_fn) or not callable(self.terminated_fn or self.reward_fn):
            raise InputError("reward_fn and terminated_fn: expected functions")
        if self.strategy not in ("future", "final"):
            raise InputError(f"strategy: expected 'future' or 'final', got {self.strategy!r}")
        checks.number("probability", self.probability, 1)


def check_hindsight(hindsight: Any, layout: Layout, plan: Plan) -> None:
    if not isinstance(hindsight, Hindsight):
        raise InputError(f"hindsight: expected a Hindsight, got {hindsight!r}")
    if not isinstance(schema := layout.schema, StepSchema):
        raise InputError("hindsight needs the steps of a ReplayBuffer, and this is a Table")
    layout.require_neighbours("hindsight")
    if plan.options.n_step > 1 or plan.options.length:
        raise InputError(
            "hindsight relabels single steps only: the later steps of an n-step return or a "
            "sequence were chosen for the old goal, and may pass the new one"
        )
    obs, keys = schema.template["obs"], [hindsight.achieved_key, hindsight.desired_key]
    if not isinstance(obs, dict) or not all(key in obs for key in keys):
        raise InputError(f"hindsight: expected a Dict observation with the keys {keys}")
    achieved, desired = (tree_map(lambda i: schema.leaves[i].shape, obs[key]) for key in keys)
    if set(tree_leaves(tuple(obs[key] for key in keys))).intersection(schema.varying):
        raise InputError(f"hindsight is refused where {keys} vary in size: it relabels in place")
    if achieved != desired:
        raise InputError(f"hindsight: the shapes of {keys} differ: {achieved} and {desired}")
    goals = [schema.template[side][hindsight.desired_key] for side in ("obs", "next_obs")]
    changed = {*tree_leaves(tuple(goals)), schema.reward}
    if hindsight.terminated_fn:
        changed.add(schema.terminated)
    for condition in plan.conditions:
        if condition.leaf in changed:
            path = schema.leaves[condition.leaf].path
            raise InputError(f"where: {path!r} is refused with hindsight, which changes it")


def relabel(
    hindsight: Hindsight, store: Store, plan: Plan, batch: Batch, places: Ids | None = None
) -> None:
    """`places` are the rows of the batch that came from this store, if not all."""
    schema, achieved, desired = steps_in(store), hindsight.achieved_key, hindsight.desired_key
    store.check_links()
    rows = np.arange(len(batch["ids"])) if places is None else places
    rows = rows[store.generator().random(len(rows)) < hindsight.probability]
    sources, done = batch["ids"][rows], 0
    while done < len(rows):
        waiting.check_cancelled()
        later = store.ring.later(sources[done:], hindsight.strategy == "final")
        sources[done : done + len(later)] = later
        done += len(later)
    goal, reward = schema.template["next_obs"][achieved], schema.leaves[schema.reward]
    own = goal, schema.template.get("extras", {})
    # From the ring, since `fields` may have left them out of the batch.
    (future, held), ((reached, extras), kept) = (
        _read(store, sources, goal),
        _read(store, batch["ids"][rows], own),
    )
    held &= kept  # a row that was overwritten meanwhile keeps its goal
    if not len(rows := rows[held]):
        return
    future, reached, extras = tree_take((future, reached, extras), held)
    template = schema.template["obs"][desired]
    goals = tree_map(
        lambda index, goal: schema.leaves[index].convert(goal, len(rows)), template, future
    )
    changes: dict[int, Any] = {}
    for side in ("obs", "next_obs"):
        flatten(schema.template[side][desired], goals, changes, side)
    rewards = hindsight.reward_fn(reached, goals, extras)
    changes[schema.reward] = dataclasses.replace(reward, keys=("reward_fn's result",)).convert(
        rewards, len(rows)
    )
    if hindsight.terminated_fn:
        ends = _ENDS.convert(hindsight.terminated_fn(reached, goals, extras), len(rows))
        changes[schema.terminated] = ends
        if plan.options.gamma is not None:
            batch["discount"][rows] = np.where(ends, 0, plan.options.gamma)
    columns: dict[int, Any] = {}
    flatten(plan.template, batch, columns, "")
    for leaf in changes.keys() & columns:
        columns[leaf][rows] = changes[leaf]


def _read(store: Store, ids: Ids, template: Any) -> tuple[Any, NDArray[np.bool_]]:
    leaves = list(tree_leaves(template))
    columns, held = read_columns(store, ids, leaves)
    found: Any = {
        n: store.schema.leaves[n].for_batch(c) for n, c in zip(leaves, columns, strict=True)
    }
    return nest(template, found), held
