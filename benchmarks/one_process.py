"""What one call costs, with nobody else at work."""

import ctypes
import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np

import shmreplay as sr

from . import workloads
from .peers import BareCopy, Cpprb, NumPyRecords, PlainNumPy, ShmReplay, StableBaselines, TorchRL
from .timing import Results, seconds


def _adds_and_samples(results: Results, name: str, workload, peers: dict, **readers) -> None:
    for peer in peers.values():
        peer.filled()
    adds = {key: partial(peer.add_steps, workload.steps) for key, peer in peers.items()}
    results.race(f"{name} add", adds, len(workload.steps))
    results.race(f"{name} sample", {key: peer.sample for key, peer in (peers | readers).items()})


def _numpy(workload) -> dict:
    return {"NumPy, columns": PlainNumPy(workload), "NumPy, records": NumPyRecords(workload)}


def _everyone(workload) -> dict:
    return {
        "shmreplay": ShmReplay(workload),
        **_numpy(workload),
        "cpprb": Cpprb(workload, "ReplayBuffer"),
        "cpprb multi-process": Cpprb(workload, "MPReplayBuffer"),
        "Stable-Baselines3": StableBaselines(workload),
        "TorchRL": TorchRL(workload),
    }


def vector(results: Results) -> None:
    workload = workloads.vector(results.size(1_000_000))
    peers = _everyone(workload)
    _adds_and_samples(results, "vector", workload, peers, **{"bare copy": BareCopy(workload)})
    buffer = peers["shmreplay"].buffer
    three_steps = partial(buffer.sample, 256, n_step=3, gamma=0.99)
    results.race("n-step sample", {"3 steps": three_steps, "1 step": partial(buffer.sample, 256)})

    compared = {
        name: peers[name] for name in ("shmreplay", "NumPy, columns", "cpprb multi-process")
    }
    for name, peer in compared.items():
        one_step = partial(peer.add_steps, workload.steps[:1])
        results.record("vector add, p99", {name: _p99(results, one_step)})
        results.record("vector sample, p99", {name: _p99(results, peer.sample)})


def _p99(results: Results, run) -> list[float]:
    repeats = results.repeats(5)
    return [float(np.percentile([seconds(run) for _ in range(2000)], 99)) * 1e6 for _ in repeats]


def pixels(results: Results) -> None:
    workload = workloads.pixels(results.size(20_000))
    peers = _everyone(workload) | {"shmreplay frame_stack": ShmReplay(workload, frame_stack=4)}
    _adds_and_samples(results, "pixel", workload, peers, **{"bare copy": BareCopy(workload)})
    plain = sum(getattr(peers["NumPy, columns"], key).nbytes for key in workloads.KEYS)
    results.notes["NumPy bytes over frame_stack bytes"] = (
        plain / peers["shmreplay frame_stack"].buffer.nbytes
    )


def pong(results: Results) -> None:
    workload = workloads.atari("Pong", results.size(20_000))
    peers = {
        "shmreplay frame_stack": ShmReplay(workload, frame_stack=4),
        **_numpy(workload),
    }
    _adds_and_samples(results, "Pong", workload, peers)
    buffer = peers["shmreplay frame_stack"].buffer
    results.notes["Pong bytes per step"] = buffer.nbytes / len(buffer)


