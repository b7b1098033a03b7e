"""n-step returns as SB3 computes them, where they differ from the core's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.tree import tree_leaves, tree_take
from shmreplay.typing import Batch, Ids


def with_discount(batch: Batch, taken: NDArray[np.bool_], gamma: float) -> Batch:
    """It is not 0 after a termination, since SB3 applies `dones` itself."""
    return batch | {"discount": np.float32(gamma) ** taken.sum(1).astype(np.float32)}


def summed(rewards: NDArray[Any], taken: NDArray[np.bool_], gamma: float) -> NDArray[np.float32]:
    total: NDArray[np.float32] = (rewards * taken @ gamma ** np.arange(taken.shape[1])).astype("f4")
    return total


def follow(steps: Ids, places: Ids, count: int) -> Ids:
    """The ids of `count` steps of one env from each place on, or -1. A place is a flat index."""
    steps = steps.reshape(-1, 2)
    ids = [steps[places, 0]]
    for _ in range(count - 1):
        distances = steps[places, 1]
        places = (places + distances) % len(steps)
        ids.append(np.where(distances > 0, steps[places, 0], -1))
    return np.stack(ids, 1)


def fold(steps: Batch) -> tuple[Batch, NDArray[np.bool_]]:
    """For the rows of `follow`: each first step with the end of its return, and which steps that
    covers."""
    rows = len(steps["ids"])
    ended = steps["terminated"] | steps["truncated"]
    taken = steps["mask"].copy()
    taken[:, 1:] &= ~ended[:, :-1]
    for obs, next_obs in zip(
        tree_leaves(steps["obs"]), tree_leaves(steps["next_obs"]), strict=True
    ):
        same = obs[:, 1:] == next_obs[:, :-1]  # a second `learn` resets the env with no flag
        taken[:, 1:] &= same.all(tuple(range(2, same.ndim)))
    taken = np.logical_and.accumulate(taken, 1)
    first, last = (tree_take(steps, (np.arange(rows), at)) for at in (0, taken.sum(1) - 1))
    return last | {"obs": first["obs"], "action": first["action"]}, taken
