"""Rows of varying size that check themselves: every value follows from the row's code."""

import numpy as np

import shmreplay as sr
from shmreplay._base.ragged import unflatten
from shmreplay._base.tree import tree_map
from tests.helpers.rows import TornRow

FIELDS = {
    "code": np.dtype(np.int64),
    "tokens": sr.Ragged(np.int32),
    "boxes": sr.Ragged(np.dtype((np.float32, (2, 2)))),
    "note": {"text": str, "blob": bytes},
    "image": np.dtype((np.uint8, (8, 8))),
}
LENGTHS = (3, 0, 70, 1, 32, 9, 0)  # of tokens, in turn
MOST_BYTES = 512  # of one row, with its image


def row(code):
    code = int(code)
    noisy = np.random.default_rng(code).integers(256, size=(8, 8), dtype=np.uint8)
    return {
        "code": code,
        "tokens": np.int32(code % 2**30) + np.arange(LENGTHS[code % 7], dtype=np.int32),
        "boxes": np.full((code % 3, 2, 2), code % 1000, np.float32),
        "note": {"text": f"é{code}😀\0" * (code % 2), "blob": bytes([code % 256, 0]) * (code % 5)},
        "image": noisy if code % 4 == 0 else np.full((8, 8), code % 256, np.uint8),
    }


def batch(codes):
    return tree_map(lambda *values: list(values), *map(row, codes))


def fill(table, count):
    with table.writer() as writer:
        writer.add_batch(batch(table.added + np.arange(count)))
    return table


def listed(column):
    """A value for each row, in C order, as something that `==` compares."""
    if isinstance(column, sr.RaggedArray):
        return [(row.dtype, row.shape, row.tobytes()) for row in column]
    return [listed_value(value) for value in column]


def listed_value(value):
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def check(rows):
    """Returns the codes of the rows that are there. Padding must be empty."""
    codes = rows["code"].ravel()
    held = rows.get("mask", np.ones(len(codes), bool)).ravel()

    def flat(column):
        if isinstance(column, sr.RaggedArray):
            assert column.lengths.shape == rows["code"].shape
            return unflatten(column, codes.shape)
        return column.reshape(len(codes), *column.shape[rows["code"].ndim :])

    def nothing(value):
        if isinstance(value, np.ndarray):
            return 0 * value if value.dtype == np.uint8 else value[:0]
        return type(value)()

    def compare(column, *values):
        if listed(flat(column)) != list(map(listed_value, values)):
            raise TornRow(f"a value is not that of its row, among {codes}")

    expected = [
        row(c) if h else tree_map(nothing, row(0)) for c, h in zip(codes, held, strict=True)
    ]
    tree_map(compare, {key: rows[key] for key in FIELDS}, *expected)
    return codes[held]
