"""What workers do with the model's network, its noise and its statistics."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from tests.helpers.support import contents, need

from .common import Counting, Each, Steps, noise, ours, small, torch

pytestmark = pytest.mark.slow


def by_env(model):
    """Each env's actions, in order."""
    rows = contents(model.replay_buffer.shared)
    numbers = rows["obs"][:, 2]
    return [rows["action"][numbers == number].ravel() for number in np.unique(numbers)]


@torch.no_grad()
def answer_always(layer, values):
    layer.weight.zero_()
    layer.bias.copy_(torch.tensor(values))


def test_the_first_steps_are_random_and_later_ones_follow_the_newest_network():
    options = {"workers": 2, "envs_per_worker": 2, "max_lead": 8, "gradient_steps": 0}
    model = small(ours.AsyncTD3, Counting, learning_starts=60, **options)
    answer_always(model.actor.mu[-2], [0.0])

    def change(callback):
        if callback.num_timesteps == 150:
            answer_always(model.actor.mu[-2], [100.0])

    rows = contents(model.learn(250, Each(change)).replay_buffer.shared)
    actions = rows["action"].ravel()
    random = actions[(actions != 0) & (actions != 1)]
    assert 60 <= len(random) == len(set(random)) < 60 + 4
    assert 150 - 64 <= (actions == 0).sum() <= 150 - 60 + 2 * 8
    np.testing.assert_allclose(rows["next_obs"][:, 1], 5 + 5 * actions, atol=1e-5)


def test_dqn_explores_from_the_first_step_and_then_as_its_rate_says():
    options = {"exploration_fraction": 0.5, "exploration_final_eps": 0, "gradient_steps": 0}
    model = small(ours.AsyncDQN, lambda: Counting(True), learning_starts=0, max_lead=100, **options)
    answer_always(model.q_net.q_net[-1], [0.0, 0.0, 1.0, 0.0])
    (actions,) = by_env(model.learn(1000))
    assert (actions[:100] != 2).sum() > 40 and (actions[650:] == 2).all()


class Drift(noise.ActionNoise):
    """It grows by `rate` at each step of an episode, from a start of its own choosing."""

    def __init__(self):
        self.rate, self.steps, self.random = 0.01, 0, np.random.default_rng(0)

    def reset(self):
        self.steps, self.start = 0, self.random.uniform(0, 0.1)

    def __call__(self):
        self.steps += 1
        return np.array([self.start + self.steps * self.rate], np.float32)


def test_each_env_has_its_own_action_noise_which_follows_changes():
    options = {"envs_per_worker": 3, "learning_starts": 0, "gradient_steps": 0, "max_lead": 3}
    model = small(ours.AsyncTD3, Counting, action_noise=Drift(), **options)
    model.action_noise.reset()
    answer_always(model.actor.mu[-2], [0.0])

    def change(callback):
        if callback.num_timesteps == 3 * 12:
            model.action_noise.rate = 0.1

    episodes = np.array([each[:20].reshape(4, 5) for each in by_env(model.learn(70, Each(change)))])
    np.testing.assert_allclose(np.diff(episodes[:, :2]), 0.01, atol=1e-5)
    np.testing.assert_allclose(np.diff(episodes[:, 3]), 0.1, atol=1e-5)
    assert (episodes[:, 2, 4] > 0.5).all()  # the change came in mid-episode, and reset nothing
    assert len(set(episodes[:, :, 0].ravel())) == 12 and (episodes[:, :2, 0] < 0.111).all()


class Constant(gym.ObservationWrapper):
    observation_space = Box(0, 1, (1,))

    def observation(self, obs):
        return np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("envs", "options", "runs"),
    [
        (1, {"train_freq": 7, "sde_sample_freq": 3}, [3, 3, 1] * 2),
        (2, {"train_freq": (2, "episode")}, [10] * 2),
    ],
)
def test_gsde_noise_is_redrawn_by_a_workers_own_steps(envs, options, runs):
    options |= {"use_sde": True, "use_sde_at_warmup": True, "learning_starts": 1000}
    model = small(ours.AsyncSAC, lambda: Constant(Counting()), envs_per_worker=envs, **options)
    actions = contents(model.learn(50).replay_buffer.shared)["action"][: envs * sum(runs)]
    for each in actions.reshape(-1, envs).T:
        assert (np.flatnonzero(np.diff(each)) + 1).tolist() == np.cumsum(runs)[:-1].tolist()
    assert len(set(actions.ravel())) == envs * len(runs)


