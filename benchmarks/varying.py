"""What the heap costs: compressed Atari frames, and rollouts of tokens."""

import itertools
from functools import partial

import numpy as np

import shmreplay as sr

from . import workloads
from .peers import ShmReplay, TorchRL
from .timing import Results, seconds

HEAP_PER_STEP = {"Pong": 400, "MsPacman": 2100}  # as `stats` would lead a user to choose


def _torchrl(workload, **codec):
    from torchrl.data import CompressedListStorage

    peer = TorchRL(workload, storage=CompressedListStorage(len(workload.steps), **codec))
    peer.add_batch(None)
    return peer


def _lz4_for_torchrl() -> dict:
    import lz4.block
    import torch

    def decompress(data, metadata):
        plain = lz4.block.decompress(data.numpy(), return_bytearray=True)
        return torch.frombuffer(plain, dtype=metadata["dtype"]).reshape(metadata["shape"])

    def compress(tensor):
        small = lz4.block.compress(tensor.numpy().tobytes(), return_bytearray=True)
        return torch.frombuffer(small, dtype=torch.uint8)

    return {"compression_fn": compress, "decompression_fn": decompress}


def _add_and_compress(peer) -> None:
    """The least that a compressed add could cost: it also compresses the step's one new frame."""
    from lz4.block import compress

    add = peer.writer.add_transition
    for step in peer.workload.steps:
        add(*step)
        compress(step[3][-1], store_size=False)


def short_rows(results: Results) -> None:
    """16 tokens, in a ragged field and in a fixed one."""
    capacity, row = results.size(1_000_000), {"tokens": np.arange(16, dtype=np.int32)}
    tables = {
        "Ragged": sr.Table(capacity, {"tokens": sr.Ragged(np.int32)}, heap_bytes=128 * capacity),
        "fixed": sr.Table(capacity, {"tokens": np.dtype((np.int32, 16))}),
    }

    def add_rows(add) -> None:
        for _ in range(1000):
            add(row)

    adds = {name: partial(add_rows, table.writer().add) for name, table in tables.items()}
    for add in adds.values():
        seconds(add, capacity // 1000)
    results.race("add of a short row", adds, 1000)


def compression(results: Results) -> None:
    for game, room in HEAP_PER_STEP.items():
        workload = workloads.atari(game, results.size(100_000))
        heap = {"compress": ["obs"], "heap_bytes": room * workload.capacity}
        peers = {
            "compressed": ShmReplay(workload, frame_stack=4, **heap).filled(),
            "uncompressed": ShmReplay(workload, frame_stack=4).filled(),
        }
        buffer = peers["compressed"].buffer
        results.notes[f"{game} bytes per step, compressed"] = buffer.nbytes / len(buffer)
        adds = {name: partial(peer.add_steps, workload.steps) for name, peer in peers.items()}
        adds["uncompressed and LZ4"] = partial(_add_and_compress, peers["uncompressed"])
        results.race(f"{game} compressed add", adds, len(workload.steps))
        peers["TorchRL"] = _torchrl(workload)
        peers["TorchRL with LZ4"] = _torchrl(workload, **_lz4_for_torchrl())
        results.race(f"{game} compressed sample", {n: peer.sample for n, peer in peers.items()})


def tokens(results: Results) -> None:
    """Batches of 64 rollouts of 50 to 4,000 tokens, each with its log-probability."""
    random, heap_bytes = np.random.default_rng(0), results.size(512 << 20)
    offsets = np.append(0, random.integers(50, 4001, 64).cumsum())
    rows = {
        "tokens": sr.RaggedArray(
            random.integers(50_000, size=offsets[-1], dtype=np.int32), offsets
        ),
        "log_probs": sr.RaggedArray(random.random(offsets[-1], np.float32), offsets),
    }
    size = sum(column.values.nbytes for column in rows.values())
    fields = {name: sr.Ragged(column.values.dtype) for name, column in rows.items()}
    table = sr.Table(100_000, fields, heap_bytes=heap_bytes)
    add = table.writer().add_batch
    for _ in range(2 * heap_bytes // size):
        add(rows)
    results.notes["Percent of the heap that is tokens"] = (
        100 * table.stats()["heap_used"] / heap_bytes
    )

    # The bare copies move as many bytes in one piece, to and from as much memory.
    memory, piece = np.ones((heap_bytes // size, size), np.uint8), np.ones(size, np.uint8)
    turns, lists = itertools.cycle(memory), {name: list(column) for name, column in rows.items()}
    adds = {"shmreplay": partial(add, rows), "from lists": partial(add, lists)}
    results.race("64 rollouts, add", adds | {"bare copy": lambda: np.copyto(next(turns), piece)})
    results.race(
        "64 rollouts, sample",
        {
            "shmreplay": partial(table.sample, 64),
            "bare copy": lambda: np.copyto(piece, next(turns)),
        },
    )
