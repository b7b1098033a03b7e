import copy
import pickle
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay._base.tree import tree_leaves
from tests.helpers.support import ROOT, assert_same, contents, need

sb3, torch = need("stable_baselines3"), need("torch")
torch.set_num_threads(1)

from stable_baselines3.common import buffers  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.evaluation import evaluate_policy  # noqa: E402
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize  # noqa: E402

from shmreplay.integrations.sb3 import SharedReplayBuffer  # noqa: E402

ARRAYS = ["observations", "next_observations", "actions", "rewards", "dones", "timeouts"]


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
    inds = np.tile(np.arange(ours.size()), 60)
    actual = ours._get_samples(inds, model._vec_normalize_env)
    assert distinct_rows(actual)[1][0][0] == distinct_rows(expected)[1][0][0]
    np.testing.assert_allclose(distinct_rows(actual)[0], distinct_rows(expected)[0], rtol=1e-5)
    for name in ARRAYS:
        assert_same(getattr(ours, name), getattr(theirs, name))
    ours.shared.close()


def filled(kind=SharedReplayBuffer, size=12, steps=7, envs=2, shape=(3, 2), **options):
    """Each row's numbers tell its step and its env."""
    buffer = kind(size, spaces.Box(0, 999, shape), spaces.Discrete(999), n_envs=envs, **options)
    return go_on(buffer, range(steps), envs)


def go_on(buffer, steps, envs):
    for step in steps:
        codes = 10 * step + np.arange(envs) + 1
        obs = np.add.outer(codes, np.zeros(buffer.obs_shape, np.float32))
        buffer.add(obs, obs + 10, codes, codes, codes % 7 == 0, [{}] * envs)
    return buffer


@pytest.mark.parametrize("steps", [4, 7])
def test_the_arrays_are_indexed_as_numpys_are(steps):
    ours, theirs = filled(steps=steps), filled(buffers.ReplayBuffer, steps=steps)
    at, flags = np.s_, np.arange(12).reshape(6, 2) % 5 == 0
    indices = [at[2], at[-1, 0], at[:3], at[[1, 4], [0, 1]], at[...], at[..., 0], at[None], at[()]]
    indices += [flags, flags[:, 0], at[:, [1]], at[np.int64(1)], at[True], np.ones((6, 2), int)]
    deeper = [
        at[[1, 4], [0, 1], :],
        at[[1, 2], :, 0],
        at[0, :, 1],
        at[:, 1, [0, 2]],
        at[1, 1, 1, 1],
    ]
    for name in ARRAYS:
        for index in indices + deeper * ("obs" in name):
            assert_same(getattr(ours, name)[index], getattr(theirs, name)[index])
    assert ours.observations.shape == (6, 2, 3, 2) and len(ours.rewards) == 6
    assert ours.rewards.mean() == theirs.rewards.mean() == np.mean(ours.rewards)
    assert_same((1 - ours.dones) * ours.rewards, (1 - theirs.dones) * theirs.rewards)
    assert_same(copy.deepcopy(ours.actions), theirs.actions)
    with pytest.raises(IndexError):
        ours.rewards[6]


def test_the_arrays_refuse_every_write():
    buffer = filled()
    for write in [
        "buffer.rewards[0] = 1",
        "buffer.rewards[0][0] = 1",
        "buffer.rewards += 1",
        "buffer.dones = buffer.dones[:]",
        "buffer.actions.fill(0)",
        "np.add.at(buffer.rewards, (0, 0), 1)",
        "buffer.rewards[[0], [0]] += 1",
        "buffer.rewards[np.array(0)].fill(1)",
        "np.asarray(buffer.observations)[0] = 1",
    ]:
        with pytest.raises(ValueError, match="read-only"):
            exec(write, {"buffer": buffer, "np": np})


def test_what_sb3_copies_is_the_callers_to_change():
    buffer = filled(steps=2)
    picked = buffer.rewards[[0, 1], [1, 0]]
    picked += 100
    assert picked.tolist() == [102, 111] and 11 in buffer.rewards and 111 not in buffer.rewards


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64, bool])
def test_positions_of_any_dtype(dtype):
    buffer = filled(size=400 * 100, steps=0, envs=400, shape=(1,))
    for step in range(100):
        column = np.full(400, step)
        buffer.add(column[:, None], column[:, None] + 1, column, column, column < 0, [{}] * 400)
    positions = np.isin(range(100), [10, 99]) if dtype is bool else dtype([10, 99])
    assert buffer._get_samples(positions).rewards.ravel().tolist() == [10, 99]


