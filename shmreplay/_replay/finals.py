"""Putting back the final observations of a vector env that resets in the same step."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.vector import VectorObservationWrapper
from numpy.typing import NDArray

from shmreplay._base.tree import flatten, nest
from shmreplay._base.varying import rows_differ
from shmreplay._base.warning import warn
from shmreplay._replay import env_facts
from shmreplay._replay.schema import StepSchema
from shmreplay.errors import InputError

_COINCIDENCES = 8  # times that one part of an observation may look spoiled by chance


class Finals:
    def __init__(self, schema: StepSchema, envs: Any) -> None:
        self._schema, self._template = schema, schema.template["obs"]
        self._untransformed = [
            type(wrapper).__name__
            for wrapper in env_facts.wrappers(envs)
            if isinstance(wrapper, VectorObservationWrapper)
            and type(wrapper).step is VectorObservationWrapper.step
        ]
        #: For each array that has never ended unlike the next episode's start, how often it has.
        self._suspects = {
            n: 0 for n in schema.obs if schema.leaves[n].shape and not schema.leaves[n].varies
        }

    def trust(self) -> None:
        """For a caller that has made sure that final observations are copies."""
        self._suspects.clear()

    def restore(self, obs: Any, next_obs: Any, infos: Any, reset: NDArray[np.bool_]) -> Any:
        """`next_obs`, with the final observation in the rows where the env has `reset`."""
        if not reset.any():
            return next_obs
        if self._untransformed:
            raise InputError(
                f"the env resets in the same step, and {self._untransformed[0]} does not transform "
                "its final observations. Wrap each sub-environment instead, or use next-step mode"
            )
        key, leaves = env_facts.final_key(infos), self._schema.leaves
        firsts = self._columns(next_obs, len(reset), "next_obs")
        columns = [column.copy() for column in firsts]
        for row in np.flatnonzero(reset).tolist():
            final = key and env_facts.final_observation(infos, key, row, self._template)
            if final is None:
                raise InputError(
                    "infos: an episode ended in same-step mode, but 'final_obs' is missing, so its "
                    "last step is not known. Have the env report it, or turn its autoreset off. "
                    "With SuperSuit, wrap the ParallelEnv in black_death_v3, or use that itself"
                )
            values: dict[int, Any] = {}
            flatten(self._template, final, values, f"infos.{key}")
            for index, value in values.items():
                columns[index][row, ...] = leaves[index].convert(value)
        if self._suspects:
            self._watch(self._columns(obs, len(reset), "obs"), columns, firsts, reset)
        return nest(self._template, columns)

    def contradicts(self, next_obs: Any, infos: Any, ended: NDArray[np.bool_]) -> bool:
        """Whether the infos hold a final observation that `next_obs` is not."""
        self.trust()
        restored = self.restore(None, next_obs, infos, ended)
        given, finals = (self._columns(o, len(ended), "next_obs") for o in (next_obs, restored))
        return any(rows_differ(a, b).any() for a, b in zip(given, finals, strict=True))

    def _columns(self, batch: Any, rows: int, name: str) -> list[NDArray[Any]]:
        values: dict[int, Any] = {}
        flatten(self._template, batch, values, name)
        first = 0 if name == "obs" else self._schema.next_obs.start
        return [self._schema.leaves[first + i].convert(values[i], rows) for i in self._schema.obs]

    def _watch(self, before: Any, finals: Any, firsts: Any, reset: NDArray[np.bool_]) -> None:
        """Gymnasium's vector envs keep a final observation without copying it, and then reset."""
        for index in list(self._suspects):
            if not np.array_equal(finals[index][reset], firsts[index][reset]):
                del self._suspects[index]
            elif not np.array_equal(finals[index][reset], before[index][reset]):
                self._suspects[index] += 1
        whole = len(self._suspects) == len(finals)
        if max(self._suspects.values(), default=0) >= (1 if whole else _COINCIDENCES):
            self.trust()
            warn(
                "the final observation equals the next episode's first. If the env reuses its "
                "array, the reset has overwritten it and each episode's last step is false: have "
                "the env return copies, or use next-step mode"
            )
