"""Staged faults. Runs in the staged build: `python -m tests.faults.staged [OPERATION...]`.

A victim does one operation and stops at its first pause point, then at its second, and so on. At
each, it is killed; and separately the ring laps it twice and it goes on. Prints the points reached.
"""

import contextlib
import itertools
import signal
import sys
import tempfile
import warnings

import numpy as np

import shmreplay as sr
from shmreplay._formats.checkpoint_format import ENTRY
from tests.faults import (
    staged_acks,
    staged_channel,
    staged_choosing,
    staged_counts,
    staged_deferring,
    staged_events,
    staged_heap,
    staged_removal,
    staged_table,
)
from tests.faults.victim import REACHED, Victim, stopped_at
from tests.helpers import rows
from tests.helpers.support import assert_same, contents

CAPACITY, VICTIM = 40, 7
KINDS = [{}, {"alpha": 1}, {"alpha": 1, "frame_stack": 4}]


def add(buffer, arm):
    writer = buffer.writer()
    writer.add_transitions(**rows.stream(VICTIM, 0, 5))
    arm()
    writer.add_transitions(**rows.stream(VICTIM, 5, 9))  # ends two episodes, and starts two


def sample(buffer, arm):
    arm()
    rows.check(buffer.sample(2))
    rows.check(buffer.sample(2, n_step=3, gamma=0.5), 3, 0.5)


def trajectories(buffer, arm):
    arm()
    rows.check_sequences(buffer.sample_sequences(1, 3, burn_in=2), 2)
    with contextlib.suppress(sr.errors.EmptyError):
        rows.check_episode(buffer.sample_episodes(1, timeout=0)[0])


def update(buffer, arm):
    batch = buffer.sample(3)
    arm()
    if "weights" in batch:
        buffer.update_priorities(batch["ids"], 0.25)


def cursor(buffer, arm, read=sr.Cursor.read):
    reader = buffer.cursor()
    reader.read()
    rows.fill(buffer, 4, VICTIM)
    arm()
    first = read(reader)
    arm(0)
    codes = np.concatenate([first["action"], reader.read()["action"]])
    rows.check(first)
    assert len(set(codes)) == len(codes)
    assert len(codes) + reader.missed == buffer.stats()["added"] - 60


def take(buffer, arm):
    """Unlike a read that keeps up, it sweeps for its rows."""
    cursor(buffer, arm, lambda reader: reader.take(3, timeout=60))


def save(buffer, arm):
    with tempfile.TemporaryDirectory(dir=SCRATCH) as directory:
        arm()
        buffer.save(f"{directory}/file")
        arm(0)
        with sr.ReplayBuffer.load(f"{directory}/file", directory=directory, keep=True) as loaded:
            rows.check(contents(loaded))


def recover(buffer, arm):
    arm()
    buffer.writer()


def entries_of(buffer):
    """The id and the mass of every whole record."""
    entries, records = np.empty(buffer.capacity, ENTRY), np.empty((buffer.capacity, 64), np.uint8)
    packing, values = (np.zeros(0, np.int64), 64, -1, -1, 0, 0), np.empty(1 << 20, np.uint8)
    return entries[: buffer._ring.dump(packing, entries, records, values, 0)[0]]


def check_at_rest(buffer, options, unsettled=0):
    """`unsettled` slots may be in the middle of a row."""
    held = contents(buffer, ids=True)
    rows.check(held)
    rows.check_everything(buffer, 16)
    slack = 4 * len(set(rows.stream_of(held["action"]))) + 4 if "frame_stack" in options else 0
    assert -unsettled <= len(buffer) - len(held["ids"]) <= unsettled + slack
    if unsettled:
        return held
    # No link was lost: a step with a held successor in its episode reaches it.
    batch = buffer.sample(200, n_step=2, gamma=1)
    ours = rows.stream_of(batch["action"]) != VICTIM
    expected = np.isin(batch["action"] + 1, held["action"])
    linked = rows.check(batch, 2, 1) == 2
    assert (linked == expected)[ours].all(), "a link was lost"
    if options:
        entries = entries_of(buffer)
        assert buffer._ring.masses()[0] == entries["mass"].sum(), "the tree's sums are wrong"
        assert (entries["id"][entries["mass"] == 0.25] < 70).all(), "a stale update landed"
    return held


def stage(operation, options, n, killed):
    with contextlib.ExitStack() as ending:
        buffer = sr.ReplayBuffer(CAPACITY, rows.OBS, rows.ACTION, seed=n, **options)
        rows.fill(ending.enter_context(buffer), 60)
        if operation is recover:  # leave a dead writer's half-written row
            stopped_at("add.copying", lambda arm: add(buffer, arm)).end(signal.SIGKILL)
        victim = Victim(lambda arm: operation(buffer, arm), n)
        ending.callback(victim.end, signal.SIGKILL)
        if not victim.stopped:
            return False
        if killed:
            victim.end(signal.SIGKILL)
        check_at_rest(buffer, options, unsettled=1)
        if not killed:
            rows.fill(buffer, 2 * CAPACITY + n % 3, 2)
            check_at_rest(buffer, options, unsettled=1)
            victim.end(signal.SIGCONT)
        buffer.writer().close()  # cleans up behind the dead
        codes = check_at_rest(buffer, options)["action"]
        if operation is add:
            written = codes[rows.stream_of(codes) == VICTIM]
            if killed:  # what was acknowledged, then a prefix of the rest
                assert_same(written, rows.codes(VICTIM, 0, max(5, len(written))))
                assert buffer.stats()["added"] == 60 + len(written)
            else:
                assert buffer.stats()["added"] == 69 + 2 * CAPACITY + n % 3
        held = contents(rows.fill(buffer, CAPACITY, 3))  # every position can be written again
        assert (rows.stream_of(held["action"]) == 3).all() and not buffer.stats()["dead_writers"]
        assert "frame_stack" in options or len(held["action"]) == len(buffer) == CAPACITY
        return True


