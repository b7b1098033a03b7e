"""The staged faults of wake-ups. staged.py runs them."""

import signal
import threading
from pathlib import Path

import shmreplay as sr
from shmreplay._table.events import RingEvent
from tests.faults.victim import Victim
from tests.helpers import boards
from tests.helpers.support import until


def sleeper_on(event):
    """A thread that sleeps for a minute unless it is woken. Waits sleep 20 ms at a time."""
    thread = threading.Thread(target=event.sleep, args=(event.prepare(), 60), daemon=True)
    thread.start()
    stat = Path(f"/proc/self/task/{thread.native_id}/stat")
    until(lambda: stat.read_text().rpartition(")")[2].split()[0] == "S")
    return thread


def stage_notifier(n, killed):
    """Wherever one writer stops, the next one's add wakes the sleeper."""

    def add(arm):
        writer = table.writer()
        arm()
        writer.add(boards.row(1))

    with sr.Table(8, boards.FIELDS) as table:
        sleeper = sleeper_on(table._store.event(RingEvent.ROWS_CAME))
        reached = (victim := Victim(add, n)).stopped
        if killed:
            victim.end(signal.SIGKILL)
        boards.fill(table, 1)
        sleeper.join(5)
        assert not sleeper.is_alive(), "a wake-up was lost"
        sleeper = sleeper_on(table._store.event(RingEvent.ROWS_CAME))
        victim.end(signal.SIGCONT)
        boards.fill(table, 1)
        sleeper.join(5)
        assert not sleeper.is_alive(), "a wake-up was lost"
        return reached


def stage_waiter(n, killed):
    """A waiter that has asked to sleep for many rows keeps no other from waking for one."""

    def wait(arm):
        arm()
        table._store.event(RingEvent.ROWS_CAME, lambda: 1000).prepare()

    with sr.Table(8, boards.FIELDS) as table:
        reached = (victim := Victim(wait, n)).stopped
        sleeper = sleeper_on(table._store.event(RingEvent.ROWS_CAME))
        victim.end(signal.SIGKILL if killed else signal.SIGCONT)
        boards.fill(table, 1)
        sleeper.join(5)
        assert not sleeper.is_alive(), "a wake-up was lost"
        return reached


STAGES = {"events": [stage_notifier, stage_waiter]}
