import copy
import pickle

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shmreplay as sr
from shmreplay._base.tree import tree_take
from shmreplay.integrations.gymnasium import VectorWriteToBuffer, WriteToBuffer
from tests.helpers.support import contents, program, succeed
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


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_an_env_made_from_the_spec_writes_to_the_same_buffer():
    with sr.ReplayBuffer.from_env(gym.make("CartPole-v1"), 99) as buffer:
        options = {"autoreset_mode": AutoresetMode.DISABLED, "timeout": 5}
        with WriteToBuffer(gym.make("CartPole-v1"), buffer, **options) as env:
            check_env(env, skip_render_check=True)
            spec = gym.wrappers.ClipReward(env, 0, 1).spec
        saved = pickle.dumps(spec)
        for each in (spec, pickle.loads(saved)):
            buffer.clear()
            with gym.make(each) as again:
                sr.collect(again, lambda obs: 0, steps=3)
            assert len(buffer) == 3
    # A spec outlasts its buffer.
    for each in (copy.deepcopy(spec), pickle.loads(saved), pickle.loads(pickle.dumps(spec))):
        assert "WriteToBuffer" in each.to_json()


@pytest.mark.parametrize("ending", ["envs.close()", "pass"])
def test_a_vector_wrapper_that_lives_until_the_exit_prints_nothing(ending):
    code = f"""
        import gymnasium as gym
        from shmreplay.integrations.gymnasium import VectorWriteToBuffer
        envs = gym.make_vec("CartPole-v1", 4)
        buffer = sr.ReplayBuffer.from_env(envs, 100)
        envs = VectorWriteToBuffer(envs, buffer)
        envs.reset()
        {ending}
    """
    assert not succeed(program(code)).stderr
