"""The vector env that a pool makes of `envs_per_worker` single envs."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from shmreplay._base.convert import as_array
from shmreplay._envs.copies import clone
from shmreplay._envs.gymnasium_single import SingleAdapter
from shmreplay._envs.infos import as_dict
from shmreplay._envs.vector import VectorAdapter
from shmreplay.errors import InputError


class SideBySide:
    """The envs, with the attributes of a vector env. Its adapter steps them."""

    autoreset_mode = AutoresetMode.DISABLED

    def __init__(self, singles: list[SingleAdapter], spaces: tuple[Any, Any]) -> None:
        self.singles = singles
        self.num_envs = len(singles)
        self.single_observation_space, self.single_action_space = spaces

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for single in self.singles:
                closing.callback(single.env.close)


class SideBySideAdapter(VectorAdapter):
    """Resets each env as soon as it has ended. A step's result has the final observations."""

    def __init__(self, env: SideBySide) -> None:
        super().__init__(env)
        self._singles = env.singles
        self._batched_actions = batch_space(env.single_action_space, env.num_envs)
        self._info_keys: Collection[str] = ()

    @staticmethod
    def recognizes(env: Any) -> bool:
        return isinstance(env, SideBySide)

    def prepare(self, obs_template: Any, info_keys: Collection[str]) -> None:
        self._info_keys = info_keys

    @property
    def needs_resets(self) -> bool:
        return False

    def reset(self, **options: Any) -> Any:
        seed = options["seed"]
        infos = [single.reset(seed=seed + n)[1] for n, single in enumerate(self._singles)]
        self.obs = self._stack([single.obs for single in self._singles])
        return self.obs, infos

    def step(self, actions: Any, extras: Any) -> tuple[Any, Any, Any, Any, Any]:
        obs = self.obs
        actions = clone(actions)
        steps: list[Any] = []
        infos = []
        any_ended = False
        for single, action in zip(self._singles, self._split(actions), strict=False):
            (_, _, _, _, info), step = single.step(action)
            if single.ended:  # the reset may overwrite what the step has returned
                info = clone(self._wanted_of(info)) if self._info_keys else None
                step = clone(step)
                any_ended = True
                single.reset()
            steps.append(step)
            infos.append(info)
        _, _, rewards, finals, terminated, truncated = zip(*steps, strict=True)
        self.obs = next_obs = self._stack(finals)
        if any_ended:
            self.obs = self._stack([single.obs for single in self._singles])
        result = next_obs, _column(rewards), _column(terminated), _column(truncated), infos
        return result, obs, actions, extras, next_obs

    def _split(self, actions: Any) -> list[Any]:
        try:
            each = list(iterate(self._batched_actions, actions))
        except TypeError:
            raise InputError(
                f"policy: expected a batch of {self.num_envs} actions, got {actions!r}"
            ) from None
        if len(each) != self.num_envs:
            raise InputError(f"policy: expected {self.num_envs} actions, got {len(each)}")
        return each

    def _wanted_of(self, info: Any) -> dict[str, Any]:
        """The rest may be large, or impossible to copy."""
        info = as_dict(info)
        wanted = {key: info[key] for key in self._info_keys if key in info}
        if info.get("final_info") is not None:
            wanted["final_info"] = self._wanted_of(info["final_info"])
        return wanted

    def _stack(self, observations: Any) -> Any:
        space = self.env.single_observation_space
        if type(observations[0]) is np.ndarray and space.shape is not None:
            batch = as_array(observations, "obs")
            if batch.dtype == space.dtype and batch.shape == (self.num_envs, *space.shape):
                return batch
        return concatenate(space, observations, create_empty_array(space, self.num_envs))


def _column(values: tuple[Any, ...]) -> NDArray[Any]:
    try:
        return np.array(values)
    except (ValueError, TypeError, RuntimeError):  # tensors, or numbers beside arrays of one
        return np.array([as_array(value, "step").ravel() for value in values]).squeeze()
