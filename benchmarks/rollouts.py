"""The processor time of a step in the pool, beside a bare loop that stores nothing, and peers."""

import contextlib
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import gymnasium as gym
import numpy as np

import shmreplay as sr

from .timing import Results

Stepping = tuple[Callable[[], int], list[int]]  # takes some steps and counts them; its processes


def cartpole() -> gym.Env:
    return gym.make("CartPole-v1")


def native() -> gym.vector.VectorEnv:
    return gym.make_vec("CartPole-v1", 16, "vector_entry_point")


def pong() -> gym.Env:
    from demos.atari_demo import make_env

    return make_env()


def make_policy(rows: int):
    """Random actions that cost next to nothing, so that no policy hides the overhead."""
    actions = np.random.default_rng(0).integers(2, size=(10_007, rows))
    turns = itertools.cycle(actions[:, 0].tolist() if rows == 1 else list(actions))
    return lambda obs: next(turns)


def bare(env, steps: int) -> Iterator[Stepping]:
    rows = getattr(env, "num_envs", 1)
    policy, state = make_policy(rows), [env.reset()[0]]

    def run() -> int:
        obs = state[0]
        for _ in range(steps):
            obs, _, terminated, truncated, _ = env.step(policy(obs))
            if rows == 1 and (terminated or truncated):
                obs, _ = env.reset()
        state[0] = obs
        return steps * rows

    yield run, []


def pool(make_env, steps: int, envs: int = 1, **options) -> Iterator[Stepping]:
    """With its reports, which the parent takes."""
    with (
        sr.ReplayBuffer.from_env(make_env(), 50_000, **options) as buffer,
        sr.RolloutPool(
            buffer,
            make_env,
            lambda worker: make_policy(worker.num_envs),
            envs_per_worker=envs,
            paused=True,
        ) as workers,
    ):
        yield lambda: (workers.run(steps).size, workers.episodes())[0], workers.pids


def async_with_sb3(steps: int) -> Iterator[Stepping]:
    from stable_baselines3.common.buffers import ReplayBuffer

    with contextlib.closing(gym.vector.AsyncVectorEnv([cartpole] * 16)) as envs:
        spaces = envs.single_observation_space, envs.single_action_space
        buffer, policy = ReplayBuffer(200_000, *spaces, "cpu", 16), make_policy(16)

        def run() -> int:
            obs, infos = envs.reset()[0], [{}] * 16
            for _ in range(steps):
                next_obs, rewards, terminated, _, _ = envs.step(actions := policy(obs))
                buffer.add(obs, obs := next_obs, actions, rewards, terminated, infos)
            return 16 * steps

        yield run, [process.pid for process in envs.processes]


def torchrl(make_env, steps: int) -> Iterator[Stepping]:
    """Its collector in this process, which is its cheapest, into a buffer."""
    import torch
    from torchrl.collectors import Collector
    from torchrl.data import LazyTensorStorage, ReplayBuffer
    from torchrl.envs import GymWrapper

    env = GymWrapper(make_env(), categorical_action_encoding=True)
    policy = make_policy(rows := env.batch_size.numel())
    buffer = ReplayBuffer(storage=LazyTensorStorage(200_000))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        batches = iter(
            Collector(
                env,
                lambda step: step.set("action", torch.tensor(policy(None))),
                frames_per_batch=steps * rows,
                trust_policy=True,
            )
        )
    yield lambda: len(buffer.extend(next(batches).reshape(-1))), []


def _envpool():
    import envpool

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return envpool.make_gymnasium("CartPole-v1", num_envs=16, num_threads=1)


def _processor_seconds(pids: list[int]) -> float:
    """Of this process and of those, with all threads, by Linux's ids for their clocks."""
    return time.process_time() + sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def race_for_processor_time(
    results: Results, row: str, contenders: dict[str, Iterator[Stepping]]
) -> None:
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    with contextlib.ExitStack() as closing:
        started = {
            name: next(closing.enter_context(contextlib.closing(c)))
            for name, c in contenders.items()
        }
        for run, _ in started.values():
            run()
        for _ in results.repeats(21):
            for name, (run, pids) in started.items():
                before = _processor_seconds(pids)
                steps = run()
                samples[name].append((_processor_seconds(pids) - before) / steps * 1e6)
    results.record(row, samples)


def stepping(results: Results) -> None:
    race = partial(race_for_processor_time, results)
    race(
        "stepping one CartPole",
        {
            "pool": pool(cartpole, 10_000),
            "bare loop": bare(cartpole(), 10_000),
            "TorchRL": torchrl(cartpole, 200),
        },
    )
    race(
        "stepping 16 CartPoles",
        {
            "pool": pool(cartpole, 600, 16),
            "bare loop": bare(gym.vector.SyncVectorEnv([cartpole] * 16), 600),
            "AsyncVectorEnv and SB3": async_with_sb3(60),
            "TorchRL": torchrl(
                lambda: gym.vector.SyncVectorEnv([cartpole] * 16, autoreset_mode="SameStep"), 50
            ),
        },
    )
    race(
        "stepping a native vector env",
        {
            "pool": pool(native, 2000),
            "bare loop": bare(native(), 2000),
            "pool on EnvPool": pool(_envpool, 1000),
            "bare EnvPool": bare(_envpool(), 1000),
        },
    )
    options = {"frame_stack": 4, "compress": ["obs"], "heap_bytes": 1 << 26}
    race(
        "stepping Pong",
        {
            "pool": pool(pong, 100, frame_stack=4),
            "bare loop": bare(pong(), 100),
            "pool, compressed": pool(pong, 100, **options),
        },
    )
