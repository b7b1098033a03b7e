"""What Table and ReplayBuffer have in common, which is nearly everything."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

from shmreplay._api.options import LoadOptions
from shmreplay._base import checks, convert, interrupts
from shmreplay._base.aliases import Eviction, Numbers
from shmreplay._base.batches import Batches
from shmreplay._base.files import Path
from shmreplay._base.handle import Children, Handle
from shmreplay._base.tree import Batch
from shmreplay._base.waiting import Deadline
from shmreplay._formats import checkpoint
from shmreplay._formats.export import export
from shmreplay._formats.recorder import Recorder
from shmreplay._shm.segment import body_offset
from shmreplay._table.choosing.options import DEFAULT_BETA
from shmreplay._table.choosing.plan import Plan
from shmreplay._table.choosing.recipes import Beta, Draws, Edit, Epochs
from shmreplay._table.choosing.sampler import Sampler
from shmreplay._table.layout import Layout
from shmreplay._table.limiter import RateLimiter
from shmreplay._table.reading.cursor import Cursor
from shmreplay._table.reading.lookup import Lookup
from shmreplay._table.schema import Schema
from shmreplay._table.stats import stats
from shmreplay._table.store import Store
from shmreplay._table.writing.updater import Updater

_Self = TypeVar("_Self", bound="TableBase")


class TableBase(Handle):
    """A ring of rows in shared memory. A subclass says what a row is, and how one is added."""

    _LAYOUT: ClassVar[type[Layout]]

    def _create(self, layout: Layout, **placement: Any) -> None:
        with Store.create(layout, **placement) as store:
            self._open(store)

    def _open(self: _Self, store: Store) -> _Self:
        self._store, self._ring, self._children = store, store.ring, Children()
        self._sampler, self._lookup, self._updater = Sampler(store), Lookup(store), Updater(store)
        return self

    @classmethod
    def attach(
        cls: type[_Self],
        name: str,
        *,
        directory: Path | None = None,
        readonly: bool = False,
        seed: int | None = None,
    ) -> _Self:
        """Open what another handle has created, from any program of the same user.

        Args:
            name: The `name` of that handle.
            directory: The `directory` that it was created with, if any.
            readonly: Change nothing in the segment. Such a handle draws free of the rate limiter.
            seed: For this handle's draws.

        Returns:
            A handle whose `close` removes nothing.

        Raises:
            NotFoundError: There is no such segment.
            FormatError: It is of another kind, damaged, or of a newer format.
        """
        store = Store.attach(cls._LAYOUT, name, directory, checks.flag("readonly", readonly), seed)
        return cls.__new__(cls)._open(store)

    @classmethod
    def load(cls: type[_Self], path: Path, **options: Unpack[LoadOptions]) -> _Self:
        """Create one from a checkpoint, with its rows, ids, priorities and counters.

        Args:
            path: A file that `save` wrote.
            **options: `capacity`, `alpha`, `limiter`, `max_writers`, `rewritable`,
                `max_times_sampled` and `heap_bytes` replace those saved. `name`, `directory`,
                `keep` and `seed` are as for the constructor. `progress` shows a bar.

        Returns:
            The owner of a new segment.

        Raises:
            NotFoundError: There is no such file.
            FormatError: It is of another kind, damaged, or of a newer format. No segment is left.
            InputError: An option is refused.
            NoSpaceError: The segment does not fit.
        """
        return interrupts.opening(
            lambda: cls.__new__(cls)._open(checkpoint.load(cls._LAYOUT, path, **options))
        )

    @classmethod
    def _bytes_needed(cls, schema: Schema, capacity: int, options: Mapping[str, Any]) -> int:
        inspect.signature(cls).bind_partial(**options)
        settings = {
            k: v for k, v in options.items() if k not in ("name", "directory", "keep", "seed")
        }
        layout = cls._LAYOUT(schema, capacity, **settings)
        return body_offset(len(json.dumps(layout.describe()))) + layout.nbytes

    @property
    def name(self) -> str:
        """The segment's name, for `attach`."""
        return self._store.segment.name

    @property
    def capacity(self) -> int:
        """How many rows there is room for; with `frame_stack`, frames."""
        return self._store.layout.capacity

    @property
    def nbytes(self) -> int:
        """The size of the whole segment."""
        return self._store.segment.header.size

    @property
    def fields(self) -> dict[str, Any]:
        """The spaces and dtypes of a row, nested as in a batch."""
        return self._store.schema.fields

    @property
    def rewritable(self) -> tuple[str, ...]:
        """The paths of the units that `update` replaces."""
        return tuple(self._store.layout.rewritable)

    @property
    def alpha(self) -> float | None:
        """The exponent of the priorities, or None if there are none."""
        return self._store.layout.alpha

    @property
    def limiter(self) -> RateLimiter | None:
        """The rate limiter's settings, if there is one."""
        return self._store.layout.limiter

    @property
    def eviction(self) -> Eviction:
        """Which rows a full ring keeps."""
        return self._store.layout.eviction

    @property
    def max_times_sampled(self) -> int | None:
        """The number of draws that removes a row, if any does."""
        return self._store.layout.max_times_sampled

    def __len__(self) -> int:
        """How many rows are held."""
        return self._ring.held()

    @property
    def added(self) -> int:
        """How many rows all processes have added, whether or not they are held."""
        return self._ring.added()

    def describe(self) -> dict[str, Any]:
        """Tell what this is, in plain values that JSON can hold.

        Returns:
            Its `name`, `kind`, `format`, `nbytes` and settings, and under `fields` each leaf's
            `path`, `dtype` and `shape`.
        """
        store = self._store
        leaves = [
            {"path": leaf.path, "dtype": leaf.form[0], "shape": leaf.form[1]}
            for leaf in store.schema.leaves
        ]
        facts = {
            "name": self.name,
            "kind": store.schema.KIND,
            "format": store.segment.header.version,
        }
        return {**facts, "nbytes": self.nbytes, **store.layout.settings(), "fields": leaves}

    def check_owner(self) -> None:
        """Check that the handle that created this is still there, as a worker's loop may want to.

        Raises:
            ClosedError: The creator has closed it or died; with `keep`, it has been unlinked.
        """
        self._store.segment.check_owner()

    def stats(self) -> dict[str, Any]:
        """Read the counters of all processes.

        Returns:
            `size`, `added`, `evicted`, `sampled` and the other totals; under `groups`, each group's
            progress; and under `slots`, each writer and learner.
        """
        return stats(self._store)

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until `size` rows are held, or as many as frames or the heap leave room for.

        If a rate limiter holds the writers back and no learner is at work, they may go on.

        Args:
            size: At most the capacity.
            timeout: In seconds; by default it waits for ever.

        Raises:
            WaitTimeoutError: The time ran out.
            ClosedError: The owner is gone.
        """
        size = checks.integer("size", size, 0, self._store.layout.capacity)
        self._sampler.learner.wait_for(size, Deadline(checks.seconds(timeout)))

    def get(self, ids: ArrayLike, *, fields: Sequence[str] | None = None) -> Batch:
        """Look rows up by id. It is no draw, and is free of the rate limiter.

        Args:
            ids: Of any shape.
            fields: The paths to copy, by default all.

        Returns:
            A batch with the ids' shape in front. Where an id is not held, `mask` is false and the
            row is zeros.

        Raises:
            InputError: The ids are no integers or too many for a batch, or a path is unknown.
        """
        return self._lookup.get(ids, fields)

    def newest(self, count: int, *, fields: Sequence[str] | None = None) -> Batch:
        """Read the rows with the highest ids. It is no draw, and its cost follows `count`.

        Args:
            count: The most rows to return.
            fields: The paths to copy, by default all.

        Returns:
            A batch, with the oldest row first. It may be empty.

        Raises:
            InputError: A path is unknown, or `eviction` leaves the ids in no order.
        """
        return self._lookup.newest(checks.integer("count", count, 0), fields)

    def update(self, ids: ArrayLike, values: Mapping[str, Any]) -> NDArray[np.bool_]:
        """Replace values in rows that are held.

        Each path in `rewritable` is a unit, which is replaced whole. Units land separately, and the
        last duplicate wins.

        Args:
            ids: Of any shape.
            values: One or more whole units, nested like a batch, with the ids' shape in front.

        Returns:
            For each id, whether it landed. It has not if the row is gone, or another updater held a
            unit.

        Raises:
            InputError: The values are not whole units or do not fit them, or the ids are a
                mixture's. Nothing was changed.
            NoSlotError: Too many handles and threads update at once.
        """
        return self._updater.update(ids, values)

    def clear(self) -> None:
        """Remove every row whose add has returned, for all processes, and start the limiter afresh.

        Raises:
            InputError: The handle is read-only, or the segment has format 1.
        """
        self._store.clear()

    def update_priorities(self, ids: ArrayLike, priorities: Numbers) -> int:
        """Set the priorities of rows. The last duplicate wins.

        Args:
            ids: A batch's `ids`, as int64: one axis, and no -1.
            priorities: One for each id, or one for all. A row of priority 0 is never drawn.

        Returns:
            How many were applied. Those of rows that are gone are dropped.

        Raises:
            InputError: There is no `alpha`, or a priority is negative, not finite or too large.
                Nothing was changed.
        """
        applied = self._ring.update_priorities(ids, priorities)
        if applied is None:
            applied = self._ring.update_priorities(
                *convert.updates(ids, priorities, self._store.layout.alpha)
            )
        return applied or 0

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        beta: float = DEFAULT_BETA,
        timeout: float | None = None,
        fields: Sequence[str] | None = None,
        step_ids: bool = False,
        where: Mapping[str, Any] | None = None,
        newest: int | None = None,
        across_episodes: bool = False,
    ) -> Batch:
        """Draw runs of rows, each within one stream.

        Args:
            batch_size: How many runs.
            length: The rows of each, from the drawn one on.
            burn_in: Further rows before the drawn one.
            beta: As for `sample`.
            timeout: As for `sample`.
            fields: As for `sample`.
            step_ids: Add `step_ids`, each row's id or -1.
            where: As for `sample`; it applies to the drawn row.
            newest: As for `sample`; it applies to the drawn row.
            across_episodes: Draw only whole windows, which run on through the ends of episodes.
                Adds `first`, which is true on each episode's first row.

        Returns:
            A batch shaped `(batch_size, burn_in + length, ...)`. Rows beyond the episode, or not
            held, are zeros with a false `mask`. `ids` and `weights` are those of the drawn rows.
            A table's episode is the rows of a stream up to an `end_episode`.

        Raises:
            EmptyError: No row can be drawn.
            WaitTimeoutError: The limiter did not admit the draw in time.
            InputError: An option is refused.
        """
        length = checks.integer("length", length)
        plan = self._sampler.plan(
            batch_size,
            length=length,
            burn_in=burn_in,
            fields=fields,
            step_ids=step_ids,
            where=where,
            newest=newest,
            across_episodes=across_episodes,
        )
        return self._sampler.sample(plan, beta, None, timeout)

    def _batches(
        self,
        plan: Plan,
        parts: int,
        prefetch: int,
        count: int | None,
        epochs: int | None,
        beta: Beta,
        timeout: float | None,
        edit: Edit = lambda batch: None,
    ) -> Batches:
        len(self)  # raises if closed
        given, timeout = (self._sampler, plan, parts, edit, beta), checks.seconds(timeout)
        recipe = Draws(*given, timeout) if epochs is None else Epochs(*given, epochs)
        return self._children.open(lambda: Batches(recipe, prefetch, count))

    def cursor(self, *, lossless: bool = False, group: str | None = None) -> Cursor:
        """Open a reader that gets each row once, from the oldest on.

        Args:
            lossless: Make writers wait instead of overwriting rows that it has not read.
            group: A name. Cursors of one group, in any processes, share the rows: each goes to
                exactly one.

        Returns:
            A cursor for this process.

        Raises:
            NoSlotError: There are 8 groups and other lossless cursors already.
            InputError: `eviction` leaves the rows in no order, or an option is refused.
        """
        lossless = checks.flag("lossless", lossless)
        return self._children.open(lambda: Cursor(self._store, lossless, group))

    def save(self, path: Path, *, progress: bool = False) -> None:
        """Write a checkpoint, while writers and learners go on.

        Args:
            path: The file, which is replaced whole and durably, or not at all.
            progress: Show a bar.

        Raises:
            StorageError: It could not be written. Any earlier file is unchanged.
        """
        checkpoint.save(self._store, path, progress)

    def export(self, target: Recorder | Path, *, progress: bool = False) -> int:
        """Write the rows now held to Parquet, while writers and learners go on.

        Args:
            target: A `Recorder`, or a directory for one.
            progress: Show a bar.

        Returns:
            The number of rows.

        Raises:
            StorageError: A file could not be written.
            InputError: Parquet cannot hold a field, or the recorder was made for others.
        """
        return export(self._store, target, progress)

    def unlink(self) -> None:
        """Remove the name now: the way to delete what was made with `keep`. Open handles go on
        working.

        Raises:
            InputError: The handle is read-only.
        """
        self._store.segment.unlink()

    def close(self) -> None:
        """Close this handle and all that it has opened. The owner's close removes the name."""

        def close_ring() -> None:
            with contextlib.ExitStack() as closing:
                closing.callback(self._store.close)
                closing.callback(self._sampler.learner.close)
                closing.callback(self._updater.close)

        def close_all() -> None:
            try:
                self._children.close()
            except Exception:  # but not an interrupt: the second try needs the ring
                close_ring()
                raise
            close_ring()

        interrupts.complete(close_all)

    def __reduce__(self) -> tuple[Any, ...]:
        len(self)  # raises if closed
        segment = self._store.segment
        options = {"directory": segment.directory, "readonly": not segment.writable}
        return _attach, (type(self), self.name, options)

    def __repr__(self) -> str:
        layout = self._store.layout
        parts = ["closed" if self._ring.closed else f"{len(self):,}/{self.capacity:,} rows"]
        parts.append(f"{self.nbytes / 2**20:,.1f} MiB")
        settings = {"alpha": layout.alpha, "frame_stack": layout.stack or None}
        parts += [f"{key}={value}" for key, value in settings.items() if value is not None]
        return f"<{layout.schema.KIND} {self.name} {', '.join(parts)}>"


def _attach(kind: type[_Self], name: str, options: dict[str, Any]) -> _Self:
    return kind.attach(name, **options)
