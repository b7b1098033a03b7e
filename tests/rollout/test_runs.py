"""Pausing a pool, and its on-policy runs."""

import os
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import shmreplay as sr
from tests.helpers.envs import Counter, Simulator
from tests.helpers.support import assert_same, send_signal, state_of, until, waiting
from tests.rollout.test_pool import at_random, cartpole


@pytest.fixture
def buffer():
    with sr.ReplayBuffer.from_env(cartpole(), 100_000) as it:
        yield it


def check_streams(batch):
    """Each env's row of a run is its own steps, in order."""
    follows = batch["mask"][:, 1:] & batch["mask"][:, :-1]
    follows &= ~(batch["terminated"] | batch["truncated"])[:, :-1]
    assert_same(batch["obs"][:, 1:][follows], batch["next_obs"][:, :-1][follows])


def test_no_row_is_added_between_a_pause_and_a_resume(buffer):
    with sr.RolloutPool(buffer, cartpole, at_random, workers=2, paused=True) as pool:
        until(lambda: buffer.stats()["writers"] == 2)
        added = 0
        for _ in range(200):
            pool.pause()
            assert buffer.added == added
            pool.resume()
            until(lambda before=added: buffer.added > before)
            pool.pause()
            added = buffer.added
        ends = buffer.newest(buffer.capacity, fields=["terminated"])["terminated"].sum()
        assert added > buffer.capacity or len(pool.episodes()) == ends
    assert buffer.added == added
    for call in (pool.pause, pool.resume, lambda: pool.run(1)):
        with pytest.raises(sr.errors.ClosedError):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 3, *AutoresetMode])
def test_runs_that_fill_the_whole_ring(envs):
    def make_env():
        if isinstance(envs, int):
            return gym.make("CartPole-v1")
        return gym.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": envs})

    def make_policy(worker):
        shape, random = () if envs == 1 else (3,), np.random.default_rng(worker.seed)
        return lambda obs: (
            random.integers(2, size=shape),
            {"version": np.full(shape, weights.version)},
        )

    lanes, options = (
        2 if envs == 1 else 6,
        {"envs_per_worker": envs if isinstance(envs, int) else 1},
    )
    with (
        sr.ReplayBuffer.from_env(cartpole(), lanes * 1000, extras={"version": int}) as buffer,
        sr.SharedWeights({"w": 0}) as weights,
        sr.RolloutPool(buffer, make_env, make_policy, workers=2, **options) as pool,
    ):
        until(lambda: buffer.added > 5 * buffer.capacity)  # which leaves ids reserved and unused
        pool.pause(), pool.episodes()
        for steps in (1000, 1, 1000):
            version, before = weights.publish({"w": 0}), buffer.added
            batch = buffer.get(ids := pool.run(steps))
            assert ids.shape == (lanes, steps) and buffer.added - before == batch["mask"].sum()
            assert (batch["extras"]["version"] == version * batch["mask"]).all()
            ended = batch["terminated"] | batch["truncated"]
            assert_same(ids[:, 1:] < 0, ended[:, :-1] & (envs is AutoresetMode.NEXT_STEP))
            assert len(pool.episodes()) == ended.sum()
            check_streams(batch)


@pytest.mark.parametrize("steps", [3, 5])
def test_a_run_has_the_ids_of_rows_that_a_guessing_writer_kept_back(steps):
    factories = lambda: Simulator(same_step=False), lambda _: np.copy
    with (
        sr.ReplayBuffer.from_env(Counter(), 99) as buffer,
        sr.RolloutPool(buffer, *factories, paused=True) as pool,
    ):
        assert (
            buffer.get(pool.run(steps))["next_obs"][..., 0].tolist()
            == [[1, 2, 3, 0, 1][:steps]] * 2
        )


@pytest.mark.slow
def test_a_worker_that_is_killed_in_a_run_leaves_its_ids_and_a_paused_replacement(buffer, tmp_path):
    def make_policy(worker):
        count = iter(range(10**9))

        def policy(obs):
            if next(count) == 40 and worker.index and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                send_signal(os.getpid(), "SIGKILL")
            return 0

        return policy

    with sr.RolloutPool(buffer, cartpole, make_policy, workers=2, paused=True) as pool:
        ids = pool.run(100)
        assert (ids[0] >= 0).all() and (ids[1] >= 0).tolist() == [True] * 40 + [False] * 60
        until(lambda: buffer.stats()["writers"] == 2)
        assert (pool.restarts, buffer.added) == (1, 140)
        assert (pool.run(50) >= 0).all() and buffer.added == 240


