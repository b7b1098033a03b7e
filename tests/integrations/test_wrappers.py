import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shmreplay as sr
from shmreplay._base.tree import tree_take
from shmreplay.integrations.gymnasium import VectorWriteToBuffer, WriteToBuffer
from tests.helpers.support import contents
from tests.replay.test_vector import Witness, cartpole, flat


def stored(buffer):
    held = tuple(contents(buffer).values())[:6]
    return [flat(tree_take(held, i)) for i in range(len(buffer))]


def test_one_env_with_extras_from_its_info():
    log = []
    env = Witness(gym.make("FrozenLake-v1"), log)
    with sr.ReplayBuffer.from_env(env, 500, extras={"prob": float}) as buffer:
        with WriteToBuffer(env, buffer) as wrapped:
            sr.collect(wrapped, lambda obs: 1, steps=100, seed=0)
        assert stored(buffer) == [flat(step) for step in log] and not buffer.stats()["writers"]
        assert contents(buffer)["extras"]["prob"] == pytest.approx([1 / 3] * 100)
        with pytest.raises(ValueError, match="obs: expected shape"):
            WriteToBuffer(cartpole(False), buffer)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_that_reuses_its_arrays(mode):
    log = []
    envs = SyncVectorEnv(
        [lambda: Witness(cartpole(False), log)] * 3, copy=False, autoreset_mode=mode
    )
    with sr.ReplayBuffer.from_env(envs, 900) as buffer:
        envs = VectorWriteToBuffer(envs, buffer)
        for t in range(200):
            if t % 37 == 0:
                envs.reset(seed=t)
            _, _, terminated, truncated, _ = envs.step([0, 1, t % 2])
            if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
                envs.reset(options={"reset_mask": terminated | truncated})
        envs.close()
        assert stored(buffer) == [flat(step) for step in log] and not buffer.stats()["writers"]