def stage_lossless_writer(n, killed):
    """A lossless cursor gets every row that was added, wherever the writer stopped."""
    with (
        sr.ReplayBuffer(16, rows.OBS, rows.ACTION) as buffer,
        buffer.cursor(lossless=True) as reader,
    ):
        victim, other, read = Victim(lambda arm: add(buffer, arm), n), buffer.writer(timeout=0), []
        reached = victim.stopped
        if killed:
            victim.end(signal.SIGKILL)
        for t in range(60):
            read += list(reader.read()["action"])
            if t == 40:
                victim.end(signal.SIGCONT)
                read += list(reader.read()["action"])
            other.add_transitions(**rows.stream(2, t, t + 1))
        buffer.writer().close()
        codes = np.array(read + list(reader.read()["action"]))
        assert len(codes) == buffer.stats()["added"] and reader.missed == 0
        assert_same(
            codes[rows.stream_of(codes) == VICTIM], rows.codes(VICTIM, 0, max(5, len(codes) - 60))
        )
        return reached


def stage_lossless_reader(n, killed):
    def read(arm):
        arm()
        with buffer.cursor(lossless=True) as reader:
            rows.check(reader.read())
            assert reader.missed == 0

    with rows.fill(sr.ReplayBuffer(4, rows.OBS, rows.ACTION), 4) as buffer:
        reached = (victim := Victim(read, n)).stopped
        if not killed:
            with contextlib.suppress(TimeoutError):  # a live reader may hold writers back
                buffer.writer(timeout=0).add_transitions(**rows.stream(2, 0, 8))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        buffer.writer(timeout=0).add_transitions(**rows.stream(3, 0, 8))
        return reached


def stage_hidden_mass(n, killed):
    """Rows that a killed call has left behind can be drawn, though no sum above them knows."""

    def raise_one(arm):
        arm()
        buffer.update_priorities([200], [1])
        buffer.writer().add_transitions(**rows.stream(VICTIM, 0, 2))

    with sr.ReplayBuffer(300, rows.OBS, rows.ACTION, alpha=1, seed=0) as buffer:
        writer = buffer.writer()
        writer.add_transitions(**rows.stream(1, 0, 256), priority=0)
        writer.add_transitions(**rows.stream(1, 256, 256 + killed))  # or all sums are zero
        reached = (victim := Victim(raise_one, n)).stopped
        victim.end(signal.SIGKILL)
        if wanted := {int(entry["id"]) for entry in entries_of(buffer) if entry["mass"]}:
            assert {i for _ in range(400) for i in buffer.sample(4)["ids"]} == wanted
        return reached


def stage_uncredited_rows(n, killed):
    with sr.ReplayBuffer(
        64, rows.OBS, rows.ACTION, limiter=sr.RateLimiter(1, min_size=7, tolerance=0)
    ) as buffer:
        reached = (victim := Victim(lambda arm: add(buffer, arm), n)).stopped
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        if len(buffer) >= 7:
            buffer.sample(1, timeout=0)
        return reached


def stage_weights(n, killed):
    def whole(handle):
        pulled = handle.pull()
        assert (pulled["a"] == pulled["b"]).all()
        return pulled["b"]

    def publish_and_pull(arm):
        arm()
        version = weights.publish({"a": [1, 1], "b": 1})
        assert (whole(weights) == 1) == (weights.pulled_version == version), "another's weights"

    with sr.SharedWeights({"a": [0, 0], "b": 0}) as weights:
        reached = (victim := Victim(publish_and_pull, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        assert whole(weights) in (0, 1)
        for number in range(2, 11):
            weights.publish({"a": [number] * 2, "b": number})
            assert whole(weights) == number
        victim.end(signal.SIGCONT)
        assert whole(weights) in (1, 10) and weights.version in (10, 11)
        return reached


STAGES = {
    operation.__name__: [
        lambda n, killed, op=operation, kind=kind: stage(op, kind, n, killed) for kind in KINDS
    ]
    for operation in (add, sample, trajectories, update, cursor, take, save, recover)
} | {
    "lossless": [stage_lossless_writer, stage_lossless_reader],
    "weights": [stage_weights],
    "units": staged_table.UNITS,
    "clear": staged_table.CLEAR,
    "filters": staged_choosing.FILTERS,
    "draws": staged_choosing.DRAWS,
    "reservoir": staged_choosing.RESERVOIR,
    "groups": staged_choosing.GROUPS,
    **staged_heap.STAGES,
    **staged_counts.STAGES,
    **staged_deferring.STAGES,
    **staged_removal.STAGES,
    **staged_acks.STAGES,
    **staged_channel.STAGES,
    **staged_events.STAGES,
    "counts": [stage_hidden_mass, stage_uncredited_rows],
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", sr.errors.ShmReplayWarning)
    with tempfile.TemporaryDirectory() as SCRATCH:
        for name in sys.argv[1:] or STAGES:
            for run, killed in itertools.product(STAGES[name], (False, True)):
                for n in itertools.count(1):
                    if not run(n, killed):
                        break
    print(*sorted(REACHED - {""}))
