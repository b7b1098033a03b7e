"""Infos, in reports and as extras."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import shmreplay as sr
from shmreplay.integrations.gymnasium import VectorWriteToBuffer
from tests.helpers.support import assert_same, contents

EXTRAS = {"progress": np.float32, "cost": {"fuel": np.int32}, "hint": str}
OPTIONS = {"extras": EXTRAS, "heap_bytes": 1 << 16}


class Climb(gym.Env):
    """Takes 3 to 5 steps. Like FrozenLake's, its reset has an int where its steps have floats."""

    observation_space = action_space = gym.spaces.Discrete(9)

    def __init__(self, reuses=True):
        self.reuses = reuses  # one dict for all its infos

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cost = vars(self).get("cost", {}) if self.reuses else {}
        self.height, self.top = 0, int(self.np_random.integers(3, 6))
        self.cost.update(fuel=0)
        return 0, {"progress": 0, "level": 1}

    def step(self, action):
        self.height += 1
        self.cost.update(fuel=self.height)
        info = {
            "progress": self.height / 8,
            "cost": self.cost,
            "hint": "up" * self.height,
        }
        ended = self.height == self.top
        return self.height, 10.0, ended, False, info | ({"top": self.top} if ended else {})


def check(rows):
    height, extras = rows["next_obs"], rows["extras"]
    assert_same(extras["progress"], np.float32(height / 8))
    assert (extras["cost"]["fuel"] == height).all() and len(height) > 50
    assert extras["hint"].tolist() == ["up" * n for n in height]


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("as_list", [False, True])
def test_the_vector_wrapper_takes_extras_from_the_steps_infos(kind, mode, as_list):
    envs = kind([lambda: Climb(kind is gym.vector.SyncVectorEnv)] * 3, autoreset_mode=mode)
    envs = gym.wrappers.vector.DictInfoToList(envs) if as_list else envs
    with sr.ReplayBuffer.from_env(envs, 500, **OPTIONS) as buffer:
        with VectorWriteToBuffer(envs, buffer) as wrapped:
            wrapped.reset(seed=0)
            for _ in range(40):
                wrapped.step([0] * 3)
        check(contents(buffer))
        assert envs.closed and not buffer.stats()["writers"]


@pytest.mark.parametrize("rewritable", [[], ["extras"]])
def test_an_extra_that_some_steps_lack_is_refused_or_zeros(rewritable):
    envs = gym.vector.SyncVectorEnv([Climb] * 3)
    with sr.ReplayBuffer.from_env(envs, 99, extras={"top": int}, rewritable=rewritable) as buffer:
        (envs := VectorWriteToBuffer(envs, buffer)).reset(seed=0)
        if not rewritable:
            with pytest.raises(sr.errors.InputError, match="extras.top: missing"):
                envs.step([0] * 3)
            return
        for _ in range(20):
            envs.step([0] * 3)
        rows = contents(buffer)
        assert_same(rows["extras"]["top"], rows["next_obs"] * rows["terminated"])


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 3, *AutoresetMode])
def test_a_pool_reports_last_infos_and_stores_those_that_are_extras(envs):
    def make_env():
        if isinstance(envs, int):
            return gym.wrappers.NormalizeReward(gym.wrappers.RecordEpisodeStatistics(Climb()))
        makers = [lambda: gym.wrappers.RecordEpisodeStatistics(Climb())] * 3
        halved = gym.vector.SyncVectorEnv(makers, autoreset_mode=envs)
        return gym.wrappers.vector.TransformReward(halved, lambda reward: reward / 2)

    options = {"info_keys": [*EXTRAS, "top", "episode", "level"], "paused": True}
    options["envs_per_worker"] = envs if isinstance(envs, int) else 1
    with (
        sr.ReplayBuffer.from_env(
            Climb(), 500, **OPTIONS | {"extras": EXTRAS | {"own": int}}
        ) as buffer,
        sr.RolloutPool(
            buffer, make_env, lambda _: lambda obs: (obs, {"own": obs}), **options
        ) as pool,
    ):
        pool.run(80)
        rows, reports = contents(buffer), pool.episodes()
    check(rows)
    assert (rows["extras"]["own"] == rows["obs"]).all() and len(reports) == rows["terminated"].sum()
    for report in pickle.loads(pickle.dumps(reports)):
        _, total_reward, length = report
        assert report.info.keys() == {*EXTRAS, "top", "episode"} and report.agent is None
        assert (report.info["top"], report.info["cost"]) == (length, {"fuel": length})
        assert report.info["episode"]["r"] == 10 * length != total_reward


@pytest.mark.slow
def test_statistics_from_a_wrapper_of_the_whole_vector_env_and_a_bare_action():
    def make_env():
        return gym.wrappers.vector.RecordEpisodeStatistics(gym.vector.SyncVectorEnv([Climb] * 3))

    options = {"info_keys": [*EXTRAS, "episode"], "paused": True}
    with (
        sr.ReplayBuffer.from_env(Climb(), 500, **OPTIONS) as buffer,
        sr.RolloutPool(buffer, make_env, lambda _: np.copy, **options) as pool,
    ):
        pool.run(40)
        check(contents(buffer))
        assert {r.info["episode"]["l"] - r.length for r in pool.episodes()} == {0}


def test_an_extra_has_one_source():
    with sr.ReplayBuffer.from_env(Climb(), 9, extras={"progress": float}) as buffer:
        factories = Climb, lambda _: lambda obs: (0, {"progress": 1})
        with pytest.raises(sr.errors.InputError, match="info_keys: expected a list of keys"):
            sr.RolloutPool(buffer, *factories, info_keys="progress")
        with (
            sr.RolloutPool(buffer, *factories, info_keys=["progress"]) as pool,
            pytest.raises(sr.errors.InputError, match="the policy must not"),
        ):
            pool.run(1)
