"""The one way in which envs are stepped and policies are asked.

An env or a policy may edit what it is given, and reuse what it has returned. So each gets copies,
and whatever is kept across one of its calls is a copy too.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base.convert import Leaf, as_array
from shmreplay._base.tree import tree_leaves, tree_map, tree_take
from shmreplay._base.warning import warn
from shmreplay._replay import env_facts
from shmreplay._replay.vector import VectorWriter
from shmreplay.errors import InputError

_FLAGS = [Leaf((name,), np.dtype(bool)) for name in ("terminated", "truncated")]


def clone(value: Any) -> Any:
    """A copy of the same type, so that a tensor stays a tensor on its device."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if value is None or isinstance(value, (int, float, str, bytes, np.generic)):
        return value
    if hasattr(value, "clone"):
        return value.clone()
    if type(value) is dict:
        return {key: clone(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(clone, value))
    return copy.deepcopy(value)


def act(
    policy: Callable[[Any], Any], obs: Any, extras: bool, needed: bool = True
) -> tuple[Any, Any]:
    """The policy's action, and its extras or None. It may leave out those that are not `needed`."""
    chosen = policy(clone(obs))
    if (
        extras
        and isinstance(chosen, tuple)
        and len(chosen) == 2
        and (needed or isinstance(chosen[1], Mapping))
    ):
        return chosen[0], clone(chosen[1])
    if extras and needed:
        raise InputError("there are extras, so the policy must return (action, extras)")
    return chosen, None


def has_ended(terminated: Any, truncated: Any, rows: int = -1) -> Any:
    """From flags in any form: for one env, or with `rows` for each of several."""
    if type(terminated) is bool and type(truncated) is bool and rows < 0:
        return terminated or truncated
    return _FLAGS[0].convert(terminated, rows) | _FLAGS[1].convert(truncated, rows)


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


def _final_in(info: Any, obs: Any) -> Any:
    """At an episode's end: the final observation, which is `obs` unless the env has reset."""
    key = env_facts.final_key(info)
    return info[key] if key else obs


class Stepper:
    """Steps one env, and says which true step each call made."""

    def __init__(self, env: Any, autoreset_mode: Any = None) -> None:
        self._env, self._mode = env, env_facts.parse_mode(autoreset_mode)
        layers = env_facts.wrappers(env)
        if not self._mode and any(isinstance(layer, gym.wrappers.Autoreset) for layer in layers):
            self._mode = AutoresetMode.NEXT_STEP
        self.obs: Any = None
        self.ended = self._reset_due = self._warned = False

    def reset(self, **options: Any) -> Any:
        result = self._env.reset(**options)
        self.obs, self.ended, self._reset_due = clone(result[0]), False, False
        return result

    def step(self, action: Any) -> tuple[Any, tuple[Any, ...] | None]:
        """The env's own result, and the six values of the step, or None if it only reset."""
        obs, action, reset_due = self.obs, clone(action), self._reset_due
        next_obs, reward, terminated, truncated, info = result = self._env.step(clone(action))
        self.obs = next_obs = clone(next_obs)
        self.ended = self._reset_due = bool(has_ended(terminated, truncated))
        if reset_due and self._mode is not AutoresetMode.DISABLED:
            if not self._mode and not self._warned:
                self._warned = True
                warn(
                    "the env was stepped after its episode's end without a reset. That step may be "
                    f"the env's own reset, so it is not stored. {env_facts.STATE_THE_MODE}"
                )
            return result, None
        if self.ended and self._mode in (None, AutoresetMode.SAME_STEP):
            if env_facts.final_key(info):
                next_obs, self._reset_due = _final_in(info, next_obs), False
            elif self._mode:
                raise InputError(
                    "info: an episode ended in same-step mode, but 'final_obs' is missing"
                )
        return result, (obs, action, reward, next_obs, terminated, truncated)


class _FinalCopier:
    """Stands in for a sub-environment whose SyncVectorEnv would keep its final array uncopied."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.boundary: list[Any] = []  # after an end: the final observation, and the next one

    def reset(self, **options: Any) -> Any:
        self.boundary.append((result := self._env.reset(**options))[0])
        return result

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self._env.step(action)
        if terminated or truncated:
            self.boundary = [obs := clone(_final_in(info, obs))]
        return obs, reward, terminated, truncated, info

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


class VectorStepper:
    """Steps a vector env into its writer. `lanes` are the sub-environments of the latest rows."""

    def __init__(self, envs: Any, writer: VectorWriter) -> None:
        self._envs, self._writer, self._inner = envs, writer, env_facts.unwrapped(envs)
        self._takes_ids = writer._partial and env_facts.comes_from(envs, "envpool")
        if self._takes_ids and envs is not self._inner:
            raise InputError(
                "env: EnvPool with batch_size below num_envs must be told whose actions it gets, "
                "which Gymnasium's wrappers cannot pass on. Leave it unwrapped"
            )
        self._copiers = []
        if (
            isinstance(self._inner, gym.vector.SyncVectorEnv)
            and writer._mode is AutoresetMode.SAME_STEP
        ):
            self._copiers = [_FinalCopier(env) for env in self._inner.envs]
            writer._finals.trust()
        self.obs: Any = None
        self.lanes = writer._all
        self._sent: dict[int, Any] = {}  # by lane: the obs, action and extras of a step under way

    def reset(self, **options: Any) -> Any:
        mask = clone((options.get("options") or {}).get("reset_mask"))
        obs, infos = result = self._envs.reset(**options)
        self._writer._after_reset(mask, infos)
        self.obs, self.lanes = clone(obs), self._writer._lanes_in(infos)
        return result

    def step(self, actions: Any, extras: Any = None) -> tuple[Any, NDArray[np.int64]]:
        """The env's own result, and each row's id, or -1 where it only reset."""
        obs, actions, asked = self.obs, clone(actions), self.lanes
        next_obs, rewards, terminated, truncated, infos = result = self._step(clone(actions))
        self.obs, self.lanes = clone(next_obs), self._writer._lanes_in(infos)
        if self._writer._partial:
            obs, actions, extras = self._match(asked, (obs, actions, extras or {}))
        return result, self._writer.add_step(
            obs, actions, rewards, next_obs, terminated, truncated, infos, extras=extras
        )

    def _step(self, actions: Any) -> Any:
        if self._takes_ids:
            return self._envs.step(actions, self.lanes)
        if not self._copiers:
            return self._envs.step(actions)
        originals, self._inner.envs = self._inner.envs, self._copiers
        try:
            result = self._envs.step(actions)
        finally:
            self._inner.envs = originals
        if self._envs is not self._inner:
            self._check_wrappers(result[0], result[4])
        return result

    def _check_wrappers(self, obs: Any, infos: Any) -> None:
        """Refuse those that change observations, and leave the final ones as they were."""
        template, key = self._writer._schema.template["obs"], env_facts.final_key(infos)
        for row, copier in enumerate(self._copiers):
            boundary, copier.boundary = copier.boundary, []
            if (
                key
                and boundary
                and not _alike(boundary[1], env_facts.take_row(obs, row, template))
                and _alike(boundary[0], env_facts.final_observation(infos, key, row, template))
            ):
                raise InputError(
                    "the env resets in the same step, and a wrapper changes its observations "
                    f"but not infos[{key!r}]. Change those too, wrap each sub-environment, "
                    "or use next-step mode"
                )

    def _match(self, asked: NDArray[np.int64], sent: Any) -> Any:
        """Note what was sent to the `asked` lanes, and find what led to the rows that came back.

        Nothing led to a lane's first row. It is a reset, which the writer leaves out.
        """
        sent = tree_map(lambda leaf: as_array(leaf, "step"), sent)
        self._sent |= {lane: tree_take(sent, row) for row, lane in enumerate(asked.tolist())}
        rows = [self._sent.get(lane, self._sent[asked[0]]) for lane in self.lanes.tolist()]
        return tree_map(lambda *leaves: np.stack(leaves), *rows)


def require_spaces(buffer: ReplayBuffer, env: Any) -> None:
    """Refuse an env whose steps do not fit the buffer."""
    if not isinstance(buffer, ReplayBuffer):
        raise InputError(f"buffer: expected a ReplayBuffer, whose rows are steps; got {buffer!r}")
    buffer._schema.require_spaces_of(env)


def needs_extras(buffer: ReplayBuffer) -> bool:
    """Whether it has any that an add cannot leave out, as it can rewritable ones."""
    extras = buffer._schema.template.get("extras")
    return extras is not None and not buffer._schema.is_rewritable(extras)
