"""A worker's exploration noise, which each of its envs has to itself."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from shmreplay.integrations.sb3._messages import pack, unpack


class ActionNoises(ActionNoise):
    """A copy of the model's `action_noise` for each env."""

    def __init__(self, envs: int) -> None:
        super().__init__()
        self._envs = envs
        self._packed = pack(None)
        self.copies: list[ActionNoise] = []

    def follow(self, packed: bytes) -> None:
        """Take over what has changed in the model's noise, as when a callback lowers its sigma."""
        if packed == self._packed:
            return
        old, new = unpack(self._packed), unpack(packed)
        self._packed = packed
        if new is None:
            self.copies = []
        elif type(new) is not type(old):
            self.copies = [unpack(packed) for _ in range(self._envs)]
        else:  # a new copy would lose the state of noise that is correlated in time
            for name, value in vars(new).items():
                if pack(value) != pack(vars(old).get(name)):
                    for copy in self.copies:
                        setattr(copy, name, unpack(pack(value)))

    def begin_episodes(self, starting: NDArray[np.bool_]) -> None:
        for copy, is_starting in zip(self.copies, starting, strict=False):
            if is_starting:
                copy.reset()

    def __call__(self) -> NDArray[Any]:
        return np.stack([copy() for copy in self.copies])


class StateDependentNoise:
    """Redraws gSDE's noise for each env when SB3 would, if that env were its only one.

    That is at the start of each rollout of `train_freq`, and every `sde_sample_freq` steps into it.
    """

    def __init__(self, envs: int) -> None:
        self._steps = np.zeros(envs, np.int64)  # of each env's rollout so far
        self._episodes = np.full(envs, -1)  # that have ended in it; the first reset ends none

    def begin_episodes(self, starting: NDArray[np.bool_]) -> None:
        self._episodes += starting

    def before_step(self, model: Any) -> None:
        length, unit = model.train_freq
        progress = self._steps if unit is TrainFrequencyUnit.STEP else self._episodes
        finished = progress >= length
        self._steps[finished] = 0
        self._episodes[finished] = 0
        is_due = self._steps == 0
        if model.sde_sample_freq > 0:
            is_due = self._steps % model.sde_sample_freq == 0
        if is_due.any():
            _redraw(model.policy.actor, is_due)
        self._steps += 1


@torch.no_grad()
def _redraw(actor: Any, is_due: NDArray[np.bool_]) -> None:
    distribution = actor.action_dist
    earlier = distribution.exploration_matrices
    actor.reset_noise(len(is_due))
    if not is_due.all():
        kept = torch.from_numpy(~is_due)
        distribution.exploration_matrices[kept] = earlier[kept]
