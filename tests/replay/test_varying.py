"""Steps with text, ragged arrays and compressed frames."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import shmreplay as sr
from shmreplay.integrations.gymnasium import VectorWriteToBuffer
from tests.helpers import rows
from tests.helpers.envs import Speller, check_spelling
from tests.helpers.support import assert_same, contents, need

HEAP = {"heap_bytes": 1 << 20}


def spelled(**options):
    buffer = sr.ReplayBuffer.from_env(Speller(), 500, **HEAP, **options)
    with buffer.writer() as writer:
        for episode in sr.collect(Speller(), Speller.policy, episodes=6, to_numpy=bool(options)):
            writer.add_episode(episode)
    return buffer


@pytest.mark.parametrize(
    "options", [{}, {"compress": ["obs", "action"]}, {"frame_stack": 1}], ids=str
)
def test_text_and_sequences_form_episodes(options):
    with spelled(**options) as buffer:
        assert buffer.observation_space == Speller.observation_space
        assert check_spelling(contents(buffer)) == [0, 1, 2, 3] * 6
        assert buffer.stats()["broken_links"] == 0
        batch = buffer.sample(99, n_step=9, gamma=1)
        assert set(batch["next_obs"]["word"]) == {"abcd"}
        assert_same(batch["reward"], np.float32(4 - batch["obs"]["marks"].lengths))
        (episode,) = buffer.sample_episodes(1)
        assert check_spelling(episode.transitions()) == [0, 1, 2, 3]
        joined = (episode[:1] + episode[1:]).transitions()
        assert check_spelling(buffer.get(buffer.writer().add_transitions(**joined))) == [0, 1, 2, 3]
        padded = sr.Episode.pad([episode, episode[:2]])
        assert padded["obs"]["marks"].lengths.tolist() == [[0, 1, 2, 3], [0, 1, 0, 0]]
        assert padded["action"].tolist() == [list("abcd"), ["a", "b", "", ""]]


def test_a_step_whose_text_differs_starts_anew():
    with sr.ReplayBuffer(9, spaces.Text(9), spaces.Discrete(2), **HEAP) as buffer:
        buffer.writer().add_transitions(
            ["a", "b", "cc"], *[[0] * 3] * 2, list("bcd"), *[[0] * 3] * 2
        )
        batch = buffer.sample(50, n_step=3, gamma=1)
        assert {*zip(batch["obs"], batch["next_obs"], strict=True)} == {
            ("a", "c"),
            ("b", "c"),
            ("cc", "d"),
        }


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env(mode):
    envs = SyncVectorEnv([Speller] * 3, autoreset_mode=mode)
    with sr.ReplayBuffer.from_env(envs, 500, **HEAP) as buffer:
        envs = VectorWriteToBuffer(envs, buffer)
        obs, _ = envs.reset()
        for _ in range(20):
            obs, _, ended, *_ = envs.step(Speller.policy(obs))
            if mode is AutoresetMode.DISABLED and ended.any():
                obs, _ = envs.reset(options={"reset_mask": ended})
        assert check_spelling(contents(buffer))[::3][:16] == [0, 1, 2, 3] * 4


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 2])
def test_a_pool(envs):
    with (
        sr.ReplayBuffer.from_env(Speller(), 500, **HEAP, extras={"why": str}) as buffer,
        sr.RolloutPool(
            buffer,
            Speller,
            lambda _: lambda obs: (Speller.policy(obs), {"why": obs["word"]}),
            envs_per_worker=envs,
        ),
    ):
        buffer.wait_for(100, 60)
        batch = buffer.sample(99)
        assert set(check_spelling(batch)) == {0, 1, 2, 3}
        assert (batch["extras"]["why"] == batch["obs"]["word"]).all()


@pytest.mark.slow
def test_minigrid():
    need("minigrid")
    env = gym.make("BabyAI-GoToLocal-v0")
    episodes = sr.collect(env, lambda obs: 2, episodes=5, seed=0)
    with sr.ReplayBuffer.from_env(env, 500, compress=["obs.image"], **HEAP) as buffer:
        for episode in episodes:
            held = buffer.get(buffer.writer().add_episode(episode))
            assert held["obs"]["mission"].tolist() == [
                o["mission"] for o in episode.observations[1:]
            ]
            assert_same(held["next_obs"]["image"], [o["image"] for o in episode.observations[1:]])
        assert len(set(contents(buffer)["obs"]["mission"])) > 1


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Sequence(spaces.Discrete(3)), "needs stack=True"),
        (spaces.Sequence(spaces.Text(3), stack=True), "not Text"),
        (spaces.OneOf([spaces.Discrete(3)]), "not a supported space"),
    ],
)
def test_refused_spaces(make, space, message):
    with pytest.raises(sr.errors.InputError, match=message):
        make(9, space, **HEAP)


@pytest.mark.parametrize("options", [{}, {"frame_stack": 4, "alpha": 1}], ids=str)
@pytest.mark.parametrize("heap_bytes", [1 << 20, 8192])
def test_values_that_do_not_shrink_come_back_whole(make, options, heap_bytes):
    buffer = make(200, compress=["obs"], heap_bytes=heap_bytes, **options)
    with buffer.vector_writer(rows.Envs(3)) as writer:
        for t in range(0, 400, 20):
            rows.fill_interleaved(writer, (1, 2, 3), t, t + 20)
            rows.check_everything(buffer)
            assert len(rows.check(buffer.newest(3))) == 3


@pytest.mark.parametrize("axis", [0, -1])
def test_stacks_are_compressed_a_frame_at_a_time(make, axis):
    frames = np.zeros((104, 40, 40), np.uint8)
    frames[:, 0, 0], frames[50] = range(104), np.random.default_rng(0).integers(256, size=(40, 40))
    stacks = np.stack([np.stack(frames[t : t + 4], axis) for t in range(101)])
    space, zeros = spaces.Box(0, 255, stacks.shape[1:], np.uint8), np.zeros(100)
    buffer = make(200, space, frame_stack=4, frame_axis=axis, compress=["obs"], heap_bytes=16384)
    buffer.writer().add_transitions(stacks[:-1], range(100), zeros, stacks[1:], zeros, zeros)
    assert len(buffer) == 100 and buffer.stats()["heap_used"] < 1600 + 104 * 40
    batch = buffer.sample(300, n_step=3, gamma=1)
    assert_same(batch["obs"], stacks[batch["action"]])
    assert_same(batch["next_obs"], stacks[np.minimum(batch["action"] + 3, 100)])
    assert_same(contents(buffer)["next_obs"], stacks[1:])


def test_a_slow_stream_stores_its_frames_again_before_the_heap_takes_them(make):
    buffer = make(10_000, frame_stack=4, compress=["obs"], heap_bytes=8192)
    slow, fast = buffer.writer(), buffer.writer()
    for t in range(45, 135):  # one long episode
        id = slow.add_transitions(**rows.stream(1, t, t + 1))
        fast.add_transitions(**rows.stream(2, 12 * t, 12 * t + 12))
        assert buffer.get(id)["mask"].all(), "the slow stream's newest step has lost its frames"


@pytest.mark.parametrize("path", ["reward", "terminated"])
def test_what_returns_read_in_place_is_not_compressed(make, path):
    with pytest.raises(sr.errors.InputError, match="read them in place"):
        make(compress=[path], **HEAP)


def test_a_still_camera_beside_a_moving_one_counts_in_full(make):
    box = spaces.Box(0, 255, (8, 1000), np.uint8)
    options = {"frame_stack": 8, "compress": ["obs.still"], "heap_bytes": 8192}
    buffer = make(99, spaces.Dict(still=box, moving=box), **options)
    noise = np.random.default_rng(0).integers(256, size=(9, 1000), dtype=np.uint8)
    obs, next_obs = ({"still": noise[[0] * 8], "moving": noise[t : t + 8]} for t in (0, 1))
    with pytest.raises(sr.errors.InputError, match="a quarter of heap_bytes"):
        buffer.writer().add_transition(obs, 0, 0, next_obs, False, False)
