"""A ring in its segment, with its slots: what writers, samplers and checkpoints work on."""

from __future__ import annotations

import contextlib
import enum
import itertools
import os
import secrets
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import _checks, _core, _system, _waiting
from ._descriptors import Seat
from ._layout import Layout
from ._segment import BUFFER, FIRST_LOCK, Segment, described_by
from .errors import NoSlotError

CURSOR_LOCKS = range(FIRST_LOCK, FIRST_LOCK + _core.LOSSLESS_SEATS)
_FEW_LINKS = 16  # fewer broken ones than this are no pattern
_SLOT_LOCK = CURSOR_LOCKS.stop  # that of slot 0


class Waiting(enum.IntEnum):
    """What a slot shows that its holder waits for."""

    learners = 1
    cursor = 2
    writers = 3


class Slot:
    """A writer's or a learner's slot, held for as long as its lock is."""

    def __init__(self, ring: _core.Ring, seat: Seat) -> None:
        self._ring, self.seat, self.index = ring, seat, seat.number - _SLOT_LOCK
        ring.keep_mapped(True)
        self._held = True
        self.show(0)

    def show(self, waiting: int) -> None:
        pid = os.getpid()
        if self._held and self.seat.fd >= 0:
            self._ring.label(self.index, pid, waiting)

    def release(self) -> None:
        held, self._held = self._held, False
        if held:
            if self.seat.fd >= 0:  # or else this is a forked child
                self._ring.label(self.index, 0, 0)
            self.seat.release()
            self._ring.keep_mapped(False)


