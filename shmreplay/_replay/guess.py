"""Checking the guess that a vector env with no declared autoreset mode resets in the next step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.convert import Columns, Ids
from shmreplay._base.varying import rows_differ
from shmreplay._base.warning import warn
from shmreplay._envs.modes import STATE_THE_MODE
from shmreplay._replay.schema import StepSchema
from shmreplay.errors import InputError

#: Adds columns, with their priorities or None, to their lanes, and returns the ids.
Add = Callable[[Columns, Any, Ids], Ids]

_UNCHECKED = "If that is wrong"
_REWARDED = "But that step had a reward. If it was a real step"
_ENDS_TOO = "ends one too"
_LEAVES_THE_START = "has a reward, and leaves a first observation that the ending row reached"


class _Rows(NamedTuple):
    columns: Columns
    priority: Any
    lanes: Ids

    def where(self, chosen: NDArray[np.bool_]) -> _Rows:
        priority = None if self.priority is None else self.priority[chosen]
        return _Rows([column[chosen] for column in self.columns], priority, self.lanes[chosen])


class Guess:
    """Keeps back the first rows that end an episode, until the next call shows what follows them.

    If the env has in fact reset already, their `next_obs` is that of another episode. A next-step
    env goes on with a row that has no flag. It has no reward either, unless a wrapper adds one.
    """

    def __init__(self, schema: StepSchema, num_envs: int) -> None:
        self._schema = schema
        self._kept_back: _Rows | None = None
        self._always_rewarded = True  # if not, a real step can pass for a reset
        self._refutation = ""  # what the supposed reset did, once the guess is refuted
        #: By lane: the leaves of its episode's first observation, each as a column of one row.
        self._starts: dict[int, Columns] = {}
        self._num_envs = num_envs
        self.settled = False
        #: Gets the lanes and the ids of the rows that were kept back, when they are stored.
        self.on_late_ids: Callable[[Ids, Ids], None] | None = None

    @property
    def keeps_rows_back(self) -> bool:
        return self._kept_back is not None

    def add(self, add: Add, columns: Columns, priority: Any, lanes: Ids) -> Ids:
        if self._refutation:
            self._refuse(self._refutation)
        rewarded = (columns[self._schema.reward] != 0).reshape(len(lanes), -1).any(1)
        ended = self._schema.ended(columns)
        if self._kept_back:
            self.settle(add, self._check(self._kept_back, columns, rewarded, ended))
            return add(columns, priority, lanes)
        self._always_rewarded &= bool(rewarded.all())
        self._note_starts(columns, lanes)
        rows = _Rows(columns, priority, lanes)
        ids = np.full(len(lanes), -1, np.int64)
        ids[~ended] = add(*rows.where(~ended))
        if ended.any():
            self._kept_back = rows.where(ended)
        return ids

    def settle(self, add: Add, doubt: str | None = _UNCHECKED) -> None:
        """Store what was kept back, and warn of any doubt that is left."""
        if not self._kept_back:
            return
        ids = add(*self._kept_back)
        if self.on_late_ids:
            self.on_late_ids(self._kept_back.lanes, ids)
        self._kept_back = None
        self.settled = True
        if doubt:
            warn_of_guess(doubt)

    def forget_starts(self, lanes: Ids) -> None:
        """These lanes have been reset by hand."""
        for lane in lanes.tolist():
            self._starts.pop(lane, None)

    def _note_starts(self, columns: Columns, lanes: Ids) -> None:
        if len(self._starts) == self._num_envs:
            return
        for row, lane in enumerate(lanes.tolist()):
            if lane not in self._starts:
                self._starts[lane] = [columns[leaf][[row]] for leaf in self._schema.obs]

    def _check(
        self, kept: _Rows, columns: Columns, rewarded: NDArray[np.bool_], ended: NDArray[np.bool_]
    ) -> str | None:
        """Refuse the rows that follow the kept ones if they are no resets. Returns any doubt."""
        lanes = kept.lanes  # also the rows of `columns`, which has every lane
        for obs, next_obs in zip(self._schema.obs, self._schema.next_obs, strict=True):
            if rows_differ(columns[obs][lanes], kept.columns[next_obs]).any():
                return _UNCHECKED  # the caller has reset the env, or changed the observations
        if ended[lanes].any():
            self._refuse(_ENDS_TOO)
        for kept_row, lane in enumerate(lanes.tolist()):
            if (
                rewarded[lane]
                and self._reaches_start(kept.columns, kept_row, lane)
                and not self._reaches_start(columns, lane, lane)
            ):
                self._refuse(_LEAVES_THE_START)
        if rewarded[lanes].any():
            return _REWARDED
        return None if self._always_rewarded else _UNCHECKED

    def _reaches_start(self, columns: Columns, row: int, lane: int) -> bool:
        """Whether the row's `next_obs` is exactly the lane's first observation."""
        pairs = zip(self._schema.next_obs, self._starts[lane], strict=True)
        return not any(rows_differ(columns[leaf][[row]], start).any() for leaf, start in pairs)

    def _refuse(self, refutation: str) -> NoReturn:
        self._kept_back = None
        self._refutation = refutation
        raise InputError(
            f"the env declares no autoreset mode, and the row after an episode's end {refutation}, "
            "so it is no reset. If the env resets in the same step, it must report "
            f"infos['final_obs']. {STATE_THE_MODE}"
        )


def warn_of_guess(doubt: str = _UNCHECKED) -> None:
    warn(
        "the env declares no autoreset mode, and is taken to reset in the step after an episode's "
        f"end. {doubt}, the rows around each end are false. {STATE_THE_MODE}"
    )
