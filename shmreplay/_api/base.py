"""What Table and ReplayBuffer have in common, which is nearly everything."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

from shmreplay._api import summary
from shmreplay._api.curation import Curation
from shmreplay._api.options import LoadOptions
from shmreplay._base import checks, convert, interrupts
from shmreplay._base.aliases import Eviction, Numbers
from shmreplay._base.batches import Batches
from shmreplay._base.files import Path
from shmreplay._base.handle import Children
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
from shmreplay._table.reading.acknowledging import AcknowledgingCursor
from shmreplay._table.reading.cursor import Cursor
from shmreplay._table.reading.lookup import Lookup
from shmreplay._table.schema import Schema
from shmreplay._table.stats import stats
from shmreplay._table.store import Store
from shmreplay._table.writing.updater import Updater
from shmreplay.errors import InputError

_Self = TypeVar("_Self", bound="TableBase")


class TableBase(Curation):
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
        """Open an existing buffer or table by its name, from any program of the same user.

        Args:
            name: The `name` property of the handle that created the segment.
            directory: The `directory` that the segment was created with, if any.
            readonly: Open a handle that changes nothing in the segment, which suits a monitor. The
                rate limiter neither counts nor delays its sampling.
            seed: Seeds the sampling of this handle. Other handles have their own random streams.

        Returns:
            A new handle. Closing it leaves the segment in place.

        Raises:
            NotFoundError: There is no such segment.
            FormatError: The segment belongs to another class, is damaged, or has a newer format.
        """
        store = Store.attach(cls._LAYOUT, name, directory, checks.flag("readonly", readonly), seed)
        return cls.__new__(cls)._open(store)

    @classmethod
    def load(cls: type[_Self], path: Path, **options: Unpack[LoadOptions]) -> _Self:
        """Restore a checkpoint into a new segment, with its rows, ids, priorities and counters.

        Args:
            path: A file that `save` wrote.
            **options: `capacity`, `alpha`, `limiter`, `max_writers`, `rewritable`,
                `max_times_sampled` and `heap_bytes` replace the saved settings. If the rows no
                longer fit, the newest are kept. `name`, `directory` and `keep` set the new
                segment's name, place and lifetime, and `seed` seeds its sampling. `progress=True`
                shows a progress bar.

        Returns:
            A handle that owns the new segment.

        Raises:
            NotFoundError: There is no such file.
            FormatError: The file was saved by another class, is damaged, or has a newer format. No
                segment is left behind.
            InputError: An option is invalid, or does not combine with another.
            NoSpaceError: There is not enough room for the segment.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"value": np.int64}) as table:
            ...     ids = table.writer().add_batch({"value": [1, 2, 3]})
            ...     table.save("rows.ckpt")
            >>> with sr.Table.load("rows.ckpt", capacity=100) as table:
            ...     print(table.capacity, table.get(ids)["value"])
            100 [1 2 3]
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
        """The segment's name, which another program passes to `attach`."""
        return self._store.segment.name

    @property
    def capacity(self) -> int:
        """How many rows there is room for. With `frame_stack`, it counts frames."""
        return self._store.layout.capacity

    @property
    def nbytes(self) -> int:
        """The size of the whole segment, in bytes."""
        return self._store.segment.header.size

    @property
    def fields(self) -> dict[str, Any]:
        """The space or dtype of each field, nested the way a batch is."""
        return self._store.schema.fields

    @property
    def rewritable(self) -> tuple[str, ...]:
        """The paths of the fields that `update` may replace."""
        return tuple(self._store.layout.rewritable)

    @property
    def alpha(self) -> float | None:
        """The exponent of the priorities, or None if sampling is uniform."""
        return self._store.layout.alpha

    @property
    def limiter(self) -> RateLimiter | None:
        """The rate limiter's settings, or None if there is no limiter."""
        return self._store.layout.limiter

    @property
    def eviction(self) -> Eviction:
        """How a full ring makes room: "oldest", "reservoir" or "lowest"."""
        return self._store.layout.eviction

    @property
    def rank(self) -> str | None:
        """The path of the field by which `eviction="lowest"` ranks the rows, or None."""
        return self._store.layout.rank

    @property
    def max_times_sampled(self) -> int | None:
        """How often a row can be sampled before it is removed, or None for no limit."""
        return self._store.layout.max_times_sampled

    def __len__(self) -> int:
        """How many rows are held."""
        return self._ring.held()

    @property
    def added(self) -> int:
        """How many rows all processes have ever added, including rows that are gone."""
        return self._ring.added()

    def describe(self) -> dict[str, Any]:
        """Describe the settings and fields, in plain values that JSON can hold.

        Returns:
            A dict with `name`, `kind`, `format`, `nbytes` and the settings. Its `fields` lists the
            `path`, `dtype` and `shape` of each field.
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
        """Raise if the creator is gone, so that a worker's loop can end when the learner does.

        Raises:
            ClosedError: The creator has closed its handle or died. For a segment made with
                `keep=True`, this is raised only after `unlink`.
        """
        self._store.segment.check_owner()

    def stats(self) -> dict[str, Any]:
        """Read the counters that all processes share, for logging or monitoring.

        Returns:
            A dict with `size`, `capacity`, `added`, `evicted`, `sampled`, `priority_updates`,
            `priority_updates_dropped`, `broken_links`, `writers`, `dead_writers` and
            `lossless_cursors`. `writers_waiting` and `learners_waiting` are the shares of their
            time that the present writers and learners have spent waiting, or None if there are
            none. `groups` has the progress of each group of cursors, and `slots` has an entry for
            each writer and learner. A heap adds `heap_bytes`, `heap_used`, `heap_evicted` and
            `limited_by`.
        """
        return stats(self._store)

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until `size` rows are held, as a learner does before it starts to train.

        The wait also ends when stacked frames or a full heap leave no room for that many rows.

        While you wait here and nobody is sampling, writers ignore the rate limit, since otherwise
        the buffer could never fill. When sampling starts, writers pause until the learners have
        caught up with the ratio.

        Args:
            size: How many rows to wait for, at most `capacity`.
            timeout: How many seconds to wait. By default there is no limit.

        Raises:
            WaitTimeoutError: The `timeout` ran out.
            ClosedError: The creator has closed its handle or died.
        """
        size = checks.integer("size", size, 0, self._store.layout.capacity)
        self._sampler.learner.wait_for(size, Deadline(checks.seconds(timeout)))

    def get(self, ids: ArrayLike, *, fields: Sequence[str] | None = None) -> Batch:
        """Look rows up by their ids.

        This does not count as sampling, so the rate limiter and `max_times_sampled` ignore it.

        Args:
            ids: The ids that an add or a batch gave you, in an array of any shape.
            fields: The fields to return, as paths such as `["reward", "obs.camera"]`. By default
                all.

        Returns:
            A batch whose arrays begin with the shape of `ids`. Its `mask` is false where a row is
            not held, and that row is all zeros.

        Raises:
            InputError: The ids are not integers or are too many for one batch, or a path is
                unknown.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"value": np.int64}) as table:
            ...     ids = table.writer().add_batch({"value": [7, 8, 9]})
            ...     rows = table.get([ids[2], -1])
            >>> rows["value"], rows["mask"]
            (array([9, 0]), array([ True, False]))
        """
        return self._lookup.get(ids, fields)

    def newest(self, count: int, *, fields: Sequence[str] | None = None) -> Batch:
        """Read the most recently added rows, which are those with the highest ids.

        This does not count as sampling. The cost grows with `count`, not with the capacity.

        Args:
            count: How many rows to return at most.
            fields: The fields to return, as paths such as `["reward", "obs.camera"]`. By default
                all.

        Returns:
            A batch with the oldest of these rows first. It may be empty.

        Raises:
            InputError: A path is unknown, or `eviction` is not "oldest", so rows have no order.
        """
        return self._lookup.newest(checks.integer("count", count, 0), fields)

    def update(self, ids: ArrayLike, values: Mapping[str, Any]) -> NDArray[np.bool_]:
        """Replace values in stored rows, such as a score that is known only later.

        Only the paths listed in `rewritable` can change. Each such path is replaced whole, so a
        reader never sees half of an update to it. Different paths are replaced one after another.
        If an id appears twice, its last value wins.

        Args:
            ids: The ids of the rows, in an array of any shape.
            values: The new values for one or more rewritable paths, nested like a batch. Each array
                begins with the shape of `ids`.

        Returns:
            For each id, whether the row was updated. It is false if the row is gone, or if another
            updater was writing one of the same paths of that row.

        Raises:
            InputError: The values do not cover whole rewritable paths or do not fit their fields,
                or the ids come from a `Mixture`. Nothing was changed.
            NoSlotError: Too many handles and threads are updating at once.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> fields = {"move": np.int64, "score": np.float32}
            >>> with sr.Table(10, fields, rewritable=["score"]) as table:
            ...     ids = table.writer().add_batch({"move": [4, 5]})
            ...     print(table.update(ids, {"score": [0.5, -1]}))
            ...     print(table.get(ids)["score"])
            [ True  True]
            [ 0.5 -1. ]
        """
        return self._updater.update(ids, values)

    def clear(self) -> None:
        """Remove all rows, for every process, and start the rate limiter afresh.

        A row that is being added during the call may or may not stay. Ids are not reused.

        Raises:
            InputError: The handle is read-only, or the segment has the old format 1.
        """
        self._store.clear()

    def update_priorities(self, ids: ArrayLike, priorities: Numbers) -> int:
        """Set the priorities of rows, usually to their latest TD errors.

        If a row has been overwritten since you sampled it, its update is dropped. If an id appears
        twice, its last priority wins.

        Args:
            ids: The `ids` of a batch, as int64 with one axis. An id of -1 is refused.
            priorities: One priority for each id, or one for all. A row of priority 0 is never
                sampled.

        Returns:
            How many updates were applied.

        Raises:
            InputError: There are no priorities because `alpha` was not set, or a priority is
                negative or not finite, or `priority**alpha` exceeds 1e28. Nothing was changed.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"value": np.int64}, alpha=0.6) as table:
            ...     ids = table.writer().add_batch({"value": [7, 8, 9]})
            ...     print(table.update_priorities(ids, [0, 2.5, 0]))
            ...     print(table.sample(4)["value"])
            3
            [8 8 8 8]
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
        """Sample sequences of consecutive rows, as a recurrent network needs them.

        Each sequence is built around one sampled row, which sits at index `burn_in`. A sequence
        stays within one stream, and by default within one episode. In a `Table`, an episode is a
        stream's rows up to an `end_episode`.

        Args:
            batch_size: How many sequences to sample.
            length: How many rows each sequence has, from the sampled row on.
            burn_in: How many rows to put before the sampled row of each sequence, to warm up a
                recurrent state.
            beta: The exponent of the importance `weights`, which correct for sampling by priority:
                0 corrects nothing, and 1 corrects fully. The default is 0.4, and any other value
                needs priorities (`alpha`).
            timeout: How many seconds to wait for the rate limiter. By default there is no limit.
            fields: The fields to return, as paths such as `["reward", "obs.camera"]`. By default
                all.
            step_ids: Add `step_ids` to the batch, with the id of each row in a sequence, or -1 in
                the padding.
            where: Sample only rows that meet all of these conditions, such as `{"task": 2}`. Each
                key is the path of a field that holds one number. Each value is a number, or a range
                `(low, high)` for `low <= x < high`, where None leaves a side open. Only the sampled
                row is tested, not the rest of its sequence.
            newest: Sample only among this many of the newest rows. The rest of a sequence may be
                older.
            across_episodes: Let sequences run on through the ends of episodes, and sample only
                sequences that need no padding. It adds `first`, which is true on each episode's
                first row.

        Returns:
            A batch of arrays shaped `(batch_size, burn_in + length, ...)`. Rows that lie outside
            the episode, or are not held, are padded with zeros and have a false `mask`. `ids` and
            `weights` have one entry for each sequence, that of its sampled row.

        Raises:
            EmptyError: There is no row to sample.
            WaitTimeoutError: The `timeout` ran out while the call waited for the rate limiter, or
                for rows to sample.
            InputError: An option is invalid, or does not combine with another.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"t": np.int64}) as table:
            ...     ids = table.writer().add_batch({"t": [1, 2, 3, 4]})
            ...     batch = table.sample_sequences(1, 3, burn_in=1, where={"t": 3})
            >>> batch["t"], batch["mask"]
            (array([[2, 3, 4, 0]]), array([[ True,  True,  True, False]]))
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

    def cursor(
        self,
        *,
        lossless: bool = False,
        group: str | None = None,
        start: Literal["oldest", "now"] = "oldest",
        ack: bool = False,
    ) -> Cursor:
        """Open a reader that returns each row once.

        Reading does not remove a row. By default writers never wait for a cursor, so a slow cursor
        misses the rows that they overwrite.

        Args:
            lossless: Make writers wait rather than overwrite a row that this cursor has not read.
            group: A name under which several cursors, in any processes, share the rows. Each row
                goes to exactly one cursor of the group.
            start: "oldest" begins with the rows that are held, and "now" with those that are added
                from now on. In a group, the first cursor decides this for all.
            ack: Keep each row for the `group` until a cursor acknowledges it with `ack`. If that
                cursor closes or dies first, the row goes to another. Writers never overwrite a row
                that is not acknowledged, even while the group has no cursor.

        Returns:
            A `Cursor`, for use in this process.

        Raises:
            NoSlotError: All 8 places for groups and other lossless cursors are taken, or those for
                acknowledging groups, or the group has too many cursors.
            InputError: `eviction` is not "oldest", so rows have no order. Or `lossless` or `ack` is
                combined with `frame_stack` or `max_times_sampled`, or `ack` is not that of the
                group, or a read-only handle asks for `lossless` or `group`.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"value": np.int64}) as table, table.cursor() as cursor:
            ...     ids = table.writer().add_batch({"value": [0, 1, 2, 3, 4]})
            ...     print(cursor.take(3)["value"], cursor.read()["value"])
            [0 1 2] [3 4]
        """
        lossless = checks.flag("lossless", lossless)
        if not isinstance(start, str) or start not in ("oldest", "now"):
            raise InputError(f"start: expected 'oldest' or 'now', got {start!r}")
        store, starts_now = self._store, start == "now"
        if checks.flag("ack", ack):
            return self._children.open(lambda: AcknowledgingCursor(store, group, starts_now))
        return self._children.open(lambda: Cursor(store, lossless, group, starts_now))

    def save(self, path: Path, *, progress: bool = False) -> None:
        """Write a checkpoint that `load` can restore. Writers and learners go on meanwhile.

        Args:
            path: The file to write. An existing file is replaced atomically and durably, so a crash
                leaves either the old checkpoint or the new one.
            progress: Show a progress bar. This needs the `progress` extra.

        Raises:
            StorageError: The file could not be written. Any earlier file is unchanged.

        Examples:
            >>> import gymnasium as gym
            >>> import shmreplay as sr
            >>> env = gym.make("CartPole-v1")
            >>> with sr.ReplayBuffer.from_env(env, 1000) as buffer:
            ...     buffer.save("replay.ckpt")
            >>> with sr.ReplayBuffer.load("replay.ckpt") as buffer:
            ...     print(buffer.capacity, buffer.action_space)
            1000 Discrete(2)
            >>> env.close()
        """
        checkpoint.save(self._store, path, progress)

    def export(self, target: Recorder | Path, *, progress: bool = False) -> int:
        """Write the rows now held to Parquet files. Writers and learners go on meanwhile.

        Args:
            target: A `Recorder`, or a directory. Each export adds files, so use a new directory.
            progress: Show a progress bar. This needs the `progress` extra.

        Returns:
            How many rows were written.

        Raises:
            StorageError: A file could not be written.
            InputError: Parquet cannot hold a field, or the recorder was made for other fields.
        """
        return export(self._store, target, progress)

    def unlink(self) -> None:
        """Remove the segment's name now. This is how you delete a segment made with `keep=True`.

        Handles that are open go on working, and the memory is freed when the last one closes.

        Raises:
            InputError: The handle is read-only.
        """
        self._store.segment.unlink()

    def close(self) -> None:
        """Close this handle, and the writers, cursors and `batches` that it has opened.

        Closing the creator's handle also removes the segment's name, unless it was created with
        `keep=True`. The memory is freed when the last handle closes. Batches that you have sampled
        stay valid.
        """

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

    def _repr_html_(self) -> str | None:
        return summary.as_html(self._store)

    def __repr__(self) -> str:
        layout = self._store.layout
        parts = ["closed" if self._ring.closed else f"{len(self):,}/{self.capacity:,} rows"]
        parts.append(f"{self.nbytes / 2**20:,.1f} MiB")
        settings = {"alpha": layout.alpha, "frame_stack": layout.stack or None}
        parts += [f"{key}={value}" for key, value in settings.items() if value is not None]
        return f"<{layout.schema.KIND} {self.name} {', '.join(parts)}>"


def _attach(kind: type[_Self], name: str, options: dict[str, Any]) -> _Self:
    return kind.attach(name, **options)