class Store:
    def __init__(self, segment: Segment, layout: Layout, seed: int | None) -> None:
        self.segment, self.layout, self.schema = segment, layout, layout.schema
        #: Called while this process waits; one that raises ends the wait.
        self.watchers: list[Callable[[], None]] = []
        #: For each vector env, what its writers have learnt of it.
        self.vector_streams: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._warned_of_links = False
        #: Whether adds fail once the owner is gone, because nobody else could find their rows.
        self.needs_owner = False
        limiter = layout.limiter
        self.ring = _core.Ring(
            mapping=segment.mapping,
            offset=segment.body,
            capacity=layout.capacity,
            stride=layout.stride,
            slots=layout.slots,
            stack=layout.frame_stack or 0,
            fields=layout.fields,
            obs_count=len(self.schema.obs),
            next_obs=self.schema.next_obs.start,
            alpha=-1 if layout.alpha is None else layout.alpha,
            ratio=(limiter and limiter.samples_per_insert) or 0,
            min_size=limiter.min_size if limiter else 0,
            tolerance=(limiter and limiter.tolerance) or 0,
            seed=secrets.randbits(64) if seed is None else _checks.integer("seed", seed, 0, 2**128),
        )

    @classmethod
    @contextlib.contextmanager
    def create(
        cls,
        layout: Layout,
        *,
        name: str | None = None,
        directory: _system.Path | None = None,
        keep: bool = False,
        seed: int | None = None,
    ) -> Iterator[Store]:
        """Yield an empty ring that nobody else can attach to before the block ends."""
        remedies = ", or lower the capacity"
        observations = (layout.schema.leaves[index] for index in layout.schema.obs)
        if not layout.frame_stack and any(len(leaf.shape) > 1 for leaf in observations):
            remedies += ". For images, frame_stack=k stores each frame once (k=1 if not stacked)"
        with Segment.create(
            BUFFER,
            layout.describe(),
            layout.nbytes,
            name=name,
            directory=directory,
            keep=_checks.flag("keep", keep),
            remedies=remedies,
        ) as segment:
            store = cls(segment, layout, seed)
            try:
                yield store
            except BaseException:
                store.ring.close()
                raise

    @classmethod
    def attach(
        cls, name: str, directory: _system.Path | None, readonly: bool, seed: int | None
    ) -> Store:
        segment = Segment.attach(BUFFER, name, directory, writable=not readonly)
        with described_by(segment.path):
            layout = Layout.from_description(segment.description)
        return cls(segment, layout, seed)

    def close(self) -> None:
        self.ring.close()
        self.segment.close()

    def extent(self) -> int:
        """How many positions have been handed out at least once."""
        counters = self.ring.counters()
        return max(0, min(counters["head"] - counters["origin"], self.layout.capacity))

    def has_wrapped(self) -> bool:
        counters = self.ring.counters()
        return counters["head"] - counters["origin"] > self.layout.capacity

    def is_full_of_frames(self) -> bool:
        """Frames take some of the capacity, so such a buffer may never hold more rows than now."""
        return bool(self.layout.frame_stack) and self.ring.counters()["evicted"] > 0

    def check_links(self) -> None:
        """For whoever is about to follow links: warn once if most of them are broken."""
        if self.ring.links_in_doubt() and not self._warned_of_links:
            joined, broken = self.ring.links()
            if broken >= _FEW_LINKS and broken > joined:
                self._warned_of_links = True
                _checks.warn(
                    f"{broken:,} of {joined + broken:,} steps do not continue the step before "
                    "them, so returns, sequences and episodes are cut short. If one writer takes "
                    "steps of several agents or envs, name them with stream= or streams=. If "
                    "observations change between adds, as under a running normalizer, open the "
                    "writer with link='flags'. After a reset by hand, call end_episode()"
                )

    def generator(self) -> np.random.Generator:
        """Randomness for one call, from the handle's own stream."""
        return np.random.default_rng(self.ring.next_seed())

    def writer_slot(self) -> Slot:
        """Take a free slot, after cleaning up behind every dead writer."""
        seat = self.segment.seat()
        try:
            return self._writer_slot(seat)
        except BaseException:
            seat.release()
            raise

    def _writer_slot(self, seat: Seat) -> Slot:
        ring, count = self.ring, self.layout.slots
        pids = ring.writer_pids()
        for pid in np.unique(pids[pids != 0]):  # one live slot vouches for its whole process
            for index in np.flatnonzero(pids == pid):
                if not seat.take([_SLOT_LOCK + int(index)]):
                    break
                ring.recover(int(index))
                ring.label(int(index), 0, 0)
                seat.leave()
        locks = range(_SLOT_LOCK, _SLOT_LOCK + count)
        unlabelled = map(locks.__getitem__, np.flatnonzero(ring.writer_pids() == 0))
        taken = seat.take(itertools.chain(unlabelled, locks[len(pids) :], locks))
        for pause in (0.005, 0.05):  # another process may be cleaning up the last free one
            if not taken:
                time.sleep(pause)
                taken = seat.take(locks)
        if taken:
            ring.recover(seat.number - _SLOT_LOCK)
            return Slot(ring, seat)
        setting = "max_writers" if count == self.layout.max_writers else "capacity"
        raise NoSlotError(
            f"all {count} writer slots of {self.segment.name} are taken. Close a writer, or create "
            f"the buffer with a larger {setting}"
        )

    def reader_slot(self) -> Slot | None:
        """Learners take slots only to be seen in `stats`, and do without if none is free."""
        first = _SLOT_LOCK + self.layout.slots
        with contextlib.suppress(OSError):
            seat = self.segment.seat()
            if seat.take(range(first, first + _core.READER_SLOTS)):
                if self.ring.slot(seat.number - _SLOT_LOCK)[0]:  # it may have died in an update
                    self.ring.resum()
                return Slot(self.ring, seat)
        return None

    def lossless_seats(self) -> list[int]:
        """The seats of live lossless cursors. A writable handle frees those of dead ones."""
        word, live = self.ring.counters()["lossless"], []
        for seat, lock in enumerate(CURSOR_LOCKS):
            if not word >> seat & 1:
                continue
            if self.segment.is_locked(lock):
                live.append(seat)
            elif self.segment.writable:
                self.ring.release_seat(seat, word)
        return live

    def wait(
        self,
        ready: Callable[[], bool],
        why: Callable[[], str],
        timeout: float | None,
        slot: Slot | None = None,
        shown: Waiting = Waiting.writers,
    ) -> None:
        """Wait for `ready()`, unless what would bring it about is gone."""

        def ready_or_hopeless() -> bool:
            if ready():
                return True
            self.segment.check_owner()
            for watcher in tuple(self.watchers):
                watcher()
            return False

        if slot:
            slot.show(shown)
        try:
            _waiting.wait(ready_or_hopeless, why, timeout)
        finally:
            if slot:
                slot.show(0)

    def stats(self) -> dict[str, Any]:
        counters, count = self.ring.counters(), self.layout.slots
        used = range(min(counters["slots_used"], count))
        slots = []
        for index in (*used, *range(count, count + _core.READER_SLOTS)):
            pid, waiting, rows = self.ring.slot(index)
            alive = pid and self.segment.is_locked(_SLOT_LOCK + index)
            if alive or (pid and index < count and self.ring.slot(index)[0]):
                waits = alive and 0 < waiting <= len(Waiting)
                slots.append(
                    {
                        "slot": index,
                        "role": "writer" if index < count else "learner",
                        "pid": pid,
                        "alive": alive,
                        "rows": rows,
                        "waiting_for": Waiting(waiting).name if waits else None,
                    }
                )
        writers = [slot["alive"] for slot in slots if slot["role"] == "writer"]
        return {
            "size": counters["held"],
            "capacity": self.layout.capacity,
            "added": counters["added"],
            "evicted": counters["evicted"],
            "sampled": counters["sampled"],
            "priority_updates": counters["updated"],
            "priority_updates_dropped": counters["dropped"],
            "broken_links": self.ring.links()[1],
            "writers": sum(writers),
            "dead_writers": len(writers) - sum(writers),
            "lossless_cursors": len(self.lossless_seats()),
            "slots": slots,
        }
