"""Waiters that let writers pass the limiter, and how its counts stay true all the same."""

import contextlib
import itertools
import threading
import time

import numpy as np
import pytest

import shmreplay as sr
from shmreplay import errors
from shmreplay._api.shard import ShardSource
from shmreplay._base.waiting import Event
from shmreplay._table.choosing.options import DrawOptions
from shmreplay._table.permits import writers_may_add
from tests.helpers.support import send_signal, state_of, until, waiting

LIMITER = sr.RateLimiter(1, min_size=10, tolerance=32)
WAITS = {
    "take": lambda table: table.cursor().take(10**6),
    "wait_for": lambda table: table.wait_for(1000),
}


@pytest.fixture
def limited():
    with contextlib.ExitStack() as closing:
        yield lambda capacity=1000: closing.enter_context(
            sr.Table(capacity, {"x": np.int64}, limiter=LIMITER, seed=0)
        )


def how_often(call):
    """Until the limiter holds it."""
    for count in range(5000):
        try:
            call()
        except TimeoutError:
            return count
    return "never held"


def draws_and_adds(table):
    with table.writer(timeout=0) as writer:
        adds = how_often(lambda: writer.add({"x": 0}))
    return how_often(lambda: table.sample(1, timeout=0)), adds


def add_past_the_limiter(table, children, wait):
    waiter = children.start(WAITS[wait], table)
    with table.writer(timeout=60) as writer:
        for n in range(200):
            writer.add({"x": n})
    return waiter


@pytest.mark.parametrize("wait", WAITS)
def test_a_killed_waiter_leaves_a_true_balance(limited, children, wait):
    waiter = add_past_the_limiter(table := limited(), children, wait)
    waiter.terminate()
    waiter.join()
    assert draws_and_adds(table) == (223, 0)


@pytest.mark.parametrize("wait", WAITS)
def test_a_live_waiter_reaches_no_checkpoint_and_no_clear(limited, children, wait, tmp_path):
    waiter = add_past_the_limiter(table := limited(), children, wait)
    table.save(tmp_path / "saved")
    with sr.Table.load(tmp_path / "saved") as loaded:
        assert draws_and_adds(loaded) == (223, 0)
    table.clear()
    children.kill(waiter)
    assert draws_and_adds(table) == draws_and_adds(limited()) == (66, 43)


@pytest.mark.parametrize("wait", WAITS)
def test_a_stopped_waiter_lets_writers_add_one_capacity_at_most(limited, children, wait):
    waiter = add_past_the_limiter(table := limited(), children, wait)
    send_signal(waiter.pid, "SIGSTOP")
    until(lambda: state_of(waiter.pid) == "T")
    draws, adds = draws_and_adds(table)
    assert adds <= 1000 and draws == 223 + adds


def test_a_logger_neither_starves_a_later_learner_nor_outruns_it(limited, children):
    table = limited()

    def log():
        with table.cursor() as cursor:
            while True:
                cursor.take(100_000)

    def write():
        with table.writer() as writer:
            while True:
                writer.add({"x": 0})

    children.start(log), children.start(write)
    until(lambda: table.added > 2000)
    table.sample(1, timeout=0)
    until(lambda: waiting(table, "learners") and not writers_may_add(table._store))
    owed = table.added - 10 - 1
    table.sample(owed + 32, timeout=0)
    table.sample(1, timeout=0)


def test_filtered_draws_together_let_writers_run_one_capacity_ahead(limited, children):
    table = limited(100)
    children.start(lambda: [writer.add({"x": 0}) for writer in [table.writer()] * 10**5])
    until(lambda: waiting(table, "learners"))
    for _ in range(40):
        with pytest.raises((TimeoutError, errors.EmptyError)):
            table.sample(8, where={"x": 1}, timeout=0.05)
    with pytest.raises(errors.EmptyError, match="lets no writer add"):
        table.sample(8, where={"x": 1})
    assert table.added == 10 + 32 + 100
    assert table._ring.counters()["charged"] == 0


