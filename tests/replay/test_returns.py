"""Vector rewards, the ids of a return's steps, and returns of only some fields."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay.errors import InputError
from tests.helpers import rows
from tests.helpers.support import assert_same, contents, need, until

SCALES = np.float32([[1, -2, 0.5], [0, 3, 1]])


def vectors(batch):
    return batch | {"reward": batch["reward"][:, None, None] * SCALES}


def test_step_ids_name_the_steps_of_each_return(make):
    buffer = make(500, frame_stack=4)
    rows.fill_interleaved(buffer.vector_writer(rows.Envs(3)), range(3), 0, 100)
    for n_step, gamma in ((1, None), (4, 0.5)):
        batch = buffer.sample(500, n_step=n_step, gamma=gamma, step_ids=True)
        steps, spans = buffer.get(batch["step_ids"]), rows.check(batch, n_step, gamma)
        assert_same(steps["mask"], np.arange(n_step) < spans[:, None])
        assert_same(steps["action"], (batch["action"][:, None] + np.arange(n_step)) * steps["mask"])
        assert (batch["step_ids"][~steps["mask"]] == -1).all()
    assert buffer.sample(500, n_step=4, gamma=0.5, step_ids=True, out=batch) is batch


@pytest.mark.parametrize("fields", [["reward"], ["next_obs"], []])
def test_returns_of_some_fields(make, fields):
    whole, some = (
        rows.fill(make(), 99).sample(50, n_step=3, gamma=0.5, fields=f) for f in (None, fields)
    )
    assert_same(some, {key: whole[key] for key in (*fields, "ids", "discount")})


@pytest.mark.parametrize("rewritable", [[], ["reward"]])
def test_vector_rewards_are_summed_by_element(make, tmp_path, rewritable):
    buffer = make(reward_shape=(2, 3), rewritable=rewritable, frame_stack=4)
    buffer.writer().add_transitions(**vectors(rows.stream(1, 0, 99)))
    buffer.save(tmp_path / "file")
    for each in (buffer, sr.ReplayBuffer.load(tmp_path / "file")):
        batch = each.sample(200, n_step=3, gamma=0.5)
        scalars = batch | {"reward": batch["reward"][:, 0, 0]}
        rows.check(scalars, 3, 0.5)
        assert_same(vectors(scalars)["reward"] + 0, batch["reward"] + 0)
    with pytest.raises(InputError, match=r"reward: expected shape \(3, 2, 3\)"):
        buffer.writer().add_transitions(**rows.stream(1, 0, 3))


@pytest.mark.parametrize("episodes", [False, True])
def test_vector_rewards_in_recordings(tmp_path, episodes):
    need("pyarrow")
    batch = vectors(rows.stream(1, 0, 33))
    with sr.Recorder(
        tmp_path, rows.OBS, rows.ACTION, reward_shape=(2, 3), episodes=episodes
    ) as recorder:
        recorder.add_transitions(**batch)
    with sr.offline.load_parquet(tmp_path) as loaded:
        assert_same(contents(loaded), batch)
        (episode,) = loaded.sample_episodes(1)
        assert_same(episode.total_reward, episode.rewards.sum(0, dtype=float))
        assert "return=" in repr(episode)
    arrays = {
        "observations": batch["obs"],
        "actions": batch["action"],
        "rewards": batch["reward"],
        "terminals": np.ones(33),
    }
    assert_same(contents(sr.offline.load_arrays(arrays))["reward"], batch["reward"])


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 2, "vector"])
def test_vector_rewards_through_the_pool(envs):
    def two_objectives(env):
        return np.multiply.outer(env, [1, -2])

    def make_env():
        if envs == "vector":
            return gym.wrappers.vector.TransformReward(
                gym.make_vec("CartPole-v1", 2), two_objectives
            )
        return gym.wrappers.TransformReward(
            gym.make("CartPole-v1", disable_env_checker=True), two_objectives
        )

    def make_policy(info):
        return lambda obs: np.zeros(obs.shape[:-1], int)[()]

    with sr.ReplayBuffer.from_env(make_env(), 999, reward_shape=2) as buffer:
        with sr.RolloutPool(
            buffer, make_env, make_policy, envs_per_worker=2 if envs == 2 else 1
        ) as pool:
            report = until(pool.episodes)[0]
        assert report.total_reward.tolist() == [report.length, -2 * report.length]
        assert (contents(buffer)["reward"] == [1, -2]).all()


def test_hindsight_with_vector_rewards_and_some_fields(make):
    space = spaces.Dict(achieved_goal=spaces.Discrete(9), desired_goal=spaces.Discrete(9))
    buffer = make(9, space, spaces.Discrete(2), reward_shape=(2,))
    obs = {"achieved_goal": 0, "desired_goal": 8}
    buffer.writer().add_transition(obs, 1, [0, 0], obs | {"achieved_goal": 3}, False, True)
    hindsight = sr.Hindsight(lambda a, b, _: np.stack([a, b + 1], 1), probability=1)
    batch = buffer.sample(1, hindsight=hindsight, fields=["reward", "obs.desired_goal"])
    assert_same(batch, {"obs": {"desired_goal": [3]}, "reward": np.float32([[3, 4]]), "ids": [0]})


@pytest.mark.parametrize("shape", [(0,), (5000,), "3", None], ids=str)
def test_bad_reward_shapes(make, shape):
    with pytest.raises(InputError, match="reward_shape"):
        make(reward_shape=shape)
