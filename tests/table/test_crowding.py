"""Writers that collide put off what they share. Nobody may be able to tell from the results."""

import contextlib
import itertools

import numpy as np
import pytest

import shmreplay as sr
from tests.helpers.support import assert_frequencies, contents, crowded_writer

CODES = {"code": np.int64}


def succeeds(call):
    try:
        call()
    except TimeoutError:
        return False
    return True


@pytest.mark.parametrize("ratio", [0.5, 1, 4])
def test_the_limiter_decides_by_the_true_count(ratio, tmp_path):
    limiter, random = sr.RateLimiter(ratio, min_size=20, tolerance=400), np.random.default_rng(0)
    added = sampled = 0
    with sr.Table(100_000, CODES, limiter=limiter) as table, contextlib.ExitStack() as closing:
        writers = [closing.enter_context(crowded_writer(table, timeout=0)) for _ in range(3)]
        for turn in range(12_000):
            balance = (added - 20) * ratio - sampled
            if turn == 7000:
                table.clear()
                added = sampled = 0
            elif random.random() < (0.999 if turn // 1500 % 2 else 0.8):
                writer = writers[random.integers(3)]
                writer._crowded = 100
                assert succeeds(lambda w=writer: w.add({"code": 0})) == (balance <= 400)
                added += balance <= 400
            else:
                is_due = added >= 20 and balance >= -400
                assert succeeds(lambda: table.sample(32, timeout=0)) == is_due
                sampled += 32 * is_due
        table.save(tmp_path / "saved")
    with sr.Table.load(tmp_path / "saved") as loaded:
        assert loaded._ring.counters()["inserted"] == added


@pytest.mark.parametrize("newest", [None, 700])
@pytest.mark.parametrize("readonly", [False, True])
def test_draws_follow_priorities_whose_sums_were_put_off(readonly, newest):
    priorities = np.random.default_rng(0).integers(0, 4, 5300).astype(float)
    with sr.Table(5000, CODES, alpha=1, seed=0) as table:
        writers = [table.writer(), table.writer()]
        writers[0].add_batch({"code": range(4900)}, priority=priorities[:4900])
        table.sample(1)
        for code in range(4900, 5300):
            writers[code % 2].add({"code": code}, priority=priorities[code])
        codes = np.arange(5300 - (newest or 5000), 5300)
        with sr.Table.attach(table.name, readonly=readonly, seed=0) as handle:
            drawn = handle.sample(200_000, newest=newest)["code"]
            assert_frequencies(drawn, codes, priorities[codes])
            assert handle._ring.masses()[0] == priorities[300:].sum()


def test_a_heap_that_is_taken_in_runs_holds_the_newest_rows_and_counts_them():
    random, blocks = np.random.default_rng(0), 2**16
    fields = {"code": np.int64, "codes": sr.Ragged(np.int64)}
    with sr.Table(2**17, fields, heap_bytes=128 * blocks) as table:
        writers = [table.writer(), table.writer()]
        lengths = random.choice([0, 5, 40, 250, 900], 40_000, p=[0.1, 0.4, 0.3, 0.15, 0.05])
        for code, length in enumerate(lengths):
            writers[code % 2]._crowded = 100
            writers[code % 2].add({"code": code, "codes": np.full(length, code)})
        with sr.Table.attach(table.name, readonly=True) as onlooker:
            size = len(onlooker)
        held, stats = contents(table), table.stats()
        assert size == len(table) == len(held["code"]) == 40_000 - stats["heap_evicted"]
        assert (held["codes"].values == np.repeat(held["code"], lengths[held["code"]])).all()
        with_blocks = np.sort(held["code"][lengths[held["code"]] > 0])
        gone = np.setdiff1d(np.flatnonzero(lengths), with_blocks)
        assert gone.max() - with_blocks.min() < 2 * 256, "an old row has outlasted newer ones"
        assert (-(-lengths[with_blocks] // 16)).sum() > 0.95 * blocks


@pytest.fixture
def full_heap():
    """Each of its rows has one block, and a negative code."""
    fields = {"code": np.int64, "codes": sr.Ragged(np.int64)}
    with sr.Table(2**18, fields, heap_bytes=128 * 2**16, seed=0) as table:
        with table.writer() as writer:
            add_blocks(writer, iter(range(-(2**16), 0)), 2**16)
        yield table


def add_blocks(writer, codes, count):
    rows = {"code": np.fromiter(codes, np.int64, count), "codes": np.zeros((count, 16), np.int64)}
    writer.add_batch(rows)


def test_the_runs_of_many_writers_cost_no_new_row(full_heap):
    writers, codes = [crowded_writer(full_heap) for _ in range(128)], itertools.count()
    for turn in range(10_000):
        add_blocks(writers[turn % 128], codes, 1)
    assert (contents(full_heap)["code"] >= 0).sum() == 10_000


def test_slow_writers_stop_taking_runs_that_they_cannot_use_up(full_heap):
    slow, fast = [crowded_writer(full_heap) for _ in range(32)], full_heap.writer()
    codes = itertools.count()
    for _ in range(20):
        for writer in slow:
            add_blocks(writer, codes, 1)
        add_blocks(fast, codes, 10_000)
    end = next(codes)
    assert np.array_equal(np.sort(contents(full_heap)["code"]), np.arange(end - 2**16, end))


def test_a_window_keeps_its_size_when_a_run_is_evicted_before_older_rows(full_heap):
    fast, slow, codes = full_heap.writer(), crowded_writer(full_heap), itertools.count()
    for writer, count in ((slow, 1), (fast, 15_000), (slow, 255), (fast, 50_000)):
        add_blocks(writer, codes, count)
    full_heap.sample(1, newest=60_000)
    add_blocks(fast, codes, 1000)
    drawn = full_heap.sample(2_000_000, newest=60_000, fields=["code"])["code"]
    assert np.array_equal(np.unique(drawn), np.sort(contents(full_heap)["code"])[-60_000:])
