import contextlib
import itertools
import sys

import numpy as np
import pytest

from shmreplay import errors
from tests.helpers import rows
from tests.helpers.support import FORK, assert_same, until, wait_for_ever, waiting


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:frame_stack=4 saves nothing")
@pytest.mark.parametrize("most", [None, 37])
@pytest.mark.parametrize(
    ("capacity", "lossless", "frame_stack"),
    [
        (64, True, None),
        (5000, True, None),
        (64, False, None),
        (5000, False, None),
        (5000, False, 4),
    ],
)
def test_three_writers_each_row_once_and_in_order(
    make, children, capacity, lossless, frame_stack, most
):
    buffer, each = make(capacity, frame_stack=frame_stack), 10_000 if lossless else 100_000
    cursor, start = buffer.cursor(lossless=lossless), FORK.Barrier(4)

    def write(number):
        singles = list(rows.one_by_one(rows.stream(number, 0, each // 2)))
        rest = rows.stream(number, each // 2, each)
        with buffer.writer() as writer:
            start.wait(60)
            for step in singles:
                writer.add_transition(*step)
            writer.add_transitions(**rest)

    writers, read = [children.start(write, number) for number in range(3)], []
    start.wait(60)
    while True:
        finished = not any(writer.is_alive() for writer in writers)
        rows.check(batch := cursor.read(most))
        read.append(batch["action"])
        assert len(read[-1]) <= (most or 2 * capacity)
        if finished and not len(read[-1]):
            break
        assert cursor.missed <= 3 * each
    children.join()
    codes = np.concatenate(read)
    for number in range(3):
        assert (np.diff(codes[rows.stream_of(codes) == number]) > 0).all()
    assert len(codes) + cursor.missed == buffer.stats()["added"] == 3 * each
    assert not lossless or len(codes) == 3 * each


@pytest.mark.parametrize("frame_stack", [None, 4])
def test_a_cursor_starts_at_the_oldest_row_and_counts_from_there(make, frame_stack):
    buffer = rows.fill(make(frame_stack=frame_stack), 100)
    cursor = buffer.cursor()
    assert cursor.read()["action"][-1] == rows.codes(1, 99, 100) and cursor.missed == 0
    assert cursor.read()["obs"].shape == (0, 4, 6)
    with pytest.raises(TimeoutError):
        cursor.wait(0)
    rows.fill(buffer, 200, 2)
    cursor.wait(0)
    assert cursor.missed > 0
    assert len(cursor.read()["ids"]) + cursor.missed == 200


def test_writers_wait_for_every_lossless_cursor(make):
    buffer = rows.fill(make(8), 8)
    fast, slow = buffer.cursor(lossless=True), buffer.cursor(lossless=True)
    fast.read(), slow.read(3)
    writer = buffer.writer(timeout=0)
    with pytest.raises(errors.WaitTimeoutError, match="lossless cursor") as caught:
        writer.add_transitions(**rows.stream(2, 0, 5))
    assert caught.value.rows_done == 3
    slow.close()
    writer.add_transitions(**rows.stream(2, 3, 5))
    assert_same(fast.read()["action"], rows.codes(2, 0, 5))
    fast.close()
    again = buffer.cursor(lossless=True)  # the seat's earlier holder had read everything
    with pytest.raises(TimeoutError):
        writer.add_transitions(**rows.stream(2, 5, 6))
    assert len(again.read()["ids"]) == 8


def test_a_dead_reader_releases_the_writers(make, children):
    buffer = make(8)
    reader = children.start(lambda: (buffer.cursor(lossless=True), wait_for_ever()))
    until(lambda: buffer.stats()["lossless_cursors"])
    writer = children.start(rows.fill, buffer, 100)
    until(lambda: waiting(buffer, "cursor"))
    children.kill(reader)
    children.join(writer)
    assert buffer.stats()["added"] == 100


def test_an_interrupted_lossless_read_never_strands_a_row(make):
    buffer = make(8)
    cursor, writer = buffer.cursor(lossless=True), buffer.writer(timeout=0)

    def interrupt_at(line):
        lines = itertools.count()

        def trace(frame, event, _):
            if (
                event == "line"
                and frame.f_code.co_filename.endswith("cursor.py")
                and next(lines) == line
            ):
                raise KeyboardInterrupt
            return trace

        return trace

    for line in range(70):
        writer.add_transitions(**rows.stream(line, 0, 8))
        with contextlib.suppress(KeyboardInterrupt):
            sys.settrace(interrupt_at(line))
            cursor.read()
        sys.settrace(None)
        cursor.read()
    assert cursor.missed == 0


def test_ids_that_a_writer_left_unused_go_to_the_next(make):
    buffer = rows.fill(make(1024), 1024)
    with (
        buffer.cursor(lossless=True),
        buffer.writer(timeout=0) as writer,
        pytest.raises(TimeoutError),
    ):
        writer.add_transitions(**rows.stream(2, 0, 64))
    held = rows.fill(buffer, 500, 3).cursor().read()["action"]
    assert_same(held, np.concatenate([rows.codes(1, 500, 1024), rows.codes(3, 0, 500)]))


def test_refusals(make):
    with pytest.raises(errors.InputError, match="frame_stack"):
        make(frame_stack=4).cursor(lossless=True)
    buffer = make()
    with pytest.raises(errors.InputError, match="read-only"):
        buffer.attach(buffer.name, readonly=True).cursor(lossless=True)
    cursors = [buffer.cursor(lossless=True) for _ in range(8)]
    with pytest.raises(errors.NoSlotError, match=str(len(cursors))):
        buffer.cursor(lossless=True)
