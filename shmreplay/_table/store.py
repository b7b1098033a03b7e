"""A ring in its segment: what writers, samplers and files work on."""

from __future__ import annotations

import contextlib
import secrets
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._base import checks, waiting
from shmreplay._base.files import Path, described_by
from shmreplay._base.varying import VaryingLeaf
from shmreplay._base.warning import warn
from shmreplay._shm.segment import Segment
from shmreplay._table.events import RingEvent
from shmreplay._table.layout import Layout
from shmreplay._table.packing import Unpacker, lz4
from shmreplay._table.placement import REGIONS
from shmreplay.errors import InputError

_FEW_LINKS = 16  # fewer broken ones than this are no pattern


def _rank_field(layout: Layout) -> tuple[int, bool, int]:
    """As in sr_rank_field of csrc/table/layout.h: the leaf, whether it is signed, and infinity."""
    if layout.rank_leaf is None:
        return 0, False, 0
    dtype = layout.schema.leaves[layout.rank_leaf].dtype
    infinity = np.array(np.inf, dtype).view(f"u{dtype.itemsize}") if dtype.kind == "f" else 0
    return layout.rank_leaf, dtype.kind == "i", int(infinity)


class Store:
    def __init__(self, segment: Segment, layout: Layout, seed: int | None) -> None:
        self.segment, self.layout, self.schema = segment, layout, layout.schema
        #: Called while this process waits; one that raises ends the wait.
        self.watchers: list[Callable[[], None]] = []
        #: Each adds what it knows, if anything, to the message of a wait that has timed out.
        self.hints: list[Callable[[], str]] = []
        #: For each lossless cursor: whether writers wait for it, and it for the calling thread.
        self.jams: weakref.WeakKeyDictionary[Any, Callable[[Any], bool]] = (
            weakref.WeakKeyDictionary()
        )
        self._warned_of_links = False
        #: Whether adds fail once the owner is gone, because nobody else could find their rows.
        self.needs_owner = False
        limiter, placement = layout.limiter, layout.placement
        placed = enumerate(zip(self.schema.leaves, placement["fields"], strict=True))
        if segment.is_on_disk:
            segment.mapping.read_single_pages()
        self.ring = _core.Ring(
            mapping=segment.mapping,
            offset=segment.body,
            regions=tuple(placement["regions"].get(name, 0) for name in REGIONS),
            capacity=layout.capacity,
            stride=layout.stride,
            slots=layout.slots,
            stack=layout.stack,
            distances=placement["distances"],
            fields=tuple(
                (
                    leaf.dtype,
                    leaf.shape,
                    field["offset"],
                    *field.get("frame", (0, 0)),
                    layout.is_late(n),
                    leaf.varies or n in layout.compressed,
                    leaf.varies,
                    leaf.kind
                    if isinstance(leaf, VaryingLeaf) and n not in layout.compressed
                    else "",
                )
                for n, (leaf, field) in placed
            ),
            units=tuple(
                (u["word"], u["offset"], u["size"], *u["fields"]) for u in placement["units"]
            ),
            roles=layout.roles,
            alpha=-1 if layout.alpha is None else layout.alpha,
            ratio=(limiter and limiter.samples_per_insert) or 0,
            min_size=limiter.min_size if limiter else 0,
            tolerance=(limiter and limiter.tolerance) or 0,
            seed=secrets.randbits(64) if seed is None else checks.integer("seed", seed, 0, 2**128),
            version=layout.version,
            eviction=layout.eviction,
            census=layout.has_census,
            draws=placement["draws"] if layout.max_times_sampled else 0,
            max_draws=layout.max_times_sampled or 0,
            heap=(
                layout.heap_blocks,
                layout.most_heap_bytes,
                placement.get("extent", 0),
                layout.heap_values,
            ),
            unpacker=Unpacker(layout),
            rank=_rank_field(layout),
            ack_groups=layout.ack_groups,
        )

    @classmethod
    @contextlib.contextmanager
    def create(
        cls,
        layout: Layout,
        *,
        name: str | None = None,
        directory: Path | None = None,
        keep: bool = False,
        seed: int | None = None,
    ) -> Iterator[Store]:
        """Yield an empty ring that nobody else can attach to before the block ends."""
        if layout.compress:
            lz4()  # better to miss it now than at the first add
        remedies = ", or lower the capacity"
        if layout.in_heap:
            remedies += " or heap_bytes"
        leaves = enumerate(layout.schema.leaves)
        if not layout.stack and any(
            len(leaf.shape) > 1 and layout.is_late(n) for n, leaf in leaves
        ):
            remedies += ". For images, frame_stack=k stores each frame once (k=1 if not stacked)"
        with Segment.create(
            layout.SEGMENT_KIND,
            layout.describe(),
            layout.nbytes,
            name=name,
            directory=directory,
            keep=checks.flag("keep", keep),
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
        cls, kind: type[Layout], name: str, directory: Path | None, readonly: bool, seed: int | None
    ) -> Store:
        if seed is not None:
            checks.integer("seed", seed, 0, 2**128)
        segment = Segment.attach(kind.SEGMENT_KIND, name, directory, writable=not readonly)
        with described_by(segment.path):
            return cls(segment, kind.of_segment(segment.description, segment.header.version), seed)

    def close(self) -> None:
        self.ring.close()
        self.segment.close()

    def require_writable(self, doing: str) -> None:
        if not self.segment.writable:
            raise InputError(f"this handle is read-only; attach without readonly=True to {doing}")

    def first_id(self) -> int:
        """No lower id has been held since the ring was made, or last cleared."""
        counters = self.ring.counters()
        return max(counters["origin"], counters["floor"])

    def rows_gone(self) -> int:
        """How many of the rows that have been added can no longer be read."""
        counters = self.ring.counters()
        if not (self.layout.stack and (self.has_wrapped() or self.layout.has_census)):
            return counters["evicted"]
        # Some rows may have lost a frame, and be counted as held all the same.
        whole = self.ring.count_held(self.first_id(), counters["head"])
        return max(counters["evicted"], counters["added"] - whole)

    def has_wrapped(self) -> bool:
        return self.ring.counters()["head"] - self.first_id() > self.layout.capacity

    def is_full_early(self, heap_evicted: int = 0) -> bool:
        """Whether it may never hold more rows than now, because of its frames or its heap.

        The first so many rows that the heap has evicted do not count.
        """
        if self.layout.in_heap and self.ring.counters()["heap_evicted"] > heap_evicted:
            return True
        return bool(self.layout.stack) and self.has_wrapped()

    def clear(self) -> None:
        self.require_writable("clear it")
        self.layout.require_format_2("clear", "the release that made it would still see the rows")
        self.ring.clear()

    def check_links(self) -> None:
        """For whoever is about to follow links: warn once if most of them are broken."""
        if self.ring.links_in_doubt() and not self._warned_of_links:
            joined, broken = self.ring.links()
            if broken >= _FEW_LINKS and broken > joined:
                self._warned_of_links = True
                warn(
                    f"{broken:,} of {joined + broken:,} steps do not continue the step before "
                    "them, so returns, sequences and episodes are cut short. If one writer takes "
                    "steps of several agents or envs, name them with stream= or streams=. If "
                    "observations change between adds, as under a running normalizer, open the "
                    "writer with link='flags'. After a reset by hand, call end_episode()"
                )

    def generator(self) -> np.random.Generator:
        """Randomness for one call, from the handle's own stream."""
        return np.random.default_rng(self.ring.next_seed())

    def event(self, which: RingEvent, due: Callable[[], int] = int) -> waiting.Event | None:
        """None for a read-only handle, and where writers of an earlier release may be attached."""
        if not self.segment.writable or self.layout.version < 3:
            return None
        offset = self.segment.body + _core.EVENTS_AT + 8 * which
        return waiting.Event(self.segment.mapping, offset, due)

    def notify(self, which: RingEvent) -> None:
        if event := self.event(which):
            event.notify()

    def wait(
        self,
        ready: Callable[[], bool],
        why: Callable[[], str],
        deadline: waiting.Deadline,
        event: waiting.Event | None,
    ) -> None:
        """Wait for `ready()`, unless what would bring it about is gone."""

        def ready_or_hopeless() -> bool:
            if ready():
                return True
            self.segment.check_owner()
            for watcher in tuple(self.watchers):
                watcher()
            return False

        def explained() -> str:
            return why() + "".join(hint() for hint in tuple(self.hints))

        waiting.wait(ready_or_hopeless, explained, deadline, event)
