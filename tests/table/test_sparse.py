"""Large rings that hold few rows: their scans skip what is empty, and find all the rest."""

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._formats import checkpoint
from shmreplay._formats.checkpoint_format import CheckpointWriter
from tests.helpers import rows
from tests.helpers.support import assert_same, contents

FIELDS = {"x": np.int64, "text": str}


def add(writer, start, stop):
    numbers = np.arange(start, stop)
    return writer.add_batch({"x": numbers, "text": [str(n) for n in numbers]})


def positions_scanned(table):
    return sum(stop - start for start, stop in table._ring.record_ranges())


def ids_swept(table):
    start, head, count = 0, table._ring.counters()["head"], 0
    while start < head:
        first, start = table._ring.next_occupied(start, head)
        count += start - first
    return count


@pytest.mark.parametrize("added", [70_000, 100_500, 230_000])
def test_every_scan_finds_the_rows_that_a_small_heap_holds(tmp_path, added):
    with sr.Table(100_000, FIELDS, heap_bytes=1024 * 128) as table, table.writer() as writer:
        add(writer, 0, added - 50_000)
        writer.add({"x": -1, "text": ""})  # it has no block, so it outlasts its neighbours
        add(writer, added - 50_000, added)
        held = [-1, *range(added - 1024, added)]
        assert positions_scanned(table) < 2000 and ids_swept(table) < 3 * 2000

        with table.cursor(group="learners") as member:
            assert table.stats()["groups"]["learners"]["behind"] == len(held)
            assert member.read()["x"].tolist() == held and member.missed == 0
        assert contents(table)["x"].tolist() == table.newest(5000)["x"].tolist() == held
        assert table.stats()["heap_used"] == sum(len(str(n)) for n in held[1:])
        assert table.export(tmp_path / "rows") == len(held)
        table.save(tmp_path / "saved")
        with sr.Table.load(tmp_path / "saved") as loaded:
            assert contents(loaded)["x"].tolist() == held
        table.clear()
        assert len(table) == positions_scanned(table) == 0


def test_rows_that_draws_have_removed_are_skipped_too():
    with sr.Table(50_000, {"x": np.int64}, max_times_sampled=1, seed=0) as table:
        table.writer().add_batch({"x": range(50_000)})
        left = set(range(50_000)) - set(table.sample(49_990)["x"].tolist())
        assert positions_scanned(table) <= 12 * 256
        assert contents(table)["x"].tolist() == sorted(left)


def test_a_checkpoint_has_the_frames_of_the_few_rows_that_are_held(make, tmp_path):
    buffer = rows.fill(make(50_000, frame_stack=4, compress=["obs"], heap_bytes=65536), 20_000)
    assert positions_scanned(buffer) < 1000
    buffer.save(tmp_path / "saved")
    with sr.ReplayBuffer.load(tmp_path / "saved") as loaded:
        assert len(loaded) > 300
        assert_same(contents(loaded), contents(buffer))


@pytest.mark.slow
@pytest.mark.parametrize("group", [None, "learners"])
@pytest.mark.parametrize("steps", range(600, 612))
def test_rows_that_had_lost_a_frame_before_a_cursor_opened_are_not_missed(make, steps, group):
    buffer = make(5000, frame_stack=4, compress=["obs"], heap_bytes=65536)
    with buffer.writer() as writer:
        writer.add_transitions(**rows.stream(1, 0, steps))
        cursor = buffer.cursor(group=group)
        assert 0 < len(cursor.read()["ids"]) < steps
        writer.add_transitions(**rows.stream(1, steps, steps + 1))
    assert len(cursor.read()["ids"]) == 1 and cursor.missed == 0


def test_a_save_follows_rows_that_replace_those_it_had_listed(tmp_path, monkeypatch):
    with sr.Table(100_000, {"text": str}, heap_bytes=128 * 100) as table:
        writer, write_chunk = table.writer(), CheckpointWriter.chunk
        writer.add_batch({"text": ["old"] * 100})
        new_rows = [["new"] * 5000]

        def add_and_write(*arguments):
            if new_rows:
                writer.add_batch({"text": new_rows.pop()})
            write_chunk(*arguments)

        monkeypatch.setattr(checkpoint, "CHUNK_BYTES", 64)  # so that it writes as it goes
        monkeypatch.setattr(CheckpointWriter, "chunk", add_and_write)
        table.save(tmp_path / "saved")
        with sr.Table.load(tmp_path / "saved") as loaded:
            assert loaded.newest(100)["text"].tolist() == ["new"] * 100
