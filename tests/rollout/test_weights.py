import itertools
import pickle

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._base.tree import tree_map
from tests.helpers.support import assert_same, need, until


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
@pytest.mark.parametrize("into", [None, version(0)], ids=["new arrays", "into"])
def test_racing_and_dying_publishers_never_show_a_mixed_version(children, into):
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
                pulled = weights.pull(into=into)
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


def nested(number):
    layer = {"kernel": np.full((3, 2), number, np.float32), "bias": np.full(2, number, np.float16)}
    return {"params": {"Dense_0": layer, "Dropout_0": {}, 7: np.full((), number)}, "a.b": [number]}


def arrays_of(tree):
    return tree_map(np.array, tree)


def test_nested_weights_keep_their_nesting():
    with sr.SharedWeights(nested(1)) as weights, sr.SharedWeights.attach(weights.name) as worker:
        weights.publish(nested(2))
        assert_same(worker.pull(), arrays_of(nested(2)))
        with pytest.raises(sr.errors.InputError, match="weights.params.Dense_0.bias: missing"):
            weights.publish(nested(3) | {"params": {"Dense_0": {"kernel": np.zeros((3, 2))}}})
        assert weights.version == 2


@pytest.mark.parametrize(
    ("arrays", "format"), [({"w": [1.0]}, 1), ({"layer": {"w": [1.0]}}, 3), ({0: [1.0]}, 3)]
)
def test_weights_are_written_in_the_oldest_format_that_holds_them(arrays, format):
    with sr.SharedWeights(arrays) as weights:
        assert weights._segment.header.version == format


@pytest.mark.parametrize("value", ["text", None, b"bytes", object(), [[1], [1, 2]], {None: 1}])
def test_what_is_no_array_is_refused_by_name(value):
    with pytest.raises(sr.errors.InputError, match=r"^layer\.note"):
        sr.SharedWeights({"layer": {"w": [1.0], "note": value}})


def test_a_pull_into_arrays_always_copies():
    mine = arrays_of(nested(0))
    mine["params"]["Dense_0"]["kernel"] = np.zeros((2, 6), np.float32)[:, ::2].T
    with sr.SharedWeights(nested(1)) as weights:
        earlier = weights.pull()
        weights.publish(nested(2))
        for _ in range(2):
            mine["a.b"][:] = -1
            assert weights.pull(into=mine) is mine
            assert tree_map(np.ndarray.tolist, mine) == tree_map(
                np.ndarray.tolist, arrays_of(nested(2))
            )
        assert weights.pulled_version == 2
        mine["a.b"][:] = -1
        assert_same(weights.pull(), arrays_of(nested(2)))
    assert_same(earlier, arrays_of(nested(1)))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (np.zeros(3, np.float64), "expected float32, got float64"),
        (np.zeros((1, 3), np.float32), r"expected shape \(3,\)"),
        (np.broadcast_to(np.float32(0), 3), "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (3,), (0,)), "share memory"),
        ([0.0, 0.0, 0.0], "expected a NumPy array or a CPU tensor"),
    ],
)
def test_a_pull_into_other_arrays_writes_nothing(last, message):
    first = np.zeros(2)
    with sr.SharedWeights({"first": np.ones(2), "last": np.ones(3, np.float32)}) as weights:
        with pytest.raises(sr.errors.InputError, match=f"^into.last: .*{message}"):
            weights.pull(into={"first": first, "last": last})
        with pytest.raises(sr.errors.InputError, match="into.last: missing"):
            weights.pull(into={"first": first})
        assert not first.any() and weights.pulled_version == 0


def test_waiting_for_a_version(children):
    with sr.SharedWeights(version(1)) as weights, sr.SharedWeights.attach(weights.name) as worker:
        assert worker.wait_for(0) == worker.wait_for(1, timeout=0) == 1
        with pytest.raises(sr.errors.WaitTimeoutError, match="version 3 .* the newest is 1"):
            worker.wait_for(3, timeout=0.01)
        children.start(lambda: [weights.publish(version(n)) for n in (2, 3)])
        assert worker.wait_for(3, timeout=60) == 3
        weights.close()
        assert worker.wait_for(2) == 3
        with pytest.raises(sr.errors.ClosedError, match="owner"):
            worker.wait_for(4)


@pytest.mark.slow
def test_a_worker_that_waits_for_weights_counts_as_paused():
    gym = need("gymnasium")

    def one_step_for_each_version(worker):
        steps = itertools.count(1)
        return lambda obs: weights.wait_for(next(steps)) % 2

    with (
        sr.SharedWeights({"w": 0}) as weights,
        sr.ReplayBuffer.from_env(gym.make("CartPole-v1"), 100) as buffer,
        sr.RolloutPool(buffer, lambda: gym.make("CartPole-v1"), one_step_for_each_version) as pool,
    ):
        weights.publish({"w": 1})
        buffer.wait_for(2, timeout=60)
        pool.pause(timeout=60)
        weights.publish({"w": 2})
        with pytest.raises(sr.errors.WaitTimeoutError):
            buffer.wait_for(3, timeout=0.2)
        pool.resume()
        buffer.wait_for(3, timeout=60)


def test_pulling_from_weights_that_their_owner_has_closed_warns_once():
    with sr.SharedWeights({"w": [1]}) as owner:
        handle = sr.SharedWeights.attach(owner.name)
        handle.pull()
    with handle:
        with pytest.warns(sr.errors.ShmReplayWarning, match="has closed them"):
            handle.pull()
        assert handle.pull()["w"].tolist() == [1]
