"""How long do the same steps and gradient steps take? Contenders take turns."""

import functools
import gc
import os
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from shmreplay.integrations.sb3 import make_async

from ..timing import seconds

CORES = len(os.sched_getaffinity(0))
WORKERS = min(max(CORES - 1, 1), 8)


class Costly(gym.Wrapper):
    """Each step keeps its core busy for so many seconds, as a heavy simulator does."""

    def __init__(self, cost: float):
        super().__init__(gym.make("Pendulum-v1"))
        self.cost = cost

    def step(self, action):
        end = time.thread_time() + self.cost
        while time.thread_time() < end:
            pass
        return self.env.step(action)


class Workload(NamedTuple):
    algorithm: type
    make_env: Callable
    steps_per_update: int
    steps: int  # of one turn, which should take a few seconds


def _workloads() -> dict[str, Workload]:
    humanoid = functools.partial(gym.make, "Humanoid-v5")
    return {
        "SAC, an env as costly as its update": Workload(
            SAC, functools.partial(Costly, _seconds_of_an_update()), 1, 160
        ),
        "SAC on Humanoid, an update for 16 steps": Workload(SAC, humanoid, 16, 1920),
        "SAC on Humanoid, an update for each step": Workload(SAC, humanoid, 1, 128),
        "DQN on CartPole, an update for 4 steps": Workload(
            DQN, functools.partial(gym.make, "CartPole-v1"), 4, 4000
        ),
    }


def _seconds_of_an_update() -> float:
    torch.set_num_threads(1)
    model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=1000, device="cpu").learn(110)
    return statistics.median(seconds(lambda: model.train(1, 256)) for _ in range(100))


def _model(kind, env, workload: Workload, envs: int = 1, **options):
    """With SB3's own vector envs, `train_freq` counts steps of all envs at once."""
    pace = {
        "train_freq": max(workload.steps_per_update // envs, 1),
        "gradient_steps": max(envs // workload.steps_per_update, 1),
    }
    settings = {"buffer_size": 20_000, "learning_starts": 0, "seed": 0, "device": "cpu"}
    if workload.algorithm is DQN:
        settings |= {"exploration_initial_eps": 0.05}  # or the first turns would skip the network
    return kind("MlpPolicy", env, **settings | pace | options)


def _learning(model, threads: int, steps: int) -> Callable[[], None]:
    def learn():
        torch.set_num_threads(threads)
        model.learn(steps, reset_num_timesteps=False)

    return learn


def _measure(workload: Workload, effort: float) -> dict:
    steps = max(int(workload.steps * min(effort, 1)) // 16, 1) * 16
    asynchronous = functools.partial(make_async(workload.algorithm), workers=WORKERS)
    both = _model(asynchronous, workload.make_env, workload)
    collecting = _model(asynchronous, workload.make_env, workload, gradient_steps=0)
    start_up = seconds(_learning(both, CORES, 1))
    models = [both, collecting]

    def train_alone():
        torch.set_num_threads(max(CORES - WORKERS, 1))
        for _ in range(steps // workload.steps_per_update):
            both.train(gradient_steps=1, batch_size=both.batch_size)

    contenders = {
        "asynchronous": _learning(both, CORES, steps),
        "collection alone": _learning(collecting, CORES, steps),
        "training alone": train_alone,
    }
    vector_envs = [(DummyVecEnv, 1), (SubprocVecEnv, 2), (SubprocVecEnv, 4), (SubprocVecEnv, 8)]
    for kind, envs in vector_envs if effort >= 0.5 else vector_envs[:2]:
        model = _model(workload.algorithm, kind([workload.make_env] * envs), workload, envs)
        models.append(model)
        for threads in sorted({1, CORES}):
            name = f"{kind.__name__} of {envs}, threads={threads}"
            contenders[name] = _learning(model, threads, steps)
    samples = {name: [] for name in contenders}
    for turn in range(1 + max(1, round(5 * effort))):
        for name, run in contenders.items():
            taken = seconds(run)
            if turn:  # the first one starts processes and warms up
                samples[name].append(taken / steps * 1e3)
    for model in models:
        model.get_env().close()
    return {"milliseconds": samples, "start_up": start_up, "workers": WORKERS}


def speeds(effort: float) -> dict:
    rows = {}
    workloads = list(_workloads().items())
    for name, workload in workloads if effort >= 0.5 else workloads[:1]:
        rows[name] = _measure(workload, effort)
        medians = {k: round(statistics.median(v), 3) for k, v in rows[name]["milliseconds"].items()}
        print(f"{name}: {medians}", flush=True)
        gc.collect()
    return rows
