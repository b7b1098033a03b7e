"""The rows that are written. They form true trajectories, so that linking them is paid for."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

KEYS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")


@dataclass
class Workload:
    observation_space: spaces.Space
    action_space: spaces.Space
    capacity: int
    batch: int
    steps: list[tuple]  # one episode, as an env would return it

    def columns(self) -> dict[str, np.ndarray]:
        columns = dict(zip(KEYS, map(np.array, zip(*self.steps, strict=True)), strict=True))
        return columns | {"reward": columns["reward"].astype(np.float32)}


def _episode(observations, action_space: spaces.Space) -> list[tuple]:
    action_space.seed(0)
    last = len(observations) - 2
    return [
        (observations[t], action_space.sample(), 0.5, observations[t + 1], t == last, False)
        for t in range(last + 1)
    ]


def vector(capacity: int, steps: int = 1000, inputs: int = 11, outputs: int = 3) -> Workload:
    observation_space = spaces.Box(-np.inf, np.inf, (inputs,), np.float32, seed=0)
    action_space = spaces.Box(-1, 1, (outputs,), np.float32)
    observations = [observation_space.sample() for _ in range(steps + 1)]
    return Workload(
        observation_space, action_space, capacity, 256, _episode(observations, action_space)
    )


def pixels(capacity: int, steps: int = 200) -> Workload:
    frames = np.random.default_rng(0).integers(0, 256, (steps + 4, 84, 84), np.uint8)
    stacks = [frames[t : t + 4].copy() for t in range(steps + 1)]
    observation_space, action_space = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6)
    return Workload(observation_space, action_space, capacity, 32, _episode(stacks, action_space))


def nested(capacity: int) -> Workload:
    """The vector row, split into three leaves two levels deep."""

    def box(size: int) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (size,), np.float32)

    space = spaces.Dict(
        {"arm": spaces.Dict(position=box(4), velocity=box(4)), "goal": box(3)}, seed=0
    )
    action_space = spaces.Box(-1, 1, (3,), np.float32)
    observations = [space.sample() for _ in range(1001)]
    return Workload(space, action_space, capacity, 256, _episode(observations, action_space))


def atari(game: str, capacity: int) -> Workload:
    """One real game, played at random."""
    from demos.atari_demo import make_env

    env = make_env(game)
    env.action_space.seed(0)
    obs, steps = env.reset(seed=0)[0], []
    while not steps or not (steps[-1][4] or steps[-1][5]):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        steps.append((obs, action, reward, next_obs, terminated, truncated))
        obs = next_obs
    return Workload(env.observation_space, env.action_space, capacity, 32, steps)


def vector_steps(envs: int) -> list[tuple]:
    """Fifty steps of a vector env of the vector workload, which join up when they are repeated."""
    random, running = np.random.default_rng(0), np.zeros(envs, bool)
    obs = random.random((50, envs, 11), np.float32)
    actions, rewards = random.random((envs, 3), np.float32), random.random(envs)
    return [(obs[t - 1], actions, rewards, obs[t], running, running) for t in range(50)]