def first_lap(results: Results) -> None:
    """Creating the buffer and filling it once, so that page faults count wherever they fall."""
    for name, workload in (
        ("vector", workloads.vector(results.size(1_000_000))),
        ("pixel", workloads.pixels(results.size(20_000))),
    ):
        samples: dict[str, list[float]] = {"shmreplay": [], "NumPy": []}
        for _ in results.repeats(5):
            for label, kind in (("shmreplay", ShmReplay), ("NumPy", PlainNumPy)):
                start = time.perf_counter()
                peer = kind(workload)
                for _ in range(workload.capacity // len(workload.steps)):
                    peer.add_steps(workload.steps)
                samples[label].append((time.perf_counter() - start) / workload.capacity * 1e6)
                del peer
        results.record(f"{name} add, first lap", samples)


def vector_env(results: Results) -> None:
    workload = workloads.vector(results.size(1_000_000))
    env = gym.Env()
    env.observation_space, env.action_space = workload.observation_space, workload.action_space
    ours = ShmReplay(workload).filled()
    writer = ours.buffer.vector_writer(gym.vector.SyncVectorEnv([lambda: env] * 50))
    steps = workloads.vector_steps(50)
    batches = [dict(zip(workloads.KEYS, step, strict=True)) for step in steps]

    def add_steps() -> None:
        for step in steps:
            writer.add_step(*step, {})

    def add_batches(peer) -> None:
        for batch in batches:
            peer.add_batch(batch)

    peers = {
        "NumPy": PlainNumPy(workload),
        "cpprb multi-process": Cpprb(workload, "MPReplayBuffer"),
    }
    others = {name: partial(add_batches, peer.filled()) for name, peer in peers.items()}
    results.race("add_step, 50 envs", {"shmreplay": add_steps} | others, len(steps))


def nested(results: Results) -> None:
    capacity = results.size(1_000_000)
    peers = {
        "nested": ShmReplay(workloads.nested(capacity)),
        "flat": ShmReplay(workloads.vector(capacity)),
    }
    adds = {name: partial(peer.add_steps, peer.workload.steps) for name, peer in peers.items()}
    for add in adds.values():
        seconds(add, capacity // 1000)
    results.race("Dict add", adds, 1000)
    results.race("Dict sample", {name: peer.sample for name, peer in peers.items()})


def priorities(results: Results) -> None:
    workload = workloads.vector(results.size(1_000_000))
    peers = {
        "shmreplay": ShmReplay(workload, alpha=0.6).filled(),
        "cpprb": Cpprb(workload, "PrioritizedReplayBuffer").filled(),
        "cpprb multi-process": Cpprb(workload, "MPPrioritizedReplayBuffer").filled(),
    }
    errors = np.random.default_rng(0).random(256, np.float32) + 0.01
    rounds = {name: partial(peer.sample_and_update, errors) for name, peer in peers.items()}
    results.race("prioritized sample + update", rounds)
    adds = {name: partial(peer.add_steps, workload.steps) for name, peer in peers.items()}
    results.race("prioritized add", adds, len(workload.steps))


def sequences(results: Results) -> None:
    from torchrl.data import SliceSampler

    workload = workloads.vector(results.size(1_000_000))
    ours = ShmReplay(workload).filled()
    draws = {"shmreplay": partial(ours.buffer.sample_sequences, 64, 80)}
    # The cache of episode boundaries is dropped by every add, and there are none here.
    for name, cached in (("TorchRL", False), ("TorchRL cache_values", True)):
        sampler = SliceSampler(
            slice_len=80, end_key="terminated", truncated_key=None, cache_values=cached
        )
        draws[name] = partial(TorchRL(workload, sampler=sampler).filled().buffer.sample, 64 * 80)
    workload.batch = 64
    results.race("64 sequences of 80", draws | {"bare copy": BareCopy(workload, 80).sample})


def _race_numpy(results: Results, row: str, workload) -> None:
    peers = {"shmreplay": ShmReplay(workload)} | _numpy(workload)
    results.race(row, {name: peer.filled().sample for name, peer in peers.items()})


def tensors(results: Results) -> None:
    from shmreplay.integrations.torch import to_tensors

    sample = ShmReplay(workloads.vector(results.size(1_000_000))).filled().buffer.sample
    ways = {"to_tensors": lambda: to_tensors(sample(256)), "arrays": lambda: sample(256)}
    results.race("a batch of tensors", ways)


def capacities(results: Results) -> None:
    for capacity in (10_000, 100_000, 10_000_000):
        _race_numpy(
            results, f"vector sample, {capacity:,} rows", workloads.vector(results.size(capacity))
        )
    for inputs, outputs in ((4, 1), (17, 6), (376, 17)):
        workload = workloads.vector(
            results.size(min(1_000_000, 10**8 // inputs)), 1000, inputs, outputs
        )
        _race_numpy(results, f"vector sample, {inputs} observations", workload)


def small_pages(results: Results) -> None:
    """As where the kernel gives no huge pages, to us or to NumPy."""
    disable = partial(ctypes.CDLL(None).prctl, 41)  # PR_SET_THP_DISABLE
    disable(1, 0, 0, 0)
    try:
        _race_numpy(
            results, "vector sample, no huge pages", workloads.vector(results.size(1_000_000))
        )
    finally:
        disable(0, 0, 0, 0)


def recording(results: Results) -> None:
    """Each turn opens a writer, and includes writing its file."""
    workload = workloads.vector(results.size(1_000_000))
    peer, steps = ShmReplay(workload).filled(), workload.steps * (results.size(100_000) // 1000)

    def add(**options) -> None:
        with peer.buffer.writer(**options) as peer.writer:
            peer.add_steps(steps)

    with tempfile.TemporaryDirectory() as directory:
        results.race(
            "recorded add", {"record=": partial(add, record=directory), "plain": add}, len(steps)
        )


def cursors(results: Results) -> None:
    followed, sampled = (
        ShmReplay(workloads.vector(results.size(1_000_000))).filled() for _ in range(2)
    )

    def add_and(peer, read) -> None:
        add = peer.writer.add_transition
        for step in peer.workload.steps:
            add(*step)
            read(1)

    with followed.buffer.cursor() as cursor:
        cursor.read()
        reads = {
            "cursor": partial(add_and, followed, cursor.read),
            "sample(1)": partial(add_and, sampled, sampled.buffer.sample),
        }
        results.race("an add and a one-row read", reads, 1000)


def episodes(results: Results) -> None:
    """Per step: building an episode of 1,000 vector steps, and adding one."""
    workload = workloads.vector(results.size(1_000_000))
    writer = ShmReplay(workload).filled().writer

    def build() -> sr.Episode:
        episode = sr.Episode(workload.steps[0][0])
        for step in workload.steps:
            episode.add_step(*step[1:])
        return episode

    results.race("build an episode", {"list": build, "NumPy": lambda: build().to_numpy()}, 1000)
    forms = {"list": build(), "NumPy": build().to_numpy()}
    results.race("add_episode", {k: partial(writer.add_episode, e) for k, e in forms.items()}, 1000)
