"""Rows for a Table that check themselves: every value follows from the row's code."""

import numpy as np
from gymnasium import spaces

from shmreplay._base.tree import tree_leaves as leaves
from shmreplay._base.tree import tree_take as take
from tests.helpers.support import assert_same

__all__ = ["FIELDS", "batch", "check", "fill", "leaves", "row", "take"]

FIELDS = {
    "code": np.dtype(np.int64),
    "board": np.dtype((np.int8, (3, 3))),
    "policy": spaces.Box(0, 1, (9,)),
    "score": {"value": np.dtype(np.float32), "ready": np.dtype(bool)},
}


def batch(codes):
    code = np.array(codes, np.int64)
    cells = (code[:, None] + np.arange(9)) % 5
    return {
        "code": code,
        "board": cells.astype(np.int8).reshape(-1, 3, 3),
        "policy": cells.astype(np.float32) / 4,
        "score": {"value": code.astype(np.float32), "ready": code % 2 == 0},
    }


def row(code):
    return take(batch([code]), 0)


def fill(table, count):
    with table.writer() as writer:
        writer.add_batch(batch(table.added + np.arange(count)))
    return table


def check(rows):
    assert_same({key: rows[key] for key in FIELDS}, batch(rows["code"]))
    return rows["code"]
