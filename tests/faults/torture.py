"""Every kind of process, with every feature on, under random SIGKILL and SIGSTOP.

`python -m tests.faults.torture` prints what it checked, and fails if it found anything.
"""

import argparse
import collections
import contextlib
import itertools
import math
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings

import gymnasium as gym
import numpy as np

import shmreplay as sr
from tests.faults import torture_channel, torture_jobs, torture_limiter, torture_ranks
from tests.helpers import rows
from tests.helpers.support import FORK, Children, contents, is_running, state_of, until

FAULTS = ["hangs", "torn rows", "false joins", "other errors", "acknowledged rows lost"]
FAULTS += [
    "leaked slots",
    "leaked descriptors",
    "leaked segments",
    "false balances",
    "false counts",
    "lost jobs",
    "jobs with two members",
    "replies to the wrong call",
]
NOTE = {
    "note": {"head": np.int64, "tail": np.dtype((np.int64, 4))}
}  # rewritable; adds leave it out
WRITERS, LEARNERS, LANES, FAULTS_PER_RING, HANG_SECONDS = 3, 2, 3, 50, 30
OTHERS = 6  # two updaters, a publisher, a cursor, one that closes handles, and a pool's parent
WORKER, WORKER_PID = -1, -2  # the places of the pool's worker among the heartbeats
NICENESS = 15  # of all but a worker that is starting, which everyone waits for
UNAUDITED = 1000  # the first stream of those who acknowledge nothing
# Lost rows show where none may be overwritten unread: behind a lossless cursor, or before a wrap.
RINGS = [
    ({"capacity": 64, "alpha": 0.6, "frame_stack": 4}, None),
    ({"capacity": 64, "alpha": 0.6}, "lossless"),
    ({"capacity": 1_000_000, "alpha": 1, "frame_stack": 4, "limiter": sr.RateLimiter(40)}, "roomy"),
    ({"capacity": 16}, None),
    ({"capacity": 50_021}, "lossless"),
    ({"capacity": 50_021, "alpha": 0.6, "frame_stack": 4}, None),
    ({"capacity": 500, "compress": ["obs", "action"], "heap_bytes": 8192}, "lossless"),
    ({"capacity": 500, "compress": ["obs"], "heap_bytes": 8192}, None),
    ({"capacity": 90, "alpha": 1, "frame_stack": 4, "compress": ["obs"], "heap_bytes": 8192}, None),
]


def shared(*shape):
    return np.frombuffer(FORK.RawArray("q", int(np.prod(shape))), np.int64).reshape(shape)


class Replayer(gym.Env):
    """An env whose steps are the self-checking rows. It keeps the heartbeat of a pool's worker."""

    observation_space, action_space = rows.OBS, rows.ACTION

    def __init__(self, path):
        self.beats, self.place = np.memmap(path, np.int64, "r+"), 0
        self.beats[WORKER_PID] = os.getpid()
        os.nice(NICENESS)

    def row(self):
        return {k: v[0] for k, v in rows.stream(UNAUDITED, self.place, self.place + 1).items()}

    def reset(self, *, seed=None, options=None):
        return self.row()["obs"], {}

    def step(self, action):
        row, self.place = self.row(), self.place + 1
        self.beats[WORKER] += 1
        return row["next_obs"], row["reward"], row["terminated"], row["truncated"], {}


