"""The staged faults of what busy writers put off: sums, the limiter's count, the heap's head."""

import functools
import signal

import numpy as np

import shmreplay as sr
from tests.faults.staged_counts import CODES, end
from tests.faults.victim import Victim
from tests.helpers.support import contents, crowded_writer

LOT = 256  # rows that a writer is granted at a time


def assert_drawable(table, wanted, unsettled):
    """Through a read-only handle first, which must do without summing the logs."""
    with sr.Table.attach(table.name, readonly=True) as onlooker:
        for handle in (onlooker, table):
            mass = handle._ring.masses()[0]
            assert len(wanted) <= mass <= len(wanted) + unsettled, "the sums lack a row"
            assert set(wanted) <= set(handle.sample(2000)["code"]), "a row is never drawn"


def stage_log(n, killed, by_learner):
    """The victim sums a log of rows that lie far apart: its own, which is full, or another's."""

    def fill_log():
        writer = table.writer()
        for code in range(1, 253):  # as many as a log holds
            writer.add({"code": code}, priority=float(code % 50 == 0))
        return writer

    def write(arm):
        writer = fill_log()
        arm()
        writer.add({"code": 253}, priority=1.0)

    def learn(arm):
        arm()
        table.sample(1)

    with sr.Table(300, CODES, alpha=1, seed=0) as table:
        if by_learner:
            fill_log().close()
        reached = (victim := Victim(learn if by_learner else write, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        assert_drawable(table, range(50, 253, 50), unsettled=1)
        victim.end(signal.SIGCONT)
        table.writer().close()
        assert_drawable(table, [*range(50, 253, 50), *range(253, len(table) + 1)], unsettled=0)
        return reached


def stage_unnoted_family(n, killed):
    """The victim has filled a family of leaves but noted no change, and another writer laps it."""

    def write(arm):
        writer = table.writer()
        arm()
        writer.add_batch({"code": np.arange(16)})

    with sr.Table(4096, CODES, max_times_sampled=10**6, seed=0) as table:
        other = table.writer()
        reached = (victim := Victim(write, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        other.add_batch({"code": np.arange(2 * 4096)})
        with sr.Table.attach(table.name, readonly=True) as onlooker:
            assert abs(len(onlooker) - len(contents(onlooker)["code"])) <= 1, "the sums lack a row"
        victim.end(signal.SIGCONT)
        return reached


def stage_subtotal(n, killed, clears):
    def write(arm):
        writer = crowded_writer(table)
        for code in range(LOT + 1):  # the first goes to the shared count, and the rest use up a lot
            writer.add({"code": code})
        arm()
        writer.add({"code": 0})

    with sr.Table(1000, CODES, limiter=sr.RateLimiter(1, tolerance=1e6), seed=0) as table:
        reached = (victim := Victim(write, n)).stopped
        if clears:
            table.clear()
        with crowded_writer(table) as writer:
            for code in range(5):
                writer.add({"code": code})
        end(victim, killed)
        table.writer().close()
        inserted = table._ring.counters()["inserted"]
        assert inserted <= len(table), "cleared rows are credited"
        assert inserted >= len(table) - killed, "a credit was lost"
        return reached


def stage_run_of_blocks(n, killed):
    """The victim takes a new run and gives up the end of its last, while others lap the heap."""

    def rows(codes, blocks=1):
        return {"codes": np.repeat(np.asarray(codes)[:, None], 16 * blocks, 1)}

    def check():
        held = contents(table)["codes"]
        firsts = np.repeat(held.values[held.offsets[:-1]], np.diff(held.offsets))
        assert (held.values == firsts).all(), "TornRow"
        return len(held)

    def write(arm):
        writer = crowded_writer(table)
        writer.add_batch(rows(range(31)))
        arm()
        writer.add_batch(rows([-1], blocks=2))

    blocks = 256 * 32  # so a run has 32
    with sr.Table(4 * blocks, {"codes": sr.Ragged(np.int64)}, heap_bytes=128 * blocks) as table:
        table.writer().add_batch(rows(range(blocks)))
        reached = (victim := Victim(write, n)).stopped
        check()
        table.writer().add_batch(rows(range(blocks - 40 + n % 16)))
        end(victim, killed)
        table.writer().close()
        assert check() == len(table), "len is wrong"
        return reached


STAGES = {
    "logs": [functools.partial(stage_log, by_learner=choice) for choice in (False, True)],
    "unnoted-family": [stage_unnoted_family],
    "subtotals": [functools.partial(stage_subtotal, clears=choice) for choice in (False, True)],
    "runs-of-blocks": [stage_run_of_blocks],
}
