"""What filters, mixtures and groups cost."""

import multiprocessing
import time
from functools import partial

import numpy as np

import shmreplay as sr

from . import workloads
from .timing import Results

FORK = multiprocessing.get_context("fork")
ROLLOUT = {
    "obs": np.dtype((np.uint8, (21, 4, 84, 84))),
    "action": np.dtype((np.int64, 20)),
    "reward": np.dtype((np.float32, 20)),
    "logits": np.dtype((np.float32, (20, 6))),
}


def _tagged(capacity: int) -> tuple[sr.Table, np.ndarray]:
    """A full table of small steps with a `tag` below 100,000, and its rows as a record array."""
    columns = workloads.vector(capacity).columns()
    fields = {key: np.dtype((column.dtype, column.shape[1:])) for key, column in columns.items()}
    fields["tag"] = np.dtype(np.int32)
    records = np.zeros(capacity, list(fields.items()))
    for key, column in columns.items():
        records[key] = np.resize(column, records[key].shape)
    records["tag"] = np.random.default_rng(0).permutation(capacity) % 100_000
    table = sr.Table(capacity, fields)
    table.writer().add_batch({key: records[key] for key in fields})
    return table, records


def filters(results: Results) -> None:
    capacity = results.size(1_000_000)
    table, records = _tagged(capacity)
    sample, other = partial(table.sample, 256), _tagged(capacity)[0]
    results.race(
        "filtered sample",
        {
            "plain": sample,
            "newest=100k": partial(sample, newest=capacity // 10),
            "where, half pass": partial(sample, where={"tag": (0, min(capacity, 100_000) // 2)}),
            "mixture of two": partial(sr.Mixture([table, other], [1, 1]).sample, 256),
        },
    )
    results.race(
        "one row in 100,000",
        {
            "where": partial(sample, where={"tag": 7}),
            "flatnonzero": lambda: np.flatnonzero(records["tag"] == 7),
        },
    )

    with sr.Table(capacity, table.fields, max_times_sampled=2**31) as limited:
        limited.writer().add_batch({key: records[key] for key in records.dtype.names})
        results.race(
            "limited draws", {"plain": sample, "max_times_sampled": partial(limited.sample, 256)}
        )


def _rollouts_through(put, get, count: int) -> float:
    """Microseconds for each, from another process."""

    def produce() -> None:
        rollout = {key: np.ones((), dtype) for key, dtype in ROLLOUT.items()}
        send = put()
        for _ in range(count + 16):
            send(rollout)

    (producer := FORK.Process(target=produce)).start()
    get(), get()
    start = time.perf_counter()
    for _ in range(count // 8):
        get()
    elapsed = time.perf_counter() - start
    producer.join()
    return elapsed / count * 1e6


def groups(results: Results) -> None:
    """Batches of 8 Atari rollouts of 20 steps, through a queue that holds 32."""
    count, samples = 8 * max(2, round(100 * results.effort)), {"group": [], "Queue": []}
    for _ in results.repeats(7):
        with (
            sr.Table(32, ROLLOUT) as table,
            table.cursor(group="learners", lossless=True) as cursor,
        ):
            samples["group"].append(
                _rollouts_through(lambda: table.writer().add, partial(cursor.take, 8), count)
            )
        queue = FORK.Queue(32)
        samples["Queue"].append(
            _rollouts_through(
                lambda q=queue: q.put, lambda q=queue: [q.get() for _ in range(8)], count
            )
        )
    results.record("Atari rollouts", samples)