def test_a_refused_add_of_other_envs_moves_no_position():
    buffer, wrong = filled(steps=2, envs=3), np.zeros((2, 5))
    with pytest.raises(sr.errors.InputError, match="obs"):
        buffer.add(wrong, wrong + 1, [0, 0], [0, 0], [0, 0], [{}, {}])
    assert_same(go_on(buffer, [2], 3).rewards, filled(buffers.ReplayBuffer, 12, 3, 3).rewards)


@pytest.mark.parametrize("infos", [None, [], {}, {"lives": np.ones(2)}])
def test_infos_are_needed_only_for_timeouts(infos):
    step = *np.zeros((2, 2, 3, 2)), [0, 0], [1, 2], [0, 1], infos
    (buffer := filled(steps=0, handle_timeout_termination=False)).add(*step)
    assert buffer.dones[0].tolist() == [0, 1]
    with pytest.raises(sr.errors.InputError, match="^infos"):
        filled(steps=0).add(*step)


def test_flags_count_by_their_values():
    buffer, step = filled(steps=0), (*np.zeros((2, 2, 3, 2)), [0, 0], [1, 2])
    buffer.add(*step, np.float32([0, 1]), np.array([{}, {"TimeLimit.truncated": True}]))
    assert buffer.timeouts[0].tolist() == [0, 1]
    with pytest.raises(sr.errors.InputError, match="^done"):
        buffer.add(*step, [0, np.nan], [{}, {}])
    with pytest.raises(sr.errors.InputError, match="^handle_timeout_termination"):
        filled(handle_timeout_termination="false")


def test_a_seed_holds_after_loading():
    saved = pickle.dumps(filled(seed=1))
    assert_same(*(pickle.loads(saved).sample(99).rewards.numpy() for _ in range(2)))


def test_a_subclasss_sample_misses_no_rows_without_saying_so():
    class ByPosition(SharedReplayBuffer):
        sample = buffers.BaseBuffer.sample

    buffer = filled(ByPosition)
    assert set(buffer.sample(999).rewards.ravel().tolist()) == set(buffer.rewards.ravel())
    buffer.shared.writer().add_transition(np.zeros((3, 2)), 0, 0, np.zeros((3, 2)), True, False)
    for each in (buffer, filled(ByPosition, max_times_sampled=1)):
        with pytest.warns(sr.errors.ShmReplayWarning, match="passes over other writers"):
            each.sample(1)


def test_reading_one_position_copies_one_position():
    buffer = filled(size=4000, steps=3, shape=(5000,))
    assert peak_of(lambda: buffer.observations[buffer.pos - 1].sum()) < 200_000


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_positions_that_other_writers_have_taken_are_not_passed_off_as_steps():
    buffer, zeros = filled(steps=2), np.zeros((9, 3, 2))
    buffer.shared.writer().add_transitions(zeros, [0] * 9, [0] * 9, zeros + 1, [1] * 9, [0] * 9)
    assert buffer.rewards[1].tolist() == [11, 12]
    for position, cause in [(0, "evicted"), (2, "own steps")]:
        with pytest.warns(sr.errors.ShmReplayWarning, match=cause):
            buffer.rewards[position]
        with pytest.raises(sr.errors.EmptyError, match=f"position {position}"):
            buffer._get_samples(np.full(99, position))


def test_sample_goes_through_a_subclasss_get_samples():
    class Doubling(SharedReplayBuffer):
        def _get_samples(self, batch_inds, env=None):
            samples = super()._get_samples(batch_inds, env)
            return samples._replace(rewards=2 * samples.rewards)

    buffer = filled(Doubling, size=20, steps=30, frame_stack=1)  # some positions have gone
    samples = buffer.sample(300)
    assert len(samples.rewards) == 300 and (samples.rewards == 2 * samples.actions).all()
    buffer.shared.writer().add_transition(np.zeros((3, 2)), 0, 0, np.zeros((3, 2)), True, False)
    with pytest.raises(sr.errors.InputError, match="other writers"):
        buffer.sample(1)
    with pytest.raises(sr.errors.InputError, match="a reservoir"):
        filled(Doubling, eviction="reservoir").sample(1)


def test_get_samples_joins_no_steps_across_a_reset_without_a_flag():
    buffer = go_on(filled(steps=2, envs=1, n_steps=3, gamma=1), [8, 9], 1)
    assert buffer._get_samples(np.arange(4)).rewards.ravel().tolist() == [12, 11, 172, 91]


