"""Stepping a vector env into its writer."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.convert import Ids
from shmreplay._envs.copies import clone
from shmreplay._replay.vector import VectorWriter
from shmreplay._rollout.infos import InfoReader


class VectorStepper:
    def __init__(self, writer: VectorWriter, infos: InfoReader, obs_template: Any) -> None:
        self.adapter = writer._adapter
        self.adapter.prepare(obs_template, infos.keys)
        self._writer = writer
        self._infos = infos

    def reset(self, **options: Any) -> Any:
        mask = clone((options.get("options") or {}).get("reset_mask"))  # the env may remove it
        result = self.adapter.reset(**options)
        self._infos.note_reset(self.adapter, result[1])
        self._writer._after_reset(mask)
        return result

    def step(self, actions: Any, extras: Any = None) -> tuple[Any, Ids]:
        """The env's own result, and each row's id, or -1 where it only reset."""
        result, obs, actions, extras, next_obs = self.adapter.step(actions, extras)
        _, rewards, terminated, truncated, infos = result
        if self._infos.has_extras:
            rows = len(self.adapter.lanes)
            extras = self._infos.for_rows(extras, infos, rows, self._may_be_resets)
        return result, self._writer.add_step(
            obs, actions, rewards, next_obs, terminated, truncated, infos, extras=extras
        )

    def _may_be_resets(self) -> NDArray[np.bool_]:
        return self._writer._may_be_reset(self.adapter.lanes)
