"""A report's `last_id` leads to its episode's steps."""

import gymnasium as gym
import pytest

import shmreplay as sr
from tests.helpers.support import need, until


def single():
    return gym.make("CartPole-v1")


def vector(mode):
    return lambda: gym.vector.SyncVectorEnv([single] * 3, autoreset_mode=mode)


class Undeclared:
    """A vector env that does not say how it resets, so the writer keeps its first ends back."""

    def __init__(self):
        envs = gym.vector.SyncVectorEnv([single] * 3)
        self.num_envs, self.reset, self.step, self.close = 3, envs.reset, envs.step, envs.close
        self.single_observation_space = envs.single_observation_space
        self.single_action_space = envs.single_action_space


def agents():
    return need("mpe2.simple_spread_v4").parallel_env(max_cycles=5)


def make_policy(worker):
    def act(obs):
        if isinstance(obs, dict):
            return dict.fromkeys(obs, 1)
        return [0] * worker.num_envs if worker.num_envs > 1 else 0

    return act


CASES = {
    "one env": (single, {}),
    "side by side": (single, {"envs_per_worker": 2, "info_keys": ["other"]}),
    "next step": (vector("NextStep"), {}),
    "same step": (vector("SameStep"), {}),
    "undeclared": (Undeclared, {}),
    "agents": (agents, {}),
}


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case != "one env")) for case in CASES]
)
def test_it_is_the_last_step_of_the_episode(case):
    make_env, options = CASES[case]
    with (
        sr.ReplayBuffer.from_env(make_env(), 1000) as buffer,
        sr.RolloutPool(buffer, make_env, make_policy, paused=True, **options) as pool,
    ):
        pool.run(60)
        reports, episodes = pool.episodes(), buffer.list_episodes()
        assert len(reports) == episodes["ended"].sum() > 4
        for report in reports:
            ids = buffer.episode_ids(report.last_id)
            assert (ids[-1], len(ids)) == (report.last_id, report.length)
            assert buffer.get(ids)["reward"].sum() == pytest.approx(report.total_reward)


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 2])
def test_it_is_minus_one_for_a_step_that_was_not_kept(envs):
    options = {"eviction": "lowest", "rank": "reward"}  # every reward is 1, so the first rows stay
    with (
        sr.ReplayBuffer.from_env(single(), 60, **options) as buffer,
        sr.RolloutPool(buffer, single, make_policy, envs_per_worker=envs) as pool,
    ):
        reports = []
        until(lambda: reports.extend(pool.episodes()) or len(reports) > 20)
        assert buffer.get(reports[0].last_id)["terminated"] and reports[-1].last_id == -1
