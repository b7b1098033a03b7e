"""Each kind of waiter is woken by what it waits for. Here no waiter would look again by itself."""

import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr
from shmreplay import _core
from shmreplay._base import waiting
from tests.helpers.support import PATIENCE

pytestmark = pytest.mark.skipif(not _core.HAS_FUTEXES, reason="this system polls")
ROW, LIMITER = {"x": 1}, sr.RateLimiter(1, min_size=1, tolerance=0)


@pytest.fixture
def sleeps(monkeypatch):
    """Counts the sleeps that begin, and makes each last until it is woken."""
    begun, sleep = threading.Semaphore(0), waiting.Event.sleep

    def sleep_long(event, ticket, seconds):
        begun.release()
        sleep(event, ticket, PATIENCE)

    monkeypatch.setattr(waiting.Event, "sleep", sleep_long)
    return begun


@pytest.fixture
def wakes(sleeps):
    def check(wait, wake):
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(wait)
            assert sleeps.acquire(timeout=PATIENCE)
            wake()
            future.result(PATIENCE / 3)

    return check


def table(capacity=4, rows=0, **options):
    made = sr.Table(capacity, {"x": np.int64}, **options)
    made.writer().add_batch({"x": np.arange(rows)})
    return made


WAITS = {
    "take": lambda table: table.cursor().take(1),
    "wait": lambda table: table.cursor().wait(),
    "a group": lambda table: table.cursor(group="a").take(1),
    "an acknowledging group": lambda table: table.cursor(group="a", ack=True).take(1),
    "wait_for": lambda table: table.wait_for(1),
    "a learner": lambda table: table.sample(1),
}


@pytest.mark.parametrize("wait", WAITS)
def test_an_add_wakes(wakes, wait):
    with table(limiter=LIMITER) as jobs:
        wakes(lambda: WAITS[wait](jobs), lambda: jobs.writer().add(ROW))


@pytest.mark.parametrize("how", ["sample", "batches", "clear"])
def test_a_writer_that_the_limiter_holds_is_woken(wakes, how):
    with table(rows=2, limiter=LIMITER) as jobs:
        ways = {"sample": lambda: jobs.sample(1), "clear": jobs.clear}
        wake = ways.get(how, lambda: next(jobs.batches(1, prefetch=0)))
        wakes(lambda: jobs.writer().add(ROW), wake)


@pytest.mark.parametrize("how", ["read", "close", "ack", "remove", "clear"])
def test_a_writer_that_a_cursor_holds_is_woken(wakes, how):
    with table(rows=4) as jobs:
        cursor = jobs.cursor(group="a", lossless=True, ack=how == "ack")
        ways = {
            "read": cursor.read,
            "close": cursor.close,
            "ack": lambda: cursor.ack(cursor.read()["ids"]),
            "remove": lambda: jobs.remove(0),
            "clear": jobs.clear,
        }
        wakes(lambda: jobs.writer().add(ROW), ways[how])


def test_rows_that_are_given_back_wake_a_member(wakes):
    with table(rows=2) as jobs:
        (holder := jobs.cursor(group="a", ack=True)).take(2)
        wakes(lambda: jobs.cursor(group="a", ack=True).take(2), holder.close)


@pytest.mark.parametrize("options", [{}, {"heap_bytes": 2048}], ids=["rows", "heap"])
def test_a_long_take_is_woken_often_enough_but_not_for_each_row(sleeps, options):
    fields, row = {"x": str if options else np.int64}, {"x": "text" if options else 1}
    with sr.Table(1000, fields, **options) as jobs, ThreadPoolExecutor(1) as thread:
        future = thread.submit(jobs.cursor(lossless=True).take, 3000)
        assert sleeps.acquire(timeout=PATIENCE)
        with jobs.writer() as writer:
            for _ in range(3000):
                writer.add(row)
        assert len(future.result(PATIENCE / 3)["ids"]) == 3000
    assert options or sleeps._value < 100


def test_a_publish_wakes(wakes):
    with sr.SharedWeights({"w": 0}) as weights:
        wakes(lambda: weights.wait_for(2), lambda: weights.publish({"w": 1}))


@pytest.mark.slow
@pytest.mark.timeout(PATIENCE)
def test_the_end_of_a_run_or_a_pause_wakes_the_pool(sleeps):
    with (
        sr.ReplayBuffer.from_env(gym.make("CartPole-v1"), 1000) as buffer,
        sr.RolloutPool(buffer, lambda: gym.make("CartPole-v1"), lambda _: lambda obs: 0) as pool,
    ):
        assert pool.run(500).shape == (1, 500) and sleeps.acquire(timeout=0)