@pytest.mark.parametrize("envs", [1, 2, 5])
def test_resuming_with_other_envs_and_settings(tmp_path, envs):
    def model(count, **options):
        options |= {"replay_buffer_class": SharedReplayBuffer, "buffer_size": 1000, "seed": 0}
        return sb3.DQN("MlpPolicy", make_vec_env("CartPole-v1", count, 0), **options)

    (scratch := tmp_path / "scratch").mkdir()
    first = model(2, replay_buffer_kwargs={"directory": scratch}).learn(120)
    first.replay_buffer.device = torch.device("cuda", 7)  # as if from a machine that has one
    first.save(tmp_path / "model"), first.save_replay_buffer(tmp_path / "rows")
    saved = contents(first.replay_buffer.shared)
    first.replay_buffer.shared.close(), scratch.rmdir()

    with pytest.warns(sr.errors.ShmReplayWarning, match="scratch is not here"):
        again = sb3.DQN.load(tmp_path / "model", make_vec_env("CartPole-v1", envs, 0))
    with pytest.warns(sr.errors.ShmReplayWarning, match="scratch is not here"):
        again.load_replay_buffer(tmp_path / "rows")
    buffer = again.replay_buffer
    buffer.n_steps, buffer.gamma = 2, 0.5
    again.learn(120)
    rows = contents(buffer.shared)
    assert_same(rows["obs"][:120], saved["obs"])
    assert (buffer.size(), buffer.pos, buffer.n_envs) == (240 // envs, 240 // envs, envs)
    assert_same(buffer.observations[: buffer.pos].reshape(240, 4), rows["obs"])
    assert set(buffer.sample(999).discounts.ravel().tolist()) == {0.5, 0.25}
    steps = buffer.shared.sample_sequences(999, 2)
    assert_same(steps["next_obs"][steps["mask"][:, 1], 0], steps["obs"][steps["mask"][:, 1], 1])
    buffer.shared.close()


@pytest.mark.parametrize("envs", [1, 2, 3])
def test_returns_by_position_follow_each_env_after_their_number_has_changed(envs):
    def add(buffer, rewards):  # no observation tells the envs apart
        zeros = np.zeros(len(rewards))
        for _ in range(6):
            buffer.add(zeros, 0 * zeros, zeros, rewards, zeros, [{}] * len(rewards))

    space = spaces.Discrete(1)
    add(first := SharedReplayBuffer(99, space, space, n_envs=2, n_steps=3, gamma=1), [1, 10])
    add(again := copy.deepcopy(first), [100, 1000, 10_000][:envs])
    for samples in again._get_samples(np.tile(np.arange(again.pos), 99)), again.sample(9999):
        assert set(samples.rewards.ravel().tolist()) == {
            steps * 10**env for steps in (1, 2, 3) for env in range(2 + envs)
        }


@pytest.mark.parametrize(("pos", "place"), [(0, 0), (2, 2), (9, 1)])
def test_setting_pos_and_full_moves_the_next_step_and_keeps_the_rows(pos, place):
    def add(reward):
        buffer.add([0], [0], [0], [reward], [False], [{}])

    space = spaces.Discrete(1)
    buffer = SharedReplayBuffer(8, space, space, n_steps=2, gamma=1)
    for reward in (1, 2, 4, 8, 16):
        add(reward)
    for name, value in ("pos", pos), ("full", True):
        with pytest.warns(sr.errors.ShmReplayWarning, match=f"setting {name}.*reset"):
            setattr(buffer, name, value)
    assert (buffer.pos, buffer.full, buffer.size()) == (pos, True, 5)
    add(32)
    assert (buffer.pos, buffer.size(), buffer.rewards[place, 0]) == (place + 1, 6, 32)
    assert (buffer._get_samples(np.arange(5)).rewards > 31).sum() == 1  # no return runs into it
    buffer.shared.close()


class Logging(SharedReplayBuffer):
    def __init__(self, *arguments, **options):
        self.rewards = []
        super().__init__(*arguments, **options)
        self.observations = self.next_observations = self.actions = self.timeouts = None
        self.dones = np.zeros((self.buffer_size, self.n_envs))

    def add(self, obs, next_obs, action, reward, done, infos):
        self.rewards.append(float(reward[0]))
        super().add(obs, next_obs, action, reward, done, infos)


def test_a_subclass_may_take_the_names_of_the_arrays():
    model = sb3.DQN(
        "MlpPolicy",
        "CartPole-v1",
        buffer_size=99,
        learning_starts=8,
        seed=0,
        replay_buffer_class=Logging,
    )
    buffer = pickle.loads(pickle.dumps(model.learn(16).replay_buffer))
    assert buffer.rewards == [1] * 16 and buffer.actions is None
    assert buffer.sample(4).rewards.tolist() == [[1]] * 4
    with pytest.warns(sr.errors.ShmReplayWarning, match="`sample` does not read it"):
        buffer.rewards = np.ones((99, 1))
    buffer.shared.close(), model.replay_buffer.shared.close()


def test_a_view_follows_a_reset():
    buffer = filled()
    rewards = buffer.rewards
    buffer.reset()
    assert go_on(buffer, [5], 3).pos == 1 and rewards.shape == (4, 3)
    assert rewards[0].tolist() == [51, 52, 53]


def test_add_takes_one_env_without_its_axis_and_names_what_it_refuses():
    space = spaces.Dict(a=spaces.Box(0, 9, (2,)), b=spaces.Discrete(9))
    buffer, obs = SharedReplayBuffer(9, space, spaces.Box(-1, 1, (2,))), {"a": [1, 2], "b": 3}
    buffer.add(obs, obs, [0, 1], 5, False, [{}])
    assert buffer.observations["a"][0].tolist() == [[1, 2]] and buffer.rewards[0, 0] == 5
    for action, infos, name in ([0], [{}], "action"), ([0, 1], {"x": 1}, "infos"):
        with pytest.raises(sr.errors.InputError, match=name):
            buffer.add(obs, obs, action, 5, False, infos)
    assert buffer.size() == 1


def test_saving_and_loading_stream(tmp_path):
    buffer, path = filled(size=400, steps=200, shape=(25_000,)), tmp_path / "rows"
    assert buffer.shared.nbytes > 80e6
    with path.open("wb") as file:
        assert peak_of(lambda: pickle.dump(buffer, file, pickle.HIGHEST_PROTOCOL)) < 3e6
    with path.open("rb") as file:
        assert peak_of(lambda: assert_same(pickle.load(file).rewards, buffer.rewards)) < 25e6


@pytest.mark.parametrize("protocol", [0, 2, 5, "deepcopy"])
def test_copies(protocol):
    buffer = filled(shape=(999,))
    again = (
        copy.deepcopy(buffer)
        if protocol == "deepcopy"
        else pickle.loads(pickle.dumps(buffer, protocol))
    )
    assert again.shared.name != buffer.shared.name
    assert_same(again.observations, buffer.observations)


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot unpickle the arrays of NumPy 2")
@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_buffer_of_each_format(version):
    ours = pickle.loads((ROOT / f"tests/fixtures/sb3-{version}.pickle").read_bytes())
    theirs = filled(buffers.ReplayBuffer)
    for steps in [], [7, 8]:
        go_on(ours, steps, 2), go_on(theirs, steps, 2)
        for name in ARRAYS:
            assert_same(getattr(ours, name), getattr(theirs, name))


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot unpickle the arrays of NumPy 2")
def test_the_first_format_shows_no_row_at_a_position_that_is_in_doubt():
    stacked, shared = pickle.loads((ROOT / "tests/fixtures/sb3-1-gaps.pickle").read_bytes())
    theirs = filled(buffers.ReplayBuffer, 40, 27)
    with pytest.warns(sr.errors.ShmReplayWarning, match="read as zeros"):
        shown, none = stacked.rewards[:], shared.rewards[:]
    assert ((shown == theirs.rewards) | (shown == 0)).all() and np.count_nonzero(shown) >= 20
    assert (stacked.pos, stacked.full) == (theirs.pos, True) and not none.any()
    assert set(shared.sample(999).rewards.ravel().tolist()) == {0, 1, 2, 11, 12}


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


@pytest.mark.slow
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
    [
        {"alpha": 1},
        {"n_steps": 2},
        {"n_steps": 2, "gamma": 1, "eviction": "reservoir"},
        {"optimize_memory_usage": True},
        {"name": "x"},
        {"n_sampled_goal": 4},
        {"frame_stak": 4},
    ],
    ids=str,
)
def test_refusals(options):
    with pytest.raises(sr.errors.InputError, match=next(iter(options))):
        SharedReplayBuffer(9, spaces.Discrete(2), spaces.Discrete(2), **options)
