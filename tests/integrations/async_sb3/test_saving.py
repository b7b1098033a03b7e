"""Saving and resuming, also to and from the plain SB3 classes."""

import copy
import sys

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr
from tests.helpers.support import assert_same, contents, need, succeed, unpack_fixture

from .common import Counting, Each, Steps, ours, sb3, small
from .test_replay import bit_flipping, filled, hindsight


@pytest.mark.slow
def test_a_run_is_saved_from_a_callback_and_resumed_with_other_workers(tmp_path):
    def make_env():
        return Steps(Counting())

    options = {"alpha": 0.6, "beta": lambda remaining: 1 - remaining / 2}
    model = small(ours.AsyncSAC, make_env, normalize=True, n_steps=2, replay_buffer_kwargs=options)
    saved = {}

    def save(callback):
        if callback.num_timesteps == 40:
            model.save(tmp_path / "model")
            model.save_replay_buffer(tmp_path / "buffer")
            saved["mean"] = model.get_vec_normalize_env().obs_rms.mean.copy()
        if callback.num_timesteps == 50:
            model.load_replay_buffer(tmp_path / "buffer")
            saved["rows"] = contents(model.replay_buffer.shared)

    model.learn(60, Each(save))
    assert model.replay_buffer.size() >= len(saved["rows"]["reward"]) + 10

    resumed = ours.AsyncSAC.load(tmp_path / "model", make_env, workers=2)
    resumed.load_replay_buffer(tmp_path / "buffer")
    assert_same(contents(resumed.replay_buffer.shared), saved["rows"])
    assert_same(resumed.get_vec_normalize_env().obs_rms.mean, saved["mean"])
    assert resumed.get_env() is resumed.get_vec_normalize_env()
    resumed.learn(40, reset_num_timesteps=False)
    assert (resumed.num_timesteps, resumed.workers, resumed.replay_buffer.beta) == (80, 2, 1)
    assert resumed.replay_buffer.shared.stats()["priority_updates"] >= 40 * 8


@pytest.mark.slow
def test_the_plain_class_opens_a_saved_model_without_shmreplay(tmp_path):
    options = {"replay_buffer_kwargs": {"hindsight": hindsight(4), "alpha": 0.6}}
    arguments = ours.AsyncDQN, lambda: bit_flipping(4), "MultiInputPolicy"
    small(*arguments, **options, normalize={"norm_obs": False}).save(tmp_path / "hindsight")
    small(*arguments, n_steps=3).save(tmp_path / "n_steps")
    assert ours.AsyncDQN.load(tmp_path / "n_steps").n_steps == 3
    code = """if True:
        import sys
        sys.modules["shmreplay"] = None
        from stable_baselines3 import DQN
        from stable_baselines3.common.envs import BitFlippingEnv
        for name in ("hindsight", "n_steps"):
            model = DQN.load(name, BitFlippingEnv(4)).learn(40)
            print(type(model.replay_buffer).__name__, model.get_vec_normalize_env())
    """
    output = succeed([sys.executable, "-c", code], cwd=tmp_path).stdout
    assert output.split() == ["DictReplayBuffer", "None"] * 2


def test_a_model_without_an_env_predicts_and_takes_no_shared_memory(tmp_path):
    model = small(ours.AsyncTD3, "Pendulum-v1", normalize={"clip_obs": 3.0}, workers=3)
    model.get_vec_normalize_env().obs_rms.mean[:] = 7
    model.get_vec_normalize_env().training = False
    model.save(tmp_path / "model")
    loaded = ours.AsyncTD3.load(tmp_path / "model")
    obs = np.ones(3, np.float32)
    assert loaded.predict(obs)[0] == model.predict(obs)[0] and loaded.replay_buffer is None
    assert loaded.get_vec_normalize_env().normalize_obs(obs).tolist() == [-3] * 3
    with pytest.raises(sr.errors.InputError, match="pass env= to load, or call set_env"):
        loaded.learn(1)
    with pytest.raises(ValueError, match="spaces do not match"):
        loaded.set_env("CartPole-v1")
    loaded.set_env("Pendulum-v1")
    assert loaded.get_env().reset().tolist() == [[-3] * 3] and not loaded.get_env().training
    assert (loaded.workers, loaded.replay_buffer.size()) == (3, 0)
    assert copy.deepcopy(loaded).predict(obs)[0] == model.predict(obs)[0]


