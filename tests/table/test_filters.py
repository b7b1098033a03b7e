"""`where=` and `newest=`."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shmreplay as sr
from shmreplay.errors import EmptyError, InputError
from tests.helpers import boards, rows
from tests.helpers.support import FORK, assert_frequencies, contents


def priority_of(code):
    return 1.0 + code % 7


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [None, 1])
@pytest.mark.parametrize(
    ("capacity", "where", "newest"),
    [
        (500, (0, 6), None),
        (500, None, 100),
        (5000, None, 1234),
        (5000, (2, 9), 700),
        (9000, 12, None),
        (500, None, 9999),
    ],
)
def test_the_rows_that_pass_are_drawn_fairly(make, capacity, where, newest, alpha):
    buffer = make(capacity, alpha=alpha, frame_stack=4)  # frames leave gaps between the ids
    rows.fill_unevenly(buffer, capacity // 5, **{"priority": priority_of} if alpha else {})
    codes = contents(buffer)["action"][-(newest or capacity) :]
    if where:
        low, high = where if isinstance(where, tuple) else (where, where + 1)
        codes = codes[(low <= codes % 13) & (codes % 13 < high)]
    options = {"where": where and {"reward": where}, "newest": newest}
    batches = [buffer.sample(size, **options) for size in [60_000] + [20] * 1500]
    for drawn in (batches[:1], batches[1:]):
        draws = np.concatenate([batch["action"] for batch in drawn])
        assert_frequencies(draws, codes, priority_of(codes) if alpha else np.ones(len(codes)))
    rows.check(batches[0])
    if alpha:
        np.testing.assert_allclose(
            batches[0]["weights"], priority_of(batches[0]["action"]) ** -0.4, 1e-5
        )


@pytest.mark.parametrize("alpha", [None, 1])
def test_rows_that_only_a_scan_finds_are_drawn_fairly(alpha):
    with sr.Table(200_000, {"n": np.int32, "rare": bool}, alpha=alpha, seed=0) as table:
        n = np.arange(250_000)
        table.writer().add_batch(
            {"n": n, "rare": n % 20_000 == 0}, priority=priority_of(n) if alpha else None
        )
        rare = n[60_000::20_000]
        draws = np.concatenate([table.sample(100, where={"rare": True})["n"] for _ in range(200)])
        assert_frequencies(draws, rare, priority_of(rare) if alpha else np.ones(10))


def test_newest_follows_the_adds_exactly(make):
    buffer, random = make(4000, frame_stack=4), np.random.default_rng(0)
    writer, t = rows.fill(buffer, 700, 2).writer(), 0
    for _ in range(120):
        writer.add_transitions(**rows.stream(1, t, t := t + int(random.integers(90))))
        for count in (1, 600):
            drawn = buffer.sample(count, newest=count, replace=False, fields=[])["ids"]
            assert sorted(drawn) == buffer.newest(count)["ids"].tolist()


def test_newest_beside_writers_at_full_speed(table, children):
    def write():
        with table.writer() as writer:
            while not stop.is_set():
                for row in some:
                    writer.add(row)

    table, stop, some = table(20_000), FORK.Event(), [boards.row(n) for n in range(200)]
    children.start(write), children.start(write)
    table.wait_for(20_000)
    for _ in range(300):
        lowest = table.newest(2000, fields=[])["ids"][0]
        assert table.sample(64, newest=2000)["ids"].min() >= lowest
    stop.set(), children.join()


DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
NUMBERS = [0, -0.0, 1, -1, 0.1, 0.7, -2.5, 127, 128, 255, -129, 65504, 2**31, 2**63 - 1, 2**64 - 1]
NUMBERS += [-(2**63), 1e300, np.inf, -np.inf]


@pytest.mark.parametrize("dtype", DTYPES)
def test_conditions_agree_with_python(dtype):
    with sr.Table(64, {"x": dtype}, seed=0) as table, table.writer() as writer:
        for number in [*NUMBERS, np.nan]:
            try:
                writer.add({"x": number})
            except InputError:
                with pytest.raises(InputError):  # what cannot be stored cannot be asked for
                    table.sample(1, where={"x": number})
        held = contents(table, ids=True)

        def stored(bound):
            with np.errstate(over="ignore"):
                return np.array(float(bound), dtype).item() if dtype.startswith("f") else bound

        @settings(max_examples=150)
        @given(
            st.sampled_from([x for x in held["x"].tolist() if x == x])
            | st.tuples(*[st.none() | st.sampled_from(NUMBERS)] * 2)
        )
        def check(value):
            def passes(x):
                if not isinstance(value, tuple):
                    return x == value
                low, high = value
                return (
                    x == x
                    and (low is None or stored(low) <= x)
                    and (high is None or x < stored(high))
                )

            if expected := {
                i
                for i, x in zip(held["ids"].tolist(), held["x"].tolist(), strict=True)
                if passes(x)
            }:
                assert set(table.sample(600, where={"x": value})["ids"].tolist()) == expected
            else:
                with pytest.raises(EmptyError, match="pass where"):
                    table.sample(1, where={"x": value})

        check()


def test_all_conditions_hold_and_follow_updates(table):
    table = boards.fill(table(rewritable=["score"]), 20)
    where = {"score.ready": np.True_, "code": (np.int64(5), None)}
    assert set(table.sample(500, where=where, fields=["code"])["code"]) == set(range(6, 20, 2))
    table.update([7, 8], {"score": {"value": [0, 0], "ready": [True, False]}})
    drawn = table.sample_sequences(500, 2, burn_in=1, where=where)["code"][:, 1]
    assert set(drawn) == {6, 7, *range(10, 20, 2)}
    bound = np.array(18)  # an array that the caller goes on changing
    for bound[()] in (18, 19):
        assert table.sample(99, where={"code": (bound, None)})["code"].min() == bound


@pytest.mark.parametrize(
    "where",
    [
        [1],
        {"cod": 1},
        {"board": 1},
        {"score": 1},
        {1: 1},
        {"code": [1, 2]},
        {"code": (1, 2, 3)},
        {"code": (1,)},
        {"code": None},
        {"code": "1"},
        {"code": 0.5},
        {"score.value": np.nan},
        {"code": np.arange(2)},
    ],
    ids=str,
)
def test_a_bad_where_is_named(table, where):
    with pytest.raises(InputError, match="^where"):
        boards.fill(table(), 3).sample(1, where=where)


def test_where_refuses_what_a_return_takes_from_later_steps(make):
    buffer = rows.fill(make(), 30)
    for path in ("reward", "terminated"):
        with pytest.raises(InputError, match="refused with n_step"):
            buffer.sample(1, n_step=2, gamma=1, where={path: 0})
    assert not buffer.sample(50, gamma=1, where={"terminated": True})["discount"].any()


def test_a_sampler_with_no_eligible_row_lets_the_writers_pass_the_limiter(table):
    table = table(500, limiter=sr.RateLimiter(4, tolerance=0))

    def write():
        with pytest.raises(sr.errors.ClosedError), table.writer() as writer:
            for code in range(10**6):
                writer.add(boards.row(code))

    (thread := threading.Thread(target=write)).start()
    for lowest in (100, 200):
        assert table.sample(8, where={"code": (lowest, None)}, timeout=60)["code"].min() >= lowest
    assert table._ring.counters()["charged"] == 16  # the learners owe the rest
    with pytest.raises(EmptyError, match="pass where.*lets no writer add"):
        table.sample(64, where={"code": -1}, timeout=60)
    table.close(), thread.join()


def test_a_draw_that_can_never_succeed_does_not_wait_for_the_limiter(table):
    limited = boards.fill(table(4, limiter=sr.RateLimiter(), max_times_sampled=2), 4)
    with pytest.raises(sr.errors.EmptyError, match="can ever"):
        limited.sample(1, where={"code": (5, 5)})
    with pytest.raises(sr.errors.InputError, match="exceeds the 8 draws"):
        limited.sample(9)
