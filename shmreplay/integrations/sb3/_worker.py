"""What runs in each worker of an asynchronous model.

A worker has a copy of the model, without its buffer and its training, and lets that copy choose
the actions. So warm-up, epsilon and noise are the algorithm's own.
"""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray

from shmreplay import SharedWeights, Table, WorkerInfo
from shmreplay._base.tree import tree_map
from shmreplay.integrations.sb3._envs import make_one, monitored
from shmreplay.integrations.sb3._exploration import ActionNoises, StateDependentNoise
from shmreplay.integrations.sb3._messages import Settings, Step, part_of, unpack
from shmreplay.integrations.torch import pull_state_dict


@dataclass
class WorkerArguments:
    """What a worker is given as it starts."""

    model: bytes  # its class and its attributes
    make_env: Callable[..., Any]
    all_envs: int  # of all workers together
    network: SharedWeights
    network_name: str  # of the part of the policy that is published, or "" for all of it
    settings: SharedWeights
    log: Table
    logged_keys: list[str | None]
    reward_gamma: float


class Worker:
    """The pool calls `make_env` for each env, then `make_policy`, and then this as the policy."""

    def __init__(self, given: WorkerArguments) -> None:
        self._given = given
        self._envs: list[WorkerEnv] = []

    def make_env(self, info: WorkerInfo) -> WorkerEnv:
        env = monitored(make_one(self._given.make_env, info))
        self._envs.append(WorkerEnv(env, info, self._given.reward_gamma, self._log))
        return self._envs[-1]

    def make_policy(self, info: WorkerInfo) -> Worker:
        torch.set_num_threads(1)
        self._model = _rebuild(self._given.model)
        self._model.action_space.seed(info.seed)
        self._network = self._model.policy.get_submodule(self._given.network_name)
        self._action_noises = ActionNoises(len(self._envs))
        self._sde_noise = StateDependentNoise(len(self._envs))
        self._writer = self._given.log.writer()
        self._settings_version = 0
        self._last_step_at = time.monotonic()
        self._seconds_waiting = 0.0
        self._follow_settings()
        return self

    def reset(self, starting: NDArray[np.bool_] | None = None) -> None:
        if starting is None:
            starting = np.ones(1, bool)
        self._action_noises.begin_episodes(starting)
        self._sde_noise.begin_episodes(starting)

    def __call__(self, obs: Any) -> Any:
        """The actions as the buffer stores them. Each env is handed the action that it takes."""
        model, is_single = self._model, len(self._envs) == 1
        if is_single:
            obs = tree_map(lambda part: np.asarray(part)[None], obs)
        logged = self._wait_for_room()
        pull_state_dict(self._given.network, self._network)
        model.num_timesteps = self._settings.offset + logged
        normalizer = model._vec_normalize_env
        model._last_original_obs = obs
        model._last_obs = obs if normalizer is None else normalizer.normalize_obs(obs)
        if model.use_sde:
            self._sde_noise.before_step(model)
        noise = self._action_noises if self._action_noises.copies else None
        taken, stored = model._sample_action(model.learning_starts, noise, len(self._envs))
        for number, env in enumerate(self._envs):
            env.next_action = taken[number].copy()  # the env may change it in place
            env.logged_obs = [part_of(obs, key)[number] for key in self._given.logged_keys]
        return stored[0] if is_single else stored

    def _wait_for_room(self) -> int:
        """Wait until a step cannot pass the limit, and return how many steps are in the log.

        Any other env may be in the middle of a step, so there must be room for all of them.
        """
        given = self._given
        while True:
            self._follow_settings()
            logged = given.log.added
            if logged + given.all_envs <= self._settings.limit:
                return logged
            start = time.monotonic()
            given.settings.wait_for(self._settings_version + 1)
            self._follow_settings()
            self._seconds_waiting += time.monotonic() - max(start, self._settings.resumed_at)

    def _follow_settings(self) -> None:
        shared = self._given.settings
        if shared.version == self._settings_version:
            return
        self._settings: Settings = pickle.loads(shared.pull()["pickle"])
        self._settings_version = shared.pulled_version
        vars(self._model).update(self._settings.attributes)
        if self._settings.normalization:
            vars(self._model._vec_normalize_env).update(self._settings.normalization)
        self._action_noises.follow(self._settings.action_noise)

    def _log(self, step: Step, obs: list[Any]) -> None:
        now = time.monotonic()
        seconds = now - max(self._last_step_at, self._settings.resumed_at)
        step = step._replace(seconds=seconds, seconds_waiting=min(self._seconds_waiting, seconds))
        self._last_step_at, self._seconds_waiting = now, 0.0
        row = {f"obs{number}": part for number, part in enumerate(obs)}
        self._writer.add(row | {"step": np.array(step)})