class Arena:
    """One ring and its processes. Each life of a process has counters and streams of its own."""

    def __init__(self, options, audit, directory):
        lives = WRITERS + LEARNERS + OTHERS + FAULTS_PER_RING + 3
        self.beats = np.asarray(np.memmap(f"{directory}/beats", np.int64, "w+", shape=lives))
        self.checked, self.acknowledged = shared(lives), shared(lives)
        self.failures, self.seen = shared(lives, 3), shared(lives * LANES)
        self.buffer = sr.ReplayBuffer(
            observation_space=rows.OBS,
            action_space=rows.ACTION,
            extras=NOTE,
            rewritable=["extras"],
            **options,
        )
        self.weights = sr.SharedWeights({"w": np.zeros(5000)}, max_publishers=LEARNERS + 1)
        self.audit, self.directory, self.prioritized = audit, directory, "alpha" in options

    def live(self, role, life, seed):
        """Runs a role, which yields the number of rows that it has checked."""
        os.nice(0 if role == self.run_pool else NICENESS)
        try:
            for checked in role(life, np.random.default_rng(seed)):
                self.checked[life] += checked
                self.beats[life] += 1
        except Exception as error:
            traceback.print_exc()
            self.failures[life, {rows.TornRow: 0, rows.FalseJoin: 1}.get(type(error), 2)] += 1

    def write(self, life, random):
        vector = life % 2
        writer = self.buffer.vector_writer(rows.Envs(LANES)) if vector else self.buffer.writer()
        for start in itertools.count(0, 40):
            priority = 10.0 ** random.integers(-2, 3) if self.prioritized else None
            batch = rows.steps(
                rows.codes(life * LANES + np.arange(LANES)[:, None], start, start + 40).T.ravel()
            )
            if vector:
                for t, step in enumerate(
                    zip(*(np.split(c, 40) for c in batch.values()), strict=True)
                ):
                    writer.add_step(*step, {}, priority=priority)
                    self.acknowledged[life] = start + t + 1
            elif random.random() < 0.5:
                writer.add_transitions(
                    *(column[::LANES] for column in batch.values()), priority=priority
                )
            else:
                for t, step in enumerate(list(rows.one_by_one(batch))[::LANES]):
                    writer.add_transition(*step, priority=priority)
                    self.acknowledged[life] = start + t + 1
            self.acknowledged[life] = start + 40
            weights = self.weights.pull()["w"]
            if weights[0] != weights[-1]:
                raise rows.TornRow("weights")
            yield 0

    def learn(self, life, random):
        buffer, cursor = self.buffer, self.buffer.cursor()
        while True:
            with contextlib.suppress(
                sr.errors.EmptyError, TimeoutError
            ):  # a tiny ring may hold none
                batch = buffer.sample(2048)
                rows.check(batch)
                if self.prioritized:
                    buffer.update_priorities(batch["ids"][:256], 10.0 ** random.uniform(-4, 2, 256))
                yield 2048 + rows.check_everything(buffer, 512)
                self.weights.publish({"w": np.full(5000, random.random())})
                if random.random() < 0.2:
                    (batch,) = buffer.batches(256, sample_parallelism=2, count=1)
                    yield len(rows.check(batch)) + len(rows.check(cursor.read(1000)))
                    rows.check_episode(buffer.sample_episodes(1, timeout=0)[0])
                    for ids in buffer.nearby(batch["ids"][:8], range(-3, 4)):
                        codes = buffer.get(ids, fields=["action"])
                        places = (codes["action"] - np.arange(7))[codes["mask"]]
                        if len(set(places.tolist())) > 1:
                            raise rows.FalseJoin("nearby rows do not follow each other")
                if random.random() < 0.02 and buffer.capacity < 100:
                    buffer.save(f"{self.directory}/checkpoint")

    def rewrite(self, life, random):
        """Marks rows with their own codes. Where no row is audited, it also removes and clears."""
        while True:
            held = self.buffer.newest(64)
            for batch in (held, self.buffer.get(held["ids"][:9])):
                head, tail = batch["extras"]["note"].values()
                if (tail != head[:, None]).any() or (
                    (head != 0) & (head >> 8 != batch["action"])
                ).any():
                    raise rows.TornRow("a unit is torn, or another row's")
            for version in range(5):
                marks = held["action"] << 8 | life + version
                note = {"head": marks, "tail": np.repeat(marks[:, None], 4, 1)}
                self.buffer.update(held["ids"], {"extras": {"note": note}})
            if not self.audit and random.random() < 0.2:
                self.buffer.remove(doomed := held["ids"][::3])
                if self.buffer.get(doomed)["mask"].any():
                    raise rows.TornRow("a removed row is held")
            if not self.audit and random.random() < 0.01:
                self.buffer.clear()
                if self.buffer.get(held["ids"])["mask"].any():
                    raise rows.TornRow("a cleared row is held")
            yield len(rows.check(held))

    def publish(self, life, random):
        while True:
            for _ in range(50):
                self.weights.publish({"w": np.full(5000, random.random())})
            yield 0

    def follow(self, life, random):
        """Reads each row once and in order, through cursors that fall behind and catch up."""
        while True:
            with self.buffer.cursor() as cursor:
                latest = {}
                for _ in range(20):
                    codes = (batch := cursor.read(random.integers(1, 2000)))["action"]
                    for stream in set(rows.stream_of(codes).tolist()) - {UNAUDITED}:
                        own = np.append(
                            latest.get(stream, -1), codes[rows.stream_of(codes) == stream]
                        )
                        if (np.diff(own) <= 0).any():
                            raise rows.FalseJoin("a cursor's rows are repeated, or out of order")
                        latest[stream] = own[-1]
                    yield len(rows.check(batch))

    def close_handles(self, life, random):
        """Two threads close a handle that three others are using."""
        batch, failures = rows.stream(UNAUDITED, 0, 7), []

        def run(call, times):
            try:
                for _ in range(times):
                    with contextlib.suppress(sr.errors.EmptyError):
                        call()
            except sr.errors.ClosedError:
                pass
            except Exception as error:
                failures.append(error)

        while not failures:
            handle = self.buffer.attach(self.buffer.name)
            uses = [
                lambda handle=handle: handle.writer().add_transitions(**batch),
                lambda handle=handle: rows.check(handle.cursor().read(9)),
                lambda handle=handle: [rows.check(b) for b in handle.batches(9, count=3)],
            ]
            jobs = [(use, 10**9) for use in uses] + [(handle.close, 1)] * 2
            threads = [threading.Thread(target=run, args=job) for job in jobs]
            for step in (threading.Thread.start, threading.Thread.join):
                for thread in threads:
                    step(thread)
            yield 0
        raise failures[0]

    def run_pool(self, life, random):
        path = f"{self.directory}/beats"

        def make_policy(_):
            return lambda obs: (obs[-1, 0], {})  # the step's code

        with sr.RolloutPool(
            self.buffer, lambda: Replayer(path), make_policy, max_restarts=999
        ) as pool:
            while True:
                if any(report.length not in rows.LENGTHS for report in pool.episodes()):
                    raise rows.TornRow("a report")
                time.sleep(0.002)
                yield 0

    def count_in_order(self, batch):
        rows.check(batch)
        streams = rows.stream_of(batch["action"])
        for stream in np.unique(streams[streams < UNAUDITED]):
            places = rows.place_of(batch["action"][streams == stream])
            self.seen[stream] += (places == self.seen[stream] + np.arange(len(places))).sum()
        return len(streams)

    def lost(self):
        lanes = np.where(np.arange(len(self.beats))[:, None] % 2, 1, np.arange(LANES) == 0)
        return int(
            np.maximum(self.acknowledged[:, None] * lanes - self.seen.reshape(-1, LANES), 0).sum()
        )


