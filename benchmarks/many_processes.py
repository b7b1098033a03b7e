"""Throughput while several processes or threads work at once."""

import multiprocessing
import os
import time
from collections.abc import Callable
from functools import partial

from . import workloads
from .peers import BareCopy, Cpprb, PlainNumPy, ShmReplay
from .timing import Results, seconds

FORK = multiprocessing.get_context("fork")
Job = Callable[[], Callable[[], int]]  # sets up in its process; the result does some operations


def _rates(results: Results, jobs: list[Job], pinned: bool) -> list[float]:
    """Operations a second for each job, over one window that all of them share."""
    window, rates = 0.15 * min(results.effort, 1) + 0.02, FORK.Array("d", len(jobs))
    barrier, start = FORK.Barrier(len(jobs)), FORK.Value("d")

    def work(index: int) -> None:
        if pinned:
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[index % len(cores)]])
        run, done = jobs[index](), 0
        run()
        if barrier.wait() == 0:
            start.value = time.monotonic() + 0.1
        barrier.wait()
        begin = start.value
        while time.monotonic() < begin:  # page tables are not inherited, so warm them up
            run()
        while time.monotonic() < begin + window:
            done += run()
        rates[index] = done / window

    processes = [FORK.Process(target=work, args=(index,)) for index in range(len(jobs))]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0
    return list(rates)


def race_teams(
    results: Results, row: str, teams: dict[str, tuple[list[Job], list[Job]]], pinned: bool = False
) -> None:
    """A team is the jobs whose operations count, and those that only run beside them."""
    samples: dict[str, list[float]] = {name: [] for name in teams}
    for _ in results.repeats(15):
        for name, (counted, beside) in teams.items():
            rate = sum(_rates(results, counted + beside, pinned)[: len(counted)])
            samples[name].append(1e6 / max(rate, 1))
    results.record(row, samples)


def _writing(peer) -> Job:
    def job():
        peer.join()
        steps = peer.workload.steps[: 1000 if isinstance(peer, ShmReplay) else 50]
        return lambda: peer.add_steps(steps) or len(steps)

    return job


def _sampling(peer) -> Job:
    return lambda: lambda: peer.sample() and 1


def scaling(results: Results) -> None:
    workload = workloads.vector(results.size(1_000_000))
    ours, cpprb = ShmReplay(workload).filled(), Cpprb(workload, "MPReplayBuffer").filled()
    for name, peer in (("shmreplay", ours), ("cpprb multi-process", cpprb)):
        write, sample = _writing(peer), _sampling(peer)
        counts = (1, 2, 4, 8, 16) if peer is ours else (1, 2)
        teams = {f"{n} writing": ([write] * n, []) for n in counts}
        if peer is ours:  # what the machine gives two writers that share nothing
            teams["2 writing, a buffer each"] = [write, _writing(ShmReplay(workload).filled())], []
        race_teams(results, f"writers, {name}", teams | {"1 beside a learner": ([write], [sample])})
        race_teams(
            results, f"learners, {name}", {f"{n} sampling": ([sample] * n, []) for n in counts[:3]}
        )


def queue(results: Results) -> None:
    """Steps go through the standard library's Queue to a learner that stores them in arrays."""
    workload = workloads.vector(results.size(1_000_000))
    store = PlainNumPy(workload).filled()

    def produce(channel) -> None:
        for step in workload.steps * 3:
            channel.put(step)

    def transfer() -> None:
        channel = FORK.Queue(1000)
        worker = FORK.Process(target=produce, args=(channel,))
        worker.start()
        for _ in range(3 * len(workload.steps)):
            store.add(*channel.get())
        worker.join()

    times = [seconds(transfer) / (3 * len(workload.steps)) * 1e6 for _ in results.repeats(5)]
    results.record("vector add", {"multiprocessing.Queue": times})


def parallel_batches(results: Results) -> None:
    workload = workloads.pixels(results.size(20_000))
    workload.batch = 256
    buffer = ShmReplay(workload).filled().buffer
    bare = BareCopy(workload, outputs=3)  # in use, prefetched, and being filled

    def take(samplers: int) -> None:
        for _ in buffer.batches(256, sample_parallelism=samplers, count=40):
            pass

    results.race("256 pixel rows", {f"{n} sampling": partial(take, n) for n in (1, 2)}, 40)

    def copy():
        bare.outputs = [output.copy() for output in bare.outputs]  # the fork's own pages
        return lambda: bare.sample() or 1

    copying = [copy]
    race_teams(
        results, "256 pixel rows, bare copy", {f"{n} copying": (copying * n, []) for n in (1, 2)}
    )
