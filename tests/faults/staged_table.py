"""The staged faults of rewritable units and of `clear`. staged.py runs them."""

import contextlib
import functools
import signal
import tempfile

import numpy as np

import shmreplay as sr
from tests.faults.victim import Victim, stopped_at
from tests.helpers import rows
from tests.helpers.support import contents

UNIT = {"a": np.int64, "b": np.int64}


def notes(codes, version):
    """A unit's two fields are equal, and say whose they are."""
    return {"note": dict.fromkeys(UNIT, 100 * np.asarray(codes) + version)}


def check_notes(batch):
    held = batch.get("mask", ...)
    a, b = (batch["note"][key][held] for key in UNIT)
    assert (a == b).all(), "a unit is torn"
    assert (a // 100 == batch["code"][held]).all(), "an update landed on another row"


def add_notes(table, count):
    codes = table.added + np.arange(count)
    with table.writer() as writer:
        writer.add_batch({"code": codes, **notes(codes, 0)})


def rewrite_all(table, version):
    held = table.newest(4)
    return table.update(held["ids"], notes(held["code"], version))


@contextlib.contextmanager
def noted_table():
    with sr.Table(4, {"code": np.int64, "note": UNIT}, rewritable=["note"], seed=0) as table:
        add_notes(table, 4)
        yield table
        table.writer().close()
        check_notes(table.newest(4))
        add_notes(table, 4)
        assert rewrite_all(table, 9).all(), "a dead updater's copy was never freed"
        assert (table.newest(4)["note"]["a"] % 100 == 9).all()


def update_first(table, arm):
    arm()
    table.update([0], notes([0], 1))


def stage_updater(n, killed, laps):
    with noted_table() as table:
        victim = Victim(functools.partial(update_first, table), n, b"unit.giving_up")
        reached = victim.stopped
        if killed and not laps:
            victim.end(signal.SIGKILL)
        for lap in range(laps + 1):
            add_notes(table, 4 * bool(lap))
            check_notes(table.newest(4))
            if lap != 1:
                assert rewrite_all(table, 2).sum() >= 4 - victim.stopped
        victim.resume()
        check_notes(table.newest(4))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        return reached


def stage_writer_beside_updater(n, killed):
    """The updater has filled half its copy. It goes on while a new row takes the position."""

    def add(arm):
        arm()
        add_notes(table, 1)

    with noted_table() as table:
        updater = stopped_at("unit.filling", functools.partial(update_first, table))
        reached = (victim := Victim(add, n)).stopped
        updater.end(signal.SIGCONT)
        check_notes(table.newest(4))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        return reached


def stage_unit_reader(n, killed):
    def read(arm):
        arm()
        check_notes(table.get([0]))
        check_notes(table.sample_sequences(1, 2))
        table.save(f"{directory}/file")
        arm(0)
        check_notes(sr.Table.load(f"{directory}/file", directory=directory, keep=True).newest(4))

    with noted_table() as table, tempfile.TemporaryDirectory() as directory:
        reached = (victim := Victim(read, n)).stopped
        assert rewrite_all(table, 1).all() and rewrite_all(table, 2).all()
        # Every copy that the reader may be in is now being written, or has been.
        updater = stopped_at("unit.filling", lambda arm: (arm(), rewrite_all(table, 3)))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        updater.end(signal.SIGKILL)
        return reached


def stage_duplicates(n, killed):
    """The second row has a dead holder, so the update goes round again. Another comes between."""

    def update(arm):
        arm()
        table.update([0, 0, 1], notes([0, 0, 1], [1, 2, 1]))

    with noted_table() as table, table.attach(table.name) as updater:
        updater.update([2], notes([2], 5))
        dead = stopped_at("unit.filling", lambda arm: (arm(), table.update([1], notes([1], 5))))
        blocker = table._store.segment.seat()
        dead.end(signal.SIGKILL)
        assert blocker.take(table._updater._locks)  # the dead one's, so that the victim has another
        victim = Victim(update, n)
        blocker.release()
        reached, landed = victim.stopped, table.get(0)["note"]["a"] == 2
        landed = landed and updater.update([0], notes([0], 7))[0]
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        assert not landed or table.get(0)["note"]["a"] == 7, "an update landed twice"
        return reached


UNITS = [functools.partial(stage_updater, laps=laps) for laps in (0, 1, 2)]
UNITS += [stage_writer_beside_updater, stage_unit_reader, stage_duplicates]


def streams_in(buffer):
    return set(rows.stream_of(contents(buffer)["action"]).tolist())


def check_counts(buffer, options):
    """At rest, and again after the ring has turned: a wrong count would stay for ever."""
    for count in (9, 25, 41):
        buffer.writer().close()
        codes = contents(rows.fill(buffer, count, count))["action"]
        assert rows.codes(count, count - 1, count) in codes, "a later add is not held"
        slack = 12 if "frame_stack" in options else 0
        assert 0 <= len(buffer) - len(codes) <= slack, "len is wrong"
        rows.check_everything(buffer, 16)


def stage_clearer(n, killed, options):
    limiter = sr.RateLimiter(1, min_size=5, tolerance=10**6)
    with sr.ReplayBuffer(40, rows.OBS, rows.ACTION, limiter=limiter, seed=0, **options) as buffer:
        rows.fill(buffer, 60).sample(9)
        reached = (victim := Victim(lambda arm: (arm(), buffer.clear()), n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        assert streams_in(rows.fill(buffer, 7, 2)) == {2}, "a writer did not finish the clear"
        rows.check_everything(buffer, 16)
        rows.fill(buffer, 80 * (n % 2), 2)
        victim.end(signal.SIGCONT)
        assert streams_in(buffer) == {2}
        buffer.sample(1, timeout=0)
        check_counts(buffer, options)
        return reached


def stage_writer_beside_clear(n, killed, options):
    def add(arm):
        writer = buffer.writer()
        buffer.clear()
        arm()
        writer.add_transitions(**rows.stream(3, 0, 3))
        arm(0)
        writer.add_transitions(**rows.stream(3, 3, 5))

    with sr.ReplayBuffer(40, rows.OBS, rows.ACTION, seed=0, **options) as buffer:
        rows.fill(buffer, 60)
        reached = (victim := Victim(add, n)).stopped
        buffer.clear()
        assert not streams_in(buffer) and not len(buffer), "a cleared row is still there"
        rows.fill(buffer, 4, 2)
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        if reached and not killed:
            assert np.isin(rows.codes(3, 3, 5), contents(buffer)["action"]).all(), (
                "a later add is not held"
            )
        check_counts(buffer, options)
        return reached


def stage_limiter(n, killed):
    """A writer and a clear are both under way. Neither may leave the limiter out of step."""

    def add(arm):
        writer = buffer.writer()
        arm()
        writer.add_transitions(**rows.stream(3, 0, 3))

    limiter, reached = sr.RateLimiter(1, min_size=2, tolerance=0), False
    for point in ("clear.zeroing", "clear.raising", "clear.raised", None):
        with sr.ReplayBuffer(40, rows.OBS, rows.ACTION, limiter=limiter) as buffer:
            reached = (victim := Victim(add, n)).stopped
            clearer = Victim(lambda arm: (arm(), buffer.clear()), 0, (point or "").encode())
            victim.end(signal.SIGKILL if killed else signal.SIGCONT)
            buffer._ring.may_sample()
            while clearer.stopped:
                clearer.resume()
            assert buffer._ring.counters()["inserted"] <= len(buffer), "cleared rows are credited"
    return reached


def stage_counter(n, killed):
    def count(arm):
        cursor = buffer.cursor()
        buffer.clear()
        arm()
        cursor.missed  # noqa: B018
        arm(0)
        assert len(cursor.read()["ids"]) + cursor.missed == buffer.added, "missed is wrong"

    with rows.fill(sr.ReplayBuffer(40, rows.OBS, rows.ACTION), 9) as buffer:
        reached = (victim := Victim(count, n)).stopped
        buffer.clear()
        rows.fill(buffer, 5, 2)
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        return reached


def stage_save_during_a_clear(n, killed):
    with sr.Table(8, {"code": np.int64}, limiter=sr.RateLimiter(1, min_size=2)) as table:
        table.writer().add_batch({"code": range(8)})
        reached = (victim := Victim(lambda arm: (arm(), table.clear()), n)).stopped
        with tempfile.TemporaryDirectory() as directory:
            table.save(f"{directory}/file")
            victim.end(signal.SIGKILL if killed else signal.SIGCONT)
            with sr.Table.load(f"{directory}/file") as loaded:
                assert len(loaded) == loaded._ring.counters()["inserted"] == 0
        return reached


def stage_save(n, killed):
    def save(arm):
        arm()
        table.save(f"{directory}/file")
        arm(0)
        for capacity in (8, 9):
            options = {"capacity": capacity, "directory": directory, "keep": True}
            codes = sr.Table.load(f"{directory}/file", **options).newest(8)["code"]
            assert len(set(codes // 4)) <= 1, "a checkpoint reaches back past a clear"

    with sr.Table(8, {"code": np.int64}) as table, tempfile.TemporaryDirectory() as directory:
        (writer := table.writer()).add_batch({"code": range(8)})
        table.clear()
        writer.add_batch({"code": range(4)})
        reached = (victim := Victim(save, n)).stopped
        table.clear()
        writer.add_batch({"code": range(4, 8)})
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        return reached


KINDS = [{}, {"alpha": 1, "frame_stack": 4}]
CLEAR = [
    functools.partial(stage, options=options)
    for stage in (stage_clearer, stage_writer_beside_clear)
    for options in KINDS
] + [stage_limiter, stage_counter, stage_save, stage_save_during_a_clear]
