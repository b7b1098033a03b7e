"""A subclass of ReplayBuffer may use, for itself, every name that the first release left free."""

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import shmreplay as sr
from shmreplay import offline
from shmreplay.integrations.gymnasium import VectorWriteToBuffer, WriteToBuffer
from tests.helpers.envs import NUMBER, Counter
from tests.helpers.support import need

FIRST_NAMES = {
    *("from_env", "attach", "load", "bytes_needed", "name", "capacity", "nbytes", "extras"),
    *("observation_space", "action_space", "alpha", "frame_stack", "limiter", "stats", "wait_for"),
    *("writer", "vector_writer", "sample", "update_priorities", "sample_sequences", "batches"),
    *("sample_episodes", "cursor", "save", "export", "unlink", "close"),
}
LATER_NAMES = {name for name in dir(sr.ReplayBuffer) if name[0] != "_"} - FIRST_NAMES


class Unusable:
    def __bool__(self):
        raise AssertionError("this attribute is the subclass's own")

    __eq__ = __bool__


#: They are attributes of the class, so that a handle in another process has them too.
Greedy = type(
    "Greedy", (sr.ReplayBuffer,), dict.fromkeys(LATER_NAMES, Unusable()) | {"__module__": __name__}
)


@pytest.fixture
def buffer():
    with Greedy(999, NUMBER, NUMBER, alpha=1, seed=0) as buffer:
        yield buffer


def assert_counts(buffer, rows):
    batch = buffer.sample(99)
    assert len(buffer) == rows and (batch["next_obs"] == batch["obs"] + 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 2])
def test_the_pool(buffer, envs):
    def make_policy(info):
        return lambda obs: 0 * obs

    with sr.RolloutPool(buffer, Counter, make_policy, envs_per_worker=envs, paused=True) as pool:
        pool.run(6)
        assert set(pool.episodes()) == {(0, 3, 3)}
    assert_counts(buffer, 6 * envs)


def test_an_instance_may_assign_the_names(tmp_path):
    class Counting(sr.ReplayBuffer):
        def __init__(self):
            self.added = 0
            super().__init__(9, NUMBER, NUMBER, seed=0)
            for name in LATER_NAMES - {"added"}:
                setattr(self, name, Unusable())

    with Counting() as buffer, WriteToBuffer(Counter(), buffer) as env:
        env.reset(), env.step(np.zeros(1))
        buffer.added += 5
        assert (buffer.added, buffer.stats()["added"]) == (5, 1)
        assert isinstance(buffer.eviction, Unusable) and "1/9 rows" in repr(buffer)
        mixture = sr.Mixture([buffer], [1])
        assert mixture.get(mixture.sample(2)["ids"])["mask"].all()
        buffer.wait_for(1), buffer.save(tmp_path / "saved")
        assert len(buffer.cursor().read()["ids"]) == 1
        del buffer.added
        assert buffer.added == 1


def test_our_own_classes_refuse_an_assignment_that_would_be_ignored():
    with sr.Table(1, {"x": int}) as table, pytest.raises(AttributeError, match="read-only"):
        table.max_times_sampled = 3


def test_the_wrappers(buffer):
    with WriteToBuffer(Counter(), buffer) as env:
        env.reset(), env.step(np.zeros(1))
    with VectorWriteToBuffer(SyncVectorEnv([Counter] * 2), buffer) as envs:
        envs.reset(), envs.step(np.zeros((2, 1)))
    assert_counts(buffer, 3)


@pytest.mark.slow
def test_the_loaders_and_the_torch_helpers(buffer, tmp_path):
    need("pyarrow"), need("torch")
    from shmreplay.integrations.torch import ReplayDataset, tensor_batches

    obs = np.float32([[0], [1]])
    arrays = {"observations": obs, "next_observations": obs + 1, "actions": obs}
    offline.load_arrays(arrays | {"rewards": [1, 1], "terminals": [False, True]}, buffer)
    buffer.export(tmp_path)
    offline.load_parquet(tmp_path, buffer)
    assert_counts(buffer, 4)
    for batches in (tensor_batches(buffer, 8, count=2), ReplayDataset(buffer, 8, count=2)):
        assert [batch["reward"].sum() for batch in batches] == [8, 8]
