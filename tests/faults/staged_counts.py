"""The staged faults of counts that a clear resets, and of scans that skip a ring's empty parts."""

import contextlib
import functools
import signal
import tempfile

import numpy as np

import shmreplay as sr
from tests.faults.victim import Victim

CODES = {"code": np.int64}


def end(victim, killed):
    victim.end(signal.SIGKILL if killed else signal.SIGCONT)


def adder(table, codes):
    def add(arm):
        writer = table.writer()
        arm()
        writer.add_batch({"code": codes})

    return add


def stage_census_beside_clear(n, killed, clearer_stops):
    """Removed rows make the slots' count too high, so `len` is the census's alone."""
    with sr.Table(40, CODES, max_times_sampled=1, seed=0) as table:
        table.writer().add_batch({"code": range(5)})
        if clearer_stops:
            victim = Victim(lambda arm: (arm(), table.clear()), n)
            table.writer().add_batch({"code": range(3)})
        else:
            victim = Victim(adder(table, range(3)), n)
            table.clear()
        reached = victim.stopped
        victim.end(signal.SIGCONT)
        table.writer().add_batch({"code": range(10, 20)})
        held = table.sample(4, newest=10)
        rows_left = len(table.cursor().read()["ids"])
        assert len(held["ids"]) == 4 and len(table) == rows_left, "len is too high after a clear"
        return reached


def stage_late_zero(n, killed, count):
    """A writer finishes the clear, and the counts return to what the stopped clearer had loaded."""
    options = {"limiter": sr.RateLimiter(1, tolerance=99), "eviction": "reservoir"}
    with sr.Table(8, CODES, seed=0, **options) as table:

        def fill_and_draw():
            table.writer().add_batch({"code": range(13)})
            table.sample(5)

        fill_and_draw()
        reached = (victim := Victim(lambda arm: (arm(), table.clear()), n)).stopped
        if reached:
            fill_and_draw()
            end(victim, killed)
            assert table._ring.counters()[count] == 5, f"a late clear zeroed {count}"
        end(victim, killed)
        return reached


def stage_draw_across_clear(n, killed):
    """The limiter has not admitted this draw since the clear, so it must not be charged for it."""

    def draw(arm):
        arm()
        try:
            table.sample(5, timeout=0)
        except TimeoutError:
            return

    with sr.Table(40, CODES, limiter=sr.RateLimiter(1, min_size=10), seed=0) as table:
        table.writer().add_batch({"code": range(20)})
        reached = (victim := Victim(draw, n)).stopped
        table.clear()
        end(victim, killed)
        assert table._ring.counters()["charged"] == 0, "a draw was charged across a clear"
        return reached


def sparse_table():
    """It is empty, and its next ids are the last of one stretch and the first of another."""
    table = sr.Table(3000, CODES, max_times_sampled=1, seed=0)
    with table.writer() as writer:
        writer.add_batch({"code": np.zeros(1278)})
    table.sample(1278)
    return table


def stage_writer_in_empty_part(n, killed):
    with sparse_table() as table:
        reached = (victim := Victim(adder(table, [1, 2, 3, 4]), n)).stopped
        held = table.get(range(1278, 1282))["code"]
        with table.writer() as writer:  # the head moves on, and these go too
            writer.add_batch({"code": np.zeros(600)})
        table.sample(600, where={"code": 0})
        cursor = table.cursor()
        codes = cursor.read()["code"].tolist()
        assert codes == held[held > 0].tolist(), "a scan skipped a row"
        end(victim, killed)
        if not killed:
            assert codes + cursor.read()["code"].tolist() == [1, 2, 3, 4], "a cursor skipped an id"
        return reached


def stage_scanner(n, killed):
    def read(arm):
        cursor = table.cursor()
        arm()
        first = cursor.read()["code"].tolist()
        arm(0)
        assert first + cursor.read()["code"].tolist() == list(range(table.added - 1278))

    with sparse_table() as table:
        reached = (victim := Victim(read, n)).stopped
        table.writer().add_batch({"code": range(600)})
        end(victim, killed)
        return reached


def stage_delivery(n, killed):
    """While one member hands its rows over, another takes their successors and keeps them."""

    def read(arm):
        cursor = table.cursor(group="g")
        arm()
        cursor.read()

    with sr.Table(4, CODES) as table, tempfile.TemporaryDirectory() as directory:
        table.writer().add_batch({"code": range(4)})
        reached = (victim := Victim(read, n)).stopped
        table.writer().add_batch({"code": range(4, 8)})
        with contextlib.suppress(TimeoutError):
            table.cursor(group="g").take(5, timeout=0)
        end(victim, killed)
        table.save(f"{directory}/saved")
        with sr.Table.load(f"{directory}/saved") as loaded:
            codes = loaded.cursor(group="g").read()["code"].tolist()
        assert codes == [4, 5, 6, 7], "a checkpoint lost an undelivered row"
        return reached


STAGES = {
    "delivery": [stage_delivery],
    "census": [
        functools.partial(stage_census_beside_clear, clearer_stops=stops) for stops in (False, True)
    ],
    "tags": [
        *(functools.partial(stage_late_zero, count=count) for count in ("charged", "offered")),
        stage_draw_across_clear,
    ],
    "vacancy": [stage_writer_in_empty_part, stage_scanner],
}
