"""Rewritable units."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shmreplay as sr
from shmreplay.errors import InputError
from tests.helpers import boards, rows
from tests.helpers.support import assert_same, contents, until


def score(*values):
    return {"score": {"value": values, "ready": np.ones(np.shape(values), bool)}}


def test_an_update_changes_its_units_and_nothing_else(table):
    made = boards.fill(table(8, rewritable=["score", "board"]), 11)
    landed = made.update([[4, 2, 9], [-1, 11, 4]], score([40, 0, 90], [0, 0, 41]))
    assert landed.tolist() == [[True, False, True], [False, False, True]]
    assert made.update(3, {"board": np.zeros((3, 3))}) and made.update([], score()).shape == (0,)
    expected = boards.batch(range(3, 11))
    expected["score"]["value"][[1, 6]], expected["score"]["ready"][6], expected["board"][0] = (
        (41, 90),
        1,
        0,
    )
    assert_same(contents(made), expected)
    assert_same(contents(boards.fill(made, 8)), boards.batch(range(11, 19)))


def test_an_add_may_leave_a_unit_out(table, make):
    made = boards.fill(table(2, rewritable=["score.value", "score.ready"]), 3)
    with made.writer() as writer:
        writer.add({key: value for key, value in boards.row(4).items() if key != "score"})
        writer.add_batch(boards.batch([6]) | {"score": {"ready": [1]}})
    assert_same(
        contents(made)["score"], {"value": np.float32([0, 0]), "ready": np.array([False, True])}
    )
    with pytest.raises(InputError, match=r"score\.value: missing"):
        table(rewritable=["score"]).writer().add(boards.row(4) | {"score": {"ready": 1}})
    buffer = rows.fill(make(extras={"latent": np.float32}, rewritable=["extras.latent"]), 3)
    buffer.update([1], {"extras": {"latent": [7]}})
    assert contents(buffer)["extras"]["latent"].tolist() == [0, 7, 0]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"code": [1, 2]} | score(1, 2), "^code: not rewritable"),
        (
            {"score": {"value": [1, 2]}},
            r"^score\.ready: missing; an update replaces all of 'score'",
        ),
        (score(1, 2) | {"board": np.zeros((2, 9))}, "^board: expected shape"),
        (score(1, 2, 3), r"^score\.value: expected shape"),
        ({"score.value": [1, 2]}, "unknown key"),
        ({"score": {}}, "values: "),
        ({}, "values: "),
    ],
)
def test_a_refused_update_changes_nothing(table, values, message):
    made = boards.fill(table(rewritable=["score", "board"]), 3)
    with pytest.raises(InputError, match=message):
        made.update([0, 1], values)
    with pytest.raises(InputError, match="read-only"):
        made.attach(made.name, readonly=True).update([0], score(1))
    boards.check(contents(made))


def test_what_cannot_be_rewritable(table, make):
    for paths, message in (
        (["score", "score.value"], "overlaps"),
        (["x"], "no field"),
        ("score", "a list"),
    ):
        with pytest.raises(InputError, match=f"rewritable: .*{message}"):
            table(rewritable=paths)
    for path in ("obs", "next_obs", "terminated"):
        with pytest.raises(InputError, match="form an episode"):
            make(rewritable=[path])


def test_rewritten_rewards_are_in_returns_episodes_and_sequences(make):
    buffer = rows.fill(make(alpha=1, frame_stack=4, rewritable=["reward", "action"]), 7)
    rows.check_everything(buffer)
    ids = buffer.newest(7)["ids"]
    assert buffer.update(ids, {"reward": 2 ** np.arange(7)}).all()
    batch = buffer.sample(99, n_step=3, gamma=1)
    assert dict(zip(batch["ids"], batch["reward"], strict=True)) == dict(
        zip(ids, [7, 14, 28, 56, 112, 96, 64], strict=True)
    )
    assert buffer.sample_episodes(1)[0].total_reward == 127
    assert set(buffer.sample_sequences(9, 7, burn_in=6)["reward"].sum(1)) == {127}


@pytest.mark.slow
def test_racing_and_dying_updaters_writers_and_threads(children):
    fields = {"code": np.int64, "unit": {"a": np.dtype((np.int64, 3000)), "b": np.int64}}
    with sr.Table(16, fields, rewritable=["unit"]) as made, ThreadPoolExecutor(2) as threads:

        def unit(codes, version):
            marks = np.asarray(codes) * 1000 + version % 1000
            return {"unit": {"a": np.repeat(marks[:, None], 3000, 1), "b": marks}}

        def write():
            with made.writer() as writer:
                for code in itertools.count():
                    writer.add_batch({"code": [code], **unit([code], 0)})

        def update(versions):
            for version in versions:
                held = made.newest(16, fields=["code"])
                made.update(held["ids"], unit(held["code"], version))

        writer, updated = children.start(write), 0
        until(lambda: len(made) == 16)
        for _ in range(20):
            victim = children.start(update, itertools.count(1))
            jobs = [threads.submit(update, range(1, 20)) for _ in range(2)]
            for _ in range(100):
                batch = made.sample(16)
                a, b = batch["unit"].values()
                assert (a == b[:, None]).all() and (b // 1000 == batch["code"]).all()
                updated += np.count_nonzero(b % 1000)
            children.kill(victim)
            assert [job.result() for job in jobs] == [None] * 2
        children.kill(writer)
        held = made.newest(16)
        assert updated and made.update(held["ids"], unit(held["code"], 1)).all()