def test_normalization_has_the_statistics_of_vec_normalize_and_workers_act_on_them():
    vec_env = need("stable_baselines3.common.vec_env")
    options = {"max_lead": 1, "learning_starts": 0, "gradient_steps": 0}
    keywords = {"gamma": 0.9, "clip_obs": 5.0}
    model = small(ours.AsyncTD3, lambda: Steps(Counting()), normalize=keywords, **options)
    normalizer, expected, rewards = model.get_vec_normalize_env(), [], []

    def act_as_the_next_step_should(callback):
        rewards.append(callback.locals["rewards"].item())
        last = model.replay_buffer.shared.newest(1)
        obs = last["next_obs"] * (last["reward"] < 5)
        action = model.predict(normalizer.normalize_obs(obs))[0]
        expected.append(model.policy.scale_action(action).item())

    rows = contents(model.learn(50, Each(act_as_the_next_step_should)).replay_buffer.shared)
    np.testing.assert_allclose(rows["action"][1:50, 0], expected[:49], atol=1e-5)
    assert rows["reward"][:5].tolist() == [1, 2, 3, 4, 5]  # stored raw

    plain = vec_env.VecNormalize(vec_env.DummyVecEnv([lambda: Steps(Counting())]), **keywords)
    plain.reset()
    plain_rewards = [plain.step(5 + 5 * action[None])[1].item() for action in rows["action"][:50]]
    np.testing.assert_allclose(rewards, plain_rewards, rtol=1e-5)
    for name in ("mean", "var", "count"):
        pair = (getattr(each.obs_rms, name) for each in (normalizer, plain))
        np.testing.assert_allclose(*pair, rtol=1e-4)


class Camera(gym.ObservationWrapper):
    """A channel-last image that shows the step, beside a vector."""

    observation_space = Dict(image=Box(0, 255, (36, 40, 3), np.uint8), state=Box(0, 10, (2,)))

    def observation(self, obs):
        image = np.zeros((36, 40, 3), np.uint8)
        image[0, 1, 2] = obs[0]
        return {"image": image, "state": obs[:2].astype(np.float32)}


def test_dict_observations_work_with_images_normalization_and_n_steps():
    options = {"normalize": {"norm_obs_keys": ["state"], "norm_reward": False}, "gamma": 0.5}
    model = small(
        ours.AsyncSAC,
        lambda: Camera(Counting()),
        "MultiInputPolicy",
        envs_per_worker=2,
        buffer_size=500,
        n_steps=3,
        **options,
    ).learn(30)
    batch = model.replay_buffer.sample(200)
    t, later = (obs["image"][:, 2, 0, 1] for obs in (batch.observations, batch.next_observations))
    assert (t == batch.observations["state"][:, 0]).all() and (later - t).max() == 3
    expected = sum(0.5**k * (t + k + 1) * (t + k < later) for k in range(3))
    assert (batch.rewards[:, 0] == expected).all()
    assert model.get_vec_normalize_env().obs_rms["state"].count == pytest.approx(31, abs=0.01)


def pong():
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=1)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)


def test_atari_frames_are_stored_once():
    need("ale_py")
    options = {"replay_buffer_kwargs": {"frame_stack": 4}, "buffer_size": 1000}
    model = small(ours.AsyncDQN, pong, "CnnPolicy", **options).learn(40)
    assert model._n_updates == 5 and model.replay_buffer.shared.nbytes < 1000 * 1.2 * 84 * 84
    batch = model.replay_buffer.sample(8)
    assert (batch.observations[:, 1:] == batch.next_observations[:, :3]).all()


@pytest.mark.parametrize(("name", "env"), [("TQC", "Pendulum-v1"), ("QRDQN", "CartPole-v1")])
def test_algorithms_of_sb3_contrib_work(name, env, tmp_path):
    plain = getattr(need("sb3_contrib"), name)
    kind = ours.make_async(plain)
    model = small(kind, env, train_freq=4, n_steps=2).learn(60)
    assert isinstance(model, plain) and model._n_updates == 10
    model.save(tmp_path / "model")
    obs = model.get_env().reset()
    for loaded in (kind.load(tmp_path / "model"), plain.load(tmp_path / "model")):
        assert loaded.predict(obs, deterministic=True)[0] == model.predict(obs, None, None, True)[0]
