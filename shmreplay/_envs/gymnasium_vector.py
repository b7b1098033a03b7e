"""Gymnasium's vector envs and their wrappers, and simulators that have the same attributes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorObservationWrapper

from shmreplay._base.convert import as_array
from shmreplay._base.tree import tree_leaves, tree_map
from shmreplay._envs.adapter import unwrapped, wrappers
from shmreplay._envs.copies import clone
from shmreplay._envs.infos import final_observation, final_or, take_row
from shmreplay._envs.modes import parse_mode
from shmreplay._envs.stand_ins import replaced
from shmreplay._envs.vector import VectorAdapter
from shmreplay.errors import InputError

_NUMPY_ONLY = gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv  # they take no tensor for a mask


class GymnasiumVectorAdapter(VectorAdapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._inner = unwrapped(env)
        self._wrappers_that_skip_finals = [
            type(wrapper).__name__
            for wrapper in wrappers(env)
            if isinstance(wrapper, VectorObservationWrapper)
            and type(wrapper).step is VectorObservationWrapper.step
        ]
        self._obs_template: Any = None
        self._copiers: list[_FinalCopier] = []
        self._stand_ins: dict[str, Any] = {}  # for attributes of the innermost env, during a step

    @staticmethod
    def recognizes(env: Any) -> bool:
        """Simulators such as Isaac Lab are vector envs without deriving from VectorEnv."""
        return hasattr(env, "num_envs") and hasattr(env, "single_observation_space")

    def declared_mode(self) -> AutoresetMode | None:
        """It is not certain, since vector envs write into metadata that other envs share."""
        metadata = getattr(self.env, "metadata", None) or {}
        if metadata is gym.Env.metadata or metadata is gym.vector.VectorEnv.metadata:
            return None
        return parse_mode(metadata.get("autoreset_mode"))

    def require_true_finals(self) -> None:
        if self._wrappers_that_skip_finals:
            raise InputError(
                f"the env resets in the same step, and {self._wrappers_that_skip_finals[0]} does "
                "not transform its final observations. Wrap each sub-environment instead, or use "
                "next-step mode"
            )

    def prepare(self, obs_template: Any, info_keys: Collection[str]) -> None:
        super().prepare(obs_template, info_keys)
        self._obs_template = obs_template
        is_sync = isinstance(self._inner, gym.vector.SyncVectorEnv)
        if is_sync and self.mode is AutoresetMode.SAME_STEP:
            self._copiers = [_FinalCopier(env) for env in self._inner.envs]
            self._stand_ins["envs"] = self._copiers
            self.copies_finals = True
        if info_keys and isinstance(self._inner, gym.vector.VectorEnv):
            self._stand_ins["_add_info"] = _widening_add_info(self._inner)
        if self._stand_ins:
            self._step_env = self._step_with_stand_ins

    def reset(self, **options: Any) -> Any:
        mask = (options.get("options") or {}).get("reset_mask")
        if hasattr(mask, "detach") and isinstance(self._inner, _NUMPY_ONLY):
            array = as_array(mask, "reset_mask").copy()
            options["options"] = {**options["options"], "reset_mask": array}
        return super().reset(**options)

    def _step_with_stand_ins(self, actions: Any) -> Any:
        with replaced(vars(self._inner), self._stand_ins):
            result = self.env.step(actions)
        if self._copiers and self.env is not self._inner:
            self._check_wrappers(result[0], result[4])
        return result

    def _check_wrappers(self, obs: Any, infos: Any) -> None:
        """Refuse those that change observations, and leave the final ones as they were."""
        key = self.final_key(infos)
        for row, copier in enumerate(self._copiers):
            boundary = copier.boundary
            copier.boundary = []
            if not key or not boundary:
                continue
            place = row, self.num_envs, self._obs_template
            first_is_changed = not _alike(boundary[1], take_row(obs, *place, "obs"))
            if first_is_changed and _alike(boundary[0], final_observation(infos, key, *place)):
                raise InputError(
                    "the env resets in the same step, and a wrapper changes its observations "
                    f"but not infos[{key!r}]. Change those too, wrap each sub-environment, "
                    "or use next-step mode"
                )


class _FinalCopier:
    """Stands in for a sub-environment whose SyncVectorEnv would keep its final array uncopied."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.boundary: list[Any] = []  # after an end: the final observation, and the next one

    def reset(self, **options: Any) -> Any:
        result = self._env.reset(**options)
        self.boundary.append(result[0])
        return result

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self._env.step(action)
        if terminated or truncated:
            obs = clone(final_or(info, obs))
            self.boundary = [obs]
        return obs, reward, terminated, truncated, info

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


def _widening_add_info(envs: Any) -> Callable[..., Any]:
    """A stand-in for `_add_info`, which gives a column the type of its first value.

    After a 1, it would store 0.5 as 0. An AsyncVectorEnv shows the true values nowhere else.
    """

    def add_info(columns: dict[str, Any], info: dict[str, Any], row: int) -> Any:
        for key in columns.keys() & info.keys():
            column = columns[key]
            if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
                wanted = np.promote_types(column.dtype, as_array(info[key], key).dtype)
                if wanted.kind not in "biuf":
                    wanted = np.dtype(object)
                columns[key] = column.astype(wanted, copy=False)
        return type(envs)._add_info(envs, columns, info, row)

    return add_info


def _alike(one: Any, other: Any) -> bool:
    def close(*pair: Any) -> bool:
        if isinstance(pair[0], str):
            return bool(pair[0] == pair[1])
        a, b = (as_array(leaf, "obs") for leaf in pair)
        return a.shape == b.shape and np.allclose(a, b, 1e-3, equal_nan=True)

    try:
        return all(tree_leaves(tree_map(close, one, other)))
    except (TypeError, InputError):  # they are nested differently
        return False
