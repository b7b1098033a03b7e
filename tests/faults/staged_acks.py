"""The staged faults of acknowledging groups, and of start="now". staged.py runs them."""

import functools
import signal

import numpy as np

import shmreplay as sr
from tests.faults.victim import Victim
from tests.helpers import boards
from tests.helpers.support import shared_counts


def member(table, **options):
    return table.cursor(group="workers", ack=True, **options)


def add(table, codes):
    with table.writer(timeout=0) as writer:
        return writer.add_batch(boards.batch(codes))


def finish_all(cursor, done):
    rows = cursor.read()
    assert not done[boards.check(rows)].any(), "a row was delivered after it was done"
    done[rows["code"]] = 1
    assert cursor.ack(rows["ids"]).all(), "a row was with two members"


def stage_member(n, killed, clears):
    """It takes three rows, acknowledges one, and closes. A rival works beside it."""
    seen, done = shared_counts(16), shared_counts(16)

    def work(arm):
        with member(table) as cursor:
            arm()
            rows = cursor.read(3)
            seen[rows["code"][:1]] = 1
            done[rows["code"][:1][cursor.ack(rows["ids"][:1])]] = 1

    with sr.Table(4, boards.FIELDS) as table:
        rival = member(table)
        add(table, range(4))
        reached = (victim := Victim(work, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        held = rival.read()
        if clears:
            table.clear()
            add(table, range(4, 8))
            finish_all(rival, done)
            assert done[4:8].all(), "a job was lost"
        victim.end(signal.SIGCONT)
        if not clears:
            assert rival.ack(held["ids"]).all(), "a row was with two members"
            assert not done[held["code"]].any(), "a row was with two members"
            done[held["code"]] = 1
            finish_all(rival, done)
            assert (done | seen)[:4].all(), "a job was lost"
            assert table.stats()["groups"]["workers"]["taken"] == 4 and rival.missed == 0
        add(table, range(8, 12))  # nothing holds the writers
        finish_all(rival, done)
        assert done[8:12].all(), "a job was lost"
        return reached


def stage_recovery(n, killed):
    """A member gives back the rows of a dead one, and is itself stopped or killed."""

    def recover(arm):
        with member(table) as cursor:
            dead._hold.close()  # as its death would
            arm()
            cursor.read(1)

    def hold_and_recover(arm):
        nonlocal dead
        dead = member(table)
        dead.take(3)
        recover(arm)

    with sr.Table(4, boards.FIELDS) as table:
        rival, dead, done = member(table), None, np.zeros(4, int)
        add(table, range(4))
        reached = (victim := Victim(hold_and_recover, n)).stopped
        finish_all(rival, done)
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        finish_all(rival, done)
        assert done.all(), "a job was lost"
        return reached


def stage_founder(n, killed, start):
    """A founder leaves a whole group or none, and holds no writer in the second case."""

    def found(arm):
        arm()
        member(table, start=start).close()

    with sr.Table(4, boards.FIELDS) as table:
        add(table, range(2))
        reached = (victim := Victim(found, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        table.stats()  # which frees the seats of dead cursors
        cursor, done = member(table, start=start), np.zeros(8, int)
        add(table, range(2, 4))
        victim.end(signal.SIGCONT)
        finish_all(cursor, done)
        assert done[:4].tolist() == [start == "oldest"] * 2 + [1, 1], "a job was lost"
        add(table, range(4, 8))
        cursor.close()
        assert table.stats()["lossless_cursors"] == 1, "the group does not hold the writers"
        return reached


def stage_starting_now(n, killed):
    """A writer is in the middle of an add as the cursor opens."""
    returned = shared_counts(1)

    def write(arm):
        writer = table.writer()
        arm()
        writer.add_batch(boards.batch([1, 2]))
        returned[0] = 1
        writer.add(boards.row(3))

    with sr.Table(64, boards.FIELDS) as table:
        add(table, [0])
        reached = (victim := Victim(write, n)).stopped
        had_returned, cursor = returned[0], table.cursor(start="now", lossless=True)
        add(table, [9])
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        codes = set(boards.check(cursor.read()))
        assert 9 in codes and not codes & ({0, 1, 2} if had_returned else {0})
        assert 3 in codes or killed or had_returned, "a later row did not come"
        table.writer().close()
        add(table, range(64))
        return reached


STAGES = {
    "acks": [
        *(functools.partial(stage_member, clears=clears) for clears in (False, True)),
        *(functools.partial(stage_founder, start=start) for start in ("oldest", "now")),
        *(stage_recovery, stage_starting_now),
    ]
}
