"""The torture run's pipeline: two stages of acknowledging groups, which must lose no job."""

import contextlib
import functools
import os

import numpy as np

import shmreplay as sr
from tests.faults.roles import run_under_faults
from tests.helpers.support import FORK, is_running, shared_counts

FIELDS = {"job": np.int64, "text": str}
MOST_JOBS = 1 << 24  # for each of the two sources
CAPACITY = 24


class Pipeline:
    def __init__(self, first, second):
        self.first, self.second = first, second
        self.begun, self.added = shared_counts(2), shared_counts(2 * MOST_JOBS)
        self.done, self.shared = shared_counts(2 * MOST_JOBS), FORK.RawValue("q")
        self.holders = shared_counts(8 * MOST_JOBS)  # by a row's id in the first table

    def give(self, source, random):
        with self.first.writer() as writer:
            while True:
                count = random.integers(1, 4)
                self.begun[source] += count
                jobs = 2 * (self.begun[source] - 1 - np.arange(count)) + source
                writer.add_batch({"job": jobs, "text": [str(job) for job in jobs]})
                self.added[jobs] = 1
                yield

    def pass_on(self, random):
        """It also drops rows by closing, and lets takes time out."""
        with self.second.writer() as writer:
            while True:
                with self.first.cursor(group="middle", ack=True) as cursor:
                    while True:
                        try:
                            rows = cursor.take(random.integers(1, 6), timeout=random.random() / 500)
                        except TimeoutError:
                            continue
                        holders = set(self.holders[rows["ids"]].tolist()) - {0}
                        self.shared.value += any(map(is_running, holders))
                        if random.random() < 0.02:
                            break
                        self.holders[rows["ids"]] = os.getpid()
                        writer.add_batch({key: rows[key] for key in FIELDS})
                        assert cursor.ack(rows["ids"]).all()
                        yield

    def finish_some(self, cursor):
        rows = cursor.read(5)
        assert list(rows["text"]) == [str(job) for job in rows["job"]]
        self.done[rows["job"]] = 1
        assert cursor.ack(rows["ids"]).all()
        return len(rows["ids"])

    def finish(self, random):
        with self.second.cursor(group="last", ack=True) as cursor:
            while True:
                cursor.wait()
                if self.finish_some(cursor):
                    yield


def batter(faults, random, found):
    with contextlib.ExitStack() as closing:
        tables = [closing.enter_context(sr.Table(CAPACITY, FIELDS, heap_bytes=8192)) for _ in "12"]
        pipeline = Pipeline(*tables)
        tables[0].cursor(group="middle", ack=True).close()
        tables[1].cursor(group="last", ack=True).close()
        members = [pipeline.pass_on, pipeline.finish]  # a stopped one keeps its rows
        roles = [functools.partial(pipeline.give, source) for source in (0, 1)] + 2 * members
        found["faults among jobs"] += run_under_faults(roles, faults, random, found, members)

        for table, group in zip(tables, ("middle", "last"), strict=True):
            pipeline.done[table.cursor(group=group, ack=True).read()["job"]] = 1
        jobs = 2 * pipeline.begun.max()
        found["lost jobs"] += int((pipeline.added[:jobs] > pipeline.done[:jobs]).sum())
        found["jobs with two members"] += pipeline.shared.value
        found["jobs done"] += int(pipeline.done[:jobs].sum())
