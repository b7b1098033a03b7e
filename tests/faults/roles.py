"""Processes that each play a role without end, while one at a time is killed or stopped."""

import itertools
import os
import signal

import numpy as np

from tests.helpers.support import Children, shared_counts, state_of, until


def run_under_faults(roles, faults, random, found, may_hold_up=()):
    """A role takes a random generator, and yields whenever it has got on.

    All others must get on while one is stopped, unless that one is of a role that `may_hold_up`.
    Returns the number of faults.
    """
    beats, errors = shared_counts(len(roles)), shared_counts(1)

    def live(index, seed):
        try:
            for _ in roles[index](np.random.default_rng(seed)):
                beats[index] += 1
        except Exception:
            errors[0] += 1
            raise

    def others_go_on(index):
        before = np.delete(beats, index)
        until(lambda: errors[0] or (np.delete(beats, index) > before).all())

    with Children() as children:
        seeds = itertools.count(random.integers(2**32))
        running = [children.start(live, index, next(seeds)) for index in range(len(roles))]
        for fault in range(faults):
            others_go_on([])
            victim = running[index := random.integers(len(roles))]
            if fault % 5 == 0:
                os.kill(victim.pid, signal.SIGSTOP)
                until(lambda pid=victim.pid: state_of(pid) in "TZ")
                if roles[index] not in may_hold_up:
                    others_go_on(index)
                os.kill(victim.pid, signal.SIGCONT)
            else:
                children.kill(victim)
                others_go_on(index)
                running[index] = children.start(live, index, next(seeds))
    found["other errors"] += int(errors[0])
    return faults
