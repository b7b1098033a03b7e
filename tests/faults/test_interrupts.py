"""Ctrl-C at each line of each public call: the promises hold, and the handles go on working."""

import contextlib
import itertools
import os
import threading

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._table import permits
from tests.helpers import rows
from tests.helpers.interrupting import at_each_line
from tests.helpers.support import contents, need, need_posix, program, until

TEXT = {"x": np.int64, "text": str, "tokens": sr.Ragged(np.int32)}
LIMITER = sr.RateLimiter(1, min_size=10, tolerance=32)


def text_table(capacity=64, **options):
    return sr.Table(capacity, TEXT, heap_bytes=1 << 16, seed=0, **options)


def text_rows(start, stop):
    numbers = range(start, stop)
    tokens = [np.full(n % 3, n, np.int32) for n in numbers]
    return {"x": np.array(numbers), "text": [f"row {n}" for n in numbers], "tokens": tokens}


def numbers_in(*batches):
    """Of the batches that were returned, once their rows have been checked."""
    found = []
    for batch in filter(None, batches):
        numbers = batch["x"].tolist()
        assert list(batch["text"]) == [f"row {n}" for n in numbers]
        assert [row.tolist() for row in batch["tokens"]] == [[n] * (n % 3) for n in numbers]
        found += numbers
    return found


def assert_in_balance(table):
    """Learners have been charged for what they sampled, and nobody waits or holds a permit."""
    counters = table._ring.counters()
    assert counters["charged"] == counters["sampled"]
    assert permits.writers_may_add(table._store) == table._ring.may_add()
    assert not any(slot["waiting_for"] for slot in table.stats()["slots"])


def assert_no_sampler_thread():
    until(lambda: not any("shmreplay-sampler" in t.name for t in threading.enumerate()), 5)


@pytest.fixture
def no_stall(monkeypatch):
    """Learners count as idle at once, so that a short wait grants a permit."""
    monkeypatch.setattr(permits, "_STALL_SECONDS", 0)


READS = {
    "take": lambda cursor: cursor.take(30),
    "take, of kept rows": lambda cursor: cursor.take(3),
    "take, timing out": lambda cursor: cursor.take(99, 0),
    "read": lambda cursor: cursor.read(),
    "wait": lambda cursor: cursor.wait(0),
    "missed": lambda cursor: cursor.missed or None,
}


@pytest.mark.slow
@pytest.mark.parametrize("group", [None, "learners"])
@pytest.mark.parametrize("lapped", [False, True], ids=["fresh", "lapped"])
@pytest.mark.parametrize("read", READS)
def test_a_cursor_returns_each_row_once(read, lapped, group):
    def scenario(interrupted):
        with text_table(40) as table, table.writer(timeout=0) as writer:
            start = 50 if lapped else 0
            writer.add_batch(text_rows(0, start + 10))
            oldest = max(0, start - 30)
            cursor = table.cursor(lossless=True, group=group)
            first = cursor.take(start - oldest) if group else None
            with contextlib.suppress(TimeoutError):
                cursor.take(99, 0)  # so that it keeps some rows
            writer.add_batch(text_rows(start + 10, start + 40))
            batch = None
            with contextlib.suppress(TimeoutError):
                batch = interrupted(READS[read], cursor)
            # Overwrite whatever it has released.
            with contextlib.suppress(TimeoutError):
                writer.add_batch(text_rows(start + 40, start + 80))
            assert numbers_in(first, batch, cursor.read()) == list(range(oldest, table.added))
            assert cursor.missed == 0
            if group:
                progress = table.stats()["groups"][group]
                assert (progress["taken"], progress["behind"]) == (table.added - oldest, 0)

    at_each_line(scenario)


def test_a_checkpoint_has_the_rows_of_an_interrupted_take(tmp_path):
    def scenario(interrupted):
        with text_table() as table:
            table.writer().add_batch(text_rows(0, 40))
            batch = interrupted(table.cursor(group="learners").take, 30)
            table.save(tmp_path / "saved")
        with sr.Table.load(tmp_path / "saved") as loaded:
            cursor = loaded.cursor(group="learners")
            assert numbers_in(batch, cursor.read()) == list(range(40)) and cursor.missed == 0

    at_each_line(scenario)


DRAWS = {
    "sample": lambda buffer: buffer.sample(8),
    "filtered": lambda buffer: buffer.sample(8, where={"reward": 3}, newest=50),
    "nothing passes": lambda buffer: buffer.sample(8, where={"reward": 99}, timeout=0.001),
    "sequences": lambda buffer: buffer.sample_sequences(2, 4),
    "episodes": lambda buffer: buffer.sample_episodes(2),
    "mixture": lambda buffer: sr.Mixture([buffer, buffer], [1, 1]).sample(8),
    "wait_for": lambda buffer: buffer.wait_for(99, 0.001),
    "take": lambda buffer: buffer.cursor().take(99, 0.001),
}


