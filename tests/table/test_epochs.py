import collections
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shmreplay as sr
from tests.helpers import boards, rows
from tests.helpers.support import assert_frequencies


def codes_in(batches):
    return [code for batch in batches for code in boards.check(batch).tolist()]


@pytest.mark.parametrize("parallelism", [1, 3])
def test_each_row_comes_once_an_epoch_and_the_limiter_is_left_out(table, parallelism):
    table = boards.fill(table(1000, alpha=1, limiter=sr.RateLimiter(1, min_size=1000)), 150)
    table.update_priorities([3], [0])
    batches = list(table.batches(64, epochs=3, sample_parallelism=parallelism, prefetch=2))
    assert [len(batch["ids"]) for batch in batches] == [64, 64, 22] * 3
    orders = {tuple(codes_in(batches[at : at + 3])) for at in (0, 3, 6)}
    assert [sorted(order) for order in orders] == [list(range(150))] * 3
    assert all((batch["weights"] == 1).all() for batch in batches)
    assert len(list(table.batches(64, epochs=3, count=4))) == 4


@pytest.mark.slow
def test_every_order_is_equally_likely(make):
    codes = rows.fill_unevenly(buffer := make(), 1)[-4:]
    orders = [
        tuple(b["action"]) for b in buffer.batches(4, epochs=1200, newest=4, fields=["action"])
    ]
    numbers = {order: n for n, order in enumerate(itertools.permutations(codes))}
    assert_frequencies([numbers[order] for order in orders], range(24), np.ones(24))


def test_an_epoch_has_the_rows_that_are_held_as_it_begins(table):
    table = boards.fill(table(100), 20)
    batches = table.batches(10, epochs=2, prefetch=5)
    first = [next(batches), next(batches)]
    boards.fill(table, 5)
    assert sorted(codes_in(first)) == list(range(20)) and sorted(codes_in(batches)) == list(
        range(25)
    )


def test_rows_that_go_meanwhile_are_left_out_and_only_the_last_batch_is_short(table):
    table = boards.fill(table(100), 100)
    batches = table.batches(8, epochs=1, prefetch=0)
    first = codes_in([next(batches)])
    boards.fill(table, 50)
    rest = list(batches)
    assert sorted(codes_in(rest)) == sorted(set(range(50, 100)) - set(first))
    assert {len(batch["ids"]) for batch in rest[:-1]} == {8}


def test_a_loop_that_is_left_and_taken_up_loses_no_row(table):
    batches, seen = (
        boards.fill(table(100), 100).batches(7, epochs=2, prefetch=4, sample_parallelism=2),
        [],
    )
    while taken := list(itertools.islice(batches, 2)):
        seen += codes_in(taken)
    assert collections.Counter(seen) == dict.fromkeys(range(100), 2)


def test_a_row_that_no_longer_passes_is_left_out(table):
    table = boards.fill(table(rewritable=["score"]), 40)
    batches = table.batches(5, epochs=1, prefetch=0, where={"score.ready": True})
    next(batches)
    table.update(range(40), {"score": {"value": np.zeros(40), "ready": np.zeros(40)}})
    assert list(batches) == []


def test_refusals(table):
    with pytest.raises(sr.errors.EmptyError, match="no rows are held"):
        next(table().batches(4, epochs=1))
    for options in ({"epochs": 0}, {"epochs": 1, "beta": 1}):
        with pytest.raises(sr.errors.InputError, match="epochs"):
            table(alpha=1).batches(4, **options)


@pytest.mark.slow
def test_two_threads_share_the_epochs(table):
    batches = boards.fill(table(), 20).batches(3, epochs=200)
    with ThreadPoolExecutor(2) as threads:
        parts = threads.map(codes_in, [iter(batches.__next__, None)] * 2)
        assert collections.Counter(itertools.chain(*parts)) == dict.fromkeys(range(20), 200)
