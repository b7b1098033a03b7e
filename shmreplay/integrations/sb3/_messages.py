"""What passes between an asynchronous model and its workers, beside the replay buffer.

The workers add a `Step` to a log for each step that they take, and the model counts those. The
model publishes its network, and the `Settings` that say how far the workers may go.
"""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize


class Step(NamedTuple):
    """The numbers of one step. A row of the log holds them as float64."""

    reward: float
    discounted_return: float  # of the episode so far, from which rewards are normalized
    terminated: float
    truncated: float
    is_success: float  # NaN if the info has none
    episode_reward: float
    episode_length: float  # NaN unless the Monitor has reported an episode
    episode_time: float
    seconds: float  # since the worker's step before
    seconds_waiting: float  # the part of those in which it waited for the learner


@dataclass
class Settings:
    #: Workers may step until this many steps are in the log.
    limit: int
    #: The `num_timesteps` of a step, less its number in the log.
    offset: int
    #: When this call of `learn` let the workers go, by `time.monotonic`.
    resumed_at: float
    #: New values for the worker's copy of the model, such as `exploration_rate`.
    attributes: dict[str, Any]
    #: The same for its VecNormalize.
    normalization: dict[str, Any]
    #: The model's `action_noise`, from `pack`.
    action_noise: bytes


def normalized_keys(normalizer: VecNormalize | None) -> list[str | None]:
    """The parts of an observation that have statistics. None stands for the whole of it."""
    if normalizer is None or "obs_rms" not in vars(normalizer):
        return []
    return list(normalizer.obs_rms) if isinstance(normalizer.obs_rms, dict) else [None]


def log_fields(space: spaces.Space[Any], keys: list[str | None]) -> dict[str, Any]:
    """The log also carries each observation that the statistics must learn of."""
    fields: dict[str, Any] = {"step": np.dtype((np.float64, len(Step._fields)))}
    for number, key in enumerate(keys):
        fields[f"obs{number}"] = part_of(space, key)
    return fields


def part_of(whole: Any, key: str | None) -> Any:
    return whole if key is None else whole[key]


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: Any) -> str | None:
        """Every copy of a generator would give the same numbers, so each copy gets a new one."""
        if isinstance(value, np.random.Generator):
            return "Generator"
        if isinstance(value, np.random.RandomState):
            return "RandomState"
        return None

    def reducer_override(self, value: Any) -> Any:
        """A worker must not touch the learner's device."""
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            on_cpu = value.detach().cpu()
            if isinstance(value, torch.nn.Parameter):
                return torch.nn.Parameter, (on_cpu, value.requires_grad)
            return torch.as_tensor, (on_cpu,)
        return super().reducer_override(value)


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, kind: str) -> Any:
        seed = np.random.randint(2**31)  # the pool has seeded this for each worker
        return np.random.default_rng(seed) if kind == "Generator" else np.random.RandomState(seed)


def pack(value: Any) -> bytes:
    """Pickle something for the workers."""
    file = io.BytesIO()
    _Packer(file).dump(value)
    return file.getvalue()


def unpack(data: bytes) -> Any:
    return _Unpacker(io.BytesIO(data)).load()
