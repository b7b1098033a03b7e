"""What the general table costs beside the replay buffer, and what its further calls cost."""

import itertools
from functools import partial

import numpy as np

import shmreplay as sr

from . import workloads
from .peers import ShmReplay
from .timing import Results


def _table(workload) -> sr.Table:
    """A full table whose rows have the fields of the workload's steps."""
    columns = workload.columns()
    fields = {key: np.dtype((column.dtype, column.shape[1:])) for key, column in columns.items()}
    table = sr.Table(workload.capacity, fields)
    with table.writer() as writer:
        for _ in range(workload.capacity // len(workload.steps) + 1):
            writer.add_batch(columns)
    return table


def tables(results: Results) -> None:
    workload = workloads.vector(results.size(1_000_000))
    table, peer = _table(workload), ShmReplay(workload).filled()
    add = table.writer().add

    def add_rows() -> None:
        for obs, action, reward, next_obs, terminated, truncated in workload.steps:
            add(
                {
                    "obs": obs,
                    "action": action,
                    "reward": reward,
                    "next_obs": next_obs,
                    "terminated": terminated,
                    "truncated": truncated,
                }
            )

    rows = [dict(zip(workloads.KEYS, step, strict=True)) for step in workload.steps]

    def add_given_rows() -> None:
        for row in rows:
            add(row)

    adds = {"Table": add_given_rows, "Table, making each dict": add_rows}
    results.race(
        "table add", adds | {"ReplayBuffer": partial(peer.add_steps, workload.steps)}, len(rows)
    )
    results.race("table sample", {"Table": partial(table.sample, 256), "ReplayBuffer": peer.sample})

    # So many that their rows do not stay in the cache.
    ids = itertools.cycle([table.sample(256, fields=[])["ids"] for _ in range(8000)])
    results.race(
        "256 rows", {"get": lambda: table.get(next(ids)), "sample": partial(table.sample, 256)}
    )

    sizes = {"10k rows": 10_000, "10M rows": results.size(10_000_000)}
    newest = {
        name: partial(_table(workloads.vector(size)).newest, 10) for name, size in sizes.items()
    }
    results.race("newest(10)", newest)


def fields(results: Results) -> None:
    """Chunks of 50 actions, from rows that also hold two cameras and from rows that do not."""
    camera, capacity = np.dtype((np.uint8, (96, 96, 3))), results.size(20_000)
    alone = {"action": np.dtype((np.float32, 14))}
    draws = {}
    for name, row in (
        ("fields=", alone | {"left": camera, "right": camera}),
        ("actions alone", alone),
    ):
        table = sr.Table(capacity, row)
        with table.writer() as writer:
            for _ in range(capacity // 500):
                writer.add_batch({key: np.zeros(500, dtype) for key, dtype in row.items()})
        draws[name] = partial(table.sample_sequences, 64, 50, fields=["action"])
        if len(row) > 1:
            draws["whole rows"] = partial(table.sample_sequences, 64, 50)
    results.race("64 chunks of 50 actions", draws)
