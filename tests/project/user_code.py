"""What a user's type checker must accept, and must catch. It is checked, and never run.

Each wrong line ignores the error that it must give, and strict mypy reports an unused ignore.
"""

import pathlib
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from typing_extensions import Unpack, assert_type

import shmreplay as sr
from shmreplay.integrations.gymnasium import VectorWriteToBuffer, WriteToBuffer
from shmreplay.integrations.pettingzoo import ParallelWriteToBuffer
from shmreplay.integrations.ray import ShardedBuffer
from shmreplay.integrations.sb3 import SharedReplayBuffer
from shmreplay.integrations.torch import ReplayDataset, tensor_batches, to_tensors
from shmreplay.typing import BufferOptions, Fields, Ids

env, envs = gym.make("CartPole-v1"), gym.make_vec("CartPole-v1", 2)
spaces = env.observation_space, env.action_space
fields = {"board": np.dtype((np.int8, (9, 9))), "tokens": sr.Ragged(np.int32), "prompt": str}


def make_buffer(**options: Unpack[BufferOptions]) -> sr.ReplayBuffer:
    return sr.ReplayBuffer.from_env(envs, 100, **options)


def loss(batch: sr.Batch, declared: Fields = fields) -> float:
    return float(batch["reward"].mean())


def right(anything: Any) -> None:
    with make_buffer(alpha=0.6, extras={"value": np.float32, "state": spaces[0]}) as buffer:
        assert_type(buffer, sr.ReplayBuffer)
        obs, action = env.reset()[0], env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        writer = buffer.writer(record=pathlib.Path("run"), link="flags")
        assert_type(
            writer.add_transition(obs, action, reward, next_obs, terminated, truncated), int
        )
        writer.add_transition(
            {"a": (1, 2.0)}, torch.zeros(2), 1, "text", np.True_, 0, stream=(1, 2)
        )
        ids = writer.add_transitions(
            [[0.0]], [1], np.ones(1), [[1.0]], [0], [0], streams=np.arange(1)
        )
        assert_type(ids, Ids)
        observations, rewards, terminations, truncations, infos = envs.step(action)
        vector = buffer.vector_writer(envs, autoreset_mode="SameStep")
        vector.add_step(obs, action, rewards, observations, terminations, truncations, infos)
        for batch in buffer.batches(32, beta=lambda: 0.5, where={"action": (0, None)}):
            buffer.update_priorities(batch["ids"], torch.ones(32) * loss(batch))
        assert_type(buffer.update([1, 2], {"action": [0, 1]}), NDArray[np.bool_])
        sr.Episode(obs).add_step(action, reward, next_obs, terminated, truncated)
        sr.Episode.from_arrays([obs, next_obs], [action], [reward], terminated=np.True_)
        writer.add_episode(sr.collect(env, lambda obs: 0, steps=9)[0][:5])
        sr.RolloutPool(buffer, lambda: envs, lambda info: lambda obs: info.action_space.sample())
        pool = sr.RolloutPool(buffer, lambda seed: gym.make("CartPole-v1"), anything)
        assert_type(pool.episodes()[0].length, int)
    table = sr.Table(9, fields, heap_bytes=4096, eviction="oldest")
    assert_type(sr.Table.load("file", capacity=5, progress=True), sr.Table)
    assert_type(sr.offline.load_parquet(["a", pathlib.Path("b")], into=table), sr.Table)
    sr.offline.load_arrays({"rewards": np.ones(3)}, alpha=0.6, capacity=9)
    sr.offline.export_minari(buffer, "a/b-v0", description="text")
    sr.ReplayBuffer.bytes_needed(9, *spaces, extras=fields, frame_stack=4)
    mixture = sr.Mixture([table, buffer], np.array([0.25, 0.75]))
    mixture.sources[0].sample(9)
    tensor_batches(mixture, 9, device=torch.device("cpu"), count=2)
    tensor_batches(ShardedBuffer(9, fields, alpha=1), 9, prefetch=2)
    ReplayDataset(table, 9, count=2, length=5), to_tensors(table.sample(9), "cuda")
    WriteToBuffer(env, buffer, timeout=1), VectorWriteToBuffer(envs, buffer, record="run")
    SharedReplayBuffer(9, *spaces, n_steps=3, gamma=0.9, frame_stack=4).shared.sample(1)


