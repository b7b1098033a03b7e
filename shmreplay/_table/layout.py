"""A table's fixed settings, and where everything lies. docs/formats.md describes the JSON."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from shmreplay import _core
from shmreplay._base import checks, limits
from shmreplay._base.aliases import Eviction
from shmreplay._base.files import NewerFormatError
from shmreplay._shm.segment import TABLE, VERSION
from shmreplay._table.limiter import RateLimiter
from shmreplay._table.schema import Schema
from shmreplay.errors import FormatError, InputError

Placement = dict[str, Any]
#: As the core takes them.
REGIONS = ("slots", "updaters", "tree", "records", "owners", "heap", "groups", "undelivered")
_LEAST_HEAP_BYTES = 1024
GROUP_BYTES = 128  # for each seat, and once more for the seats that groups have
_FEATURES = {
    "priorities",
    "limiter",
    "rewritable",
    "frames",
    "vector rewards",
    "reservoir",
    "limited draws",
    "heap",
    "lz4",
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
        self._check()
        self.placement = self.placement or self._place()
        self.stride: int = self.placement["stride"]
        self.slots: int = self.placement["slots"]
        self.nbytes: int = self.placement["regions"]["records"] + self.capacity * self.stride
        self.check_roles(self.placement["fields"])
        self.check_heap_places(self.placement)
        if self.version > 1:
            self._check_groups()
        units = [tuple(unit["fields"]) for unit in self.placement["units"]]
        if units != [(unit.start, unit.stop) for unit in self.schema.units.values()]:
            raise FormatError("its units are not those of its rewritable paths")

    def _check_groups(self) -> None:
        regions = self.placement["regions"]
        after = regions["owners" if self.in_heap else "records"]
        room = after - GROUP_BYTES * (1 + _core.LOSSLESS_SEATS)
        if regions["groups"] not in range(self._regions(self.slots)[-1], room + 1, GROUP_BYTES):
            raise FormatError("its groups do not fit")

    def _check_keeping(self) -> None:
        if not isinstance(self.eviction, str) or self.eviction not in ("oldest", "reservoir"):
            raise InputError(f"eviction: expected 'oldest' or 'reservoir', got {self.eviction!r}")
        if self.max_times_sampled is None:
            return
        most = checks.integer("max_times_sampled", self.max_times_sampled, 1, limits.MAX_DRAWS)
        self.max_times_sampled = most
        if self.is_reservoir:
            raise InputError(
                "max_times_sampled is refused with eviction='reservoir': the rows that are left "
                "would be no fair sample of those offered"
            )
        if self.limiter and (self.limiter.samples_per_insert or 0) > most:
            raise InputError(
                f"max_times_sampled={most} is refused with a higher samples_per_insert: learners "
                "could never draw as many rows as they owe"
            )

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
        what = f"{first.path!r} {'varies in size' if first.varies else 'is compressed'}"
        if self.is_reservoir:
            raise InputError(
                f"eviction='reservoir' is refused where {what}: the heap evicts its oldest rows"
            )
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
    def is_reservoir(self) -> bool:
        return self.eviction == "reservoir"

    @property
    def has_census(self) -> bool:
        """Whether rows can go before they are overwritten: see csrc/table/removal.h."""
        return self.max_times_sampled is not None or bool(self.in_heap)

    def require_order(self, what: str) -> None:
        if self.is_reservoir:
            raise InputError(
                f"{what} is refused with eviction='reservoir', whose rows and ids have no order"
            )

    def require_neighbours(self, what: str) -> None:
        """For a draw that reads the rows around the one that it has chosen."""
        self.require_order(what)
        if self.max_times_sampled:
            raise InputError(
                f"{what} is refused with max_times_sampled: it reads several rows for each that is "
                "drawn, and those go one by one"
            )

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
            "reservoir": self.is_reservoir,
            "limited draws": self.max_times_sampled,
            "heap": self.in_heap,
            "lz4": self.compress,
        }
        return [feature for feature, needed in used.items() if needed]

    def _check(self) -> None:
        """Check further settings."""

    def _frames(self) -> dict[int, tuple[int, list[int]]]:
        """For each stacked leaf, the leaf whose frame it shares, and the frame's shape."""
        return {}

    def _beside_header(self) -> list[int]:
        """The leaves that come first in a record."""
        return []

    def _place(self) -> Placement:
        first = self._beside_header()
        packed = self.pack(_core.RECORD_HEADER, first, self.schema.units.values())
        if (size := packed.pop("size")) > limits.MAX_ROW_BYTES:
            raise InputError(f"a row takes {size:,} bytes; the limit is {limits.MAX_ROW_BYTES:,}")
        draws = size + -size % 8 if self.max_times_sampled else 0
        size = draws + 8 if draws else size
        # Whatever the other writers are stopped in the middle of, there is room for one more row.
        slots = min(self.max_writers, self.capacity - max(2 * self.stack, 1) + 1)
        if self.heap_blocks:  # and they hold half the heap at most
            slots = min(slots, self.heap_blocks // 2)
        regions = dict(
            zip(("slots", "updaters", "tree", "groups"), self._regions(slots), strict=True)
        )
        end = regions["groups"] + GROUP_BYTES * (1 + _core.LOSSLESS_SEATS)
        sizes = {"undelivered": _core.LOSSLESS_SEATS * 8 * -(-self.capacity // 64)}
        if self.heap_blocks:
            sizes |= {"owners": 8 * self.heap_blocks, "heap": _core.HEAP_BLOCK * self.heap_blocks}
        for name, region_bytes in sizes.items():
            regions[name] = end
            end += region_bytes + -region_bytes % _core.HEAP_BLOCK
        # Whole cache lines make for fewer misses, where they waste little.
        stride = size + -size % (64 if -size % 64 <= size // 8 else 8)
        return {
            "regions": regions | {"records": end},
            "slots": slots,
            "draws": draws,
            "stride": stride,
            **packed,
        }

    def _regions(self, slots: int) -> tuple[int, ...]:
        """The offsets of the core's regions, as close together as they can be."""
        return _core.regions(
            self.capacity, slots, len(self.rewritable), self.alpha is not None, self.has_census
        )

    def pack(self, start: int, first: Sequence[int] = (), units: Iterable[range] = ()) -> Placement:
        """Give each leaf an offset from `start` on: `first`, frame distances, what refers to the
        heap, the rest, `units`."""
        leaves, frames, end = self.schema.leaves, self._frames(), start
        in_heap, extent = set(self.in_heap), {}
        fields: list[dict[str, Any]] = [{"role": self.role_of(n)} for n in range(len(leaves))]

        def put(numbers: Iterable[int]) -> None:
            nonlocal end
            for number in numbers:
                owner, frame = frames.get(number, (number, None))
                fields[number] |= {"offset": fields[owner].get("offset", end)} | (
                    {"frame": frame} if frame else {}
                )
                if owner == number and number in in_heap:
                    end += 4  # its size
                elif owner == number:
                    end += math.prod(frame) if frame else leaves[number].nbytes

        elsewhere = {*first, *in_heap, *itertools.chain(*units)}
        put(first)
        distances, end = end, end + 8 * self.stack
        if in_heap:
            extent, end = {"extent": end}, end + _core.EXTENT_BYTES
            put(self.in_heap)
        put(number for number in range(len(leaves)) if number not in elsewhere)
        placed = []
        for unit in units:
            word = end + -end % 8
            end = offset = word + 8
            put(unit)
            placed.append(
                {
                    "word": word,
                    "offset": offset,
                    "size": end - offset,
                    "fields": [unit.start, unit.stop],
                }
            )
            end += end - offset  # its second copy
        return {"size": end, "distances": distances, "fields": fields, "units": placed} | extent

    def check_roles(self, fields: list[dict[str, Any]]) -> None:
        if [field["role"] for field in fields] != [
            *map(self.role_of, range(len(self.schema.leaves)))
        ]:
            raise FormatError("its fields and their roles are not those of its schema")

    @property
    def heap_values(self) -> int:
        """How many a record has. The two stacks of a leaf share one."""
        frames = self._frames()
        return len({frames.get(number, (number,))[0] for number in self.in_heap})

    def check_heap_places(self, placement: Placement) -> None:
        """The sizes follow the extent, in the order of their leaves."""
        if self.in_heap:
            own, extent = self.pack(0), checks.integer("extent", placement["extent"], 0)
            for number in self.in_heap:
                offset = own["fields"][number]["offset"] - own["extent"] + extent
                if placement["fields"][number]["offset"] != offset:
                    raise FormatError("the sizes of its values are out of place")

    def settings(self) -> dict[str, Any]:
        """The constructor's options, as JSON."""
        names = [field.name for field in dataclasses.fields(self)[1:] if not field.kw_only]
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