@pytest.mark.slow
@pytest.mark.parametrize("draw", DRAWS)
def test_the_limiter_stays_in_balance(draw, no_stall):
    def scenario(interrupted):
        with sr.ReplayBuffer(
            100, rows.OBS, rows.ACTION, limiter=LIMITER, alpha=1, seed=0
        ) as buffer:
            rows.fill(buffer, 80)
            with contextlib.suppress(TimeoutError):
                interrupted(DRAWS[draw], buffer)
            assert_in_balance(buffer)
            rows.check(buffer.sample(1, timeout=0))
            assert len(buffer.stats()["slots"]) == 1

    at_each_line(scenario)


@pytest.mark.parametrize("earlier", [0, 1, 3])
@pytest.mark.parametrize("options", [{"count": 4}, {"epochs": 2}], ids=["count", "epochs"])
def test_batches_go_on(earlier, options):
    def scenario(interrupted):
        with text_table(limiter=LIMITER) as table:
            table.writer().add_batch(text_rows(0, 12))
            batches = table.batches(6, sample_parallelism=2, **options)
            got = [next(batches) for _ in range(earlier)]
            got += [interrupted(next, batches), *iter(batches.__next__, None)]
            batches.close()
            assert len(numbers := numbers_in(*got)) == 24
            if "epochs" in options:
                assert sorted(numbers) == sorted([*range(12)] * 2)
            else:
                assert table._ring.counters()["charged"] <= 24
            assert_no_sampler_thread()

    at_each_line(scenario)


@pytest.mark.slow
@pytest.mark.parametrize("close", ["batches", "table"])
def test_closing_twice_ends_the_threads_and_frees_everything(close):
    def scenario(interrupted):
        with text_table(limiter=LIMITER) as owner:
            table = sr.Table.attach(owner.name)
            writer, cursor = table.writer(), table.cursor(lossless=True)
            writer.add_batch(text_rows(0, 40))
            cursor.take(3)
            next(batches := table.batches(6, sample_parallelism=2, prefetch=2))
            handle = batches if close == "batches" else table
            interrupted(handle.close)
            handle.close()
            assert_no_sampler_thread()
            assert owner._ring.counters()["charged"] == 6
            table.close()
            assert owner.stats()["slots"] == [] and owner.stats()["lossless_cursors"] == 0

    at_each_line(scenario)


OPENINGS = {
    "writer": lambda table: table.writer(),
    "lossless cursor": lambda table: table.cursor(lossless=True),
    "member": lambda table: table.cursor(lossless=True, group="learners"),
}


@pytest.mark.slow
@pytest.mark.parametrize("opening", OPENINGS)
def test_what_was_not_opened_holds_nothing(opening):
    def scenario(interrupted):
        with text_table(8, max_writers=1) as table:
            if handle := interrupted(OPENINGS[opening], table):
                handle.close()
            table.writer(timeout=0).add_batch(text_rows(0, 20))
            OPENINGS[opening](table).close()

    at_each_line(scenario)


def recorded(directory, key):
    files = sorted(directory.glob("*.parquet"))
    if not files:
        return []
    return need("pyarrow.parquet").read_table(files).column(key).to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("rows_per_file", [None, 4])
@pytest.mark.parametrize("varying", [True, False], ids=["text", "plain"])
def test_a_recording_has_the_rows_of_the_table(tmp_path, varying, rows_per_file):
    numbers = itertools.count()

    def batch_of(start, stop):
        return text_rows(start, stop) if varying else {"x": np.arange(start, stop)}

    def scenario(interrupted):
        directory = tmp_path / str(next(numbers))
        recorder = sr.Recorder(directory, max_rows_per_file=rows_per_file)
        with text_table() if varying else sr.Table(64, {"x": np.int64}) as table:
            with table.writer(record=recorder) as writer:
                writer.add_batch(batch_of(0, 3))
                interrupted(writer.add_batch, given := batch_of(3, 9))
                given["x"][:] = -1  # as a loop reuses its arrays
                writer.add_batch(batch_of(9, 11))
            held = contents(table)["x"].tolist()
        assert recorded(directory, "x") == held
        assert recorded(directory, "t") == list(range(len(held)))

    at_each_line(scenario)


STEPS = rows.stream(1, 8, 20)  # from an episode's start
ADDS = {
    "add_transitions": lambda writer: writer.add_transitions(**STEPS, stream="new"),
    "add_episode": lambda writer: writer.add_episode(
        sr.Episode.from_arrays(
            np.concatenate([STEPS["obs"], STEPS["next_obs"][-1:]]), STEPS["action"], STEPS["reward"]
        )
    ),
    "end_episode": lambda writer: writer.end_episode(),
    "close": lambda writer: writer.close(),
}


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [False, True], ids=["steps", "episodes"])
@pytest.mark.parametrize("add", ADDS)
def test_a_writer_of_steps_goes_on_and_joins_no_streams(tmp_path, add, episodes):
    numbers = itertools.count()

    def scenario(interrupted):
        directory = tmp_path / str(next(numbers))
        with sr.ReplayBuffer(99, rows.OBS, rows.ACTION, seed=0) as buffer:
            writer = buffer.writer(record=sr.Recorder(directory, episodes=episodes))
            writer.add_transitions(**rows.stream(2, 0, 5), stream="old")
            interrupted(ADDS[add], writer)
            if add != "close":
                writer.add_transitions(**rows.stream(3, 0, 5), stream="newer")
                writer.add_transitions(**rows.stream(2, 5, 7), stream="old")
                writer.add_transitions(**rows.stream(4, 0, 5))
            writer.close()
            rows.check_everything(buffer, 128)
            held = contents(buffer)["action"].tolist()
            assert not [slot for slot in buffer.stats()["slots"] if slot["role"] == "writer"]
        saved = recorded(directory, "actions")
        for episode in saved if episodes else ():
            assert episode == list(range(episode[0], episode[0] + len(episode)))
        assert sorted(np.hstack(saved).tolist()) == sorted(held)

    at_each_line(scenario)