def test_a_draw_that_waits_for_rows_is_not_charged_meanwhile(limited, children):
    table = limited()
    table.writer().add_batch({"x": range(10)})
    learner = children.start(lambda: table.sample(100, replace=False))
    until(lambda: waiting(table, "writers"))
    assert table._ring.counters()["charged"] == 0
    with table.writer(timeout=60) as writer:
        for n in range(90):  # the draw will pay for these
            writer.add({"x": n})
    children.join(learner)
    assert table._ring.counters()["charged"] == 100


def test_a_batch_that_was_drawn_before_a_clear_is_not_paid_back_after_it(limited):
    table = limited()
    table.writer().add_batch({"x": range(100)})
    next(batches := table.batches(8, prefetch=3))
    until(lambda: table.stats()["sampled"] == 32)
    table.clear()
    table.writer().add_batch({"x": range(100)})
    table.sample(50)
    batches.close()
    assert table._ring.counters()["charged"] == 50


DRAWS = {
    "sample": lambda table, **options: table.sample(4, **options),
    "sequences": lambda table, **options: table.sample_sequences(4, 2, **options),
    "batches": lambda table, **options: next(table.batches(4, prefetch=0, **options)),
    "mixture": lambda table, **options: sr.Mixture([table], [1]).sample(4, **options),
}


@pytest.mark.parametrize("draw", DRAWS)
def test_a_draw_has_one_deadline(limited, monkeypatch, draw):
    """The clock is the test's own, so that a busy machine changes nothing."""
    table, now, lock = limited(), [0.0], threading.Lock()

    def sleep(seconds):
        with lock:
            now[0] += seconds
            if now[0] > 1.8 and not len(table):
                table.writer().add_batch({"x": [0] * 10})  # which pass min_size, and not the filter

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", sleep)
    monkeypatch.setattr(Event, "sleep", lambda event, ticket, seconds: sleep(seconds))
    with pytest.raises(TimeoutError, match="after 2 s waiting for rows to sample"):
        DRAWS[draw](table, where={"x": 1}, timeout=2)
    assert now[0] == pytest.approx(2)


def write_for_ever(table):
    with table.writer() as writer:
        for n in itertools.count():
            writer.add({"x": n, "odd": n % 2})


def leave_a_prefetching_loop(table):
    drawn = table.stats()["sampled"]
    with table.batches(32, prefetch=2) as batches:
        next(batches)
        until(lambda: table.stats()["sampled"] >= drawn + 96)


@pytest.mark.parametrize(
    "draw", [leave_a_prefetching_loop, lambda table: table.sample(32, where={"odd": True})]
)
def test_rows_that_nobody_can_pay_for_do_not_use_up_the_cap(children, draw):
    fields = {"x": np.int64, "odd": bool}
    with sr.Table(200, fields, max_times_sampled=1, limiter=LIMITER, seed=0) as table:
        children.start(write_for_ever, table)
        for _ in range(12):
            draw(table)
        assert table.added - table._ring.counters()["charged"] > 10 + 32 + 200


@pytest.mark.parametrize("wait", [sr.Table.wait_for, lambda table, n: table.cursor().take(n)])
def test_rows_that_a_wait_let_in_do_not_use_up_the_cap(children, wait):
    with sr.Table(1000, {"x": np.int64, "odd": bool}, limiter=LIMITER) as table:
        children.start(write_for_ever, table)
        wait(table, 1000)
        assert table.sample(64, where={"x": 1100})["x"][0] == 1100


def test_a_shards_refund_does_not_cross_a_clear(limited):
    shard = ShardSource(table := limited())
    table.writer().add_batch({"x": range(40)})
    early = shard.status_and_draw(20, DrawOptions(), None)
    shard.refund(5, early.charge_tag)
    assert table._ring.counters()["charged"] == 15
    shard.clear()
    table.writer().add_batch({"x": range(40)})
    table.sample(30)
    shard.refund(15, early.charge_tag)
    assert table._ring.counters()["charged"] == 30
