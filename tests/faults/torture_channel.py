"""The torture run's channel: clients that give calls up, and two servers."""

import contextlib
import threading

from tests.faults.roles import run_under_faults
from tests.helpers import calls
from tests.helpers.support import shared_counts

CLIENTS = 3


def batter(faults, random, found):
    wrong, checked = shared_counts(CLIENTS), shared_counts(CLIENTS)

    def client(index):
        def call(random):
            while True:
                codes = random.integers(2**62, size=random.integers(1, 5))
                # A stopped server keeps a call that it has taken, so each has a timeout.
                timeout = random.choice([0, 1e-4, 0.05, 0.05])
                with contextlib.suppress(TimeoutError):
                    reply = channel.call(calls.request(codes), timeout)
                    wrong[index] += not calls.is_reply_to(reply, codes)
                    checked[index] += 1
                    yield

        return call

    def serve(random):
        served = threading.Event()

        def function(rows):
            served.set()
            return calls.negate(rows)

        with channel.serve(function, batch_rows=6, max_wait=random.choice([0, 5e-4])):
            while served.wait():
                served.clear()
                yield

    with calls.channel(max_clients=CLIENTS) as channel:
        roles = [*map(client, range(CLIENTS)), serve, serve]
        found["faults among calls"] += run_under_faults(roles, faults, random, found)
        stats = channel.stats()
        found["leaked slots"] += len(stats["slots"])
        found["torn rows"] += stats["failed_calls"]
    found["replies to the wrong call"] += int(wrong.sum())
    found["replies checked"] += int(checked.sum())