@pytest.mark.slow
def test_a_stopped_worker_times_a_pause_and_a_run_out(buffer):
    with sr.RolloutPool(buffer, cartpole, at_random, workers=2) as pool:
        until(
            lambda: (
                all(s["rows"] for s in buffer.stats()["slots"]) and buffer.stats()["writers"] == 2
            )
        )
        for call, what in ((pool.pause, "pause"), (lambda timeout: pool.run(9, timeout), "finish")):
            send_signal(pid := pool.pids[1], "SIGSTOP")
            until(lambda pid=pid: state_of(pid) == "T")
            with pytest.raises(TimeoutError, match=rf"1\] to {what}"):
                call(timeout=0.2)
            send_signal(pid, "SIGCONT")
            pool.pause()
        before = buffer.added
        check_streams(buffer.get(pool.run(30)))
        assert buffer.added == before + 60


@pytest.mark.slow
@pytest.mark.parametrize("held_by", ["learners", "cursor"])
def test_a_worker_that_waits_in_an_add_counts_as_paused_and_stays_so(held_by):
    limiter = sr.RateLimiter(1, tolerance=5) if held_by == "learners" else None
    with (
        sr.ReplayBuffer.from_env(cartpole(), 50, limiter=limiter) as buffer,
        buffer.cursor(lossless=True) as cursor,
        sr.RolloutPool(buffer, cartpole, at_random) as pool,
    ):
        until(lambda: waiting(buffer, held_by))
        pool.pause()
        added = len(cursor.read()["ids"])
        buffer.sample(30)
        with pytest.raises(TimeoutError):
            cursor.wait(0.3)
        pool.resume()
        until(lambda: buffer.added > added + 9)
        assert buffer.stats()["broken_links"] == 0


@pytest.mark.slow
def test_a_failure_or_a_stop_ends_a_run(buffer):
    with sr.RolloutPool(buffer, cartpole, lambda _: lambda obs: 1 / 0, paused=True) as pool:
        with pytest.raises(ZeroDivisionError):
            pool.run(5)
        assert not buffer.added
    with buffer.cursor(lossless=True), sr.RolloutPool(buffer, cartpole, at_random) as pool:
        until(lambda: waiting(buffer, "cursor"))

        def stop():
            until(lambda: pool._commander)
            pool.stop()

        (thread := threading.Thread(target=stop)).start()
        with pytest.raises(sr.errors.ClosedError):
            pool.run(5)
        thread.join()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "its 102 rows exceed the capacity"),
        ({"limiter": sr.RateLimiter(1)}, "samples_per_insert"),
        ({"eviction": "reservoir"}, "no order"),
    ],
    ids=["capacity", "limiter", "reservoir"],
)
def test_refused_runs(options, message):
    with (
        sr.ReplayBuffer.from_env(cartpole(), 100, **options) as buffer,
        sr.RolloutPool(buffer, cartpole, at_random, envs_per_worker=2, paused=True) as pool,
    ):
        with pytest.raises(sr.errors.InputError, match=message):
            pool.run(51)
        assert not buffer.added


@pytest.mark.slow
def test_a_run_warns_if_its_frames_leave_no_room_for_its_rows():
    with (
        sr.ReplayBuffer.from_env(cartpole(), 100, frame_stack=1) as buffer,
        sr.RolloutPool(buffer, cartpole, at_random, paused=True) as pool,
        pytest.warns(sr.errors.ShmReplayWarning, match="gone already"),
    ):
        pool.run(100)


@pytest.mark.slow
def test_a_run_that_times_out_before_the_workers_have_started_leaves_them_paused(buffer):
    with sr.RolloutPool(buffer, cartpole, at_random) as pool:
        with pytest.raises(TimeoutError, match="to start"):
            pool.run(5, timeout=0)
        until(lambda: buffer.stats()["writers"])
        assert pool.run(5).size == buffer.added


@pytest.mark.slow
def test_a_wait_that_times_out_says_that_the_pool_is_paused():
    limiter = sr.RateLimiter(min_size=10**6)

    def messages():
        for wait, rows in ((buffer.wait_for, 10**6), (buffer.sample, 1)):
            with pytest.raises(TimeoutError) as caught:
                wait(rows, timeout=0)
            yield "pool is paused" in str(caught.value)

    with sr.ReplayBuffer.from_env(cartpole(), 10**6, limiter=limiter) as buffer:
        with sr.RolloutPool(buffer, cartpole, at_random, paused=True) as pool:
            assert all(messages())
            pool.resume()
            assert not any(messages())
            pool.pause()
        assert not any(messages())


@pytest.mark.slow
def test_a_policy_for_one_env_is_told_that_it_has_several(buffer):
    pool = sr.RolloutPool(buffer, cartpole, lambda _: lambda obs: 0, envs_per_worker=2, paused=True)
    with pool, pytest.raises(sr.errors.InputError, match="a batch of 2 actions, got 0"):
        pool.run(1)
