"""Queues and limited draws under random kills and stops, with every mix of what makes one wait."""

import contextlib
import itertools
import time

import numpy as np
import pytest

import shmreplay as sr
from tests.helpers import boards
from tests.helpers.support import send_signal, shared_counts, state_of, until

LIVES, MOST, TAKE = 40, 10_000_000, 5


class Arena:
    """Each life of a process has counters of its own. A writer's codes start at life * MOST."""

    def __init__(self, table, children):
        self.table, self.children, self.lives = table, children, itertools.count()
        self.beats, self.log = shared_counts(LIVES), shared_counts(LIVES * MOST).reshape(LIVES, -1)

    def start(self, role):
        life = next(self.lives)
        return life, self.children.start(self.live, role, life), role

    def live(self, role, life):
        for _ in role(self, life):
            self.beats[life] += 1

    def write(self, life):
        with self.table.writer() as writer:
            for start in range(life * MOST, (life + 1) * MOST, 4):
                yield writer.add_batch(boards.batch(range(start, start + 4)))

    def note(self, life, batch):
        """A list for each life, so that no kill can lose another's count."""
        codes, at = boards.check(batch), self.beats[life] * TAKE
        self.log[life, at : at + TAKE] = codes + 1

    def take(self, life):
        with self.table.cursor(group="a", lossless=True) as cursor:
            while True:
                yield self.note(life, cursor.take(TAKE))

    def draw(self, life):
        while True:
            yield self.note(life, self.table.sample(TAKE))

    def filter(self, life):
        """Wants fresh rows of one kind, and reads a queue in the same thread."""
        with self.table.cursor(group="a", lossless=True) as cursor:
            while True:
                with contextlib.suppress(sr.errors.EmptyError):
                    yield boards.check(
                        self.table.sample(TAKE, where={"score.ready": True}, newest=9)
                    )
                cursor.take(TAKE)

    def clear(self, life):
        while True:
            self.table.clear()
            yield time.sleep(0.01)  # its pace; nothing waits on this

    def batter(self, roles, faults, stops_stall=False):
        """Returns the role of each process that was killed."""
        random, killed = np.random.default_rng(0), []
        running = [self.start(role) for role in roles]

        def all_go_on(but=None):
            watched = [life for life, *_ in running if life != but]
            before = self.beats[watched]
            until(lambda: (self.beats[watched] > before + 2).all())

        for fault in range(faults):
            all_go_on()
            life, process, role = running[index := random.integers(len(running))]
            if fault % 3:
                self.children.kill(process), killed.append(role)
                running[index] = self.start(role)
                continue
            send_signal(process.pid, "SIGSTOP")
            until(lambda pid=process.pid: state_of(pid) == "T")
            if not stops_stall:
                all_go_on(but=life)
            send_signal(process.pid, "SIGCONT")
        all_go_on()
        for _, process, role in running:
            self.children.kill(process), killed.append(role)
        return killed

    def noted(self):
        log = np.concatenate(
            [own[: (n + 1) * TAKE] for own, n in zip(self.log, self.beats, strict=True)]
        )
        return log[log > 0] - 1


@pytest.mark.slow
def test_no_row_reaches_two_members_and_only_the_killed_lose_any(table, children):
    arena = Arena(table := table(16), children)
    cursor = table.cursor(group="a", lossless=True)
    killed = arena.batter([Arena.write] * 2 + [Arena.take] * 3, 45)
    table.writer().close()
    codes = np.append(arena.noted(), cursor.read()["code"])
    assert len(np.unique(codes)) == len(codes) > 500
    assert 0 <= table.added - len(codes) <= TAKE * killed.count(Arena.take)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [None, 1])
def test_no_row_is_drawn_too_often(table, children, alpha):
    limiter = sr.RateLimiter(2, tolerance=8)
    arena = Arena(table := table(64, max_times_sampled=2, alpha=alpha, limiter=limiter), children)
    arena.batter([Arena.write] * 2 + [Arena.draw] * 3, 45)
    counts = np.unique(arena.noted(), return_counts=True)[1]
    assert counts.max() == 2 and len(counts) > 200
    table.writer().close()
    with (
        sr.Table.attach(table.name) as handle,
        contextlib.suppress(TimeoutError, sr.errors.EmptyError),
    ):
        handle._sampler.learner.limited = False
        while True:
            handle.sample(1)
    assert len(table) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "limiter",
    [sr.RateLimiter(min_size=8), sr.RateLimiter(1, min_size=8, tolerance=0)],
    ids=["min_size", "ratio"],
)
@pytest.mark.parametrize(
    "others",
    [[], [Arena.clear], [Arena.take, Arena.clear]],
    ids=["alone", "clear", "member and clear"],
)
def test_no_mix_of_limiter_filter_queue_and_clear_deadlocks(table, children, limiter, others):
    arena = Arena(table(16, limiter=limiter), children)
    assert arena.batter([Arena.write, Arena.write, Arena.filter, *others], 9, stops_stall=True)
