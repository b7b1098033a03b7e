"""What Table and ReplayBuffer have in common, which is nearly everything."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import checks, convert
from shmreplay._base.batches import Batches
from shmreplay._base.files import Path
from shmreplay._base.handle import Children, Handle
from shmreplay._base.tree import Batch
from shmreplay._formats import checkpoint
from shmreplay._formats.export import export
from shmreplay._formats.recorder import Recorder
from shmreplay._shm.segment import body_offset
from shmreplay._table.choosing.plan import DEFAULT_BETA, Plan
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
        """Open what another handle created. A read-only one changes nothing in it."""
        store = Store.attach(cls._LAYOUT, name, directory, checks.flag("readonly", readonly), seed)
        return cls.__new__(cls)._open(store)

    @classmethod
    def load(cls: type[_Self], path: Path, **options: Any) -> _Self:
        """Create one from a checkpoint.

        Options: `capacity`, `alpha`, `limiter`, `max_writers`, `rewritable`, `max_times_sampled`
        and `heap_bytes`, which default to those saved, and `name`, `directory`, `keep`, `seed` and
        `progress`.
        """
        return cls.__new__(cls)._open(checkpoint.load(cls._LAYOUT, path, **options))

    @classmethod
    def _bytes_needed(cls, schema: Schema, capacity: int, options: dict[str, Any]) -> int:
        inspect.signature(cls).bind_partial(**options)
        settings = {
            k: v for k, v in options.items() if k not in ("name", "directory", "keep", "seed")
        }
        layout = cls._LAYOUT(schema, capacity, **settings)
        return body_offset(len(json.dumps(layout.describe()))) + layout.nbytes

    @property
    def name(self) -> str:
        return self._store.segment.name

    @property
    def capacity(self) -> int:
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
        return tuple(self._store.layout.rewritable)

    @property
    def alpha(self) -> float | None:
        return self._store.layout.alpha

    @property
    def limiter(self) -> RateLimiter | None:
        return self._store.layout.limiter

    @property
    def eviction(self) -> str:
        return self._store.layout.eviction

    @property
    def max_times_sampled(self) -> int | None:
        return self._store.layout.max_times_sampled

    def __len__(self) -> int:
        return self._ring.held()

    @property
    def added(self) -> int:
        """How many rows all processes have added, whether or not they are held."""
        return self._ring.added()

    def describe(self) -> dict[str, Any]:
        """The settings, and each leaf's path, dtype and shape, as plain values for JSON."""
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
        """Raise ClosedError if the handle that created this has been closed, or has died."""
        self._store.segment.check_owner()

    def stats(self) -> dict[str, Any]:
        """Counters for all processes together, and under "slots" for each writer and learner."""
        return stats(self._store)

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until the buffer holds `size` rows, or as many as frames or the heap leave room for.

        If a rate limiter holds the writers back and no learner is at work, they may go on.
        """
        size = checks.integer("size", size, 0, self.capacity)
        self._sampler.wait_for(size, checks.seconds(timeout))

    def get(self, ids: Any, *, fields: Sequence[str] | None = None) -> Batch:
        """The rows with these ids, of any shape. Where one is not held, `mask` is false and the
        row is zeros. `fields` are the paths to copy, by default all."""
        return self._lookup.get(ids, fields)

    def newest(self, count: int, *, fields: Sequence[str] | None = None) -> Batch:
        """Up to `count` rows with the highest ids, the oldest first."""
        return self._lookup.newest(checks.integer("count", count, 0), fields)

    def update(self, ids: Any, values: Mapping[str, Any]) -> NDArray[np.bool_]:
        """Replace rewritable units. `values` is nested like a batch, with the ids' shape in front.

        Returns false for each row that is gone, or in which another updater held a unit. Units
        land separately, and the last duplicate wins.
        """
        return self._updater.update(ids, values)

    def clear(self) -> None:
        """Remove every row whose add has returned, and start the rate limiter afresh."""
        self._store.clear()

    def update_priorities(self, ids: Any, priorities: Any) -> int:
        """Set the priorities of sampled rows, and return how many were still held."""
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
        """Draw runs of rows shaped (batch_size, burn_in + length, ...), with a `mask`.

        The drawn row is at index `burn_in`. Rows beyond its episode, or not held, are zeros.
        With `across_episodes` only whole windows are drawn, which run on through the ends of a
        stream's episodes; `first` marks where each begins. `step_ids` adds each row's id, or -1.
        The other options are those of `sample`, and apply to the drawn row.
        """
        length = checks.integer("length", length)
        plan = self._sampler.plan(
            batch_size,
            length,
            burn_in,
            True,
            fields,
            step_ids,
            1,
            None,
            where,
            newest,
            across_episodes,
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
        return self._children.adopt(Batches(recipe, prefetch, count))

    def cursor(self, *, lossless: bool = False, group: str | None = None) -> Cursor:
        """Read each row once, from the oldest on. A lossless cursor makes writers wait for it.

        Cursors of one `group`, in any processes, share the rows: each goes to exactly one.
        """
        return self._children.adopt(Cursor(self._store, checks.flag("lossless", lossless), group))

    def save(self, path: Path, *, progress: bool = False) -> None:
        """Write a checkpoint, while writers and learners go on. It replaces `path` atomically."""
        checkpoint.save(self._store, path, progress)

    def export(self, target: Recorder | Path, *, progress: bool = False) -> int:
        """Write the rows now held to Parquet, through a Recorder or into a directory.

        Writers and learners go on meanwhile. Returns the number of rows.
        """
        return export(self._store, target, progress)

    def unlink(self) -> None:
        """Remove the name now: the way to delete a kept buffer. Open handles can still read."""
        self._store.segment.unlink()

    def close(self) -> None:
        """Close this handle and all that it has opened. The owner's close removes the name."""
        with contextlib.ExitStack() as closing:
            closing.callback(self._store.close)
            closing.callback(self._sampler.close)
            closing.callback(self._updater.close)
            closing.callback(self._children.close)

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