@pytest.mark.parametrize("as_custom_objects", [False, True])
def test_load_honours_changed_options(tmp_path, as_custom_objects):
    options = {"normalize": True, "replay_buffer_kwargs": {"alpha": 0.6}}
    small(ours.AsyncSAC, "Pendulum-v1", **options).save(tmp_path / "model")

    def load(**changes):
        changes = {"custom_objects": changes} if as_custom_objects else changes
        return ours.AsyncSAC.load(tmp_path / "model", "Pendulum-v1", **changes)

    assert load().replay_buffer.shared.alpha == 0.6
    assert load(replay_buffer_kwargs={}).replay_buffer.shared.alpha is None
    assert load(normalize=False).get_vec_normalize_env() is None
    assert load(normalize={"clip_obs": 2}).get_vec_normalize_env().clip_obs == 2
    assert load(n_steps=4).replay_buffer.n_steps == 4
    with pytest.raises(sr.errors.InputError, match="^max_lead"):
        load(workers=4, max_lead=3)


@pytest.mark.parametrize("shared", [False, True], ids=["SB3's buffer", "SharedReplayBuffer"])
def test_a_plain_run_is_taken_over_with_its_steps(tmp_path, shared):
    envs = need("stable_baselines3.common.env_util").make_vec_env(Counting, 2)
    options = {"replay_buffer_class": ours.SharedReplayBuffer} if shared else {"n_steps": 2}
    plain = small(sb3.TD3, envs, buffer_size=24, learning_starts=100, **options).learn(40)
    plain.save(tmp_path / "model")
    plain.save_replay_buffer(tmp_path / "buffer")
    model = ours.AsyncTD3.load(tmp_path / "model", Counting)
    model.load_replay_buffer(tmp_path / "buffer")
    assert (model.n_envs, model.num_timesteps, model.replay_buffer.size()) == (1, 40, 24)
    theirs, buffer = plain.replay_buffer, model.replay_buffer
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts"):
        expected = np.roll(np.array(getattr(theirs, name)), -theirs.pos, 0)
        actual = np.roll(np.array(getattr(buffer, name)), -buffer.pos, 0)
        assert buffer.full and (actual.reshape(expected.shape) == expected).all()


def test_a_loaded_buffer_gets_the_models_alpha(tmp_path):
    model = filled(ours.AsyncSAC, "Pendulum-v1", replay_buffer_kwargs={"alpha": 1})
    rows = contents(model.replay_buffer.shared)
    model.save_replay_buffer(tmp_path / "buffer")
    plain = small(sb3.SAC, "Pendulum-v1")
    plain.load_replay_buffer(tmp_path / "buffer")
    with pytest.raises(sr.errors.InputError, match="has priorities"):
        plain.replay_buffer.sample(1)
    for alpha in (0.5, None, 0.7):
        model = small(ours.AsyncSAC, "Pendulum-v1", replay_buffer_kwargs={"alpha": alpha})
        model.load_replay_buffer(tmp_path / "buffer")
        assert model.replay_buffer.shared.alpha == alpha
        assert_same(contents(model.replay_buffer.shared), rows)
        model.save_replay_buffer(tmp_path / "buffer")


def test_the_buffer_of_another_env_is_refused_and_nothing_is_lost(tmp_path):
    model = filled(ours.AsyncSAC, "Pendulum-v1", replay_buffer_kwargs={"alpha": 1})
    small(sb3.SAC, gym.make("MountainCarContinuous-v0")).save_replay_buffer(tmp_path / "buffer")
    with pytest.raises(sr.errors.InputError, match="for another env"):
        model.load_replay_buffer(tmp_path / "buffer")
    assert model.replay_buffer.size() == 30


@pytest.mark.slow
def test_a_model_and_its_buffer_of_format_1_train_on(tmp_path):
    model = ours.AsyncDQN.load(unpack_fixture("async-model-1", tmp_path / "m.zip"), "CartPole-v1")
    model.load_replay_buffer(unpack_fixture("async-buffer-1", tmp_path / "buffer.pkl"))
    assert (model.num_timesteps, model.n_steps, model.replay_buffer.shared.alpha) == (40, 2, 0.6)
    assert model.replay_buffer.size() >= 40
    assert model.learn(20, reset_num_timesteps=False).num_timesteps == 60
