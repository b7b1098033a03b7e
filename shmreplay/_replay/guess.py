"""Checking the guess that a vector env with no declared autoreset mode resets in the next step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.convert import Columns
from shmreplay._base.varying import rows_differ
from shmreplay._base.warning import warn
from shmreplay._replay.env_facts import STATE_THE_MODE
from shmreplay._replay.schema import StepSchema
from shmreplay.errors import InputError

#: Adds columns, with their priorities or None, to their lanes, and returns the ids.
Add = Callable[[Columns, Any, NDArray[np.int64]], NDArray[np.int64]]

_UNCHECKED = "If that is wrong"
_REWARDED = "But that step had a reward. If it was a real step"


class Guess:
    """Keeps back the first rows that end an episode, until the next call shows what follows them.

    If the env has in fact reset already, their `next_obs` is that of another episode. A next-step
    env goes on with a row that has no flag. It has no reward either, unless a wrapper adds one.
    """

    def __init__(self, schema: StepSchema) -> None:
        self._schema = schema
        self._kept_back: tuple[Columns, Any, NDArray[np.int64]] | None = None
        self._always_rewarded = True  # if not, a real step can pass for a reset
        self._refuted = self.settled = False
        self.late: Any = None  # the lanes and the ids of the rows that were kept back

    def add(
        self, add: Add, columns: Columns, priority: Any, lanes: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        schema = self._schema
        rewarded = (columns[schema.reward] != 0).reshape(len(lanes), -1).any(1)
        ended = schema.ended(columns)
        if self._kept_back or self._refuted:
            self._check(add, columns, rewarded, ended)
            return add(columns, priority, lanes)
        self._always_rewarded &= bool(rewarded.all())

        def rows(chosen: NDArray[np.bool_]) -> tuple[Columns, Any, NDArray[np.int64]]:
            priorities = None if priority is None else priority[chosen]
            return [column[chosen] for column in columns], priorities, lanes[chosen]

        ids = np.full(len(lanes), -1, np.int64)
        ids[~ended] = add(*rows(~ended))
        if ended.any():
            self._kept_back = rows(ended)
        return ids

    def _check(
        self, add: Add, columns: Columns, rewarded: NDArray[np.bool_], ended: NDArray[np.bool_]
    ) -> None:
        if self._kept_back:
            earlier, _, lanes = self._kept_back
            pairs = zip(self._schema.obs, self._schema.next_obs, strict=True)
            goes_on = not any(rows_differ(columns[a][lanes], earlier[b]).any() for a, b in pairs)
            if not goes_on:
                return self.settle(add)
            if not ended[lanes].any():
                if rewarded[lanes].any():
                    return self.settle(add, doubt=_REWARDED)
                return self.settle(add, doubt=None if self._always_rewarded else _UNCHECKED)
        self._kept_back, self._refuted = None, True
        raise InputError(
            "the env declares no autoreset mode, and the row after an episode's end ends one too, "
            "so it is no reset. If the env resets in the same step, it must report "
            f"infos['final_obs']. {STATE_THE_MODE}"
        )

    def settle(self, add: Add, doubt: str | None = _UNCHECKED) -> None:
        """Store what was kept back, and warn of any doubt that is left."""
        if self._kept_back:
            self.late = self._kept_back[2], add(*self._kept_back)
            self._kept_back, self.settled = None, True
            if doubt:
                warn_of_guess(doubt)


def warn_of_guess(doubt: str = _UNCHECKED) -> None:
    warn(
        "the env declares no autoreset mode, and is taken to reset in the step after an episode's "
        f"end. {doubt}, the rows around each end are false. {STATE_THE_MODE}"
    )
