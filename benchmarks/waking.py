"""How soon a waiter wakes, and a channel's round trip, each beside a pipe."""

import multiprocessing
import time
from functools import partial

import numpy as np

import shmreplay as sr

from .timing import Results

SPAWN = multiprocessing.get_context("spawn")
QUIET_SECONDS = 0.06
ROWS = {"obs": np.zeros((8, 4), np.float32)}
REPLY = {"action": np.zeros(8, np.int64)}


def _wait_in_turn(table, weights, pipe, report) -> None:
    """Wait in the way that is asked for. Report when that ended, and the processor time it took."""
    cursor = table.cursor()
    ways = {
        "Pipe": pipe.recv,
        "cursor": partial(cursor.take, 1),
        "weights": lambda: weights.wait_for(weights.version + 1),
    }
    report.send("ready")
    while name := report.recv():
        before = time.process_time()
        ways[name]()
        report.send((time.perf_counter(), time.process_time() - before))


def wake_ups(results: Results) -> None:
    """From just before the add or send, until the waiter has the row in its hands."""
    (their_pipe, pipe), (their_report, report) = SPAWN.Pipe(), SPAWN.Pipe()
    random, row = np.random.default_rng(0), {"obs": ROWS["obs"][0]}
    with (
        sr.Table(1000, {"obs": np.dtype((np.float32, 4))}) as table,
        sr.SharedWeights(row) as weights,
    ):
        waiter = SPAWN.Process(
            target=_wait_in_turn, args=(table, weights, their_pipe, their_report)
        )
        waiter.start()
        report.recv()
        ways = {"cursor": table.writer().add, "weights": weights.publish, "Pipe": pipe.send}
        delays, costs = {name: [] for name in ways}, {name: [] for name in ways}

        def wake_after(name: str, seconds: float) -> tuple[float, float]:
            report.send(name)
            time.sleep(seconds)
            start = time.perf_counter()
            ways[name](row)
            woke, cost = report.recv()
            return (woke - start) * 1e6, cost * 1e6

        for _ in results.repeats(61):
            for name in ways:  # at any moment of the waiter's own sleeps
                delays[name].append(wake_after(name, QUIET_SECONDS * (1 + random.random()))[0])
        for _ in results.repeats(3):
            for name in ways:
                costs[name].append(wake_after(name, 1)[1])
        report.send(None)
        waiter.join()
    results.record("waking after 60 ms of quiet", delays)
    results.record("processor time of a second's wait", costs)


def _serve(channel, pipe) -> None:
    with channel.serve(lambda rows: REPLY):
        while pipe.recv():
            pipe.send(REPLY)


def round_trips(results: Results) -> None:
    theirs, pipe = SPAWN.Pipe()
    request = {"obs": np.dtype((np.float32, 4))}
    with sr.Channel(request, {"action": np.int64}, max_rows=8) as channel:
        server = SPAWN.Process(target=_serve, args=(channel, theirs))
        server.start()
        contenders = {
            "Channel": partial(channel.call, ROWS),
            "Pipe": lambda: (pipe.send(ROWS), pipe.recv()),
        }
        results.race("a round trip of 8 rows", contenders)
        pipe.send(None)
        server.join()
