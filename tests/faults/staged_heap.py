"""The staged faults of the heap, which is so small here that a few rows lap it."""

import contextlib
import functools
import signal
import tempfile

import numpy as np

import shmreplay as sr
from tests.faults.victim import Victim, stopped_at
from tests.helpers import rows, tokens
from tests.helpers.support import contents

LONG = 7 * 1000 + 2  # the code of a row of several blocks, and so is every seventh after it


@contextlib.contextmanager
def small_heap(**options):
    with sr.Table(200, tokens.FIELDS, heap_bytes=2048, max_writers=4, seed=0, **options) as table:
        yield tokens.fill(table, 30)
        table.writer().close()
        assert len(table) == len(tokens.check(contents(table))), "len is wrong"
        table.writer(timeout=0).add_batch(tokens.batch([1] * 40))
        assert tokens.check(table.newest(16)).tolist() == [1] * 16, "a block is never used again"


def add_long(table, arm, code=LONG):
    writer = table.writer()
    arm()
    writer.add(tokens.row(code))


def stage_writer(n, killed, others, **options):
    with small_heap(**options) as table:
        reached = (victim := Victim(functools.partial(add_long, table), n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        for code in range(30, 30 + others):
            table.writer().add(tokens.row(code))
            assert code in tokens.check(contents(table)), "an add is lost"
        victim.end(signal.SIGCONT)
        codes = tokens.check(contents(table)).tolist()
        assert codes.count(LONG) <= 1 and (killed or table.added == 31 + others)
        return reached


def stage_two_writers(n, killed):
    """One is stopped inside its blocks, and wakes when the other has got as far as it may."""
    with small_heap() as table:
        first = stopped_at("heap.copying", functools.partial(add_long, table))
        tokens.fill(table, 7)

        def add(arm):
            writer = table.writer()
            arm()
            writer.add_batch(tokens.batch([LONG + 7, LONG + 14]))

        reached = (victim := Victim(add, n)).stopped
        first.end(signal.SIGCONT)
        tokens.check(contents(table))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        tokens.check(contents(table))
        return reached


def stage_reader(n, killed):
    def read(arm):
        last = table.newest(1)["ids"]
        arm()
        tokens.check(table.get(last)), tokens.check(table.sample(1))
        tokens.check(table.cursor().read(1))
        arm(0)

    with small_heap(compress=["image"]) as table:
        add_long(table, lambda: None)
        reached = (victim := Victim(read, n)).stopped
        tokens.fill(table, 12 + n % 3)
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        return reached


def stage_save(n, killed):
    def save(arm):
        arm()
        table.save(f"{directory}/file")
        arm(0)
        tokens.check(contents(sr.Table.load(f"{directory}/file", directory=directory, keep=True)))

    if killed:  # a save changes nothing
        return False
    with small_heap() as table, tempfile.TemporaryDirectory() as directory:
        reached = (victim := Victim(save, n)).stopped
        tokens.fill(table, 12)
        victim.end(signal.SIGCONT)
        return reached


def stage_lossless(n, killed):
    with small_heap() as table, table.cursor(lossless=True) as cursor:
        before = table.added - len(read := tokens.check(cursor.read()).tolist())
        reached = (victim := Victim(functools.partial(add_long, table), n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        writer = table.writer(timeout=0)
        for code in range(100, 140):
            try:
                writer.add(tokens.row(code))
            except TimeoutError:
                read += tokens.check(cursor.read()).tolist()
                writer.add(tokens.row(code))
        read += tokens.check(cursor.read()).tolist()
        victim.end(signal.SIGCONT)
        table.writer().close()
        read += tokens.check(cursor.read()).tolist()
        assert len(set(read)) == len(read) == table.added - before, "an unread row was evicted"
        assert np.isin(range(100, 140), read).all() and (killed or LONG in read)
        return reached


def stage_clear(n, killed):
    """A row with nothing in the heap overlaps a clear, and later rows lap the heap."""

    def add(arm):
        writer = table.writer()
        arm()
        writer.add({"blob": b""})

    with sr.Table(99, {"blob": bytes}, heap_bytes=1024) as table:
        reached = (victim := Victim(add, n)).stopped
        table.clear()
        victim.end(signal.SIGCONT)
        table.writer().add_batch({"blob": [b"x"] * 20})
        assert len(table) == len(contents(table)["blob"]), "len is wrong"
        return reached and not killed


def stage_frames(n, killed):
    def add(arm):
        writer = buffer.writer()
        writer.add_transitions(**rows.stream(7, 0, 6))
        arm()
        writer.add_transitions(**rows.stream(7, 6, 8))  # ends an episode, and starts one

    options = {"frame_stack": 4, "compress": ["obs"], "heap_bytes": 4096, "seed": 0}
    with rows.fill(sr.ReplayBuffer(200, rows.OBS, rows.ACTION, **options), 40) as buffer:
        reached = (victim := Victim(add, n)).stopped
        rows.check_everything(rows.fill(buffer, 25 + n % 9, 2), 16)
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        rows.check(contents(buffer))
        rows.check_everything(buffer, 16)
        return reached


STAGES = {
    "heap-writers": [
        functools.partial(stage_writer, others=0),
        functools.partial(stage_writer, others=10, alpha=1),
        stage_two_writers,
    ],
    "heap-readers": [stage_reader, stage_save],
    "heap-lossless": [stage_lossless],
    "heap-others": [stage_clear, stage_frames],
}
