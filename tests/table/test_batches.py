import threading

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._base.prefetching import split
from tests.helpers import rows
from tests.helpers.support import assert_frequencies, until, waiting


def samplers():
    return sum(thread.name.startswith("shmreplay-sampler") for thread in threading.enumerate())


def test_requests_are_split_evenly():
    assert split(64, 3) == [(0, 22), (22, 43), (43, 64)]
    assert split(2, 5) == [(0, 1), (1, 2)]


@pytest.mark.parametrize(("size", "parallelism", "running"), [(64, 1, 1), (64, 3, 3), (2, 5, 2)])
def test_exactly_n_samplers_run_until_the_loop_is_left(make, size, parallelism, running):
    batches = rows.fill(make(), 64).batches(
        size, sample_parallelism=parallelism, n_step=2, gamma=0.5
    )
    for _ in range(2):
        for batch in batches:
            assert len(rows.check(batch, 2, 0.5)) == size and samplers() == running
            break
        assert samplers() == 0
    next(batches)
    del batches
    assert samplers() == 0


@pytest.mark.parametrize("prefetch", [0, 3])
def test_prefetch_runs_ahead_by_exactly_that_many(make, prefetch):
    buffer = rows.fill(make(), 64)
    with buffer.batches(10, prefetch=prefetch) as batches:
        next(batches)
        until(lambda: buffer.stats()["sampled"] >= 10 * (1 + prefetch))
    assert buffer.stats()["sampled"] == 10 * (1 + prefetch)
    assert list(batches) == []


@pytest.mark.slow
def test_replacement_and_weights_hold_for_the_whole_batch(make):
    for batch in rows.fill(make(), 64).batches(64, sample_parallelism=4, replace=False, count=50):
        assert sorted(batch["ids"]) == list(range(64))
    buffer = rows.fill(make(alpha=1), 64)
    buffer.update_priorities(np.arange(64), np.arange(64) + 1)
    batches = list(
        buffer.batches(8, sample_parallelism=4, length=3, burn_in=1, beta=lambda: 1, count=1000)
    )
    for batch in batches:
        rows.check_sequences(batch, 1)
        np.testing.assert_allclose(
            batch["weights"], (batch["ids"].min() + 1) / (batch["ids"] + 1), 1e-6
        )
    assert_frequencies(np.concatenate([batch["ids"] for batch in batches]), range(64), range(1, 65))


def test_errors_reach_the_caller(make):
    with pytest.raises(ValueError, match="sample_parallelism"):
        make().batches(4, sample_parallelism=0)
    with pytest.raises(sr.errors.EmptyError):
        next(make().batches(4, sample_parallelism=2))
    with pytest.raises(TimeoutError):
        next(make(limiter=sr.RateLimiter()).batches(4, timeout=0))
    buffer = rows.fill(make(), 9)
    with pytest.raises(sr.errors.ClosedError):
        for _ in buffer.batches(4, sample_parallelism=2):
            buffer.close()
    assert samplers() == 0


def test_leaving_stops_a_waiting_sampler_and_pays_the_limiter_back(make):
    buffer = rows.fill(make(limiter=sr.RateLimiter(1, tolerance=0)), 20)
    for _ in buffer.batches(10, prefetch=5):
        until(lambda: waiting(buffer, "writers"))
        break
    assert samplers() == 0
    buffer.sample(10, timeout=0)


def test_a_thread_that_starts_as_another_takes_the_last_batch_does_not_wait(make):
    batches = rows.fill(make(), 64).batches(8, count=1)
    start = batches._start

    def start_too_late(pid):
        batches._start = start
        assert len(next(batches)["ids"]) == 8  # as another thread would
        return start(pid)

    batches._start = start_too_late
    assert next(batches, None) is None
    assert samplers() == 0
