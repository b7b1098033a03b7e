"""Uniform sampling and the one shared ring (guarantee 4), and n-step returns."""

import numpy as np
import pytest
from gymnasium import spaces

from shmreplay import errors
from tests.helpers import rows
from tests.helpers.support import FORK, assert_frequencies, assert_same, contents


@pytest.mark.parametrize("capacity", [1, 2, 63, 1000])
def test_one_writer_at_a_time_keeps_exactly_the_newest_rows(make, capacity):
    buffer = make(capacity)
    for number, count in enumerate([capacity // 2, 1, capacity, 3 * capacity + 1], 1):
        before = contents(buffer)["action"]
        expected = np.concatenate([before, rows.codes(number, 0, count)])[-capacity:]
        assert_same(contents(rows.fill(buffer, count, number)), rows.steps(expected))
        assert len(buffer) == len(expected)


def test_rows_are_equally_likely_with_writers_100_times_apart(make, children):
    buffer, turn = make(20_000), FORK.Barrier(2)

    def write(number, pace):
        with buffer.writer() as writer:
            for round_ in range(500):
                batch = rows.stream(number, round_ * pace, (round_ + 1) * pace)
                turn.wait(60)
                for step in rows.one_by_one(batch):
                    writer.add_transition(*step)

    children.join(children.start(write, 1, 100), children.start(write, 2, 1))
    held = contents(buffer, ids=True)
    assert len(held["ids"]) == len(buffer) == 20_000
    assert_frequencies(buffer.sample(400_000)["ids"], held["ids"], np.ones(20_000))
    # Each writer has its newest rows there, to within the short runs of ids that they reserve.
    for number, added in ((1, 50_000), (2, 500)):
        places = rows.place_of(held["action"][rows.stream_of(held["action"]) == number])
        share = added * 20_000 // 50_500
        assert np.isin(np.arange(added - share, added), places).sum() >= share - 150
        assert (places < added - share).sum() <= 400


def test_racing_writers_lose_nothing_while_it_all_fits(make, children):
    buffer, start = make(80_000), FORK.Barrier(4)

    def write(number):
        steps = list(rows.one_by_one(rows.stream(number, 0, 20_000)))
        with buffer.writer() as writer:
            start.wait(60)
            for step in steps:
                writer.add_transition(*step)

    children.join(*(children.start(write, number) for number in range(4)))
    assert len(buffer) == len(np.unique(contents(buffer)["action"])) == 80_000


def test_without_replacement(make):
    buffer = rows.fill(make(500), 300)
    assert sorted(buffer.sample(300, replace=False)["ids"]) == list(range(300))
    draws = np.array([buffer.sample(100, replace=False)["ids"] for _ in range(600)])
    assert all(len(set(batch)) == 100 for batch in draws)
    assert_frequencies(draws[:, -10:].ravel(), range(300), np.ones(300))
    with pytest.raises(errors.EmptyError, match="needs 301 rows and the buffer holds 300"):
        buffer.sample(301, replace=False)


def test_a_batch_belongs_to_its_caller(make):
    buffer = rows.fill(make(), 64)
    view = buffer.sample(2000)["obs"][5:]  # large enough for its memory to be recycled
    before = view.copy()
    rows.fill(buffer, 64, 2)
    addresses = {buffer.sample(2000)["obs"].ctypes.data for _ in range(50)}
    assert_same(view, before)
    assert len(addresses) <= 2


def test_out_is_filled_in_place_or_refused(make):
    buffer = rows.fill(make(), 64)
    out = buffer.sample(9)
    obs, before = out["obs"], out["ids"].copy()
    assert buffer.sample(9, out=out) is out and out["obs"] is obs
    rows.check(out)
    assert (out["ids"] != before).any()
    frozen = obs.copy()
    frozen.flags.writeable = False
    changes = [
        {"obs": bad} for bad in (obs[:8], obs * 1.0, obs[::-1], frozen, None, out["next_obs"])
    ]
    for change in [*changes, {"other": obs}]:
        with pytest.raises(errors.InputError, match="^out"):
            buffer.sample(9, out=out | change)
    with pytest.raises(errors.InputError, match=r"out\.discount: missing"):
        buffer.sample(9, gamma=0.9, out=out)


@pytest.mark.parametrize(
    "options",
    [
        *({"batch_size": size} for size in (0, -1, 1.5, True, "3", [3], None, 2**40)),
        *({"gamma": gamma} for gamma in (-0.1, 1.1, float("nan"), "0.9")),
        *[{"n_step": 0}, {"n_step": 2}, {"beta": 0.9}, {"replace": "no"}, {"timeout": -1}],
        {"hindsight": print},
    ],
    ids=str,
)
def test_bad_options_are_refused_by_name(make, options):
    with pytest.raises(errors.InputError, match=next(iter(options))):
        rows.fill(make(), 9).sample(**{"batch_size": 2} | options)


def test_an_empty_buffer_is_an_error_at_once(make):
    buffer = make()
    for draw in (buffer.sample, buffer.sample_episodes, lambda n: buffer.sample_sequences(n, 2)):
        with pytest.raises(errors.EmptyError):
            draw(1)
    assert buffer.stats()["sampled"] == 0


def test_n_step_stops_at_a_truncation_with_the_true_final_observation(make):
    buffer = make(8, spaces.Discrete(99), spaces.Discrete(1))
    with buffer.writer() as writer:
        writer.add_transitions([0, 1, 2], [0] * 3, [1, 1, 100], [1, 2, 3], [0, 0, 0], [0, 1, 0])
    batch = buffer.sample(3, n_step=3, gamma=0.5, replace=False)
    order = np.argsort(batch["ids"])
    assert batch["reward"][order].tolist() == [1.5, 1, 100]
    assert batch["discount"][order].tolist() == [0.25, 0.5, 0.5]
    assert batch["next_obs"][order].tolist() == [2, 2, 3]
    assert batch["truncated"][order].tolist() == [True, True, False]


@pytest.mark.parametrize("frame_stack", [None, 4])
@pytest.mark.parametrize("capacity", [700, 5000])
def test_trajectories_are_as_long_as_they_can_be_with_16_interleaved_envs(
    make, capacity, frame_stack
):
    buffer = make(capacity, frame_stack=frame_stack)
    rows.fill_interleaved(buffer.vector_writer(rows.Envs(16)), range(16), 0, 500)
    held = contents(buffer)["action"]

    def reach(code, direction, most):
        return np.isin(code[:, None] + direction * np.arange(1, most + 1), held).cumprod(1).sum(1)

    for n in (2, 7):
        batch = buffer.sample(3000, n_step=n, gamma=0.9)
        assert_same(rows.check(batch, n, 0.9), 1 + reach(batch["action"], 1, n - 1))
    batch = buffer.sample_sequences(1000, 40, burn_in=20)
    rows.check_sequences(batch, 20)
    assert_same(batch["mask"][:, :20].sum(1), reach(batch["action"][:, 20], -1, 20))
    assert_same(batch["mask"][:, 21:].sum(1), reach(batch["action"][:, 20], 1, 39))
    assert batch["ids"].shape == (1000,)

    starts = held[rows.time_of(held) == 0]
    whole = starts[1 + reach(starts, 1, 90) == rows.steps_left(starts)]
    episodes = buffer.sample_episodes(3000)
    for episode in episodes[:200]:
        rows.check_episode(episode)
    assert_frequencies([episode.actions[0] for episode in episodes], whole, np.ones(len(whole)))


def test_an_episode_longer_than_the_ring_is_never_whole(make):
    buffer = rows.fill(make(64), int(rows.LENGTHS[:6].sum()))
    with pytest.raises(errors.EmptyError, match="no finished episode"):
        buffer.sample_episodes(1)
    assert buffer.sample_sequences(9, 100, burn_in=100)["mask"].sum(1).tolist() == [64] * 9


def test_single_episodes_are_drawn_uniformly_whatever_their_length(make):
    buffer = rows.fill(make(1000), 720)
    held = contents(buffer)["action"]
    starts = held[rows.time_of(held) == 0]
    draws = [buffer.sample_episodes(1)[0].actions[0] for _ in range(3000)]
    assert_frequencies(draws, starts, np.ones(len(starts)))
