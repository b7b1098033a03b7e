"""The torture run's table with eviction="lowest", under adds, updates and removals at once."""

import contextlib
import itertools
import os
import signal

import numpy as np

import shmreplay as sr
from tests.helpers import boards
from tests.helpers.support import Children, shared_counts, state_of, until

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
    roles = [_add, _add, _curate, _curate]
    beats, errors = shared_counts(len(roles)), shared_counts(1)

    def live(index, seed):
        try:
            for _ in roles[index](table, np.random.default_rng(seed)):
                beats[index] += 1
        except Exception:
            errors[0] += 1
            raise

    def others_go_on(index):
        before = np.delete(beats, index)
        until(lambda: errors[0] or (np.delete(beats, index) > before).all())

    with sr.Table(CAPACITY, boards.FIELDS, **OPTIONS) as table:
        with table.writer() as writer:
            best = writer.add_batch(boards.batch(FIRST_OF_THE_BEST + np.arange(BEST)))
        with Children() as children:
            seeds = itertools.count(random.integers(2**32))
            running = [children.start(live, index, next(seeds)) for index in range(len(roles))]
            for fault in range(faults):
                others_go_on([])
                victim = running[index := random.integers(len(roles))]
                if fault % 5 == 0:
                    os.kill(victim.pid, signal.SIGSTOP)
                    until(lambda pid=victim.pid: state_of(pid) in "TZ")
                    others_go_on(index)
                    os.kill(victim.pid, signal.SIGCONT)
                else:
                    children.kill(victim)
                    running[index] = children.start(live, index, next(seeds))
                found["faults among ranks"] += 1
        table.writer().close()
        found["other errors"] += int(errors[0])
        found["acknowledged rows lost"] += int((~table.get(best)["mask"]).sum())
        held = boards.check(next(table.batches(CAPACITY, epochs=1, prefetch=0)))
        found["false counts"] += len(table) != len(held)
