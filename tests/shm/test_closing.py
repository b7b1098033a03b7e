"""Any thread may close a handle at any moment. Other calls then succeed, or raise ClosedError."""

import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import shmreplay as sr
from shmreplay.errors import ClosedError
from tests.helpers import rows
from tests.helpers.support import PATIENCE, open_descriptors, until, waiting
from tests.table.test_batches import samplers


@pytest.fixture
def threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    pool = ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)
    sys.setswitchinterval(interval)


def race(threads, *calls):
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        with contextlib.suppress(ClosedError):
            call()

    for future in [threads.submit(run, call) for call in calls]:
        future.result(PATIENCE)


def for_ever(call):
    return lambda: any(call() is NotImplemented for _ in iter(int, 1))


@pytest.mark.parametrize("limiter", [None, sr.RateLimiter(min_size=60)])
def test_batches_closed_during_the_first_next(make, threads, limiter):
    buffer = rows.fill(make(limiter=limiter), 9)
    for _ in range(100):
        batches = buffer.batches(8, sample_parallelism=3)
        loop = threads.submit(lambda batches=batches: all(batches))
        race(threads, batches.close, batches.close)
        assert loop.result(PATIENCE) and samplers() == 0


def test_samplers_end_with_their_buffer(make):
    buffer = rows.fill(make(), 9)
    next(batches := buffer.batches(8, sample_parallelism=3))
    buffer.close()
    assert samplers() == 0
    with pytest.raises(ClosedError):
        next(batches)


@pytest.mark.parametrize("reason", ["learners", "cursor"])
@pytest.mark.parametrize("closed", ["writer", "handle"])
def test_a_close_ends_another_threads_waiting_add(make, threads, reason, closed):
    buffer = make(8, limiter=sr.RateLimiter(1, tolerance=0) if reason == "learners" else None)
    cursor, handle = rows.fill(buffer, 8).cursor(lossless=True), buffer.attach(buffer.name)
    writer = handle.writer()
    add = threads.submit(writer.add_transitions, **rows.stream(2, 0, 50))
    until(lambda: waiting(buffer, reason))
    (writer if closed == "writer" else handle).close()
    cursor.close()
    with pytest.raises(ClosedError):
        add.result(PATIENCE)
    assert buffer.stats()["added"] == 8 and not buffer.stats()["slots"]


def test_closes_racing_everything(make, threads):
    buffer, batch = rows.fill(make(640), 64), rows.stream(2, 0, 3)
    descriptors = open_descriptors()

    def one_round(lossless):
        handle = buffer.attach(buffer.name)
        cursor, writer = handle.cursor(lossless=lossless), handle.writer()
        race(
            threads,
            for_ever(lambda: (rows.check(cursor.read(5)), cursor.missed)),
            for_ever(lambda: writer.add_transitions(**batch)),
            for_ever(lambda: (handle.sample(2), handle.stats())),
            for_ever(lambda: (handle.writer(), handle.cursor(), next(handle.batches(2)))),
            lambda: (cursor.close(), writer.close(), handle.close()),
            handle.close,
            handle.close,
        )

    for turn in range(300):
        one_round(turn % 2)
        assert not buffer.stats()["slots"] and not buffer.stats()["lossless_cursors"]
    assert samplers() == 0 and open_descriptors() <= descriptors


def test_owners_closed_twice_at_once(threads):
    for _ in range(50):
        weights, buffer = sr.SharedWeights({"w": 0}), sr.ReplayBuffer(9, rows.OBS, rows.ACTION)
        publish = for_ever(lambda weights=weights: (weights.publish({"w": 1}), weights.pull()))
        race(threads, publish, *[weights.close, buffer.close] * 2)
        assert not any(os.path.exists(f"/dev/shm/{it.name}") for it in (weights, buffer))
