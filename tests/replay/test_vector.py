"""Vector writers store exactly the transitions that the sub-environments made."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shmreplay as sr
from shmreplay._base.tree import tree_leaves, tree_take
from tests.helpers.support import contents, need


class Witness(gym.Wrapper):
    """Logs every transition, from inside the vector env."""

    def __init__(self, env, log):
        super().__init__(env)
        self.log = log

    def reset(self, **options):
        self.obs, info = super().reset(**options)
        return copy.deepcopy(self.obs), info

    def step(self, action):
        next_obs, reward, terminated, truncated, info = super().step(action)
        self.log.append((self.obs, action, reward, next_obs, terminated, truncated))
        self.obs = copy.deepcopy(next_obs)
        return next_obs, reward, terminated, truncated, info


def cartpole(nested):
    env = gym.make("CartPole-v1", max_episode_steps=18)
    if not nested:
        return env
    half = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    space = gym.spaces.Dict([("pole", half), ("cart", gym.spaces.Tuple([half]))])
    # float64, as final_obs is not cast to the space's dtype
    return gym.wrappers.TransformObservation(
        env, lambda x: {"pole": np.float64(x[2:]), "cart": (x[:2],)}, space
    )


def flat(step):
    return np.concatenate([np.ravel(leaf) for leaf in tree_leaves(step)]).tolist()


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode(mode, nested):
    log = []
    envs = SyncVectorEnv([lambda: Witness(cartpole(nested), log)] * 5, autoreset_mode=mode)
    SyncVectorEnv([lambda: cartpole(nested)])  # overwrites the mode in the metadata that envs share
    envs.action_space.seed(0)
    with sr.ReplayBuffer.from_env(envs, 5000) as buffer, buffer.vector_writer(envs) as writer:
        obs, _ = envs.reset(seed=0)
        for t in range(400):
            actions = envs.action_space.sample()
            next_obs, rewards, terminated, truncated, infos = envs.step(actions)
            writer.add_step(obs, actions, rewards, next_obs, terminated, truncated, infos)
            obs, ended = next_obs, terminated | truncated
            if ended.any() and t % 5 == 0:  # a reset by hand, with and without saying so
                obs, _ = envs.reset()
                if t % 2:
                    writer.end_episode()
            elif ended.any() and mode is AutoresetMode.DISABLED:
                obs, _ = envs.reset(options={"reset_mask": ended})
        held = tuple(contents(buffer).values())
        assert [flat(tree_take(held, i)) for i in range(len(buffer))] == [
            flat(step) for step in log
        ]
        assert held[4].any() and held[5].any()
        for episode in buffer.sample_episodes(200):
            assert np.abs(flat(episode[0]["obs"])).max() <= 0.05  # it starts at a reset


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"autoreset_mode": "SameStep"}, {}, {"batch_size": 2}], ids=str
)
def test_ale_vector_env(options):
    envs = need("ale_py.vector_env").AtariVectorEnv(
        "pong", 4, max_num_frames_per_episode=200, noop_max=0, **options
    )
    with sr.ReplayBuffer.from_env(envs, 3000, frame_stack=4) as buffer:
        writer, latest = buffer.vector_writer(envs), np.zeros((4, 4, 84, 84), np.uint8)
        obs, infos = envs.reset(seed=0)
        latest[infos["env_id"]] = obs
        # Recording starts once no lane has a reset to come: the writer could not know of it.
        resetting, recording = ~np.isin(range(4), infos["env_id"]), False
        while len(buffer) < 700:
            recording |= not resetting.any()
            actions = np.zeros(len(obs), np.int64)
            obs, rewards, terminated, truncated, infos = envs.step(actions)
            lanes = infos["env_id"]
            if recording:
                writer.add_step(latest[lanes], actions, rewards, obs, terminated, truncated, infos)
            latest[lanes], resetting[lanes] = obs, terminated | truncated
        episodes = buffer.sample_episodes(100)
        assert max(map(len, episodes)) == 50
        assert all(
            episode.truncated and episode.observations[-1].any((1, 2)).all() for episode in episodes
        )


def test_a_reset_by_hand_loses_no_step_where_rewards_are_zero():
    envs = gym.make_vec("FrozenLake-v1", 1, "sync", is_slippery=False)
    with sr.ReplayBuffer.from_env(envs, 9) as buffer, buffer.vector_writer(envs) as writer:
        for _ in range(3):
            obs, _ = envs.reset()
            for action in ([1], [2]):  # down, then right into a hole
                step = envs.step(action)
                writer.add_step(obs, action, step[1], step[0], *step[2:])
                obs = step[0]
        assert contents(buffer)["action"].tolist() == [1, 2] * 3


@pytest.mark.parametrize("habit", ["end_episode", "reopen"])
def test_a_reset_row_is_never_stored(habit):
    log = []
    envs = SyncVectorEnv([lambda: Witness(cartpole(False), log)] * 2)
    with sr.ReplayBuffer.from_env(envs, 500) as buffer:
        (obs, _), writer = envs.reset(seed=0), buffer.vector_writer(envs)
        for _ in range(50):
            next_obs, rewards, terminated, truncated, infos = envs.step([0, 1])
            writer.add_step(obs, [0, 1], rewards, next_obs, terminated, truncated, infos)
            obs = next_obs
            if habit == "reopen":
                writer = buffer.vector_writer(envs)
            else:
                writer.end_episode(terminated | truncated)
        assert len(buffer) == len(log) < 100


def test_mismatches_are_refused():
    envs = gym.make_vec("CartPole-v1", 2, "sync", {"autoreset_mode": AutoresetMode.SAME_STEP})
    with sr.ReplayBuffer.from_env(envs, 9) as buffer:
        with pytest.raises(
            ValueError, match=r"obs: expected shape \(4,\), but the env has shape \(3,\)"
        ):
            buffer.vector_writer(gym.make_vec("Pendulum-v1", 2))
        with pytest.raises(ValueError, match="VectorEnv"):
            buffer.vector_writer(gym.make("CartPole-v1"))
        obs = np.zeros((2, 4))
        with pytest.raises(ValueError, match="final_obs"):
            buffer.vector_writer(envs).add_step(obs, [0, 0], [0, 0], obs + 1, [0, 1], [0, 0], {})
        assert len(buffer) == 0
