import pickle

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay.errors import EmptyError, InputError
from tests.helpers import boards, rows
from tests.helpers.support import assert_frequencies, assert_same


@pytest.fixture
def pair(make):
    """Uniform demonstrations, and online rows with priorities."""
    online = make(500, alpha=1, rewritable=["reward"])
    rows.fill_unevenly(online, 30, priority=lambda code: 1.0 + code % 3)
    return rows.fill(make(rewritable=["reward"]), 20, 7), online


def test_shares_that_divide_the_batch_are_exact_and_rows_are_shuffled(pair):
    mixture = sr.Mixture(pair, [0.1, 0.9])
    batches = [mixture.sample(10) for _ in range(3000)]
    assert {int(batch["source"].sum()) for batch in batches} == {9}
    assert_frequencies([batch["source"].argmin() for batch in batches], range(10), np.ones(10))
    rows.check(batch := mixture.sample(100_000, n_step=2, gamma=1, beta=1), 2, 1)
    assert ((rows.stream_of(batch["action"]) == 7) == (batch["source"] == 0)).all()
    online = pair[1].newest(500)["action"]
    shares = np.append(np.full(20, 0.1 / 20), 0.9 * (1 + online % 3) / (1 + online % 3).sum())
    assert_frequencies(batch["action"], np.append(rows.codes(7, 0, 20), online), shares)
    # Full correction undoes the priorities, and leaves the shares as they are.
    assert np.average(batch["source"], weights=batch["weights"]) == pytest.approx(0.9, abs=0.002)
    kinds = batch["action"][batch["source"] == 1] % 3
    totals = np.bincount(kinds, batch["weights"][batch["source"] == 1]) / np.bincount(online % 3)
    np.testing.assert_allclose(totals, totals.mean(), 0.03)


def test_other_shares_are_right_on_average(table):
    mixture = sr.Mixture([boards.fill(table(), 5) for _ in range(4)], [1, 0, 2, 4])
    counts = np.array([np.bincount(mixture.sample(3)["source"], minlength=4) for _ in range(9000)])
    for count, share in zip(counts.T, [3 / 7, 0, 6 / 7, 12 / 7], strict=True):
        if share:
            assert_frequencies(count - int(share), [0, 1], [1 - share % 1, share % 1])
    assert not counts[:, 1].any()


def test_its_ids_reach_the_right_source_and_no_other_ids_do(pair):
    mixture = sr.Mixture(pair, [1, 1])
    batch = mixture.sample_sequences(40, 3, step_ids=True)
    found = mixture.get(batch["step_ids"])
    assert_same({k: found[k] for k in ("obs", "mask")}, {k: batch[k] for k in ("obs", "mask")})
    assert_same(found["source"], np.where(batch["mask"], batch["source"][:, None], -1))
    assert mixture.get([])["obs"].shape == (0, 4, 6) and mixture.get(batch["ids"][0])["mask"]

    assert mixture.update_priorities(batch["ids"], np.zeros(40)) == 20
    online = pair[1].sample(5000)["action"]
    assert not np.isin(batch["action"][:, 0], online).any()
    landed = mixture.update(batch["step_ids"], {"reward": -1.0 * found["source"] - 1})
    assert_same(landed, batch["mask"])
    assert [source.newest(500)["reward"].min() for source in pair] == [-1, -2]

    for use in (
        lambda: mixture.update_priorities(pair[1].sample(4)["ids"], 1),
        lambda: mixture.get(pair[0].sample(4)["ids"]),
        lambda: pair[1].update_priorities(batch["ids"], 1),
        lambda: mixture.update_priorities(batch["ids"], [1] * 39 + [-1]),
    ):
        with pytest.raises(InputError, match="Nothing was changed"):
            use()
    assert pair[1].stats()["priority_updates"] == 20


def test_batches_out_and_pickling(pair):
    with pickle.loads(pickle.dumps(sr.Mixture(pair, [1, 3]))) as mixture:
        for batch in mixture.batches(8, count=5, sample_parallelism=2, beta=lambda: 1):
            assert batch["source"].sum() == 6 == (rows.stream_of(batch["action"]) < 7).sum()
        arrays = dict(batch)
        assert mixture.sample(8, out=batch) is batch and all(batch[k] is arrays[k] for k in arrays)
        assert ((rows.stream_of(batch["action"]) == 7) == (batch["source"] == 0)).all()
        batches = mixture.batches(8)
    with pytest.raises(sr.errors.ClosedError):
        next(batches)
    rows.check(mixture.sources[0].sample(1))


