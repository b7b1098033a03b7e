"""Episodes in a ring. csrc/table/pieces.h says what a piece is."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import checks, limits
from shmreplay._base.convert import Ids, Leaf, as_array, as_ids
from shmreplay._base.tree import Batch
from shmreplay._table.reading.lookup import batch_of_ids, refuse_ids_of_a_mixture
from shmreplay._table.store import Store
from shmreplay.errors import InputError

_FROM_START, _MARKED_END, _TERMINATED, _TRUNCATED = 1, 2, 4, 8  # a part's flags


def list_episodes(store: Store, reward_shape: tuple[int, ...] | None) -> Batch:
    """`reward_shape` is None for a table."""
    store.layout.rule.require_order("list_episodes")
    parts, totals = store.ring.episode_parts()
    order = np.argsort(parts[:, 0], kind="stable")
    first, last, before, after, length, flags = parts[order].T
    totals = totals[order]
    start = _first_parts(first, last, before, after)
    is_first = start == np.arange(len(start))
    for column, combine in ((length, np.add), (flags, np.bitwise_or), (totals, np.add)):
        combine.at(column, start[~is_first], column[~is_first])
    flags = flags[is_first]
    episodes = {
        "ids": first[is_first],
        "length": length[is_first],
        "from_start": flags & _FROM_START != 0,
        "ended": flags & (_MARKED_END | _TERMINATED | _TRUNCATED) != 0,
    }
    if reward_shape is not None:
        episodes["total_reward"] = totals[is_first].reshape(len(flags), *reward_shape)
        episodes["terminated"] = flags & _TERMINATED != 0
        episodes["truncated"] = flags & _TRUNCATED != 0
    return episodes


def _first_parts(first: Ids, last: Ids, before: Ids, after: Ids) -> Ids:
    """For each part, the index of the first part of its piece. `first` is sorted."""
    start = np.arange(len(first))
    following = np.minimum(np.searchsorted(first, after), len(first) - 1)
    is_joined = (first[following] == after) & (before[following] == last)
    start[following[is_joined]] = np.flatnonzero(is_joined)
    while (start[start] != start).any():  # each round doubles the distance that is covered
        start = start[start]
    return start


def one_id(id: Any) -> int:
    ids = as_ids(id)
    if ids.size != 1:
        raise InputError(f"id: expected a single id, got an array of shape {ids.shape}")
    return int(ids.item())


def episode_ids(store: Store, id: Any) -> Ids:
    store.layout.rule.require_order("episode_ids")
    id = one_id(id)
    refuse_ids_of_a_mixture(np.array(id), "episode_ids")
    return store.ring.piece_ids(id)


def checked_offsets(offsets: Any, rows: int) -> Ids:
    count = len(offsets) if isinstance(offsets, (list, tuple, range)) else np.size(offsets)
    if count * max(rows, 1) > limits.MAX_BATCH:
        raise InputError(
            f"nearby: {count:,} offsets for {rows:,} ids exceed a batch's {limits.MAX_BATCH:,} rows"
        )
    array = as_array(offsets, "offsets")
    if array.ndim != 1 or (count and array.dtype.kind not in "iu"):
        raise InputError(f"offsets: expected a list of integers, such as range(8); got {offsets!r}")
    return Leaf(("offsets",), np.dtype(np.int64)).convert(array, count)


def nearby(store: Store, ids: Any, offsets: Any, repeat_edge: Any) -> NDArray[np.int64]:
    store.layout.rule.require_order("nearby")
    ids = batch_of_ids(ids)
    offsets = checked_offsets(offsets, ids.size)
    columns = offsets.argsort()
    repeat_edge = checks.flag("repeat_edge", repeat_edge)
    refuse_ids_of_a_mixture(ids, "nearby")
    found = store.ring.nearby(ids.ravel(), offsets[columns], columns, repeat_edge)
    return found.reshape(*ids.shape, len(offsets))
