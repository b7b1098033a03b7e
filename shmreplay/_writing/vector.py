"""The writer for a Gymnasium vector env."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from .. import _core
from .._convert import Leaf, count_rows
from .._schema import Schema
from .._spaces import spaces_of
from .._store import Store
from .._tree import flatten, nest
from ..errors import InputError
from .base import BaseWriter


def autoreset_mode(envs: Any) -> AutoresetMode:
    """Envs share their metadata dict, so the attribute is the better witness."""
    mode = getattr(getattr(envs, "unwrapped", envs), "autoreset_mode", None)
    if mode is None:
        mode = getattr(envs, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(mode)


class VectorWriter(BaseWriter):
    """One slot, and one stream for each sub-environment. It belongs to one thread."""

    def __init__(self, store: Store, envs: Any, timeout: float | None) -> None:
        if not hasattr(envs, "num_envs") or not hasattr(envs, "single_observation_space"):
            raise InputError(f"envs: expected a Gymnasium VectorEnv, got {envs!r}; use writer()")
        store.schema.require_same(Schema.from_spaces(*spaces_of(envs)), "the env", extras=False)
        mode = autoreset_mode(envs)
        self._all = np.arange(envs.num_envs, dtype=np.int64)
        self._same_step = mode is AutoresetMode.SAME_STEP
        # ale-py can step a few of its envs at a time, and says which in the infos.
        self._partial = getattr(getattr(envs, "unwrapped", envs), "batch_size", 0) in range(
            1, envs.num_envs
        )
        super().__init__(store, timeout, envs.num_envs, mode is AutoresetMode.NEXT_STEP)
        with contextlib.suppress(TypeError):  # not every object can be a weak key
            # An earlier writer may have left off between an episode's end and its reset row.
            self._streams[:] = store.vector_streams.get(envs, self._streams)
            self._cut(self._all)
            store.vector_streams[envs] = self._streams

    def add_step(
        self,
        obs: Any,
        actions: Any,
        rewards: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        infos: Any,
        *,
        extras: Any = None,
        priority: Any = None,
    ) -> None:
        """Add what `envs.step(actions)` returned, and the `obs` that the actions were chosen on."""
        lanes = self._lanes(infos) if self._partial else self._all
        rows = len(lanes)
        if self._same_step:
            next_obs = self._with_final(next_obs, terminated, truncated, infos, rows)
        self._add_rows(
            obs, actions, rewards, next_obs, terminated, truncated, extras, priority, rows, lanes
        )

    def add_transition(self, *step: Any, **options: Any) -> None:
        raise InputError("a vector writer takes add_step; use buffer.writer() for single steps")

    def end_episode(self, mask: Any = None) -> None:
        """After `envs.reset()` by hand: cut the open episodes, or those where `mask` is true."""
        self._check()
        self._cut(self._chosen(mask))

    def _cut(self, lanes: NDArray[np.int64]) -> None:
        """Where an episode has just ended, the env's own reset row may or may not still come."""
        ended_at = _core.STREAM_CUT - 1 - self._streams[lanes]  # see SR_STREAM_ENDED
        doubtful = _core.STREAM_CUT - 1 - (ended_at | _core.STREAM_DOUBT)
        self._streams[lanes] = np.where(ended_at >= 0, doubtful, _core.STREAM_START)

    def _after_reset(self, mask: Any) -> None:
        """For a caller that knows that the env has been reset."""
        self.end_episode(mask)
        self._streams[self._chosen(mask)] = _core.STREAM_START

    def _chosen(self, mask: Any) -> NDArray[np.int64]:
        if mask is None:
            return self._all
        return np.flatnonzero(Leaf(("mask",), np.dtype(bool)).convert(mask, len(self._all)))

    def _lanes(self, infos: Any) -> NDArray[np.int64]:
        if not isinstance(infos, Mapping) or "env_id" not in infos:
            raise InputError("infos: this env steps some sub-environments at a time; need 'env_id'")
        ids = infos["env_id"]
        lanes = Leaf(("infos", "env_id"), np.dtype(np.int64)).convert(
            ids, count_rows(ids, "env_id")
        )
        if len(np.intersect1d(lanes, self._all)) != len(lanes):
            raise InputError(
                f"infos.env_id: expected distinct ids below {len(self._all)}, got {ids}"
            )
        return lanes

    def _with_final(
        self, next_obs: Any, terminated: Any, truncated: Any, infos: Any, rows: int
    ) -> Any:
        """Where an episode ended, next_obs is already the next one's: put the final one back."""
        schema = self._store.schema
        ended = self._convert(schema.terminated, terminated, rows)
        ended = ended | self._convert(schema.truncated, truncated, rows)
        if not ended.any():
            return next_obs
        final: Any = infos.get("final_obs") if isinstance(infos, Mapping) else None
        if final is None:
            raise InputError(
                "infos: an episode ended in same-step mode, but 'final_obs' is missing"
            )
        template = schema.template["next_obs"]
        columns: Any = {}
        flatten(template, next_obs, columns, "next_obs")
        columns = {i: self._convert(i, column, rows).copy() for i, column in columns.items()}
        for lane in np.flatnonzero(ended):
            values: dict[int, Any] = {}
            flatten(template, final[lane], values, "infos.final_obs")
            for index, value in values.items():
                columns[index][lane] = self._convert(index, value, -1)
        return nest(template, columns)