def test_each_limiter_is_charged_its_share_and_paid_back(table):
    limited, empty = boards.fill(table(limiter=sr.RateLimiter(10)), 50), table()
    mixture = sr.Mixture([limited, empty], [1, 3])
    with pytest.raises(EmptyError, match=r"sources\[1\].*empty"):
        mixture.sample(8)
    boards.fill(empty, 1)
    for _ in zip(range(2), mixture.batches(8, prefetch=5), strict=False):
        pass
    assert limited._ring.counters()["charged"] == 4


@pytest.mark.parametrize("note", [np.float32, str])
def test_sources_may_differ_by_a_field_that_is_not_asked_for(note):
    heap = {"heap_bytes": 4096} if note is str else {}
    with (
        sr.Table(9, {"note": note, "x": np.int64, "y": np.int8}, alpha=1, **heap) as noted,
        sr.Table(9, {"y": np.int8, "x": np.int64}) as plain,
    ):
        noted.writer().add({"note": note(5), "x": 10, "y": 1})
        plain.writer().add({"x": 20, "y": 2})
        for sources in ([noted, plain], [plain, noted]):
            mixture, shared = sr.Mixture(sources, [1, 1]), ["x", "y"]
            batch = mixture.sample(8, fields=shared)
            assert sorted(batch["x"]) == [10] * 4 + [20] * 4
            assert (batch["x"] == 10 * batch["y"]).all() and "note" not in batch
            assert (mixture.get(batch["ids"], fields=shared)["x"] == batch["x"]).all()
            (runs,) = mixture.batches(8, length=2, count=1, fields=["x"])
            assert sorted(runs["x"][:, 0]) == sorted(batch["x"])
            for call, argument in (mixture.sample, 8), (mixture.batches, 8), (mixture.get, [-1]):
                with pytest.raises(InputError, match="^note: .*no such field.*Pass fields="):
                    call(argument)
            with pytest.raises(InputError, match="there is no field 'note'"):
                mixture.sample(8, fields=["note"])


def test_sources_whose_fields_differ_are_refused_by_path(make):
    def goal(order, dtype=np.float32):
        return make(9, spaces.Dict([(key, spaces.Box(0, 9, (), dtype)) for key in order]))

    with pytest.raises(InputError, match=r"^obs.a: sources\[0\] has float32 .* float64"):
        sr.Mixture([goal("ab"), goal("ab", np.float64)], [1, 1])
    sources, obs = [goal("ab"), goal("ba")], {"a": 1, "b": 2}  # the order of keys is no difference
    for source in sources:
        source.writer().add_transition(obs, 0, 0, obs, True, False)
    assert (sr.Mixture(sources, [1, 1]).sample(8)["obs"]["b"] == 2).all()
    for arguments in (
        (sources, [1]),
        (sources, [0, 0]),
        (sources, [1, -1]),
        ([], []),
        ([1], [1]),
        (sources[0], 1),
    ):
        with pytest.raises(InputError, match="sources|shares"):
            sr.Mixture(*arguments)


def test_weights_under_a_filter_leave_the_shares_alone(table):
    sources = [boards.fill(table(alpha=1), 40), boards.fill(table(), 40)]
    sources[0].update_priorities(range(40), np.where(np.arange(40) < 10, 1, 100))
    batch = sr.Mixture(sources, [1, 1]).sample(100, beta=1, where={"code": (0, 10)})
    assert batch["weights"] == pytest.approx(np.ones(100))


def test_a_writer_of_two_limited_sources_does_not_deadlock_their_mixture(table, children):
    """The learner owes the first source samples, and waits for the second to have enough rows."""
    sources = [table(500, limiter=sr.RateLimiter(1, min_size=n, tolerance=4)) for n in (1, 40)]

    def write():
        writers = [source.writer() for source in sources]
        for code in range(10**6):
            for writer in writers:
                writer.add(boards.row(code))

    children.start(write)
    assert len(boards.check(sr.Mixture(sources, [1, 1]).sample(4, timeout=60))) == 4


def test_a_source_that_is_listed_twice_cannot_give_distinct_rows(table):
    with pytest.raises(InputError, match="listed twice"):
        sr.Mixture([boards.fill(table(), 9)] * 2, [1, 1]).sample(4, replace=False)


def test_a_source_refuses_to_update_by_the_mixtures_ids(table):
    source = boards.fill(table(rewritable=["score"]), 1)
    ids = np.append(sr.Mixture([source], [1]).sample(2)["ids"], -1)
    values = {"score": {"value": [1, 2, 3], "ready": [True] * 3}}
    with pytest.raises(InputError, match="a Mixture's own"):
        source.update(ids, values)
    for never_held in ([-1] * 3, [-1, 99, 2**62]):
        assert not source.update(never_held, values).any()
