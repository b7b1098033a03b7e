"""Drawing whole episodes."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.waiting import Deadline
from shmreplay._replay.episode import Episode
from shmreplay._replay.schema import observations_of
from shmreplay._table.choosing.sampler import Sampler
from shmreplay._table.permits import writers_may_add
from shmreplay._table.reading.lookup import read_columns
from shmreplay._table.store import Store
from shmreplay.errors import EmptyError

_NONE_HELD = "no finished episode is held whole"


def sample_episodes(sampler: Sampler, count: int, timeout: float | None) -> list[Episode]:
    store, learner, deadline = sampler.store, sampler.learner, Deadline(timeout)
    episodes: list[Episode] = []

    def attempt() -> bool:
        head = store.ring.counters()["head"]
        if not _draw(store, count - len(episodes), episodes):
            if learner.limited and not writers_may_add(store):
                raise EmptyError(f"nothing to sample: {_NONE_HELD}. Raise the limiter's min_size")
            overwriting = store.has_wrapped() and head != store.ring.counters()["head"]
            if not learner.limited and not overwriting:
                raise EmptyError(f"nothing to sample: {_NONE_HELD}")
        return len(episodes) == count

    store.layout.require_neighbours("sample_episodes")
    store.check_links()
    learner.wait_for_limiter(store.ring.may_sample, deadline)  # the cost is known only afterwards
    if not attempt():
        learner.retry(attempt, lambda: _NONE_HELD, deadline)
    learner.count(sum(map(len, episodes)), charge=learner.limited)
    return episodes


def _draw(store: Store, count: int, episodes: list[Episode]) -> bool:
    """Append up to `count` episodes. False if there is none to be had.

    Every finished episode has one last row, so drawing rows until one is a last row is uniform.
    Where that takes longer than looking at all rows, all are looked at.
    """
    ring, goal = store.ring, len(episodes) + count
    held = ring.held()
    for last in ring.episode_ends(held // 4 + 1, count).tolist():
        _read(store, ring.trace(last), episodes)
    if len(episodes) == goal:
        return True
    ends, random = ring.episode_ends(0, store.layout.capacity), store.generator()
    left = len(ends)
    while left and len(episodes) < goal:
        chosen = random.integers(left)
        if not _read(store, ring.trace(int(ends[chosen])), episodes):
            left -= 1
            ends[chosen] = ends[left]
    return len(episodes) > goal - count


def _read(store: Store, ids: NDArray[np.int64], episodes: list[Episode]) -> bool:
    columns, held = read_columns(store, ids)
    if not len(ids) or not held.all():
        return False
    rows = store.schema.batch(columns)
    episodes.append(
        Episode.from_arrays(
            observations_of(rows),
            rows["action"],
            rows["reward"],
            extras=rows.get("extras"),
            terminated=rows["terminated"][-1],
            truncated=rows["truncated"][-1],
            id=int(ids[0]),
        )
    )
    return True
