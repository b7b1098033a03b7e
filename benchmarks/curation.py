"""Finding episodes and removing rows, among a million small steps of 8 envs."""

import time
from functools import partial

import numpy as np
from gymnasium.spaces import Box

import shmreplay as sr

from .timing import Results

ENVS = 8


def _filled(capacity: int, length: int) -> sr.ReplayBuffer:
    """With episodes of this length, interleaved as a vector env leaves them."""
    buffer = sr.ReplayBuffer(capacity, Box(-np.inf, np.inf, (11,)), Box(-1, 1, (3,)))
    t = np.arange(capacity) // ENVS % length
    obs = np.repeat(t.astype(np.float32)[:, None], 11, 1)
    step = obs, obs[:, :3] / length, obs[:, 0], obs + 1, t == length - 1, np.zeros(capacity, bool)
    buffer.writer().add_transitions(*step, streams=np.arange(capacity) % ENVS)
    return buffer


def _removals(buffer: sr.ReplayBuffer, results: Results) -> dict[str, list[float]]:
    """Microseconds for each id. No row is removed twice."""
    ids = np.random.default_rng(0).permutation(buffer.capacity)
    counts = {"few ids": buffer.capacity // 2000, "100 times as many": buffer.capacity // 20}
    samples = {name: [] for name in counts}
    for _ in range(min(len(results.repeats(15)), 15)):
        for name, count in counts.items():
            chosen, ids = np.split(ids, [count])
            start = time.perf_counter()
            buffer.remove(chosen)
            samples[name].append((time.perf_counter() - start) / count * 1e6)
    return samples


def curation(results: Results) -> None:
    capacity = results.size(1_000_000)
    with _filled(capacity, 200) as buffer, _filled(2000, 200) as small:
        records = np.ones((capacity, buffer.nbytes // capacity // 4), np.float32)
        results.race(
            "a pass over all rows",
            {"list_episodes": buffer.list_episodes, "plain": records[:, 5].sum},
        )

        def chunks():
            ids = buffer.sample(256, fields=["reward"])["ids"]
            buffer.get(buffer.nearby(ids, range(-1, 15)))

        sequences = partial(buffer.sample_sequences, 256, 15, burn_in=1)
        results.race("256 chunks of 16", {"nearby and get": chunks, "sequences": sequences})
        results.race(
            "episode_ids of 200 steps",
            {"1M rows": partial(buffer.episode_ids, 9), "2k rows": partial(small.episode_ids, 9)},
        )
        results.record("remove, for each id", _removals(buffer, results))
    with sr.Table(1000, {"score": np.float64}, eviction="lowest", rank="score") as table:
        writer, scores = table.writer(), np.random.default_rng(0).random(1000)
        writer.add_batch({"score": scores})
        results.race("an add among the best 1,000", {"lowest": partial(writer.add, {"score": 0.0})})
