"""The limiter's waiters under random SIGKILL and SIGSTOP, and its balance afterwards."""

import contextlib
import os
import signal
import time

import numpy as np

import shmreplay as sr
from shmreplay._table.permits import writers_may_add
from tests.helpers.support import FORK, Children, state_of, until

CAPACITY, RATIO, MIN_SIZE, TOLERANCE, BATCH, WRITERS = 5000, 2, 10, 32, 8, 2


def write(table, stop):
    with table.writer(timeout=0.02) as writer:
        while not stop.value:
            with contextlib.suppress(TimeoutError):
                writer.add({"x": 0})
                time.sleep(0.0005)  # so that a permit lasts long enough to be hit


WAITERS = [
    lambda table: table.cursor().take(10**7),
    lambda table: table.wait_for(CAPACITY),
    lambda table: table.sample(BATCH, where={"x": 1}),
]


def wait(waiter, table):
    with contextlib.suppress(sr.errors.EmptyError):
        waiter(table)
    time.sleep(600)


def balance(table):
    """How many single draws the limiter admits, and how many adds before those."""
    counts = []
    with table.writer(timeout=0) as writer:
        for call in (lambda: writer.add({"x": 0}), lambda: table.sample(1, timeout=0)):
            counts.append(0)
            with contextlib.suppress(TimeoutError):
                while counts[-1] < 10**6:
                    call()
                    counts[-1] += 1
    return counts[::-1]


def batter(faults, random, found):
    """Each waiter is hit while it lets the writers pass. Some are stopped first."""
    limiter, stop = (
        sr.RateLimiter(RATIO, min_size=MIN_SIZE, tolerance=TOLERANCE),
        FORK.RawValue("b"),
    )
    with sr.Table(CAPACITY, {"x": np.int64}, limiter=limiter) as table, Children() as children:
        writers = [children.start(write, table, stop) for _ in range(WRITERS)]
        until(lambda: not table._ring.may_add())
        killed_in_draws = 0
        for fault in range(faults):
            kind, before = fault % len(WAITERS), table.added
            victim = children.start(wait, WAITERS[kind], table)
            until(lambda before=before: table.added > before + random.integers(20))
            if fault % 4 == 0:
                os.kill(victim.pid, signal.SIGSTOP)
                until(lambda victim=victim: state_of(victim.pid) == "T")
                found["stopped waiters"] += 1
            children.kill(victim)
            found["killed waiters"] += 1
            killed_in_draws += kind == 2
            found["false balances"] += writers_may_add(table._store) and not table._ring.may_add()
        stop.value = 1
        children.join(*writers)

        # A learner that is killed in the very act of drawing has been charged for that one batch.
        draws, adds = balance(table)
        owed = (table.added - MIN_SIZE) * RATIO + TOLERANCE + 1
        uncounted = owed - draws
        is_true = uncounted in range(0, BATCH * killed_in_draws + 1, BATCH)
        found["false balances"] += not is_true or adds > uncounted
