import json
import os
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shmreplay as sr
from shmreplay import errors
from tests.helpers import rows
from tests.helpers.support import (
    FORK,
    ROOT,
    WINDOWS,
    assert_frequencies,
    assert_same,
    contents,
    program,
    succeed,
    until,
    with_small_mount,
)
from tests.table.test_concurrency import write

load = sr.ReplayBuffer.load


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint"


def lengths_around(buffer):
    """For each row, how far its trajectory reaches back and forward."""
    batch = buffer.sample_sequences(30 * len(buffer), 6, burn_in=6)
    codes, first = np.unique(batch["action"][:, 6], return_index=True)
    return codes, batch["mask"][first]


@pytest.mark.parametrize("frame_stack", [None, 4])
@pytest.mark.parametrize("steps", [0, 1, 75, 400])
def test_everything_comes_back(make, path, steps, frame_stack):
    buffer = make(
        300, alpha=0.5, frame_stack=frame_stack, limiter=sr.RateLimiter(1e-3, tolerance=1e9)
    )
    rows.fill_interleaved(buffer.vector_writer(rows.Envs(4)), range(4), 0, steps)
    held = contents(buffer, ids=True)
    priorities = 1.0 + held["ids"] % 7
    buffer.update_priorities(held["ids"], priorities)
    buffer.save(path, progress=True)
    with load(path, seed=0, progress=True) as loaded:
        assert_same(contents(loaded, ids=True), held)
        assert len(loaded) == len(held["ids"])
        for counter in ("added", "sampled", "priority_updates", "capacity"):
            assert loaded.stats()[counter] == buffer.stats()[counter]
        assert (loaded.alpha, loaded.frame_stack, loaded.limiter) == (
            0.5,
            frame_stack,
            buffer.limiter,
        )
        if steps:
            assert_same(lengths_around(loaded), lengths_around(buffer))
            assert_frequencies(loaded.sample(50_000)["ids"], held["ids"], priorities**0.5)
        rows.fill(loaded, 100, 9)
        assert contents(loaded, ids=True)["ids"][-100] > held["ids"].max(initial=-1)
        rows.check_everything(loaded)


def test_open_episodes_are_cut(make, path):
    rows.fill(make(), 3).save(path)
    with load(path) as loaded:
        loaded.writer().add_transitions(**rows.stream(1, 3, 6))
        assert loaded.sample_sequences(50, 9, burn_in=9)["mask"].sum(1).tolist() == [3] * 50


@pytest.mark.parametrize("capacity", [1, 40, 101, 100_000])
def test_another_capacity_keeps_the_newest_rows_and_their_ids(make, path, capacity):
    buffer = rows.fill(make(100), 1234)
    buffer.save(path)
    with load(path, capacity=capacity) as loaded:
        expected = {key: column[-capacity:] for key, column in contents(buffer, ids=True).items()}
        assert_same(contents(loaded, ids=True), expected)
        rows.check_everything(loaded)
        assert len(rows.fill(loaded, 50)) == min(capacity, 150)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:frame_stack=4 saves nothing")
@pytest.mark.parametrize("options", [{}, {"alpha": 0.6, "frame_stack": 4}], ids=str)
def test_twenty_saves_under_flat_out_writers(make, children, path, options):
    buffer, stop = make(5000, **options), FORK.RawValue("b")
    for number in range(1, 4):
        children.start(write, buffer, number, stop)
    until(lambda: buffer.stats()["evicted"])
    for _ in range(20):
        added = buffer.stats()["added"]
        buffer.save(path)
        with (
            load(path) as loaded,
            load(path, capacity=7001) as grown,
            load(path, capacity=999) as shrunk,
        ):
            rows.check(saved := contents(loaded))
            assert len(loaded) > (1000 if options else 4900)
            assert_same(contents(grown), saved)
            assert_same(contents(shrunk)["action"][-10:], saved["action"][-10:])
            for each in (loaded, grown, shrunk):
                rows.check_everything(each)
        until(lambda added=added: buffer.stats()["added"] > added)


def test_settings_can_change_or_are_refused(make, path):
    buffer = rows.fill(make(alpha=1, limiter=sr.RateLimiter(1, tolerance=0)), 3)
    buffer.update_priorities([0, 1, 2], [0, 4, 9])
    buffer.save(path)
    assert_frequencies(load(path, alpha=0.5, limiter=None).sample(9000)["ids"], range(3), [0, 2, 3])
    assert "weights" not in load(path, alpha=None).sample(1)
    with pytest.raises(TimeoutError):  # the writers were ahead
        load(path).writer(timeout=0).add_transitions(**rows.stream(1, 0, 1))
    load(path, limiter=sr.RateLimiter(50, tolerance=0)).writer(timeout=0).add_transitions(
        **rows.stream(1, 0, 1)
    )
    with pytest.raises(errors.InputError, match="frame_stack"):
        load(path, frame_stack=4)
    with pytest.raises(errors.NotFoundError):
        load(path.parent / "absent")


