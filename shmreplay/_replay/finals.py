"""Putting back the final observations of a vector env that resets in the same step."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.tree import flatten, nest
from shmreplay._base.varying import rows_differ
from shmreplay._base.warning import warn
from shmreplay._envs.infos import final_observation
from shmreplay._envs.vector import VectorAdapter
from shmreplay._replay.schema import StepSchema
from shmreplay.errors import InputError

_COINCIDENCES = 8  # times that one part of an observation may look spoiled by chance


class Finals:
    def __init__(self, schema: StepSchema, adapter: VectorAdapter) -> None:
        self._schema = schema
        self._adapter = adapter
        self._template = schema.template["obs"]
        #: For each array that has never ended unlike the next episode's start, how often it has.
        self._suspects = {
            n: 0 for n in schema.obs if schema.leaves[n].shape and not schema.leaves[n].varies
        }

    def restore(self, obs: Any, next_obs: Any, infos: Any, reset: NDArray[np.bool_]) -> Any:
        """`next_obs`, with the final observation in the rows where the env has `reset`."""
        if not reset.any():
            return next_obs
        self._adapter.require_true_finals()
        key = self._adapter.final_key(infos)
        rows = len(reset)
        firsts = self._columns(next_obs, rows, "next_obs")
        columns = [column.copy() for column in firsts]
        for row in np.flatnonzero(reset).tolist():
            final = final_observation(infos, key, row, rows, self._template) if key else None
            if final is None:
                raise InputError(
                    "infos: an episode ended in same-step mode, but 'final_obs' is missing, so its "
                    "last step is not known. Have the env report it, or turn its autoreset off. "
                    "With SuperSuit, wrap the ParallelEnv in black_death_v3, or use that itself"
                )
            values: dict[int, Any] = {}
            flatten(self._template, final, values, f"infos.{key}")
            for index, value in values.items():
                columns[index][row, ...] = self._schema.leaves[index].convert(value)
        if self._suspects and not self._adapter.copies_finals:
            self._warn_if_overwritten(self._columns(obs, rows, "obs"), columns, firsts, reset)
        return nest(self._template, columns)

    def contradicts(self, next_obs: Any, infos: Any, ended: NDArray[np.bool_]) -> bool:
        """Whether the infos hold a final observation that `next_obs` is not."""
        self._suspects.clear()
        restored = self.restore(None, next_obs, infos, ended)
        given, finals = (self._columns(o, len(ended), "next_obs") for o in (next_obs, restored))
        return any(rows_differ(a, b).any() for a, b in zip(given, finals, strict=True))

    def _columns(self, batch: Any, rows: int, name: str) -> list[NDArray[Any]]:
        values: dict[int, Any] = {}
        flatten(self._template, batch, values, name)
        first = 0 if name == "obs" else self._schema.next_obs.start
        return [self._schema.leaves[first + i].convert(values[i], rows) for i in self._schema.obs]

    def _warn_if_overwritten(
        self, before: Any, finals: Any, firsts: Any, reset: NDArray[np.bool_]
    ) -> None:
        """A vector env may keep a final observation without copying it, and then reset."""
        for index in list(self._suspects):
            if not np.array_equal(finals[index][reset], firsts[index][reset]):
                del self._suspects[index]
            elif not np.array_equal(finals[index][reset], before[index][reset]):
                self._suspects[index] += 1
        all_are_suspect = len(self._suspects) == len(finals)
        enough = 1 if all_are_suspect else _COINCIDENCES
        if max(self._suspects.values(), default=0) >= enough:
            self._suspects.clear()
            warn(
                "the final observation equals the next episode's first. If the env reuses its "
                "array, the reset has overwritten it and each episode's last step is false: have "
                "the env return copies, or use next-step mode"
            )
