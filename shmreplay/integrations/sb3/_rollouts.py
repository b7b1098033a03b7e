"""One rollout of an asynchronous model: SB3's bookkeeping, for steps that workers have taken."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq
from stable_baselines3.common.utils import should_collect_more_steps

from shmreplay.errors import InputError
from shmreplay.integrations.sb3._collector import Collector
from shmreplay.integrations.sb3._messages import Step, part_of


def count_rollout(
    model: Any,
    collector: Collector,
    callback: BaseCallback,
    train_freq: TrainFreq,
    log_interval: int | None,
) -> RolloutReturn:
    if train_freq.frequency <= 0:
        raise InputError("train_freq: expected at least one step or episode")
    model.policy.set_training_mode(False)
    callback.on_rollout_start()
    collector.begin_rollout(model)
    steps = episodes = 0
    while should_collect_more_steps(train_freq, steps, episodes):
        step, obs = collector.next_step(model)
        dones = _read_only(np.array([bool(step.terminated or step.truncated)]))
        rewards = _read_only(_normalize(model._vec_normalize_env, step, obs))
        infos = [_info(step)]
        model.num_timesteps += 1
        steps += 1
        counts = {"num_collected_steps": steps, "num_collected_episodes": episodes}
        callback.update_locals({"dones": dones, "rewards": rewards, "infos": infos} | counts)
        goes_on = callback.on_step()
        model._update_info_buffer(infos, dones)
        model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
        model._on_step()
        if dones[0]:
            episodes += 1
            model._episode_num += 1
            if log_interval is not None and model._episode_num % log_interval == 0:
                model.dump_logs()
        if not goes_on:
            return RolloutReturn(steps, episodes, continue_training=False)
    callback.on_rollout_end()
    collector.publish_if_due(model)  # so that the workers go on while the model trains
    return RolloutReturn(steps, episodes, continue_training=True)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """In SB3 a callback can change a step through these, but here it is stored already."""
    array.flags.writeable = False
    return array


def _normalize(normalizer: Any, step: Step, obs: dict[str | None, Any]) -> NDArray[np.float32]:
    """Update the statistics as a step of VecNormalize does, and return its rewards."""
    rewards = np.array([step.reward], np.float32)
    if normalizer is None:
        return rewards
    if normalizer.training:
        normalizer.ret_rms.update(np.array([step.discounted_return]))
        if normalizer.norm_obs:
            for key, part in obs.items():
                part_of(normalizer.obs_rms, key).update(part[None])
    return np.asarray(normalizer.normalize_reward(rewards))


def _info(step: Step) -> dict[str, Any]:
    info: dict[str, Any] = {"TimeLimit.truncated": bool(step.truncated and not step.terminated)}
    if not math.isnan(step.episode_length):
        length = int(step.episode_length)
        info["episode"] = {"r": step.episode_reward, "l": length, "t": step.episode_time}
    if step.is_success in (0, 1):
        info["is_success"] = bool(step.is_success)
    elif not math.isnan(step.is_success):
        info["is_success"] = step.is_success
    return info