def test_a_kill_during_a_save_leaves_the_previous_checkpoint_and_no_litter(make, children, path):
    rows.fill(make(), 9).save(path)
    large = rows.fill(make(1000), 1000)

    def die_before_syncing():
        os.fsync = lambda fd: os.kill(os.getpid(), 9)
        large.save(path)

    saver = children.start(die_before_syncing)
    saver.join()
    assert abs(saver.exitcode) == 9
    assert WINDOWS or os.listdir(path.parent) == [path.name]  # which has no nameless files
    assert_same(contents(load(path)), rows.stream(1, 0, 9))


def test_a_full_disk_leaves_the_previous_checkpoint(path):
    code = """
    buffer = rows.fill(sr.ReplayBuffer(9000, rows.OBS, rows.ACTION), 9)
    buffer.save(sys.argv[1])
    try:
        rows.fill(buffer, 9000).save(sys.argv[1])
    except sr.errors.NoSpaceError:
        print(len(sr.ReplayBuffer.load(sys.argv[1])), os.listdir(os.path.dirname(sys.argv[1])))
    """
    assert (
        succeed(with_small_mount(path.parent, "1m", program(code, path))).stdout
        == "9 ['checkpoint']\n"
    )


@pytest.mark.slow
def test_saving_streams(make, path):
    import tracemalloc

    buffer = rows.fill(make(400_000), 400_000)
    tracemalloc.start()
    buffer.save(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20 and path.stat().st_size > 128 << 20


def test_any_damage_is_a_format_error_and_leaves_no_segment(make, path, tmp_path_factory):
    rows.fill(make(1500, alpha=1, frame_stack=4), 2000).save(path)
    whole, directory = path.read_bytes(), tmp_path_factory.mktemp("segments")
    places = (
        st.integers(0, 1000)
        | st.integers(0, len(whole) - 1)
        | st.integers(len(whole) - 100, len(whole) - 1)
    )

    @settings(max_examples=400)
    @given(
        places,
        st.sampled_from(["flip", "cut", "insert"]),
        st.integers(0, 7),
        st.sampled_from([1500, 50]),
    )
    def check(at, how, bit, capacity):
        rest = {
            "flip": bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :],
            "cut": b"",
            "insert": b"x" + whole[at:],
        }
        path.write_bytes(whole[:at] + rest[how])
        with pytest.raises(errors.FormatError):
            load(path, directory=directory, capacity=capacity, keep=True)
        assert not os.listdir(directory)

    check()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda header: header["buffer"].update(capacity=2**60), ValueError, "capacity"),
        (lambda header: header["buffer"].update(capacity=2**31), errors.NoSpaceError, "needs"),
        (lambda header: header["buffer"].update(capacity=2), ValueError, "do not add up"),
        (
            lambda header: header["buffer"]["schema"]["obs"].update(shape=[2**31] * 9),
            ValueError,
            "limit",
        ),
        (lambda header: header["buffer"]["schema"]["obs"].update(dtype="O"), ValueError, "dtype"),
        (lambda header: header.update(chunk=0), ValueError, "chunk"),
        (lambda header: header.update(buffer=[]), ValueError, "invalid"),
    ],
)
def test_absurd_headers_with_good_checksums(make, path, change, error, message):
    rows.fill(make(), 9).save(path)
    whole = path.read_bytes()
    (length,) = struct.unpack_from("<I", whole, 12)
    change(header := json.loads(whole[16 : 16 + length]))
    text = json.dumps(header).encode()
    block = whole[:12] + struct.pack("<I", len(text)) + text
    path.write_bytes(block + struct.pack("<I", zlib.crc32(block)) + whole[20 + length :])
    with pytest.raises(error, match=message):
        load(path)


def test_foreign_and_newer_files(make, path):
    make().save(path)
    path.write_bytes(b"SHMRCKPT\x63" + path.read_bytes()[9:])
    with pytest.raises(errors.FormatError, match="format 99.*Upgrade"):
        load(path)
    with pytest.raises(errors.FormatError, match="not a shmreplay checkpoint"):
        load(ROOT / "LICENSE")
