"""Full tables with one option each, and the work that several processes do on them at once."""

from collections.abc import Callable

import numpy as np

import shmreplay as sr

BATCH = 256
ROW = {"values": np.zeros(24, np.float32)}
_FIXED, _RAGGED = {"values": np.dtype((np.float32, 24))}, {"values": sr.Ragged(np.float32)}
_NEVER_WAITS = sr.RateLimiter(1, tolerance=1e15)

# Each gives a table's fields and options, for its capacity. A ragged row takes 128 bytes of heap.
OPTIONS: dict[str, Callable[[int], tuple[dict, dict]]] = {
    "plain": lambda rows: (_FIXED, {}),
    "limiter": lambda rows: (_FIXED, {"limiter": _NEVER_WAITS}),
    "heap with room": lambda rows: (_RAGGED, {"heap_bytes": 160 * rows}),
    "full heap": lambda rows: (_RAGGED, {"heap_bytes": 64 * rows}),
    "priorities": lambda rows: (_FIXED, {"alpha": 0.6}),
    "max_times_sampled": lambda rows: (_FIXED, {"max_times_sampled": 10**6}),
    "reservoir": lambda rows: (_FIXED, {"eviction": "reservoir"}),
}


def full_table(option: str, capacity: int, **more) -> sr.Table:
    fields, options = OPTIONS[option](capacity)
    table = sr.Table(capacity, fields, **options | more, seed=0)
    rows = {"values": np.zeros((1000, 24), np.float32)}
    with table.writer() as writer:
        for _ in range(3 * capacity // 2000):
            ids = writer.add_batch(rows)
            if "alpha" in options:  # so that a new row changes the sums
                table.update_priorities(ids, np.full(1000, 0.5))
    return table


def adding(table: sr.Table, rows: int = 1000) -> Callable[[], int]:
    """Single adds, which is when writers meet most often. The result returns its rows."""
    add = table.writer().add
    priorities = np.random.default_rng(0).random(rows).tolist()

    def add_plainly() -> int:
        for _ in range(rows):
            add(ROW)
        return rows

    def add_with_priorities() -> int:
        for priority in priorities:
            add(ROW, priority=priority)
        return rows

    return add_plainly if table.alpha is None else add_with_priorities


def learning(table: sr.Table) -> Callable[[], int]:
    """A batch, and new priorities for it if the table has any."""
    priorities = np.random.default_rng(0).random(BATCH) + 0.01
    updates = table.alpha is not None

    def learn() -> int:
        ids = table.sample(BATCH)["ids"]
        if updates:
            table.update_priorities(ids, priorities)
        return BATCH

    return learn


def passing_through(table: sr.Table) -> Callable[[], int]:
    """For a table whose rows are drawn once: it adds a batch, and uses up as many rows."""
    add, rows = table.writer().add_batch, {"values": np.zeros((BATCH, 24), np.float32)}

    def add_and_draw() -> int:
        add(rows)
        table.sample(BATCH)
        return BATCH

    return add_and_draw