def _rebuild(packed: bytes) -> Any:
    """The policy is made as `load` makes it."""
    kind, attributes = unpack(packed)
    model = kind.__new__(kind)
    vars(model).update(attributes, device=torch.device("cpu"))
    spaces = model.observation_space, model.action_space
    keywords = dict(model.policy_kwargs)
    if model.policy_class.__module__.startswith(("stable_baselines3.", "sb3_contrib.")):
        # A worker needs no optimizer, and making the first one imports for seconds.
        keywords["optimizer_class"] = lambda *parameters, **options: None
    model.policy = model.policy_class(*spaces, model.lr_schedule, **keywords).cpu()
    model.policy.set_training_mode(False)
    if hasattr(model, "_create_aliases"):
        model._create_aliases()
    return model


class WorkerEnv(gym.Wrapper[Any, Any, Any, Any]):
    """An env with the spaces of the replay buffer: images channel-first, and actions scaled."""

    next_action: Any
    logged_obs: list[Any]

    def __init__(
        self,
        env: gym.Env[Any, Any],
        info: WorkerInfo,
        gamma: float,
        log: Callable[[Step, list[Any]], None],
    ) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = info.observation_space, info.action_space
        self._transposed = _keys_to_transpose(env.observation_space, info.observation_space)
        self._gamma, self._log = gamma, log
        self._discounted_return = 0.0

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._discounted_return = 0.0
        return self._channels_first(self.env.reset(**options)[0]), {}

    def step(self, stored_action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(self.next_action)
        reward = float(np.asarray(reward).item())
        self._discounted_return = self._discounted_return * self._gamma + reward
        success, episode = info.get("is_success"), info.get("episode")
        if not isinstance(episode, Mapping):
            episode = {}
        step = Step(
            reward=reward,
            discounted_return=self._discounted_return,
            terminated=bool(terminated),
            truncated=bool(truncated),
            is_success=math.nan if success is None else np.asarray(success).item(),
            episode_reward=episode.get("r", 0),
            episode_length=episode.get("l", math.nan),
            episode_time=episode.get("t", 0),
            seconds=0,
            seconds_waiting=0,
        )
        self._log(step, self.logged_obs)
        return self._channels_first(obs), reward, terminated, truncated, {}

    def _channels_first(self, obs: Any) -> Any:
        if not self._transposed:
            return obs
        if self._transposed == [None]:
            return _transpose(obs)
        return {**obs, **{key: _transpose(obs[key]) for key in self._transposed}}


def _keys_to_transpose(own: Any, stored: Any) -> list[str | None]:
    """SB3 has chosen these, by wrapping the model's env in VecTransposeImage."""
    keys: list[str | None] = list(own.keys()) if isinstance(own, gym.spaces.Dict) else [None]
    shapes = {key: (part_of(own, key).shape, part_of(stored, key).shape) for key in keys}
    return [key for key, (ours, theirs) in shapes.items() if ours != theirs and len(ours) == 3]


def _transpose(image: Any) -> NDArray[Any]:
    return np.ascontiguousarray(np.transpose(image, (2, 0, 1)))
