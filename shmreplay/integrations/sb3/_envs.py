"""The envs of an asynchronous model: how workers make theirs, and the one that the model keeps."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from shmreplay import WorkerInfo
from shmreplay._base.warning import warn
from shmreplay._rollout.factories import make_envs
from shmreplay.errors import InputError

EnvSource = str | Callable[..., gym.Env[Any, Any]]
NORMALIZE_KEYWORDS = (
    "training",
    "norm_obs",
    "norm_reward",
    "clip_obs",
    "clip_reward",
    "gamma",
    "epsilon",
    "norm_obs_keys",
)
_FOR_VEC_ENVS = (
    "For several envs pass workers= and envs_per_worker=, and for VecNormalize pass "
    "normalize=True. Replace any other VecEnv wrapper by Gymnasium's, such as "
    "FrameStackObservation for VecFrameStack"
)


class ModelEnv(DummyVecEnv):
    """What `get_env` returns, below any wrappers. It also knows how workers make their envs."""

    #: Ends the model's workers. It is weak, since they must not outlive the model.
    stop_workers: weakref.WeakMethod[Callable[[], None]] | None = None

    def __init__(self, source: EnvSource, verbose: int = 0) -> None:
        self.make_env: Callable[..., Any]
        if isinstance(source, str):
            env: Any = maybe_make_env(source, verbose)
            # A worker may not have run the code that registered the id, so it gets the spec.
            self.make_env = functools.partial(_from_spec, gym.spec(env.unwrapped.spec.id))
        elif isinstance(source, (VecEnv, gym.Env, gym.vector.VectorEnv)) or not callable(source):
            raise _not_a_source(source)
        else:
            self.make_env = source
            env = make_one(source, WorkerInfo(0, 0, 1, None, None))
        super().__init__([lambda: monitored(env)])

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        _warn_of_no_effect(f"set_attr({attr_name!r})")
        super().set_attr(attr_name, value, indices)

    def env_method(self, method_name: str, *arguments: Any, **options: Any) -> list[Any]:
        results = super().env_method(method_name, *arguments, **options)
        was_for_its_effect = all(result is None for result in results)
        if was_for_its_effect and method_name not in ("render", "close"):
            _warn_of_no_effect(f"env_method({method_name!r})")
        return results

    def close(self) -> None:
        if self.stop_workers and (stop := self.stop_workers()):
            stop()
        super().close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"stop_workers": None}


def _from_spec(spec: Any) -> gym.Env[Any, Any]:
    return gym.make(spec)


def _not_a_source(source: Any) -> InputError:
    message = (
        f"env: expected an id or a function that makes one env, got a {type(source).__name__}. "
        'Each worker makes its own, so pass something like `lambda: gym.make("Pendulum-v1")`'
    )
    if isinstance(source, (VecEnv, gym.vector.VectorEnv)):
        message += f". {_FOR_VEC_ENVS}"
    return InputError(message)


def _warn_of_no_effect(call: str) -> None:
    warn(
        f"{call} reaches only the model's own env, which `learn` never steps. To change the "
        "workers' envs, call model.set_env with a new function, or have them read SharedWeights"
    )


def make_one(make_env: Callable[..., Any], info: WorkerInfo) -> gym.Env[Any, Any]:
    """The function is given its parameters by the pool's rule."""
    try:
        env = make_envs(make_env, dataclasses.replace(info, num_envs=1))
    except InputError as error:
        if "VecEnv" not in str(error):
            raise
        raise InputError(
            f"env: the function must return one Gymnasium env, not a VecEnv. {_FOR_VEC_ENVS}"
        ) from None
    if not isinstance(env, gym.Env):
        raise InputError(
            f"env: the function must return one Gymnasium env, not a {type(env).__name__}. "
            f"{_FOR_VEC_ENVS}"
        )
    return env


def monitored(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    return env if is_wrapped(env, Monitor) else Monitor(env)


def normalize_keywords(normalize: Any) -> dict[str, Any] | None:
    """VecNormalize's keywords for the `normalize` option, or None for no normalization."""
    if isinstance(normalize, bool):
        return {} if normalize else None
    if not isinstance(normalize, Mapping) or not set(normalize).issubset(NORMALIZE_KEYWORDS):
        raise InputError(
            f"normalize: expected True, False or a dict with some of {list(NORMALIZE_KEYWORDS)}, "
            f"got {normalize!r}"
        )
    return dict(normalize)


def keywords_of(normalizer: VecNormalize | None) -> dict[str, Any] | None:
    """As they are now, since users change some, such as `training`."""
    if normalizer is None:
        return None
    return {name: getattr(normalizer, name) for name in NORMALIZE_KEYWORDS}


def normalized(
    env: VecEnv, keywords: dict[str, Any] | None, earlier: VecNormalize | None = None
) -> VecEnv:
    """The env in a VecNormalize that goes on from the earlier one's statistics, if asked for."""
    if keywords is None:
        return env
    normalizer = VecNormalize(env, **keywords)
    if earlier is not None:
        normalizer.ret_rms = earlier.ret_rms
        if "obs_rms" in vars(earlier):
            normalizer.obs_rms = _carried(vars(normalizer).get("obs_rms"), earlier.obs_rms)
    return normalizer


def _carried(new: Any, earlier: Any) -> Any:
    if isinstance(new, dict) and isinstance(earlier, dict):
        return {key: earlier.get(key, new[key]) for key in new}
    return earlier
