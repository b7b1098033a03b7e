import gymnasium as gym
import numpy as np
import pyarrow.parquet as pq
import pytest
import ray
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.ppo import PPOConfig

import shmreplay as sr
from tests.helpers.support import assert_same, contents


@pytest.fixture(scope="module", autouse=True)
def started():
    ray.init(num_cpus=6, include_dashboard=False, object_store_memory=300 << 20)
    yield
    ray.shutdown()


def test_rllib_clones_behaviour_from_our_files(tmp_path):
    env = gym.make("CartPole-v1")
    with sr.Recorder(
        tmp_path, env.observation_space, env.action_space, compress_columns=["obs"]
    ) as recorder:
        for episode in sr.collect(env, lambda obs: int(obs[3] > 0), steps=2000, seed=0):
            recorder.add_episode(episode)
    config = BCConfig().environment(
        observation_space=env.observation_space, action_space=env.action_space
    )
    config = config.training(train_batch_size_per_learner=256)
    algorithm = config.offline_data(
        input_=[str(tmp_path)], dataset_num_iters_per_learner=3
    ).build_algo()
    learnt = algorithm.train()["learners"]["default_policy"]
    algorithm.stop()
    assert np.isfinite(learnt["policy_loss"]) and learnt["num_module_steps_trained"] >= 256


def record(directory, **options):
    config = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0, batch_mode="complete_episodes")
    )
    algorithm = config.offline_data(
        output=str(directory), output_write_episodes=False, output_max_rows_per_file=50, **options
    ).build_algo()
    algorithm.env_runner.sample(num_timesteps=200)
    algorithm.stop()


def test_we_load_what_rllib_recorded(make, tmp_path):
    env = gym.make("CartPole-v1")
    buffer = make(1000, env.observation_space, env.action_space)
    record(tmp_path / "plain", output_compress_columns=[])
    held = contents(sr.offline.load_parquet(tmp_path / "plain", buffer))
    rewards = [
        r
        for path in sorted(tmp_path.rglob("*.parquet"))
        for r in pq.read_table(path)["rewards"].to_pylist()
    ]
    assert_same(held["reward"], np.float32(rewards))
    # The cart moves by its velocity times CartPole's time step.
    np.testing.assert_allclose(held["next_obs"][:, 0], held["obs"][:, :2] @ [1, 0.02], atol=1e-6)
    assert len(rewards) >= 50 and buffer.sample_sequences(50, 5)["mask"].all(1).any()

    record(tmp_path / "pickled")
    with pytest.raises(sr.errors.InputError, match=r"output_compress_columns=\[\]"):
        sr.offline.load_parquet(tmp_path / "pickled", buffer)