def batter(arena, faults, random, found):
    cursor = arena.buffer.cursor(lossless=True) if arena.audit == "lossless" else None
    roles, lives = [arena.write] * WRITERS + [arena.learn] * LEARNERS, itertools.count()
    roles += [
        arena.rewrite,
        arena.rewrite,
        arena.publish,
        arena.follow,
        arena.close_handles,
        arena.run_pool,
    ]
    # The last two are the pool's parent and its worker, which take the longest to replace.
    chances = np.array([3] * (len(roles) - 1) + [1, 1])

    def wait_for_end(pid):
        deadline = time.monotonic() + HANG_SECONDS
        while is_running(pid) and time.monotonic() < deadline:
            pass_time()
        found["hangs"] += is_running(pid)

    def pass_time():
        if not cursor or not (read := arena.count_in_order(cursor.read())):
            return time.sleep(0.001)
        found["rows checked"] += read

    def all_go_on(others):
        watched, deadline = [life for life, _ in others], time.monotonic() + HANG_SECONDS
        before = arena.beats[watched]
        while (arena.beats[watched] == before).any() and not arena.failures.any():
            if time.monotonic() > deadline:
                found["hangs"] += 1
                return False
            pass_time()
        return not arena.failures.any()

    with Children() as children:

        def start(role):
            life = next(lives)
            return life, children.start(arena.live, role, life, random.integers(2**32))

        running = [start(role) for role in roles] + [(WORKER, None)]
        for fault in range(faults):
            if not all_go_on(running):
                break
            for _ in range(random.integers(4)):
                pass_time()
            index = random.choice(len(running), p=chances / chances.sum())
            victim, others = running[index][1], running[:index] + running[index + 1 :]
            worker = int(arena.beats[WORKER_PID])
            pid = victim.pid if victim else worker
            if stopped := fault % 5 == 0:
                os.kill(pid, signal.SIGSTOP)
                until(lambda pid=pid: state_of(pid) == "T")
            else:
                children.kill(victim) if victim else os.kill(pid, signal.SIGKILL)
                if index >= len(roles) - 1:
                    wait_for_end(worker)
                    others = [other for other in others if other[0] != WORKER]
            found["stops" if stopped else "kills"] += 1
            went_on = all_go_on(others)
            if stopped:
                os.kill(pid, signal.SIGCONT)
            elif victim:
                running[index] = start(roles[index])
            if not went_on:
                break
        else:
            all_go_on(running)
    wait_for_end(int(arena.beats[WORKER_PID]))

    if arena.audit:
        found["rows checked"] += arena.count_in_order(
            cursor.read() if cursor else contents(arena.buffer)
        )
        found["acknowledged rows lost"] += arena.lost()
    if os.path.exists(path := f"{arena.directory}/checkpoint"):
        with sr.ReplayBuffer.load(path) as loaded:
            rows.check(contents(loaded))
    arena.buffer.writer().close()
    found["leaked slots"] += len(arena.buffer.stats()["slots"])
    held = contents(arena.buffer, ids=True)
    found["leaked slots"] += (~arena.buffer.update(held["ids"], {"extras": held["extras"]})).sum()
    found["false counts"] += not arena.buffer.frame_stack and len(arena.buffer) != len(held["ids"])
    found["rows checked"] += int(arena.checked.sum())
    found.update(dict(zip(FAULTS[1:4], arena.failures.sum(0).tolist(), strict=True)))