def misspelt(buffer: sr.ReplayBuffer, sharded: ShardedBuffer, agents: Any) -> None:
    sr.ReplayBuffer.from_env(env, 100, alhpa=0.6)  # type: ignore[call-arg]
    sr.ReplayBuffer.bytes_needed(9, *spaces, alhpa=0.6)  # type: ignore[call-arg]
    sr.ReplayBuffer.load("file", frame_stack=4)  # type: ignore[call-arg]
    sr.Table.bytes_needed(9, fields, frame_stack=4)  # type: ignore[call-arg]
    sr.Table.load("file", capasity=9)  # type: ignore[call-arg]
    sr.offline.load_parquet("run", alhpa=0.6)  # type: ignore[call-overload]
    sr.offline.load_parquet("run", buffer, alpha=0.6)  # type: ignore[call-overload]
    sr.offline.load_minari("a-v0", alhpa=0.6)  # type: ignore[call-arg]
    sr.offline.load_arrays({}, alhpa=0.6)  # type: ignore[call-arg]
    sr.offline.export_minari(buffer, "a-v0", auther="x")  # type: ignore[call-arg]
    WriteToBuffer(env, buffer, timout=1)  # type: ignore[call-arg]
    VectorWriteToBuffer(envs, buffer, timout=1)  # type: ignore[call-arg]
    ParallelWriteToBuffer(agents, buffer, autoreset_mode="SameStep")  # type: ignore[call-arg]
    tensor_batches(buffer, 9, nstep=3)  # type: ignore[call-arg]
    ReplayDataset(buffer, 9, nstep=3)  # type: ignore[call-arg]
    SharedReplayBuffer(9, *spaces, alpha=0.6)  # type: ignore[call-arg]
    ShardedBuffer(9, *spaces, keep=True)  # type: ignore[call-arg]
    ShardedBuffer.from_env(env, 9, alhpa=0.6)  # type: ignore[call-arg]
    ShardedBuffer.load("folder", alhpa=0.6)  # type: ignore[call-arg]
    sharded.writer(timout=1)  # type: ignore[call-arg]
    sharded.vector_writer(envs, timout=1)  # type: ignore[call-arg]
    make_buffer(alhpa=0.6)  # type: ignore[call-arg]


def mistyped(buffer: sr.ReplayBuffer, table: sr.Table) -> None:
    sr.ReplayBuffer.from_env(env, 100, alpha="0.6")  # type: ignore[arg-type]
    sr.ReplayBuffer.from_env("CartPole-v1", 100)  # type: ignore[arg-type]
    sr.ReplayBuffer(9, np.float32, spaces[1])  # type: ignore[arg-type]
    sr.Recorder("run", np.float32, spaces[1])  # type: ignore[arg-type]
    sr.Table(9, fields, eviction="fifo")  # type: ignore[arg-type]
    sr.Hindsight(max, strategy="last")  # type: ignore[arg-type]
    sr.RolloutPool(table, lambda: env, lambda info: max)  # type: ignore[arg-type]
    sr.collect("CartPole-v1", max, steps=1)  # type: ignore[arg-type]
    buffer.vector_writer(env)  # type: ignore[arg-type]
    buffer.writer(link="flag")  # type: ignore[arg-type]
    buffer.writer().add_transition(0, 0, None, 0, False, False)  # type: ignore[arg-type]
    buffer.vector_writer(envs).add_transition(0, 0, 0, 0, 0, 0)  # type: ignore[attr-defined]
    buffer.get(buffer.sample(9))  # type: ignore[arg-type]
    table.sample(9, n_step=3)  # type: ignore[call-arg]
