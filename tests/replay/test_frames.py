import itertools
import zlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import shmreplay as sr
from shmreplay import errors
from tests.helpers import rows
from tests.helpers.support import assert_same, contents, need

NOTHING = spaces.Discrete(1)


def episodes(frame_shape, stack, axis, padding, lengths):
    random, steps = np.random.default_rng(0), []
    for length in lengths:
        frames = list(random.integers(0, 256, (length + 1, *frame_shape), np.uint8))
        pad = frames[0] if padding == "reset" else np.full(frame_shape, padding, np.uint8)
        frames = [pad] * (stack - 1) + frames
        stacks = [np.concatenate(frames[t : t + stack], axis) for t in range(length + 1)]
        steps += [
            (stacks[t], 0, np.float32(t), stacks[t + 1], t == length - 1, False)
            for t in range(length)
        ]
    return dict(zip(rows.stream(0, 0, 0), map(np.array, zip(*steps, strict=True)), strict=True))


@pytest.mark.parametrize("padding", ["reset", 0, 77])
@pytest.mark.parametrize(
    ("frame_shape", "stack", "axis"),
    [
        ((1, 9, 7), 4, 0),
        ((9, 7, 1), 4, -1),
        ((3, 9, 7), 3, 0),
        ((9, 7, 3), 2, 2),
        ((5, 1, 7), 3, 1),
        ((9, 7), 1, 0),
    ],
)
def test_stacks_come_back_exactly_and_cost_a_frame_a_step(make, frame_shape, stack, axis, padding):
    batch = episodes(frame_shape, stack, axis, padding, [30, 1, 2, 40])
    space = spaces.Box(0, 255, batch["obs"].shape[1:], np.uint8)
    per_episode = 1 if padding == "reset" or stack == 1 else 2
    buffer = make(73 + 4 * per_episode, space, NOTHING, frame_stack=stack, frame_axis=axis)
    with buffer.writer() as writer:
        for _ in range(3):
            writer.add_transitions(**batch)
            assert_same(contents(buffer), batch)
            assert len(buffer) == 73


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:frame_stack")
@settings(max_examples=400)
@given(
    st.integers(1, 4),
    st.integers(8, 12) | st.integers(8, 40),
    st.lists(
        st.tuples(st.sampled_from(["slide"] * 3 + ["scramble", "jump"]), st.integers(0, 2**16)),
        max_size=40,
    ),
)
def test_any_input_comes_back_exactly(stack, capacity, moves):
    space, steps = spaces.Box(0, 2, (1, stack), np.uint8), []
    obs = np.zeros((1, stack), np.uint8)
    with sr.ReplayBuffer(capacity, space, NOTHING, frame_stack=stack, frame_axis=1) as buffer:
        writer = buffer.writer()
        for move, seed in moves:
            other, next_obs = np.random.default_rng(seed).integers(0, 3, (2, 1, stack), np.uint8)
            obs = other if move == "jump" else obs
            if move != "scramble":
                next_obs[:, :-1] = obs[:, 1:]
            writer.add_transition(obs, 0, len(steps), next_obs, False, False)
            steps.append((obs, obs := next_obs))
            held = contents(buffer)
            assert held["reward"][-1] == len(steps) - 1
            for number, *pair in zip(held["reward"], held["obs"], held["next_obs"], strict=True):
                assert_same(tuple(pair), steps[int(number)])


def test_a_buffer_that_saves_nothing_says_so(make):
    batch = episodes((8, 4, 1), 4, -1, 0, [60])
    buffer = make(1000, spaces.Box(0, 255, (8, 4, 4), np.uint8), NOTHING, frame_stack=4)
    with buffer.writer() as writer, pytest.warns(errors.ShmReplayWarning, match="saves nothing"):
        writer.add_transitions(**batch)
    assert_same(contents(buffer), batch)


@pytest.mark.parametrize("frame_leaves", [None, ["eyes"], ["eyes.left", "pose"]])
def test_images_inside_dicts(make, frame_leaves):
    image = spaces.Box(0, 255, (4, 30, 30), np.uint8)
    space = spaces.Dict(eyes=spaces.Dict(left=image, right=image), pose=spaces.Box(0, 1, (4, 4)))
    batch = episodes((1, 30, 30), 4, 0, 0, [50])
    for key in ("obs", "next_obs"):
        eyes = {"left": batch[key], "right": 255 - batch[key]}
        batch[key] = {"eyes": eyes, "pose": np.float32(batch[key][:, :, 0, :4])}
    buffer = make(1000, space, NOTHING, frame_stack=4, frame_leaves=frame_leaves)
    buffer.writer().add_transitions(**batch)
    assert_same(contents(buffer.attach(buffer.name)), batch)
    frames = 9 if frame_leaves == ["eyes.left", "pose"] else 2
    assert frames * 900 < buffer.nbytes / 1000 < frames * 900 + 350


@pytest.mark.filterwarnings("ignore:frame_stack")
def test_a_slow_writers_rows_are_readable_however_long_it_slept(make):
    buffer = make(64, frame_stack=4)
    slow = buffer.writer()
    for t, gap in enumerate(itertools.chain(range(0, 80, 3), [0] * 5), 45):
        rows.fill(buffer, gap, 2)
        slow.add_transitions(**rows.stream(1, t, t + 1))
        assert contents(buffer)["action"][-1] == rows.codes(1, t, t + 1)
        rows.check_everything(buffer)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame_stack": 5}, r"obs: shape \(4, 6\) does not hold"),
        ({"frame_stack": 2, "frame_axis": 2}, "does not hold"),
        ({"frame_stack": 0}, "frame_stack"),
        ({"frame_axis": 1}, "need frame_stack"),
        ({"frame_stack": 4, "frame_leaves": ["camera"]}, "no 'camera'"),
        ({"frame_stack": 4, "capacity": 7}, "needs 8 or more"),
    ],
)
def test_refusals(make, options, message):
    with pytest.raises(errors.InputError, match=message):
        make(**options)


@pytest.mark.slow
def test_real_pong_from_two_processes(children):
    need("ale_py"), need("cv2")
    from demos.atari_demo import make_env

    def fingerprint(obs, next_obs):
        return zlib.crc32(obs), zlib.crc32(next_obs)

    def play(seed):
        env = gym.wrappers.TimeLimit(make_env(), 450)
        env.action_space.seed(seed)
        (obs, _), t = env.reset(seed=seed), 0
        with buffer.writer() as writer:
            for _ in range(2000):
                next_obs, reward, terminated, truncated, _ = env.step(
                    action := env.action_space.sample()
                )
                extras = {"crc": fingerprint(obs, next_obs), "t": t}
                writer.add_transition(
                    obs, action, reward, next_obs, terminated, truncated, extras=extras
                )
                obs, t = (env.reset()[0], 0) if terminated or truncated else (next_obs, t + 1)

    extras = {"crc": np.dtype((np.uint32, 2)), "t": np.int16}
    with sr.ReplayBuffer.from_env(make_env(), 2500, frame_stack=4, extras=extras) as buffer:
        children.join(children.start(play, 0), children.start(play, 1))
        held = contents(buffer)
        assert buffer.nbytes / len(held["obs"]) <= 7400
        assert (
            buffer.stats()["evicted"]
            and held["truncated"].any()
            and (held["extras"]["t"] == 0).any()
        )
    assert_same(
        held["extras"]["crc"], np.uint32(list(map(fingerprint, held["obs"], held["next_obs"])))
    )
