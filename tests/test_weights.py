import pickle

import numpy as np
import pytest

import shmreplay as sr

from .support import assert_same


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
