"""The stated limits, very large ids and offsets, and reference counts."""

import contextlib
import gc
import os
import sys
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from tests.helpers import rows
from tests.helpers.support import assert_same, contents, open_descriptors, program, succeed

ONE = spaces.Discrete(1)


def nested(depth):
    return spaces.Tuple([nested(depth - 1)]) if depth else ONE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": 2**31 + 1}, "capacity: .* 2,147,483,648"),
        ({"capacity": 0}, "capacity"),
        ({"max_writers": 2**16 + 1}, "max_writers: .* 65,536"),
        ({"extras": {"x": np.dtype((np.uint8, 2**30))}}, "a row takes"),
        ({"extras": {"x": spaces.MultiBinary([2**30] * 4)}}, "a row takes"),
        ({"extras": {"x": spaces.MultiBinary([1] * 31)}}, "axes"),
        ({"extras": dict.fromkeys(map(str, range(4096)), int)}, "4,096 leaves"),
        ({"observation_space": nested(65)}, "64 deep"),
        ({"frame_stack": 257}, "frame_stack: .* 256"),
        ({"alpha": float("inf")}, "alpha"),
        ({"seed": -1}, "seed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_beyond_a_limit_is_refused(make, options, message):
    with pytest.raises(sr.errors.InputError, match=message):
        make(**options)


def test_at_the_limits(make):
    space = nested(64)
    buffer = make(2, space, ONE, extras=dict.fromkeys(map(str, range(4090)), np.int16))
    extras = {str(n): n for n in range(4090)}
    buffer.writer().add_transition(space.sample(), 0, 0, space.sample(), 0, 0, extras=extras)
    assert buffer.sample(1)["extras"]["4089"] == 4089
    assert sr.ReplayBuffer.bytes_needed(2**31, ONE, spaces.MultiBinary(2**29)) > 2**60
    with pytest.raises(sr.errors.NoSpaceError):
        make(2**31, ONE, spaces.MultiBinary(2**29))
    for arguments, message in (((1, 2**20 + 1), "length"), ((2**20, 2**20), "steps in the batch")):
        with pytest.raises(sr.errors.InputError, match=message):
            buffer.sample_sequences(*arguments)


@pytest.mark.parametrize("origin", [0, 2**40])
def test_ids_past_32_bits(make, tmp_path, origin):
    buffer = make(101, alpha=1, frame_stack=4)
    buffer._ring.begin_restore(origin, origin + 2**32 - 150)  # as if that many had been handed out
    rows.fill(buffer, 200).save(tmp_path / "file")
    for each in (buffer, sr.ReplayBuffer.load(tmp_path / "file")):
        rows.check_everything(each)
        ids = contents(each, ids=True)["ids"]
        assert ids[0] < origin + 2**32 < ids[-1]
        assert each.update_priorities(ids, 2) == len(ids)


@pytest.mark.slow
def test_offsets_past_4_gb(tmp_path):
    big = spaces.MultiBinary(2**20)
    with sr.ReplayBuffer(4200, ONE, big, directory=tmp_path) as buffer, buffer.writer() as writer:
        buffer._ring.begin_restore(0, 4190)  # skips to the end of the ring
        for t in range(20):
            writer.add_transition(0, np.full(2**20, t, np.int8), t, 0, False, False)
        held = contents(buffer)
        assert_same(held["action"], np.repeat(np.arange(20, dtype=np.int8), 2**20).reshape(20, -1))
        with open(tmp_path / buffer.name, "rb") as file:
            assert (
                buffer.nbytes > 2**32 and os.pread(file.fileno(), 1, buffer.nbytes - 999) == b"\t"
            )


@pytest.mark.slow
def test_no_reference_memory_or_descriptor_leaks():
    """In an interpreter of its own, where no other library's threads or hooks allocate."""
    succeed(program("from tests.table.test_limits import check_for_leaks; check_for_leaks()"))


def check_for_leaks():
    buffer = sr.ReplayBuffer(
        300, rows.OBS, rows.ACTION, alpha=1, extras={"x": spaces.Tuple([ONE])}, seed=0
    )
    batch = rows.stream(1, 0, 9) | {"extras": {"x": ([0] * 9,)}}
    step, extras = next(rows.one_by_one(rows.stream(1, 0, 1))), {"x": (0,)}
    wide, lane = np.zeros(9), rows.stream(1, 0, 1).values()

    def everything():
        with buffer.attach(buffer.name) as handle, handle.writer() as writer:
            writer.add_transition(*step, extras=extras, priority=np.float32(1))
            writer.add_transitions(**batch | {"reward": wide}, priority=wide + 1)
            handle.vector_writer(rows.Envs(1)).add_step(*lane, {}, extras={"x": [[0]]})
            out = handle.sample(400, n_step=2, gamma=1)
            handle.update_priorities(handle.sample(400, gamma=1, out=out)["ids"], 1)
            handle.sample_sequences(2, 3), handle.sample_episodes(2), handle.cursor().read()
            handle.cursor(lossless=True).read()
            for refused in (
                lambda: writer.add_transition(*step),
                lambda: writer.add_transitions(**batch | {"truncated": wide - 1}),
                lambda: writer.add_transitions(**batch, priority=wide - 1),
                lambda: handle.sample(3, out=out),
                lambda: handle.update_priorities(out["ids"], -out["weights"]),
            ):
                with contextlib.suppress(sr.errors.InputError):
                    refused()
                    raise AssertionError

    def usage(rounds):
        for _ in range(rounds):
            everything()
        gc.collect()
        sys._clear_type_cache()
        watched = *step, wide, extras, *rows.stream(0, 0, 0), batch["obs"], np.dtype(np.float32)
        counts = [sys.getrefcount(value) for value in (*watched, np.dtype(float), np.dtype(int))]
        return (
            tracemalloc.get_traced_memory()[0],
            np.array(counts),
            open_descriptors(),
        )

    tracemalloc.start()
    try:
        readings = [usage(rounds) for rounds in (100, 300, 300, 300)]
    finally:
        tracemalloc.stop()
    memory, references, descriptors = (
        np.diff(series, axis=0) for series in zip(*readings, strict=True)
    )
    # A leak adds an object a round to every stretch; a table that the interpreter enlarges, to one.
    assert memory.min() < 300 * 16, memory
    assert np.abs(references).max() < 100 and not descriptors.any()