def torture(kills, checked_rows, seed):
    found, random = collections.Counter(), np.random.default_rng(seed)
    faults = min(
        FAULTS_PER_RING, math.ceil(kills * 1.25 / len(RINGS))
    )  # a short run tries each ring
    for _ in range(math.ceil(kills / 200)):
        torture_limiter.batter(min(kills // 6, 20), random, found)
        for part in (torture_ranks, torture_jobs, torture_channel):
            part.batter(min(kills // 2, 50), random, found)
    for options, audit in itertools.cycle(RINGS):
        if any(found[fault] for fault in FAULTS) or (
            found["kills"] >= kills and found["rows checked"] >= checked_rows
        ):
            return found
        with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
            warnings.simplefilter("ignore", sr.errors.ShmReplayWarning)
            descriptors = _descriptors()
            arena = Arena(options, audit, directory)
            with arena.buffer, arena.weights:
                batter(arena, faults, random, found)
            found["leaked segments"] += sum(
                os.path.exists(f"/dev/shm/{it.name}") for it in (arena.buffer, arena.weights)
            )
            del arena  # and its heartbeats' file
            found["leaked descriptors"] += max(0, _descriptors() - descriptors)


def _descriptors():
    """Apart from those of the heap that the counters live on."""
    links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    return sum("/pym-" not in link for link in links)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=2000, help="at least; a stop for every four")
    parser.add_argument("--rows", type=int, default=100_000_000, help="to check, at least")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", action="store_true", help="also try cpprb and TorchRL")
    args = parser.parse_args()
    found = torture(args.kills, args.rows, args.seed)
    for column in [
        "kills",
        "stops",
        "killed waiters",
        "stopped waiters",
        "faults among ranks",
        "faults among jobs",
        "faults among calls",
        "rows checked",
        "jobs done",
        "replies checked",
        *FAULTS,
    ]:
        print(f"{column:28}{found[column]:14,}")
    if args.peers:
        from tests.faults.kill_trial import compare

        compare(20, args.seed)
    return any(found[fault] for fault in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
