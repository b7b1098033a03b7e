"""The staged faults of filters, limited draws, reservoirs and groups. staged.py runs them."""

import contextlib
import functools
import signal

import numpy as np

import shmreplay as sr
from tests.faults.staged_table import check_notes, noted_table, notes
from tests.faults.victim import Victim
from tests.helpers import boards, rows
from tests.helpers.support import shared_counts

BUSY = 3


def held(table):
    if table.max_times_sampled:
        return boards.check(table.newest(99)).tolist()
    with contextlib.suppress(sr.errors.EmptyError):
        return boards.check(next(table.batches(99, epochs=1, prefetch=0))).tolist()
    return []


def stage_filter(n, killed):
    """The row stops passing while it is being drawn."""

    def draw(arm):
        arm()
        with contextlib.suppress(sr.errors.EmptyError):
            check_notes(batch := table.sample(1, where={"note.a": 0}, fields=["code", "note"]))
            assert batch["note"]["b"] == 0, "a row does not pass as it is returned"

    with noted_table() as table:
        reached = (victim := Victim(draw, n)).stopped
        table.update([0], notes([0], 1))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        return reached


def stage_windows(n, killed):
    def draw(arm):
        arm()
        rows.check_windows(buffer.sample_sequences(1, 3, burn_in=2, across_episodes=True, newest=9))

    with rows.fill(sr.ReplayBuffer(12, rows.OBS, rows.ACTION, seed=0), 12) as buffer:
        reached = (victim := Victim(draw, n)).stopped
        rows.fill(buffer, 5 + n % 20, 2)
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        return reached


def stage_draws(n, killed, laps, **options):
    counts = shared_counts(100)

    def draw(handle, size):
        np.add.at(counts, boards.check(handle.sample(size)), 1)

    def victims_draw(arm):
        handle = sr.Table.attach(table.name, seed=0)  # the same draws each time
        arm()
        with contextlib.suppress(sr.errors.EmptyError):
            draw(handle, 4)

    def drain():
        with contextlib.suppress(sr.errors.EmptyError):
            while True:
                draw(table, 1)

    with sr.Table(20, boards.FIELDS, max_times_sampled=2, seed=0, **options) as table:
        boards.fill(table, 3)
        reached = (victim := Victim(victims_draw, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        drain()
        assert len(table) == 0 and not held(table), "a removal was never finished"
        boards.fill(table, 40 * laps)
        victim.end(signal.SIGCONT)
        assert len(table) == len(held(table)), "len is wrong"
        drain()
        assert counts.max() <= 2, "a row was drawn too often"
        assert 6 - counts[:3].sum() <= 4 and counts[23:43].sum() == 40 * laps, "draws were lost"
        return reached


def stage_reservoir(n, killed, clears):
    def add(arm):
        writer = sr.Table.attach(table.name, seed=0).writer()
        arm()
        writer.add_batch(boards.batch([1000, 1001, 1002]))

    with sr.Table(3, boards.FIELDS, eviction="reservoir", alpha=1, seed=0) as table:
        boards.fill(table, 2)
        reached = (victim := Victim(add, n)).stopped
        if clears:
            table.clear()
        boards.fill(table, 9 * (not clears))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        table.writer().close()
        assert len(table) == len(held(table)), "len is wrong"
        if clears:
            assert table._ring.counters()["offered"] <= 1, "the reservoir did not fill again"
        table.clear()
        assert len(held(boards.fill(table, 3))) == len(table) == 3
        return reached


def states(table):
    size = table.capacity * table._store.layout.stride
    records = np.frombuffer(table._store.segment.mapping, np.int64, offset=table.nbytes - size)
    return (records.reshape(table.capacity, -1)[:, 0] & 3).tolist()


def stage_reservoir_rivals(n, killed):
    """Two writers with the same luck go for the same position."""

    def add(arm):
        writer = sr.Table.attach(table.name, seed=1).writer()
        arm()
        writer.add(boards.row(9))

    with boards.fill(sr.Table(30, boards.FIELDS, eviction="reservoir"), 30) as table:
        reached = (victim := Victim(add, n)).stopped
        rival = Victim(add, 0, b"add.copied")
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        table.writer().close()
        assert states(table).count(BUSY) == rival.stopped, "recovery took a live writer's row"
        rival.end(signal.SIGCONT)
        return reached


def stage_member(n, killed, lossless):
    """It founds the group or joins it, and takes two rows, while another member does the same."""
    counts = shared_counts(100)

    def take(cursor, most=None):
        np.add.at(counts, boards.check(cursor.read(most)), 1)

    def member(arm):
        arm()
        with table.cursor(group="a", lossless=lossless) as cursor:
            take(cursor, 2)

    with boards.fill(sr.Table(4, boards.FIELDS), 4) as table:
        with table.cursor(lossless=True) as cursor:  # leaves its bits in the stamps
            cursor.read()
        reached = (victim := Victim(member, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        with table.cursor(group="a", lossless=lossless) as cursor:
            take(cursor)
            for _ in range(2 * (n % 2)):
                table.writer(timeout=0).add_batch(boards.batch(table.added + np.arange(4)))
                take(cursor)
            victim.end(signal.SIGCONT)
            take(cursor)
            assert list(table.stats()["groups"]) == ["a"], "a group was founded twice"
            assert table.stats()["lossless_cursors"] == lossless
        assert counts.max() == 1, "a row reached two members"
        assert table.added - counts.sum() <= 2 * killed, "a row was lost"
        table.writer(timeout=0).add_batch(boards.batch(range(9)))
        return reached


FILTERS = [stage_filter, stage_windows]
DRAWS = [functools.partial(stage_draws, laps=0), functools.partial(stage_draws, laps=1, alpha=1)]
RESERVOIR = [functools.partial(stage_reservoir, clears=clears) for clears in (False, True)]
RESERVOIR += [stage_reservoir_rivals]
GROUPS = [functools.partial(stage_member, lossless=lossless) for lossless in (False, True)]
