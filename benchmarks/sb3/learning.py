"""Does it learn as well? The settings are those that RL Baselines3 Zoo publishes."""

import functools
import gc
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv

import shmreplay as sr
from shmreplay.integrations.sb3 import AsyncDQN, make_async

SAC_SETTINGS = {"learning_rate": 1e-3}
TD3_SETTINGS = {
    "gamma": 0.98,
    "buffer_size": 200_000,
    "learning_starts": 10_000,
    "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
    "learning_rate": 1e-3,
    "policy_kwargs": {"net_arch": [400, 300]},
}
DQN_SETTINGS = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
TASKS = {
    "SAC on Pendulum": (SAC, "Pendulum-v1", 20_000, SAC_SETTINGS),
    "TD3 on Pendulum": (TD3, "Pendulum-v1", 20_000, TD3_SETTINGS),
    "DQN on Acrobot": (DQN, "Acrobot-v1", 100_000, DQN_SETTINGS),
}
BITS = 15


def _seeds(effort: float) -> range:
    return range(max(1, round(3 * effort)))


def _final_return(model, make_env, episodes: int) -> list[float]:
    """Every model meets the same starting states."""
    env = DummyVecEnv([lambda: Monitor(make_env())])
    env.seed(10**6)
    return evaluate_policy(model, env, episodes, return_episode_rewards=True)[0]


def _train(model, env_id: str, steps: int, effort: float) -> dict:
    episodes, start = [], time.perf_counter()

    def note(local, _):
        if episode := local["infos"][0].get("episode"):
            seconds = round(time.perf_counter() - start, 1)
            episodes.append([model.num_timesteps, seconds, round(float(episode["r"]))])
        return True

    model.learn(steps, note)
    seconds = time.perf_counter() - start
    returns = _final_return(model, functools.partial(gym.make, env_id), max(1, int(100 * effort)))
    return {"episodes": episodes, "seconds": seconds, "return": float(np.mean(returns))}


def curves(effort: float) -> dict:
    """Both sides train with one thread, and take turns."""
    torch.set_num_threads(1)
    rows = {}
    for task, (plain, env_id, steps, settings) in TASKS.items():
        kinds = {"SB3": plain, "2 workers": functools.partial(make_async(plain), workers=2)}
        rows[task] = {name: [] for name in kinds}
        for seed in _seeds(effort):
            for name, kind in kinds.items():
                model = kind("MlpPolicy", env_id, seed=seed, device="cpu", **settings)
                run = _train(model, env_id, int(steps * min(effort, 1)), effort)
                rows[task][name].append(run)
                print(f"{task}, {name}: {run['return']:.0f} in {run['seconds']:.0f} s", flush=True)
                del model
                gc.collect()
    return rows


def _bit_flipping():
    return BitFlippingEnv(BITS, max_steps=BITS)


def hindsight(effort: float) -> dict:
    """The share of episodes that reach their goal, after training with and without hindsight."""
    torch.set_num_threads(1)
    options = {
        "with hindsight": {"hindsight": sr.Hindsight(_bit_flipping().compute_reward)},
        "without": {},
    }
    rows = {name: [] for name in options}
    for seed in _seeds(effort):
        for name, buffer_options in options.items():
            model = AsyncDQN(
                "MultiInputPolicy",
                _bit_flipping,
                workers=2,
                buffer_size=50_000,
                learning_rate=2e-3,
                batch_size=128,
                gamma=0.95,
                target_update_interval=500,
                policy_kwargs={"net_arch": [256]},
                replay_buffer_kwargs=buffer_options,
                seed=seed,
                device="cpu",
            ).learn(int(20_000 * min(effort, 1)))
            returns = _final_return(model, _bit_flipping, 100)
            rows[name].append(float(np.mean(np.array(returns) > -BITS)))
            print(f"{BITS} bits, {name}: {rows[name][-1]:.0%}", flush=True)
            del model
            gc.collect()
    return rows
