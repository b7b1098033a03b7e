"""The same trial for each library: two writers and a learner run, and one writer is killed."""

import time

import numpy as np
from gymnasium import spaces

import shmreplay as sr
from tests.faults.torture import shared
from tests.helpers.support import Children, until

CAPACITY, WIDTH, HANG_SECONDS = 256, 4096, 3


def with_shmreplay():
    buffer = sr.ReplayBuffer(CAPACITY, spaces.Discrete(1), spaces.Box(0, np.inf, (WIDTH,)))

    def adder():
        writer = buffer.writer()
        return lambda row: writer.add_transition(0, row, 0, 0, False, False)

    return adder, lambda: buffer.sample(32)["action"]


def with_cpprb():
    from cpprb import MPReplayBuffer

    buffer = MPReplayBuffer(CAPACITY, {"row": {"shape": WIDTH}})
    return lambda: lambda row: buffer.add(row=row), lambda: buffer.sample(32)["row"]


def with_torchrl():
    import torch
    from torchrl.data import LazyTensorStorage, ReplayBuffer

    torch.set_num_threads(1)
    buffer = ReplayBuffer(storage=LazyTensorStorage(CAPACITY))
    buffer.add(torch.zeros(WIDTH))
    buffer.share(True)
    return lambda: lambda row: buffer.add(torch.from_numpy(row)), lambda: buffer.sample(32).numpy()


def trial(library, random):
    """Whether a survivor hung, and how many torn rows the learner saw."""
    (adder, sample), beats, torn = library(), shared(3), shared(1)

    def write(index):
        add = adder()
        while True:
            add(np.full(WIDTH, beats[index] % 1000, np.float32))
            beats[index] += 1

    def learn():
        until(lambda: beats[:2].all())
        while True:
            batch = sample()
            torn[0] += (batch[:, 0] != batch[:, -1]).sum()
            beats[2] += 1

    with Children() as children:
        victim = children.start(write, 0)
        children.start(write, 1), children.start(learn)
        until(beats.all)
        time.sleep(random.uniform(0.02, 0.1))
        children.kill(victim)
        goal, deadline = beats[1:] + 20, time.monotonic() + HANG_SECONDS
        until(lambda: (beats[1:] >= goal).all() or time.monotonic() > deadline)
        return (beats[1:] < goal).any(), int(torn[0])


def compare(trials, seed):
    print(f"\nOne of two writers killed, {trials} trials each")
    for name, library in {
        "shmreplay": with_shmreplay,
        "cpprb": with_cpprb,
        "TorchRL": with_torchrl,
    }.items():
        random = np.random.default_rng(seed)
        hangs, torn = np.sum([trial(library, random) for _ in range(trials)], 0)
        print(f"{name:12}{hangs:3} hung{torn:7} torn rows")
