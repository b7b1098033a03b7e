"""Reservoirs, and `max_times_sampled`."""

import collections
import threading

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr
from shmreplay.errors import EmptyError, InputError
from tests.helpers import boards, rows
from tests.helpers.support import FORK, assert_frequencies, need


def held(table):
    return next(table.batches(table.capacity, epochs=1))


@pytest.mark.slow
@pytest.mark.parametrize("offered", [2, 20])
def test_every_row_offered_since_a_clear_is_equally_likely_to_be_held(make, offered):
    buffer, kept = make(8, eviction="reservoir"), []
    for _ in range(3000 if offered == 2 else 400):
        buffer.clear()
        codes = rows.fill_unevenly(buffer, offered)
        rows.check(batch := held(buffer))
        kept += batch["action"].tolist()
        assert len(buffer) == len(set(batch["action"])) == 8
    assert_frequencies(kept, codes, np.ones(len(codes)))
    assert_frequencies(buffer.sample(5000)["action"], batch["action"], np.ones(8))


def test_a_reservoir_stays_fair_through_a_checkpoint(table, tmp_path):
    boards.fill(table(500, eviction="reservoir"), 10_000).save(tmp_path / "saved")
    with sr.Table.load(tmp_path / "saved", max_writers=3, seed=1) as loaded:
        codes = boards.check(held(boards.fill(loaded, 10_000)))
        assert (len(codes), loaded.added, loaded.eviction) == (500, 20_000, "reservoir")
        assert_frequencies(codes // 2000, range(10), np.ones(10))
    with pytest.raises(InputError, match="capacity is refused"):
        sr.Table.load(tmp_path / "saved", capacity=1000)


def test_a_reservoirs_ids_name_their_rows_and_are_never_reused(table):
    table = table(50, eviction="reservoir", alpha=1, rewritable=["score"])
    ids = table.writer().add_batch(boards.batch(range(2000)))
    kept, found = ids[ids >= 0], table.get(ids)
    assert 100 < len(set(kept)) == len(kept) < 400 and (ids[:50] >= 0).all()
    assert found["code"][found["mask"]].tolist() == np.flatnonzero(found["mask"]).tolist()
    assert table.update_priorities(kept, 2.0) == found["mask"].sum() == 50
    assert (table.update(ids, {"score": found["score"]}) == found["mask"]).all()
    assert table.stats()["evicted"] == 1950


def test_writers_in_several_processes_share_a_reservoir(table, children):
    def write(number, count):
        with table.writer() as writer:
            for start in range(0, count, 100):
                writer.add_batch(boards.batch(number * 10**6 + start + np.arange(100)))

    table = table(2000, eviction="reservoir")
    children.start(write, 0, 200_000), children.start(write, 1, 20_000), children.join()
    codes = boards.check(held(table))
    assert (len(codes), len(table), table.added) == (2000, 2000, 220_000)
    assert_frequencies(codes // 20_000, [*range(10), 50], np.ones(11))


def test_a_reservoir_keeps_no_reset_row_and_records_every_step(tmp_path):
    need("pyarrow")
    envs = gym.make_vec("CartPole-v1", 4, vectorization_mode="sync")
    with sr.ReplayBuffer.from_env(envs, 300, eviction="reservoir", seed=0) as buffer:
        with buffer.vector_writer(envs, record=tmp_path / "all") as writer:
            obs, steps = envs.reset(seed=0)[0], 0
            for _ in range(500):
                next_obs, *rest = envs.step(actions := np.zeros(4, int))
                writer.add_step(obs, actions, rest[0], next_obs, *rest[1:])
                obs, steps = next_obs, steps + int(rest[0].sum())
        assert buffer.added == steps and (held(buffer)["reward"] == 1).all()
        assert buffer.export(tmp_path / "held") == 300
        for folder, count in (("all", steps), ("held", 300)):
            with sr.offline.load_parquet(tmp_path / folder) as loaded:
                assert len(loaded) == count and not loaded.stats()["broken_links"]


@pytest.mark.parametrize("options", [{}, {"alpha": 1}, {"frame_stack": 4}], ids=str)
def test_each_row_is_drawn_exactly_so_often_and_then_goes(make, options):
    buffer = make(5000, max_times_sampled=3, **options)
    priority = {"priority": lambda code: 10.0 ** (code % 9)} if "alpha" in options else {}
    codes, counts = rows.fill_unevenly(buffer, 100, **priority), collections.Counter()
    for size in [7] * 100 + [1000, 100]:
        rows.check(batch := buffer.sample(size))
        counts.update(batch["action"].tolist())
        assert len(buffer) == 600 - list(counts.values()).count(3)
    assert counts == dict.fromkeys(codes, 3) and not buffer.get(batch["ids"])["mask"].any()
    with pytest.raises(EmptyError):
        buffer.sample(1)
    assert len(rows.fill(buffer, 6000, 3)) > 4000 and buffer.stats()["sampled"] == 1800


def test_the_rows_that_are_left_are_drawn_fairly(make):
    buffer, draws = make(3000, max_times_sampled=2), []
    for _ in range(60):
        buffer.clear()
        codes = rows.fill_unevenly(buffer, 20)
        gone = buffer.sample(2 * np.count_nonzero(codes % 13 < 5), where={"reward": (0, 5)})
        draws += buffer.sample(30, replace=False)["action"].tolist()
    assert_frequencies(draws, codes, ~np.isin(codes, gone["action"]))


def test_a_batch_that_cannot_be_filled_spends_nothing(table):
    table = boards.fill(table(max_times_sampled=2), 5)
    for options in ({"batch_size": 11}, {"batch_size": 3, "where": {"code": 1}}):
        with pytest.raises(EmptyError, match="draws left"):
            table.sample(**options)
    assert table.get(0)["mask"] and len(table.cursor().read()["ids"]) == 5  # these are no draws
    assert sorted(table.sample(10)["code"]) == sorted([*range(5)] * 2)


def test_learners_in_several_processes_share_the_draws(table, children):
    def learn():
        results.put(np.concatenate([boards.check(table.sample(50)) for _ in range(400)]))

    table, results = table(20_000, max_times_sampled=3, limiter=sr.RateLimiter()), FORK.Queue()
    for _ in range(3):
        children.start(learn)
    boards.fill(table, 20_000)
    draws = np.concatenate([results.get(timeout=90) for _ in range(3)])
    assert (np.bincount(draws) == 3).all() and len(table) == 0


def test_a_table_that_gives_each_row_once_is_a_queue_under_a_limiter(table):
    table = table(256, max_times_sampled=1, limiter=sr.RateLimiter(1, tolerance=0))

    def write():
        with table.writer(timeout=90) as writer:
            for code in range(960):
                writer.add(boards.row(code))

    (thread := threading.Thread(target=write)).start()
    codes = [table.sample(32, timeout=90)["code"] for _ in range(30)]
    thread.join()
    assert sorted(np.concatenate(codes)) == list(range(960))


def test_counts_of_draws_survive_a_checkpoint(table, tmp_path):
    table = boards.fill(table(max_times_sampled=3), 100)
    table.sample(2, where={"code": 99}), table.sample(3, where={"code": 98})
    table.save(tmp_path / "saved")
    for options, left in (
        ({}, 1),
        ({"capacity": 9}, 1),
        ({"max_times_sampled": 5}, 3),
        ({"max_times_sampled": 2}, 0),
    ):
        with sr.Table.load(tmp_path / "saved", **options) as loaded:
            assert len(loaded) == options.get("capacity", 63) - (not left)
            for _ in range(left):
                loaded.sample(1, where={"code": (98, None)})
            with pytest.raises(EmptyError):
                loaded.sample(1, where={"code": (98, None)})


def test_a_cursor_counts_removed_rows_as_missed(table):
    table = boards.fill(table(max_times_sampled=1), 20)
    cursor, drawn = table.cursor(), table.sample(6)["code"]
    assert (set(cursor.read()["code"]), cursor.missed) == (set(range(20)) - set(drawn), 6)


def test_refusals(table):
    for options in (
        {"eviction": "random"},
        {"max_times_sampled": 0},
        {"max_times_sampled": 1, "limiter": sr.RateLimiter(2)},
    ):
        with pytest.raises(InputError, match="eviction|max_times_sampled"):
            table(**options)
    with (
        sr.Table.attach(table(max_times_sampled=1).name, readonly=True) as watcher,
        pytest.raises(InputError, match="read-only"),
    ):
        watcher.sample(1)
