"""The staged faults of `remove` and of eviction="lowest". staged.py runs them."""

import functools
import signal

import numpy as np

import shmreplay as sr
from tests.faults.victim import Victim, stopped_at
from tests.helpers import boards, rows
from tests.helpers.support import shared_counts

LOWEST = {"eviction": "lowest", "rank": "code"}


def held_ids(ring):
    ids = np.arange(ring._ring.counters()["head"])
    return ids[ring.get(ids)["mask"]]


def check_count(ring):
    stats = ring.stats()
    assert len(ring) == len(held_ids(ring)) == stats["added"] - stats["evicted"], "len is wrong"


def a_rival(table, removals):
    removals[:4] += table.remove(np.arange(4))


def two_laps(table, removals):
    boards.fill(table, 2 * table.capacity)


def a_clear(table, removals):
    table.clear()
    table.remove(held_ids(boards.fill(table, 3))[:1])


def stage_remover(n, killed, meanwhile, **options):
    removals = shared_counts(4)

    def remove(arm):
        arm()
        removed = table.remove([1, 2])
        removals[1:3] += removed

    with sr.Table(6, boards.FIELDS, **options) as table:
        boards.fill(table, 6)
        reached = (victim := Victim(remove, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        check_count(table)
        meanwhile(table, removals)
        check_count(table)
        victim.end(signal.SIGCONT)
        check_count(table)
        assert removals.max() <= 1, "a row was removed twice"
        table.remove(held_ids(table)[:1])  # from the seat that the victim had
        check_count(table)
        check_count(boards.fill(table, 4))
        boards.check(table.sample(50))
        return reached


def stage_remover_after_a_clear(n, killed):
    """Its seat has counted rows under the old floor."""

    def remove(arm):
        table.remove([0])
        table.clear()
        boards.fill(table, 3)
        arm()
        table.remove([4])

    with sr.Table(6, boards.FIELDS) as table:
        boards.fill(table, 3)
        reached = (victim := Victim(remove, n)).stopped
        check_count(table)
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        table.remove([5])
        check_count(table)
        return reached


def stage_helping_writer(n, killed):
    """A writer meets a removal that has not been counted, and is itself stopped or killed."""

    def remove(arm):
        arm()
        table.remove([0])
        table.remove([1])

    def add(arm):
        writer = table.writer()
        arm()
        writer.add(boards.row(99))

    with sr.Table(6, boards.FIELDS) as table:
        boards.fill(table, 6)
        remover = stopped_at("removal.met", remove)
        reached = (writer := Victim(add, n)).stopped
        remover.end(signal.SIGCONT)
        writer.end(signal.SIGKILL if killed else signal.SIGCONT)
        table.writer().close()
        check_count(table)
        return reached


def stage_row_being_added(n, killed):
    """Rows are removed as soon as they can be seen, even before their writer has counted them."""

    def add(arm):
        writer = table.writer()
        arm()
        writer.add_batch(boards.batch([10, 11]))

    with sr.Table(4, boards.FIELDS, alpha=1) as table:
        boards.fill(table, 3)
        reached = (victim := Victim(add, n)).stopped
        table.remove(np.arange(5))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        table.writer().close()
        check_count(table)
        return reached


def stage_frames(n, killed):
    def remove(arm):
        arm()
        buffer.remove(ids[3:6])

    with rows.fill(sr.ReplayBuffer(40, rows.OBS, rows.ACTION, frame_stack=4), 12) as buffer:
        ids = held_ids(buffer)
        reached = (victim := Victim(remove, n)).stopped
        others = buffer.get(np.delete(ids, [3, 4, 5]))
        assert others.pop("mask").all(), "a row has lost its frame"
        rows.check(others)
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        check_count(buffer)
        return reached


def stage_lowest(n, killed, clears):
    """Others fill the position that the victim has chosen with a row that must stay."""

    def add(arm):
        writer = table.writer()
        arm()
        writer.add_batch(boards.batch([50, 2000, 51]))

    with sr.Table(6, boards.FIELDS, alpha=1, **LOWEST) as table:
        boards.fill(table, 5)
        reached = (victim := Victim(add, n)).stopped
        if clears:
            table.clear()
        with table.writer() as writer:
            best = writer.add_batch(boards.batch([1000, 1001, 1002]))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        table.writer().close()
        assert table.get(best)["mask"].all(), "a row of high rank was given up"
        check_count(table)
        with table.writer() as writer:
            writer.add_batch(boards.batch(3000 + np.arange(6)))
        assert set(boards.check(table.sample(500))) == set(range(3000, 3006)), "a position is lost"
        return reached


KINDS = [{}, {"alpha": 1}, {"max_times_sampled": 99}, LOWEST]
STAGES = {
    "removal": [
        *(
            functools.partial(stage_remover, meanwhile=meanwhile, **options)
            for meanwhile in (a_rival, two_laps, a_clear)
            for options in KINDS
        ),
        *(stage_remover_after_a_clear, stage_helping_writer, stage_row_being_added, stage_frames),
    ],
    "lowest": [functools.partial(stage_lowest, clears=clears) for clears in (False, True)],
}
