"""A table's fixed settings, checked, and their description. docs/formats.md has the JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from shmreplay import _core
from shmreplay._base import checks, limits
from shmreplay._base.aliases import Eviction
from shmreplay._base.files import NewerFormatError
from shmreplay._shm.segment import TABLE, VERSION
from shmreplay._table.eviction import LOWEST, OLDEST, RULES, rule_named
from shmreplay._table.limiter import RateLimiter
from shmreplay._table.placement import Placement, check_segment, place
from shmreplay._table.schema import Schema
from shmreplay.errors import FormatError, InputError

_LEAST_HEAP_BYTES = 1024
_FEATURES = {
    "priorities",
    "limiter",
    "rewritable",
    "frames",
    "vector rewards",
    "limited draws",
    "heap",
    "lz4",
    *RULES,
}
_Self = TypeVar("_Self", bound="Layout")


@dataclass
class Layout:
    """`placement` is as a segment has stored it; without one, it is worked out."""

    SEGMENT_KIND: ClassVar[int] = TABLE
    SCHEMA: ClassVar[type[Schema]] = Schema
    #: The settings that a checkpoint does not fix.
    CHANGEABLE: ClassVar = (
        "capacity",
        "alpha",
        "limiter",
        "max_writers",
        "rewritable",
        "max_times_sampled",
        "heap_bytes",
    )

    schema: Schema
    capacity: int
    alpha: float | None = None
    limiter: RateLimiter | None = None
    max_writers: int = 256
    rewritable: Sequence[str] = ()
    eviction: Eviction = "oldest"
    max_times_sampled: int | None = None
    heap_bytes: int | None = None
    compress: Sequence[str] = ()
    rank: str | None = dataclasses.field(default=None, kw_only=True)
    version: int = dataclasses.field(default=VERSION, kw_only=True)  # of the segment's format
    placement: Placement = dataclasses.field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        self.capacity = checks.integer("capacity", self.capacity, 1, limits.MAX_CAPACITY)
        self.max_writers = checks.integer("max_writers", self.max_writers, 1, limits.MAX_WRITERS)
        if self.alpha is not None:
            self.alpha = checks.number("alpha", self.alpha)
        if not isinstance(self.limiter, (RateLimiter, type(None))):
            raise InputError(f"limiter: expected a RateLimiter, got {self.limiter!r}")
        if self.limiter and self.limiter.min_size > self.capacity:
            raise InputError(
                f"limiter: min_size {self.limiter.min_size:,} exceeds capacity {self.capacity:,}"
            )
        self.rewritable = checks.paths(
            "rewritable", () if self.rewritable is None else self.rewritable
        )
        self.schema = self.schema.with_units(self.rewritable)
        self._check_keeping()
        self._check_heap()
        self._check_rank()
        self._check()
        self.placement = self.placement or place(self)
        self.stride: int = self.placement["stride"]
        self.slots: int = self.placement["slots"]
        self.ack_groups: int = self.placement.get("ack_groups", 0)
        self.nbytes: int = self.placement["regions"]["records"] + self.capacity * self.stride
        check_segment(self, self.placement)

    def _check_keeping(self) -> None:
        self.rule = rule_named(self.eviction)
        if self.max_times_sampled is None:
            return
        most = checks.integer("max_times_sampled", self.max_times_sampled, 1, limits.MAX_DRAWS)
        self.max_times_sampled = most
        self.rule.refuse("max_times_sampled", self.rule.no_draw_limit)
        if self.limiter and (self.limiter.samples_per_insert or 0) > most:
            raise InputError(
                f"max_times_sampled={most} is refused with a higher samples_per_insert: learners "
                "could never draw as many rows as they owe"
            )

    def _check_rank(self) -> None:
        #: The number of the leaf that `rank` names.
        self.rank_leaf: int | None = None
        if self.rule is not LOWEST:
            if self.rank is not None:
                raise InputError("rank needs eviction='lowest'")
            return
        if not isinstance(self.rank, str):
            raise InputError(
                f"rank: eviction='lowest' needs the path of the field that ranks the rows, such as "
                f"rank='score'; got {self.rank!r}"
            )
        numbers = self.schema.leaves_at(self.rank, "rank")
        leaf = self.schema.leaves[numbers[0]] if numbers else None
        if not leaf or leaf.path != self.rank or not leaf.is_one_number:
            raise InputError(f"rank: {self.rank!r} is no field of one boolean, integer or float")
        self.rank_leaf = numbers[0]

    def _check_heap(self) -> None:
        leaves = self.schema.leaves
        self.compress = checks.paths("compress", () if self.compress is None else self.compress)
        self.compressed = {n for n in self.schema.compressed_by(self.compress) if leaves[n].nbytes}
        #: The leaves whose values lie in the heap.
        self.in_heap = sorted(self.compressed.union(self.schema.varying))
        self.heap_blocks = 0
        if not self.in_heap:
            if self.heap_bytes is not None or self.compress:
                raise InputError(
                    "heap_bytes and compress: no field varies in size or has bytes to compress, so "
                    "nothing would lie in a heap"
                )
            return
        first = leaves[self.in_heap[0]]
        state = "varies in size" if first.varies else "is compressed"
        what = f"{first.path!r} {state}"
        self.rule.refuse(f"{first.path!r}, which {state},", self.rule.no_heap)
        for path, unit in self.schema.units.items():
            if set(unit).intersection(self.in_heap):
                raise InputError(
                    f"rewritable: {path!r} is refused, because it varies in size or is compressed, "
                    "and a new value may not fit the old one's place"
                )
        if self.heap_bytes is None:
            raise InputError(f"heap_bytes: {what}, so say how much room such values have in all")
        self.heap_bytes = checks.integer(
            "heap_bytes", self.heap_bytes, _LEAST_HEAP_BYTES, limits.MAX_HEAP_BYTES
        )
        self.heap_blocks = -(-self.heap_bytes // _core.HEAP_BLOCK)
        if (size := sum(leaves[n].nbytes for n in self.compressed)) > limits.MAX_ROW_BYTES:
            raise InputError(f"a row takes {size:,} bytes; the limit is {limits.MAX_ROW_BYTES:,}")

    @property
    def most_heap_bytes(self) -> int:
        """Of one row."""
        return min((self.heap_bytes or 0) // 4, limits.MAX_ROW_BYTES)

    @property
    def has_census(self) -> bool:
        """Whether rows can go before they are overwritten: see csrc/table/removal.h."""
        return self.max_times_sampled is not None or bool(self.in_heap)

    def require_neighbours(self, what: str) -> None:
        """For a draw that reads the rows around the one that it has chosen."""
        self.rule.require_order(what)
        if self.max_times_sampled:
            raise InputError(
                f"{what} is refused with max_times_sampled: it reads several rows for each that is "
                "drawn, and those go one by one"
            )

    @property
    def why_never_lossless(self) -> str:
        """What rules out a cursor that holds writers back, if anything does."""
        if self.stack:
            return (
                "frame_stack: a row that has been read still holds frames of unread ones, so it "
                "could not be given back to the writers"
            )
        if self.max_times_sampled:
            return "max_times_sampled: a row's last draw removes it, read or not"
        return ""

    def require_format_2(self, what: str, reason: str) -> None:
        if self.version == 1:
            raise InputError(
                f"{what} is refused on a segment of format 1, because {reason}. Save it and load "
                "it, which makes one of the current format"
            )

    # What a layer that gives fields their roles may override.

    @property
    def stack(self) -> int:
        """The frames to a stacked field; 0 if there is none."""
        return 0

    @property
    def roles(self) -> tuple[int, ...]:
        """As the core takes them: see csrc/replay/roles.h."""
        return ()

    def role_of(self, leaf: int) -> str | None:
        return None

    def is_late(self, leaf: int) -> bool:
        """See sr_field in csrc/table/layout.h."""
        return False

    def features(self) -> list[str]:
        """What a reader must know about."""
        used = {
            "priorities": self.alpha is not None,
            "limiter": self.limiter,
            "rewritable": self.rewritable,
            self.eviction: self.rule is not OLDEST,
            "limited draws": self.max_times_sampled,
            "heap": self.in_heap,
            "lz4": self.compress,
        }
        return [feature for feature, needed in used.items() if needed]

    def _check(self) -> None:
        """Check further settings."""

    def frames(self) -> dict[int, tuple[int, list[int]]]:
        """For each stacked leaf, the leaf whose frame it shares, and the frame's shape."""
        return {}

    def beside_header(self) -> list[int]:
        """The leaves that come first in a record."""
        return []

    @property
    def heap_values(self) -> int:
        """How many a record has. The two stacks of a leaf share one."""
        frames = self.frames()
        return len({frames.get(number, (number,))[0] for number in self.in_heap})

    def settings(self) -> dict[str, Any]:
        """The constructor's options, as JSON."""
        names = [field.name for field in dataclasses.fields(self)[1:] if not field.kw_only]
        if self.rank is not None:
            names.append("rank")
        limiter = self.limiter and dataclasses.asdict(self.limiter)
        return {name: getattr(self, name) for name in names} | {
            "limiter": limiter,
            "rewritable": list(self.rewritable),
            "compress": list(self.compress),
        }

    def describe(self, *, placed: bool = True) -> dict[str, Any]:
        description = {
            "schema": self.schema.description,
            "requires": self.features(),
        } | self.settings()
        return description | ({"placement": self.placement} if placed else {})

    @classmethod
    def from_description(
        cls: type[_Self], description: dict[str, Any], version: int = VERSION, /, **more: Any
    ) -> _Self:
        given = dict(description)
        if version > 1 and (unknown := set(given.pop("requires")) - _FEATURES):
            raise NewerFormatError(f"needs features that this shmreplay lacks: {sorted(unknown)}")
        given["schema"] = cls.SCHEMA(given["schema"])
        given["limiter"] = given["limiter"] and RateLimiter(**given["limiter"])
        return cls(**given, **more)

    @classmethod
    def of_segment(cls: type[_Self], description: dict[str, Any], version: int) -> _Self:
        if not description["placement"]:
            raise FormatError("it has no placement")
        return cls.from_description(description, version, version=version)

    @classmethod
    def of_checkpoint(
        cls: type[_Self], header: dict[str, Any], version: int
    ) -> tuple[_Self, Placement]:
        """A layout for a new segment, and where the file's records have each field."""
        return cls.from_description(header["buffer"], version), header["record"]
