"""The C core. The protocol is told in csrc/protocol.h."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_Ids = NDArray[np.int64]

ROW_HEADER: int
READER_SLOTS: int
LOSSLESS_SEATS: int
FAR: int
MAX_ID: int
STEP: int
FRAME: int
STREAM_START: int
STREAM_CUT: int
STREAM_GAP: int
STREAM_RESETTING: int
STREAM_OVER: int
STREAM_DOUBT: int

def ring_size(capacity: int, stride: int, slots: int, prioritized: bool, /) -> int: ...
def exit_after_parent(pid: int, seconds: int, /) -> None:
    """End this process that long after its parent has died, with or without the GIL."""

class Mapping:
    def __new__(cls, fd: int, size: int, writable: bool, /) -> Mapping: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def load(self, offset: int, /) -> int: ...
    def store(self, offset: int, value: int, /) -> None: ...
    def swap(self, offset: int, old: int, new: int, /) -> bool: ...
    def collapse(self, offset: int, /) -> bool:
        """Try to make the 2 MiB at `offset` one huge page."""

class Request:
    @property
    def batch(self) -> dict[str, Any]: ...
    def fill(self, start: int, stop: int, /) -> bool:
        """False if too few rows could be read just now."""
    def weigh(self, beta: float, /) -> None:
        """Turn the masses under 'weights' into importance weights."""

class Ring:
    def __new__(
        cls,
        mapping: Mapping,
        offset: int,
        capacity: int,
        stride: int,
        slots: int,
        stack: int,
        fields: tuple[tuple[np.dtype[Any], tuple[int, ...], int, int, int, bool], ...],
        obs_count: int,
        next_obs: int,
        alpha: float,
        ratio: float,
        min_size: int,
        tolerance: float,
        seed: int,
    ) -> Ring: ...
    @property
    def closed(self) -> bool: ...
    def close(self) -> None: ...
    def keep_mapped(self, keep: bool, /) -> None:
        """Between True and False, the memory stays mapped even if the ring is closed."""
    def held(self) -> int: ...
    def counters(self) -> dict[str, int]: ...
    def links(self) -> tuple[int, int]:
        """How many steps did, and did not, continue an open episode."""
    def links_in_doubt(self) -> bool:
        """False as long as no slot has broken more links than it made."""
    def masses(self) -> tuple[float, float]:
        """The total mass, and the largest seen."""
    def next_seed(self) -> int: ...
    def may_add(self) -> bool: ...
    def admit(self, rows: int, /) -> bool: ...
    def charge(self, rows: int, /) -> None: ...
    def count_sampled(self, rows: int, slot: int, /) -> None: ...
    def slot(self, index: int, /) -> tuple[int, int, int]:
        """Its pid, what it waits for, and its rows."""
    def label(self, index: int, pid: int, waiting: int, /) -> None: ...
    def recover(self, index: int, /) -> None: ...
    def resum(self) -> None:
        """Recompute every sum of the priority tree, if the handle is writable."""
    def activate_seat(self, seat: int, /) -> None: ...
    def release_seat(self, seat: int, word: int, /) -> bool: ...
    def mark_seen(self, seat: int, ids: _Ids, /) -> None: ...
    def request(
        self,
        template: dict[str, Any],
        out: Any,
        rows: int,
        n_step: int,
        gamma: float | None,
        length: int,
        burn_in: int,
        replace: bool,
        /,
    ) -> Request | None:
        """None if `out` does not fit."""
    def update(self, ids: Any, priorities: Any, /) -> int | None:
        """None if the arguments need converting first."""
    def read(
        self, ids: _Ids, first_leaf: int, stop_leaf: int, /
    ) -> tuple[list[NDArray[Any]], NDArray[np.bool_]]:
        """The columns, and which of their rows are good."""
    def holds(self, ids: _Ids, /) -> NDArray[np.bool_]: ...
    def episode_ends(self, tries: int, most: int, /) -> _Ids: ...
    def trace(self, last: int, /) -> _Ids: ...
    def later(self, ids: _Ids, last: bool, /) -> _Ids:
        """A later step for each of the first few ids."""
    def runs(
        self, last: int, starts: _Ids, head: int, listed: NDArray[np.uint8], room: int, /
    ) -> tuple[_Ids, _Ids, int]:
        """The ids and times of sr_list_runs in csrc/links.h, and how many starts it used."""
    def count_held(self, low: int, high: int, /) -> int: ...
    def writer_pids(self) -> _Ids: ...
    def sweep(self, bounds: _Ids, head: int, /) -> tuple[_Ids, int]:
        """The steps found, and how many bounds are left at the front of `bounds`."""
    def dump(
        self, pieces: _Ids, size: int, entries: NDArray[Any], records: NDArray[Any], start: int, /
    ) -> int: ...
    def begin_restore(self, origin: int, head: int, /) -> None: ...
    def restore(
        self, pieces: _Ids, size: int, entries: NDArray[Any], records: NDArray[Any], /
    ) -> None: ...
    def finish_restore(
        self,
        added: int,
        inserted: int,
        charged: int,
        sampled: int,
        updated: int,
        dropped: int,
        largest_mass: float,
        /,
    ) -> None:
        """An `inserted` of -1 starts the limiter in balance."""

class Writer:
    _closing: bool
    _needs_owner: bool
    _skips_resets: bool
    _matched: int
    _mismatched: int
    def __init__(
        self,
        ring: Ring,
        slot: int,
        templates: tuple[Any, ...],
        streams: _Ids,
        skips_resets: bool,
        by_flags: bool,
        /,
    ) -> None: ...
    @property
    def _streams(self) -> _Ids: ...
    def _use_streams(self, streams: _Ids, /) -> None: ...
    @property
    def _written(self) -> int: ...
    @property
    def _steps(self) -> int: ...
    def add_transition(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        extras: Any = None,
        priority: Any = None,
        stream: Any = None,
    ) -> int: ...
    def _add_rows(self, *arguments: Any) -> Any:
        """The six, extras, priority, the number of rows, and one lane or each row's. Gives ids."""
    def _check(self) -> None: ...
    def _blocked(self) -> bool: ...
    def _finish(self) -> bool: ...
