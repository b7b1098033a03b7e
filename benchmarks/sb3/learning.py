"""Does it learn as well? The settings are those that RL Baselines3 Zoo publishes."""

import functools
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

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


def _on_cores(cores: list[int], function: Callable, *arguments):
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(1)
    return function(*arguments)


def _side_by_side(function: Callable, names: list[str], seed: int, *arguments) -> dict:
    """Run two contenders at once, each on half of the cores. They swap halves with each seed."""
    cores = sorted(os.sched_getaffinity(0))
    halves = [cores[::2], cores[1::2] or cores]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        futures = {
            name: pool.submit(_on_cores, halves[(n + seed) % 2], function, name, seed, *arguments)
            for n, name in enumerate(names)
        }
        return {name: future.result() for name, future in futures.items()}


def _train(name: str, seed: int, task: str, effort: float) -> dict:
    kind, env_id, steps, settings = TASKS[task]
    if name != "SB3":
        kind = functools.partial(make_async(kind), workers=2)
    model = kind("MlpPolicy", env_id, seed=seed, device="cpu", **settings)
    episodes, start = [], time.perf_counter()

    def note(local, _):
        if episode := local["infos"][0].get("episode"):
            seconds = round(time.perf_counter() - start, 1)
            episodes.append([model.num_timesteps, seconds, round(float(episode["r"]))])
        return True

    model.learn(int(steps * min(effort, 1)), note)
    seconds = time.perf_counter() - start
    model.get_env().close()
    returns = _final_return(model, functools.partial(gym.make, env_id), max(1, int(100 * effort)))
    print(f"{task}, {name}, seed {seed}: {np.mean(returns):.0f} in {seconds:.0f} s", flush=True)
    return {"episodes": episodes, "seconds": seconds, "return": float(np.mean(returns))}


def curves(effort: float) -> dict:
    rows, names = {}, ["SB3", "2 workers"]
    for task in list(TASKS) if effort >= 0.5 else list(TASKS)[-1:]:
        runs = [_side_by_side(_train, names, seed, task, effort) for seed in _seeds(effort)]
        rows[task] = {name: [run[name] for run in runs] for name in names}
    return rows


def _bit_flipping():
    return BitFlippingEnv(BITS, max_steps=BITS)


def _flip_bits(name: str, seed: int, effort: float) -> float:
    """The share of episodes that reach their goal after training."""
    relabelling = sr.Hindsight(_bit_flipping().compute_reward)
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
        replay_buffer_kwargs={} if name == "without" else {"hindsight": relabelling},
        seed=seed,
        device="cpu",
    )
    model.learn(int(20_000 * min(effort, 1)))
    model.get_env().close()
    share = float(np.mean(np.array(_final_return(model, _bit_flipping, 100)) > -BITS))
    print(f"{BITS} bits, {name}, seed {seed}: {share:.0%}", flush=True)
    return share


def hindsight(effort: float) -> dict:
    names = ["with hindsight", "without"]
    runs = [_side_by_side(_flip_bits, names, seed, effort) for seed in _seeds(effort)]
    return {name: [run[name] for run in runs] for name in names}
