import pickle

import numpy as np
import pytest

import shmreplay as sr
from tests.helpers.support import assert_same, until


def version(number):
    return {"w": np.full((200, 100), number, np.float32), "b": np.full((), number, np.int64)}


def test_publish_and_pull():
    with sr.SharedWeights(version(1)) as weights, pickle.loads(pickle.dumps(weights)) as worker:
        first = worker.pull()
        assert worker.pull() is first
        assert [weights.publish(version(n)) for n in range(2, 12)] == list(range(2, 12))
        assert (worker.version, worker.pulled_version) == (11, 1)
        assert_same(worker.pull(), version(11))
    assert_same(first, version(1))
    assert not first["w"].flags.writeable
    with pytest.raises(sr.errors.ClosedError):
        worker.pull()
    with pytest.raises(FileNotFoundError):
        sr.SharedWeights.attach(weights.name)


@pytest.mark.parametrize("change", [{"w": np.zeros(3)}, {"b": 0.5}, {"other": 1}], ids=str)
def test_a_refused_publish_changes_nothing(change):
    with sr.SharedWeights(version(1)) as weights:
        with pytest.raises(ValueError, match=next(iter(change))):
            weights.publish(version(2) | change)
        assert_same(weights.pull(), version(1))


@pytest.mark.slow
def test_racing_and_dying_publishers_never_show_a_mixed_version(children):
    with sr.SharedWeights(version(0)) as weights:

        def publish(number):
            arrays = version(number), version(-number)
            while True:
                for each in arrays:
                    weights.publish(each)

        children.start(publish, 1)
        for number in range(2, 30):
            victim, goal = children.start(publish, number), weights.version + 200
            while (before := weights.pulled_version) < goal:
                pulled = weights.pull()
                assert (pulled["w"] == pulled["b"]).all() and weights.pulled_version >= before
            children.kill(victim)


@pytest.mark.parametrize("publishers", [1, 2])
def test_flat_out_publishers_do_not_starve_a_slow_reader(children, publishers):
    with sr.SharedWeights(version(0)) as weights:
        views = weights._views

        def overtaken(copy):  # each copy takes as long as 20 publishes
            goal = weights.version + 20
            until(lambda: weights.version >= goal)
            return views(copy)

        for number in range(publishers):
            children.start(
                lambda n: any(weights.publish(version(n)) < 0 for _ in iter(int, 1)), number
            )
        until(lambda: weights.version > 1)
        weights._views = overtaken
        with pytest.raises(sr.errors.WaitTimeoutError):
            while weights.pull(timeout=0):
                pass
        for _ in range(20):
            pulled = weights.pull(timeout=60)
            assert (pulled["w"] == pulled["b"]).all()


def test_a_resumed_run_goes_on_counting():
    with sr.SharedWeights(version(1), version=700) as weights:
        assert_same(weights.pull(), version(1))
        assert (weights.version, weights.pulled_version, weights.publish(version(2))) == (
            700,
            700,
            701,
        )
    with pytest.raises(sr.errors.InputError, match="version"):
        sr.SharedWeights(version(1), version=0)


def test_nested_weights_are_told_to_be_flat():
    with pytest.raises(sr.errors.InputError, match="^layer: weights are one flat dict"):
        sr.SharedWeights({"layer": version(1)})


def test_pulling_from_weights_that_their_owner_has_closed_warns_once():
    with sr.SharedWeights({"w": [1]}) as owner:
        handle = sr.SharedWeights.attach(owner.name)
        handle.pull()
    with handle:
        with pytest.warns(sr.errors.ShmReplayWarning, match="has closed them"):
            handle.pull()
        assert handle.pull()["w"].tolist() == [1]
