"""n-step returns as SB3 computes them, where they differ from the core's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.tree import tree_leaves, tree_take
from shmreplay.typing import Batch


def with_discount(batch: Batch, taken: NDArray[np.bool_], gamma: float) -> Batch:
    """It is not 0 after a termination, since SB3 applies `dones` itself."""
    return batch | {"discount": np.float32(gamma) ** taken.sum(1).astype(np.float32)}


def summed(rewards: NDArray[Any], taken: NDArray[np.bool_], gamma: float) -> NDArray[np.float32]:
    total: NDArray[np.float32] = (rewards * taken @ gamma ** np.arange(taken.shape[1])).astype("f4")
    return total


def fold(steps: Batch) -> tuple[Batch, NDArray[np.bool_]]:
    """For rows of successive positions: each first step with the end of its return, and which
    steps that covers."""
    ids, rows = steps["ids"], len(steps["ids"])
    ended = steps["terminated"] | steps["truncated"]
    taken = steps["mask"].copy()
    taken[:, 1:] &= ~ended[:, :-1] & (ids[:, 1:] > ids[:, :-1])
    for obs, next_obs in zip(
        tree_leaves(steps["obs"]), tree_leaves(steps["next_obs"]), strict=True
    ):
        same = obs[:, 1:] == next_obs[:, :-1]  # a second `learn` resets the env with no flag
        taken[:, 1:] &= same.all(tuple(range(2, same.ndim)))
    taken = np.logical_and.accumulate(taken, 1)
    first, last = (tree_take(steps, (np.arange(rows), at)) for at in (0, taken.sum(1) - 1))
    return last | {"obs": first["obs"], "action": first["action"]}, taken
