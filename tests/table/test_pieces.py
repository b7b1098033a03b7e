"""The rarer cases of `list_episodes`, `episode_ids`, `nearby` and eviction="lowest"."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import shmreplay as sr
from tests.helpers import boards

LOWEST = {"eviction": "lowest", "rank": "score.value"}


def test_an_empty_ring_lists_no_episode(make, table):
    assert {len(column) for column in table().list_episodes().values()} == {0}
    assert make(reward_shape=2).list_episodes()["total_reward"].shape == (0, 2)


def test_rows_that_lie_far_apart_are_one_piece():
    with sr.Table(300_000, {"x": np.int8}) as table, table.writer() as writer:
        slow = []
        for _ in range(4):
            slow.append(writer.add({"x": 0}, stream="slow"))
            writer.add_batch({"x": np.zeros(2**16 - 1, np.int8)})
        writer.end_episode("slow")
        episodes = table.list_episodes()
        assert episodes["length"].tolist() == [4, 4 * (2**16 - 1)]
        assert episodes["ended"].tolist() == [True, False]
        assert table.episode_ids(slow[2]).tolist() == slow
        assert table.nearby(slow[0], [3, 2**62], repeat_edge=True).tolist() == [slow[3]] * 2


def test_closing_a_writer_ends_nothing(table):
    table = boards.fill(boards.fill(table(), 3), 2)
    episodes = table.list_episodes()
    assert episodes["from_start"].all() and not episodes["ended"].any()


def test_a_return_follows_vector_rewards_and_their_updates(make):
    buffer = make(9, Discrete(9), Discrete(1), reward_shape=2, rewritable=["reward"])
    steps = [0, 1], [0, 0], [[1, 2], [3, 4]], [1, 2], [False, True], [False, False]
    ids = buffer.writer().add_transitions(*steps)
    buffer.update(ids[:1], {"reward": [[10, 20]]})
    assert buffer.list_episodes()["total_reward"].tolist() == [[13, 24]]


def test_the_limiter_counts_none_of_these_calls(table):
    table = boards.fill(table(limiter=sr.RateLimiter(1, min_size=50)), 5)
    assert table.nearby(table.episode_ids(table.list_episodes()["ids"][0]), []).shape == (5, 0)
    assert table.remove([0]).all() and table._ring.counters()["charged"] == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: table.episode_ids([0, 1]), "a single id"),
        (lambda table: table.episode_ids(0.5), "expected integers"),
        (lambda table: table.nearby([0], 1), "^offsets"),
        (lambda table: table.nearby([0], [0.5]), "^offsets"),
        (lambda table: table.nearby([0], range(2**40)), "exceed a batch"),
        (lambda table: table.nearby([0], [1], repeat_edge="yes"), "^repeat_edge"),
    ],
)
def test_bad_arguments_are_refused(table, call, message):
    with pytest.raises(sr.errors.InputError, match=message):
        call(boards.fill(table(), 3))


@pytest.mark.parametrize("options", [LOWEST, {"eviction": "reservoir"}], ids=str)
def test_rows_without_an_order_have_no_episodes(table, options):
    table = boards.fill(table(**options), 3)
    calls = [table.list_episodes, lambda: table.episode_ids(0), lambda: table.nearby(0, [1])]
    for call in [*calls, table.cursor, lambda: table.newest(1)]:
        with pytest.raises(sr.errors.InputError, match="have no order"):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eviction": "lowest"}, "needs the path"),
        ({"rank": "code"}, "rank needs eviction='lowest'"),
        (LOWEST | {"rank": "score"}, "no field of one"),
        (LOWEST | {"rank": "board"}, "no field of one"),
        (LOWEST | {"rank": "other"}, "^rank"),
        (LOWEST | {"max_times_sampled": 1}, "whatever their rank"),
        (LOWEST | {"compress": ["board"], "heap_bytes": 4096}, "heap evicts"),
    ],
)
def test_a_rank_that_cannot_work_is_refused(table, options, message):
    with pytest.raises(sr.errors.InputError, match=message):
        table(**options)


def test_a_buffer_keeps_its_steps_of_the_highest_reward(make, tmp_path):
    buffer = make(3, Discrete(9), Discrete(1), eviction="lowest", rank="reward")
    rewards, never = np.array([5, 1, 7, 0, 6, 9]), np.zeros(6, bool)
    ids = buffer.writer().add_transitions(range(6), never, rewards, range(1, 7), never, never)
    assert (ids < 0).tolist() == (rewards == 0).tolist() and buffer.added == 6
    assert set(buffer.sample(99)["reward"]) == {6, 7, 9} and buffer.rank == "reward"
    buffer.save(tmp_path / "saved")
    with pytest.raises(sr.errors.InputError, match="another capacity is refused"):
        sr.ReplayBuffer.load(tmp_path / "saved", capacity=4)


def test_a_rank_that_is_left_out_is_zero(table):
    table = table(1, rewritable=["score"], **LOWEST)
    row = boards.row(-1)
    unranked = {key: value for key, value in row.items() if key != "score"}
    assert [table.writer().add(each) >= 0 for each in (row, unranked, unranked)] == [1, 1, 0]


def test_one_position_that_is_replaced_again_and_again_uses_few_ids():
    with sr.Table(100, {"x": np.int64}, eviction="lowest", rank="x") as table:
        table.writer().add_batch({"x": np.full(99, 10**9)})
        assert table.writer().add_batch({"x": np.arange(10_000)}).max() < 100 * 10_001
