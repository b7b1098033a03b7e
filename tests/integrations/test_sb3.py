import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay._base.tree import tree_leaves
from tests.helpers.support import assert_same, contents, need

sb3, torch = need("stable_baselines3"), need("torch")
torch.set_num_threads(1)

from stable_baselines3.common import buffers  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.evaluation import evaluate_policy  # noqa: E402
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize  # noqa: E402

from shmreplay.integrations.sb3 import SharedReplayBuffer  # noqa: E402


def as_dict(env):
    space = spaces.Dict(state=env.observation_space, side=spaces.Discrete(2))
    return gym.wrappers.TransformObservation(
        env, lambda obs: {"state": obs, "side": int(obs[0] > 0)}, space
    )


def distinct_rows(samples):
    """Sorted by observation, and each leaf's dtype and shape."""
    leaves = [leaf.numpy() for leaf in tree_leaves(tuple(samples)) if leaf is not None]
    table = np.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], 1)
    return np.unique(table, axis=0), [(leaf.dtype, leaf.shape) for leaf in leaves]


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    ("env_id", "wrapper", "theirs", "options"),
    [
        ("CartPole-v1", None, buffers.ReplayBuffer, {}),
        ("CartPole-v1", None, buffers.ReplayBuffer, {"handle_timeout_termination": False}),
        ("CartPole-v1", as_dict, buffers.DictReplayBuffer, {}),
        ("CartPole-v1", None, buffers.NStepReplayBuffer, {"n_steps": 3, "gamma": 0.9}),
        ("Pendulum-v1", None, buffers.NStepReplayBuffer, {"n_steps": 2, "gamma": 0.5}),
    ],
)
def test_the_same_inputs_give_the_same_samples(env_id, wrapper, theirs, options, normalized):
    envs = make_vec_env(env_id, 3, 0, wrapper_class=wrapper, env_kwargs={"max_episode_steps": 15})
    envs = (
        VecNormalize(envs, clip_reward=0.3, norm_obs_keys=wrapper and ["state"])
        if normalized
        else envs
    )
    algorithm = sb3.DQN if env_id == "CartPole-v1" else sb3.TD3
    model = algorithm(
        "MultiInputPolicy" if wrapper else "MlpPolicy",
        envs,
        buffer_size=100,
        learning_starts=999,
        seed=0,
        replay_buffer_class=SharedReplayBuffer,
        replay_buffer_kwargs=options,
    )
    ours, add = model.replay_buffer, model.replay_buffer.add
    theirs = theirs(100, envs.observation_space, envs.action_space, n_envs=3, **options)
    ours.add = lambda *step: (add(*step), theirs.add(*step))
    model.learn(240)
    actual, expected = (each.sample(4000, model._vec_normalize_env) for each in (ours, theirs))
    assert type(actual) is type(expected) and (ours.size(), ours.pos) == (theirs.size(), theirs.pos)
    assert distinct_rows(actual)[1] == distinct_rows(expected)[1]
    np.testing.assert_allclose(distinct_rows(actual)[0], distinct_rows(expected)[0], rtol=1e-5)
    ours.shared.close()


def test_frames_saving_loading_and_a_second_learn(tmp_path):
    options = {"frame_stack": 4, "frame_axis": -1, "n_steps": 3, "gamma": 0.99}
    envs = VecFrameStack(make_vec_env("CartPole-v1", 2, 0), 4)
    model = sb3.DQN(
        "MlpPolicy",
        envs,
        buffer_size=2000,
        replay_buffer_class=SharedReplayBuffer,
        replay_buffer_kwargs=options,
        seed=0,
    )
    model.learn(304).learn(304)
    shared = model.replay_buffer.shared
    steps = shared.sample_sequences(2000, 2)
    assert_same(steps["next_obs"][steps["mask"][:, 1], 0], steps["obs"][steps["mask"][:, 1], 1])
    assert contents(shared, ids=True)["ids"][-1] < 1.3 * len(shared)
    model.save(tmp_path / "model"), model.save_replay_buffer(tmp_path / "rows")

    again = sb3.DQN.load(tmp_path / "model", envs)
    again.load_replay_buffer(tmp_path / "rows")
    assert_same(contents(again.replay_buffer.shared), contents(shared))
    assert len(again.learn(96).replay_buffer.shared) == 704
    shared.close(), again.replay_buffer.shared.close()


def test_another_process_feeds_it_while_it_learns(children):
    model = sb3.TD3(
        "MlpPolicy",
        "Pendulum-v1",
        replay_buffer_class=SharedReplayBuffer,
        learning_starts=0,
        seed=0,
    )
    with model.replay_buffer.shared as shared:

        def feed():
            shared.wait_for(1)
            shared.writer().add_transitions(
                np.zeros((500, 3)), [0] * 500, [77] * 500, np.ones((500, 3)), [0] * 500, [0] * 500
            )

        feeder = children.start(feed)
        model.learn(20, callback=lambda *_: len(shared) < 5 or children.join(feeder) or True)
        assert len(shared) == 520 and (model.replay_buffer.sample(100).rewards == 77).any()


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("algorithm", "env_id", "goal", "settings"),
    [
        (
            "DQN",
            "CartPole-v1",
            150,
            {"train_freq": 2, "target_update_interval": 100, "exploration_fraction": 0.05},
        ),
        ("SAC", "Pendulum-v1", -400, {"gamma": 0.98, "tau": 0.02}),
    ],
)
def test_learning(algorithm, env_id, goal, settings):
    model = getattr(sb3, algorithm)(
        "MlpPolicy",
        env_id,
        learning_rate=2e-3,
        batch_size=128,
        policy_kwargs={"net_arch": [64, 64]},
        replay_buffer_class=SharedReplayBuffer,
        seed=0,
        **settings,
    )
    scores = []

    def go_on(*_):
        if model.num_timesteps % 1000 == 0:
            scores.append(evaluate_policy(model, make_vec_env(env_id, 10, 0), 10)[0])
        return not scores or scores[-1] < goal

    with model.replay_buffer.shared:
        model.learn(40_000, callback=go_on)
    assert scores[-1] >= goal


@pytest.mark.parametrize(
    "options",
    [{"alpha": 1}, {"n_steps": 2}, {"optimize_memory_usage": True}, {"name": "x"}],
    ids=str,
)
def test_refusals(options):
    with pytest.raises(sr.errors.InputError, match=next(iter(options))):
        SharedReplayBuffer(9, spaces.Discrete(2), spaces.Discrete(2), **options)