def test_a_waiting_add_shows_no_wait_afterwards():
    def scenario(interrupted):
        with text_table(limiter=LIMITER) as table, table.writer(timeout=0) as writer:
            writer.add_batch(text_rows(0, 50))
            with contextlib.suppress(TimeoutError):
                interrupted(writer.add_batch, text_rows(50, 51))
            assert_in_balance(table)
            assert len(table) == 50

    at_each_line(scenario)


def test_an_update_lands_whole_and_blocks_no_other():
    fields = {"score": {"low": np.int64, "high": np.int64}, "x": np.int64}

    def scenario(interrupted):
        with sr.Table(8, fields, rewritable=["score"]) as table:
            ids = table.writer().add_batch({"x": range(8)})
            interrupted(table.update, ids, {"score": {"low": ids + 1, "high": ids + 1}})
            score = table.get(ids)["score"]
            assert (score["low"] == score["high"]).all()
            assert table.update(ids, {"score": {"low": ids, "high": ids}}).all()

    at_each_line(scenario)


@pytest.mark.slow
def test_a_checkpoint_is_the_old_one_or_the_new_one(tmp_path):
    def scenario(interrupted):
        with text_table() as table:
            table.save(tmp_path / "saved")
            table.writer().add_batch(text_rows(0, 20))
            interrupted(table.save, tmp_path / "saved")
        with sr.Table.load(tmp_path / "saved") as loaded:
            assert numbers_in(contents(loaded)) in ([], list(range(20)))

    at_each_line(scenario)
    assert os.listdir(tmp_path) == ["saved"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["create", "load", "close"])
def test_no_segment_is_left(tmp_path, how):
    (directory := tmp_path / "segments").mkdir()
    with text_table() as saved:
        saved.writer().add_batch(text_rows(0, 20))
        saved.save(tmp_path / "saved")

    def scenario(interrupted):
        if how == "create":
            table = interrupted(text_table, name="ring", directory=directory)
        elif how == "load":
            table = interrupted(sr.Table.load, tmp_path / "saved", name="ring", directory=directory)
        else:
            interrupted((table := text_table(name="ring", directory=directory)).close)
        if table is not None:
            table.close()
        left = os.listdir(directory)
        (directory / "ring").unlink(missing_ok=True)
        assert not left

    at_each_line(scenario)


@pytest.mark.parametrize("call", ["publish", "pull", "pull into", "wait_for"])
def test_weights_are_one_version_and_can_be_published_again(call):
    def version(number):
        return {"a": np.full(3, number), "b": np.full(2, number)}

    def scenario(interrupted):
        with sr.SharedWeights(version(1), max_publishers=1) as weights:
            if call == "publish":
                interrupted(weights.publish, version(2))
            elif call == "pull":
                interrupted(weights.pull)
            elif call == "pull into":
                interrupted(weights.pull, into=version(0))
            else:
                interrupted(weights.wait_for, 1)
            assert weights.pull(into=version(0))["b"][1] == weights.version
            pulled = weights.pull()
            assert {*pulled["a"], *pulled["b"]} == {weights.version}
            assert not weights._segment.is_locked(8, or_above=True)
            assert weights.publish(version(7)) == weights.version and weights.pull()["b"][0] == 7

    at_each_line(scenario)


def test_a_real_ctrl_c_in_a_long_take_loses_no_row(children):
    """The signal comes while the core reads, so it is raised as the rows are unpacked."""
    need_posix("setitimer")
    code = """
    table = sr.Table(20_000, {"text": str}, heap_bytes=1 << 23)
    cursor = table.cursor(lossless=True)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    writer, interrupts = table.writer(), 0
    for delay in np.geomspace(5e-5, 5e-3, 12):
        writer.add_batch({"text": [str(n) for n in range(20_000)]})
        batch = None
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            batch = cursor.take(20_000, timeout=0)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            interrupts += 1
        batch = batch or cursor.take(20_000, timeout=0)
        assert batch["text"].astype(int).tolist() == list(range(20_000))
    print(interrupts)
    """
    output, errors_shown = children.launch(program(code)).communicate()
    assert not errors_shown and int(output) > 0
