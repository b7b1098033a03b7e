"""A made-up family of vector envs and its adapter: all that a new family needs."""

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from shmreplay._envs.vector import VectorAdapter


class Conveyor:
    """Two counters to 3. It resets in the same step, and has names of its own for everything."""

    num_envs, space = 2, spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.counts = np.array([0, 1])
        return self.counts, {}

    def step(self, actions):
        reached = self.counts + 1
        self.counts = reached % 3
        return self.counts, np.ones(2), reached == 3, np.zeros(2, bool), {"reached": reached}

    def close(self):
        pass


class ConveyorAdapter(VectorAdapter):
    @staticmethod
    def recognizes(env):
        return isinstance(env, Conveyor)

    @staticmethod
    def spaces_of(env):
        return env.space, env.space

    def certain_mode(self):
        return AutoresetMode.SAME_STEP

    def final_key(self, infos):
        return "reached"
