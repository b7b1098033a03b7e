"""The torture run's table with eviction="lowest", under adds, updates and removals at once."""

import contextlib
import functools

import numpy as np

import shmreplay as sr
from tests.faults.roles import run_under_faults
from tests.helpers import boards

CAPACITY, BEST = 48, 8
OPTIONS = {"eviction": "lowest", "rank": "score.value", "rewritable": ["score"], "alpha": 1}
FIRST_OF_THE_BEST = 2**22  # above every other code, and so above every other rank


def _add(table, random):
    with table.writer() as writer:
        while True:
            writer.add_batch(boards.batch(random.integers(2**20, size=random.integers(1, 9))))
            yield


def _curate(table, random):
    while True:
        with contextlib.suppress(sr.errors.EmptyError):
            batch = table.sample(4, where={"code": (0, FIRST_OF_THE_BEST)})
            boards.check(batch)
            table.update(batch["ids"], {"score": batch["score"]})
            removed = batch["ids"][table.remove(batch["ids"])]
            assert not table.get(removed)["mask"].any()
        yield


def batter(faults, random, found):
    """The best rows must outlast it all, and the count must be exact at the end."""
    with sr.Table(CAPACITY, boards.FIELDS, **OPTIONS) as table:
        with table.writer() as writer:
            best = writer.add_batch(boards.batch(FIRST_OF_THE_BEST + np.arange(BEST)))
        roles = [functools.partial(role, table) for role in (_add, _add, _curate, _curate)]
        found["faults among ranks"] += run_under_faults(roles, faults, random, found)
        table.writer().close()
        found["acknowledged rows lost"] += int((~table.get(best)["mask"]).sum())
        held = boards.check(next(table.batches(CAPACITY, epochs=1, prefetch=0)))
        found["false counts"] += len(table) != len(held)
