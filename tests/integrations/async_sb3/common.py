"""Small envs and models. Importing this skips the test if SB3 is missing."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from tests.helpers.support import need

sb3 = need("stable_baselines3")
torch = need("torch")
callbacks = need("stable_baselines3.common.callbacks")
noise = need("stable_baselines3.common.noise")
ours = need("shmreplay.integrations.sb3")


class Counting(gym.Env):
    """It observes its step, the action that it last got, its own number and its process.

    Episodes have 5 steps. They end in turn by success and by a time limit.
    """

    observation_space = Box(-np.inf, np.inf, (4,), np.float64)

    def __init__(self, discrete=False, fuse=None):
        self.action_space = Discrete(4) if discrete else Box(0, 10, (1,))
        self.episodes, self.fuse = 0, fuse

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None or not self.episodes:
            self.number = self.np_random.integers(2**20)
        self.t = 0
        self.episodes += 1
        return self.observe(0), {}

    def observe(self, action):
        return np.array([self.t, np.asarray(action).item(), self.number, os.getpid()], float)

    def step(self, action):
        if self.fuse and Path(self.fuse).exists():
            raise ZeroDivisionError("the simulator has failed")
        assert self.action_space.contains(action)
        self.t += 1
        success = self.t == 5 and self.episodes % 2 == 1
        timeout = self.t == 5 and not success
        return self.observe(action), self.t, success, timeout, {"is_success": success, "more": 1}


class Steps(gym.ObservationWrapper):
    """Only the step and the action, for tests in which the network's output matters."""

    observation_space = Box(0, 10, (2,))

    def observation(self, obs):
        return obs[:2].astype(np.float32)


def small(kind, env, policy="MlpPolicy", **options):
    defaults = {"buffer_size": 5000, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}}
    return kind(policy, env, **defaults | {"learning_starts": 20, "seed": 0} | options)


class Each(callbacks.BaseCallback):
    """Calls a function with itself at each step. It stops `learn` by returning False."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self) is not False


def pids_of(model):
    return model._collector._running.pool.pids
