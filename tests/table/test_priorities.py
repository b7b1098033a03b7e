import numpy as np
import pytest

from shmreplay import errors
from tests.helpers import rows
from tests.helpers.support import FORK, assert_frequencies, assert_same, contents


def draws(buffer, count):
    return np.concatenate([buffer.sample(count // 10)["ids"] for _ in range(10)])


@pytest.mark.parametrize("alpha", [0, 0.6, 1])
@pytest.mark.parametrize(("capacity", "count"), [(3, 3), (17, 40), (257, 100), (4099, 5000)])
def test_frequencies_follow_priority_to_the_alpha(make, capacity, count, alpha):
    buffer, priorities = make(capacity, alpha=alpha), np.random.default_rng(0).uniform(1, 20, count)
    priorities[::3] = 0
    buffer.writer().add_transitions(**rows.stream(1, 0, count), priority=priorities)
    ids = np.arange(count)[-capacity:]
    assert_frequencies(
        draws(buffer, 300_000), ids, priorities[ids] ** alpha * (priorities[ids] > 0)
    )


@pytest.mark.slow
def test_frequencies_hold_after_a_million_racing_updates(make, children):
    buffer, stop = rows.fill(make(4099, alpha=0.7), 4099), FORK.RawValue("b")

    def write(number):
        batch, priorities = rows.stream(number, 0, 9), np.arange(1.0, 10)
        with buffer.writer() as writer:
            while not stop.value:
                writer.add_transitions(**batch, priority=priorities)
                buffer.sample(256)

    def learn(seed):
        random, applied = np.random.default_rng(seed), 0
        while applied < 500_000:
            ids = buffer.sample(256)["ids"]
            applied += buffer.update_priorities(ids, random.uniform(1, 50, 256))

    children.start(write, 2), children.start(write, 3)
    children.join(children.start(learn, 0), children.start(learn, 1))
    stop.value = 1
    children.join()
    # With beta 1, weights give away the leaves. A read-only handle cannot repair the sums above.
    reader = buffer.attach(buffer.name, readonly=True, seed=0)
    batch = reader.sample(500_000, beta=1)
    ids, first = np.unique(batch["ids"], return_index=True)
    assert len(ids) == 4099
    assert_frequencies(batch["ids"], ids, 1 / batch["weights"][first])


def test_extreme_priorities_leave_no_trace(make):
    buffer = rows.fill(make(1000, alpha=1), 1000)
    ids, tiny = np.arange(1000), np.linspace(1e-8, 5e-8, 1000)
    buffer.update_priorities(ids, tiny)
    buffer.update_priorities([5, 900], [1e8, 3e8])
    assert_frequencies(draws(buffer, 10_000), [5, 900], [1, 3])
    buffer.update_priorities([5, 900], tiny[[5, 900]])
    assert_frequencies(draws(buffer, 200_000), ids, tiny)
    buffer.update_priorities(ids, 0)
    with pytest.raises(errors.EmptyError, match="every priority is zero"):
        buffer.sample(1)
    buffer.update_priorities([7], [1e-300])
    assert set(draws(buffer, 100)) == {7}


def test_new_rows_get_the_largest_priority_and_the_last_duplicate_wins(make):
    buffer = rows.fill(make(alpha=0.5), 2)
    assert buffer.update_priorities([0, 0], [100, 4]) == 2
    batch = rows.fill(buffer, 1, 2).sample(500, beta=1)
    first = np.unique(batch["ids"], return_index=True)[1]
    assert_same(batch["weights"][first], np.float32([1 / 2, 1, 1 / 10]))


def test_updates_for_overwritten_rows_are_dropped_and_counted(make):
    buffer, in_flight = make(16, alpha=1), []
    for lap in range(5):
        in_flight.append(contents(rows.fill(buffer, 16, lap), ids=True)["ids"])
    rows.fill(buffer, 4)
    assert [buffer.update_priorities(ids, 0) for ids in in_flight] == [0, 0, 0, 0, 12]
    assert (buffer.stats()["priority_updates"], buffer.stats()["priority_updates_dropped"]) == (
        12,
        68,
    )
    assert_frequencies(draws(buffer, 1000), range(80, 84), np.ones(4))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, -np.inf, 1e30])
def test_a_bad_priority_refuses_the_whole_call(make, bad):
    buffer = rows.fill(make(alpha=1), 3)
    with pytest.raises(errors.InputError, match="priority"):
        buffer.update_priorities(np.arange(3), np.array([50.0, 0, bad]))
    for priority in ([50, 0, bad], float(bad)):
        with pytest.raises(errors.InputError, match="priority"):
            buffer.writer().add_transitions(**rows.stream(2, 0, 3), priority=priority)
    batch = rows.fill(buffer, 1).sample(500)
    assert set(batch["ids"]) == {0, 1, 2, 3} and (batch["weights"] == 1).all()


def test_refusals(make):
    buffer = rows.fill(make(alpha=1), 3)
    cases = [(np.int32([0]), [1], "int32"), ([0.0], [1], "int64"), ([0, 1], [1] * 3, "shape")]
    for ids, priorities, message in [*cases, ([3], [1], "not an id"), ([-1], [1], "not an id")]:
        with pytest.raises(errors.InputError, match=message):
            buffer.update_priorities(ids, priorities)
    with pytest.raises(errors.InputError, match="replace=False"):
        buffer.sample(1, replace=False)
    with pytest.raises(errors.InputError, match="alpha"):
        make().update_priorities([], [])


def test_sequences_are_drawn_by_the_priority_of_their_row(make):
    buffer = rows.fill(make(alpha=1), 30)
    buffer.update_priorities(np.arange(30), np.arange(30))
    batch = buffer.sample_sequences(20_000, 3, burn_in=2, beta=1)
    assert_same(batch["action"][:, 2], rows.codes(1, 0, 30)[batch["ids"]])
    assert_frequencies(batch["ids"], range(30), range(30))
    np.testing.assert_allclose(batch["weights"], 1 / batch["ids"], rtol=1e-6)


def test_a_row_that_lost_its_frames_does_not_hog_the_draws(make):
    buffer = make(64, alpha=1, frame_stack=4)
    with buffer.writer() as writer:
        writer.add_transitions(**rows.stream(1, 45, 46), priority=1e8)
        writer.add_transitions(**rows.stream(1, 46, 109), priority=1e-8)
    ids = contents(buffer, ids=True)["ids"]
    assert len(ids) < len(buffer)
    for handle in (buffer.attach(buffer.name, readonly=True, seed=0), buffer):
        assert_frequencies(draws(handle, 10_000), ids, np.ones(len(ids)))
