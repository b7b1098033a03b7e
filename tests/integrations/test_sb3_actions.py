"""SB3 keeps actions scaled to [-1, 1]. Other writers of its buffer are told if they do not."""

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr
from shmreplay.errors import ShmReplayWarning
from shmreplay.integrations.gymnasium import VectorWriteToBuffer, WriteToBuffer
from tests.helpers.support import need

need("stable_baselines3")
from shmreplay.integrations.sb3 import SharedReplayBuffer  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")


def pendulum():
    return gym.make("Pendulum-v1")


@pytest.fixture
def buffer():
    buffer = SharedReplayBuffer(99, pendulum().observation_space, pendulum().action_space, "cpu")
    with buffer.shared:
        yield buffer


def test_the_wrappers_say_so_at_once(buffer):
    with pytest.warns(ShmReplayWarning, match="stored unchanged.*RescaleAction"):
        WriteToBuffer(pendulum(), buffer.shared)
    with pytest.warns(ShmReplayWarning, match="stored unchanged.*RescaleAction"):
        VectorWriteToBuffer(gym.make_vec("Pendulum-v1", 2), buffer.shared)


def test_the_remedy_stores_what_sb3_means(buffer):
    with WriteToBuffer(gym.wrappers.RescaleAction(pendulum(), -1, 1), buffer.shared) as env:
        env.reset(seed=0)
        env.step(np.float32([0.75]))
        assert env.unwrapped.last_u == 1.5 and buffer.sample(1).actions.item() == 0.75


@pytest.mark.parametrize("action", [0.75, -1.5])
def test_a_sample_says_so_for_any_writer(buffer, action):
    envs = gym.make_vec("Pendulum-v1", 1)
    obs, _ = envs.reset(seed=0)
    next_obs, reward, *rest = envs.step(np.float32([[1.5]]))
    with buffer.shared.vector_writer(envs) as writer:
        writer.add_step(obs, [[action]], reward, next_obs, *rest)
    if action != 0.75:
        with pytest.warns(ShmReplayWarning, match="size 1.5.*scale_action"):
            buffer.sample(1)
    assert buffer.sample(1).actions.item() == action


@pytest.mark.slow
def test_a_pool_says_so_before_its_first_step(buffer, capfd):
    def make_policy(info):
        return lambda obs: np.float32([0.5])

    with sr.RolloutPool(buffer.shared, pendulum, make_policy, paused=True) as pool:
        pool.run(1)
    assert "RescaleAction" in capfd.readouterr().err
