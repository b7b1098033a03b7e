"""Central inference, beside a copy of the policy in each worker, TorchRL and Sample Factory."""

import contextlib
import os
import subprocess
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import shmreplay as sr

from .rollouts import Stepping, cartpole, pong, race_for_processor_time
from .timing import Results

WORKERS, ENVS = 2, 8  # for CartPole


def _small_network():
    from torch import nn

    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2)
    )


def _nature_cnn():
    from torch import nn

    layers = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()]
    layers += [nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(512, 6))


def _policy(make_network):
    """It samples each action from the network's logits."""
    import torch

    network = make_network()

    def act(obs: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            logits = network(torch.as_tensor(obs, dtype=torch.float32))
            return torch.multinomial(logits.softmax(-1), 1)[:, 0].numpy()

    return act


def _calling(channel: sr.Channel):
    return lambda obs: channel.call({"obs": obs})["action"]


def _pool(make_env, make_policy, workers, envs, steps, **options) -> Iterator[Stepping]:
    with (
        sr.ReplayBuffer.from_env(make_env(), 20_000, **options) as buffer,
        sr.RolloutPool(
            buffer, make_env, make_policy, workers=workers, envs_per_worker=envs, paused=True
        ) as pool,
    ):
        yield lambda: (pool.run(steps).size, pool.episodes())[0], pool.pids


def copies(make_env, make_network, *sizes, **options) -> Iterator[Stepping]:
    return _pool(make_env, lambda worker: _policy(make_network), *sizes, **options)


def central(make_env, make_network, workers, envs, steps, serving, **options) -> Iterator[Stepping]:
    act, request = _policy(make_network), {"obs": make_env().observation_space}
    with (
        sr.Channel(request, {"action": np.int64}, max_rows=envs, max_clients=workers) as channel,
        channel.serve(lambda rows: {"action": act(rows["obs"])}, **serving),
    ):
        yield from _pool(make_env, lambda _: _calling(channel), workers, envs, steps, **options)


def _descendants(pid: int) -> list[int]:
    lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    children = [int(word) for text in lists for word in text.split()]
    return children + [found for child in children for found in _descendants(child)]


def _torchrl_env():
    import gymnasium as gym
    from torchrl.envs import GymWrapper

    return GymWrapper(gym.make("CartPole-v1"), categorical_action_encoding=True)


def _torchrl_policy():
    import torch
    from tensordict.nn import TensorDictModule

    network = _small_network()

    def act(obs):
        return torch.multinomial(network(obs.view(-1, 4)).softmax(-1), 1).view(obs.shape[:-1])

    return TensorDictModule(act, ["observation"], ["action"])


def torchrl(steps: int) -> Iterator[Stepping]:
    """Its inference server over shared memory, which needs a process for each env."""
    from torchrl.collectors import AsyncBatchedCollector

    before = set(_descendants(os.getpid()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collector = AsyncBatchedCollector(
            [_torchrl_env] * ENVS,
            policy_factory=_torchrl_policy,
            frames_per_batch=steps,
            transport="auto",
            env_backend="multiprocessing",
        )
        batches = iter(collector)
        next(batches)
    try:
        yield lambda: next(batches).numel(), list(set(_descendants(os.getpid())) - before)
    finally:
        collector.shutdown()


def sample_factory(python: str, steps: int) -> Iterator[Stepping]:
    """It needs an older NumPy, and so an interpreter of its own."""
    command = [python, Path(__file__).with_name("with_sample_factory.py"), str(WORKERS), str(ENVS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as child:

        def run() -> int:
            print(steps, file=child.stdin, flush=True)
            return next(int(line.split()[1]) for line in child.stdout if line.startswith("steps "))

        run()
        yield run, [child.pid, *_descendants(child.pid)]


def _race_for_seconds(results: Results, row: str, contenders: dict) -> None:
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    with contextlib.ExitStack() as closing:
        runs = {
            n: next(closing.enter_context(contextlib.closing(c)))[0] for n, c in contenders.items()
        }
        for run in runs.values():
            run()
        for _ in results.repeats(9):
            for name, run in runs.items():
                start = time.perf_counter()
                steps = run()
                samples[name].append((time.perf_counter() - start) / steps * 1e6)
    results.record(row, samples)


def inference(results: Results) -> None:
    sizes = cartpole, _small_network, WORKERS, ENVS, 1000
    contenders = {"Channel": central(*sizes, {"max_wait": 0.002}), "copies": copies(*sizes)}
    if results.effort >= 0.5:  # its processes take a minute to start
        contenders["TorchRL"] = torchrl(2000)
    if python := os.environ.get("SAMPLE_FACTORY_PYTHON"):
        contenders["Sample Factory"] = sample_factory(python, 8000)
    for name, contender in contenders.items():  # one at a time, since the peers collect ahead
        race_for_processor_time(results, "CartPole with a small network", {name: contender})

    workers, steps = (8, 60) if results.effort >= 0.5 else (2, 5)
    sizes = pong, _nature_cnn, workers, 2, steps
    serving = {"max_wait": 0.01, "batch_rows": workers}  # half the envs step while half are served
    contenders = {
        "Channel": central(*sizes, serving, frame_stack=4),
        "copies": copies(*sizes, frame_stack=4),
    }
    _race_for_seconds(results, "Pong with the Nature CNN", contenders)
