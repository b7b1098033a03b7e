"""Whole rows and true trajectories while processes and threads race (guarantees 1 and 6)."""

import importlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shmreplay import errors
from tests.helpers import rows
from tests.helpers.support import FORK, contents

pytestmark = pytest.mark.filterwarnings("ignore:frame_stack=4 saves nothing")


def write(buffer, number, stop, vector=False):
    if vector:
        with buffer.vector_writer(rows.Envs(3)) as writer:
            for t in itertools.takewhile(lambda _: not stop.value, itertools.count(0, 50)):
                rows.fill_interleaved(writer, range(10 * number, 10 * number + 3), t, t + 50)
        return
    batch = rows.stream(number, 0, 20 * int(rows.LENGTHS.sum()))
    steps = list(rows.one_by_one(batch))
    with buffer.writer() as writer:
        while not stop.value:
            writer.add_transitions(**batch)
            for step in steps:
                writer.add_transition(*step)


def learn(buffer, rounds):
    buffer.wait_for(8, timeout=60)
    random, start = np.random.default_rng(0), buffer.stats()["added"]
    done = 0
    while done < rounds or buffer.stats()["added"] < start + 20 * buffer.capacity:
        done += 1
        try:
            rows.check_everything(buffer, 256)
            if "weights" in (batch := buffer.sample(16)):
                buffer.update_priorities(batch["ids"], random.random(16) + 0.1)
            (episode,) = buffer.sample_episodes(1, timeout=0)
            if not rows.starts_interleaved_stream(episode.actions[0]):
                rows.check_episode(episode)
        except errors.EmptyError:  # so small a ring need not hold a whole episode or stack
            pass
    assert buffer.stats()["sampled"] > 256 * rounds


def race(children, buffer, context, writers=4, learners=2, rounds=300, vector=False):
    stop = context.RawValue("b")
    for number in range(1, writers + 1):
        children.start(write, buffer, number, stop, vector and number % 2, context=context)
    children.join(
        *(children.start(learn, buffer, rounds, context=context) for _ in range(learners))
    )
    stop.value = 1
    children.join()
    rows.check(contents(buffer))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("library", ["multiprocessing", "multiprocess"])
def test_no_torn_row_on_a_ring_of_64(make, children, library, method):
    buffer = make(64)
    race(children, buffer, importlib.import_module(library).get_context(method))
    assert len(buffer) == len(contents(buffer)["action"]) == 64


@pytest.mark.slow
@pytest.mark.parametrize("capacity", [64, 4099])
def test_priorities_n_step_frames_and_vector_writers_together(make, children, capacity):
    race(children, make(capacity, alpha=0.6, frame_stack=4), FORK, vector=True)


@pytest.mark.slow
def test_128_writers_and_8_learners(make, children):
    buffer, start, each = make(30_000, alpha=0.6), FORK.Barrier(129), 2000

    def write_some(number):
        with buffer.writer() as writer:
            start.wait(90)
            start.wait(90)
            for step in rows.one_by_one(rows.stream(number, 0, each)):
                writer.add_transition(*step)

    def learn_throughout():
        buffer.wait_for(100)
        while buffer.stats()["added"] < 128 * each:
            rows.check_everything(buffer, 256)

    for number in range(128):
        children.start(write_some, number)
    start.wait(90)
    assert buffer.stats()["writers"] == 128
    for _ in range(8):
        children.start(learn_throughout)
    start.wait(90)
    children.join()
    assert len(np.unique(contents(buffer)["action"])) == len(buffer) == 30_000


def test_threads_share_one_handle_and_may_close_it_under_each_other(make):
    buffer, never = make(4096, alpha=1), FORK.RawValue("b")
    with ThreadPoolExecutor(8) as pool:
        endless = [pool.submit(write, buffer, number, never) for number in (1, 2)]
        buffer.wait_for(100)
        endless += [
            pool.submit(lambda: [rows.check(buffer.sample(9000)) for _ in itertools.count()])
            for _ in range(2)
        ]
        try:
            for learner in [pool.submit(learn, buffer, 20) for _ in range(3)]:
                learner.result()
        finally:
            buffer.close()
    assert [type(job.exception()) for job in endless] == [errors.ClosedError] * 4
