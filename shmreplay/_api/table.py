"""Table: rows of any fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from typing_extensions import Unpack

from shmreplay._api.base import TableBase
from shmreplay._api.options import TableOptions
from shmreplay._base.aliases import Eviction, Fields
from shmreplay._base.batches import Batches
from shmreplay._base.files import Path
from shmreplay._base.tree import Batch
from shmreplay._formats.recorder import Recorder
from shmreplay._formats.tapped import TappedTableWriter
from shmreplay._table.choosing.options import DEFAULT_BETA
from shmreplay._table.layout import Layout
from shmreplay._table.limiter import RateLimiter
from shmreplay._table.schema import Schema
from shmreplay._table.writing.writer import TableWriter


class Table(TableBase):
    """A ring of rows with fields of your choice, in memory that any number of processes share.

    Use a table for data that is not an env's steps, such as board positions or a language model's
    rollouts. It holds the last `capacity` rows, and `len(table)` is the number held.

    To share the table, pass it to another process, or give its `name` to `attach`. Threads may
    share one handle. The handle that the constructor returns owns the shared memory, called the
    segment, and removes the segment's name when it is closed.

    Args:
        capacity: How many rows there is room for, from all writers together.
        fields: A dict from each field's name to a space, a NumPy dtype (which may carry a shape), a
            `Ragged`, `str`, `bytes` or a further dict.
        alpha: Turns on prioritized replay, where a row is sampled in proportion to
            `priority**alpha`. By default sampling is uniform.
        limiter: A `RateLimiter`, to hold the ratio of rows sampled to rows added.
        max_writers: How many writers may be open at once, in all processes together. A number above
            `capacity` is lowered to `capacity`.
        rewritable: The fields that `update` may replace later, as paths. An add may leave them out,
            and they are then zeros.
        name: The name by which other programs can `attach`. By default a random one.
        directory: Put the segment in a file in this directory instead of `/dev/shm`, which may be
            too small.
        keep: Let the segment outlive the process that created it, until somebody calls `unlink`.
        seed: Seeds the sampling of this handle. Other handles have their own random streams.
        eviction: Which rows stay once the ring is full. With "oldest", a new row overwrites the
            oldest. With "reservoir", every row added since the last `clear` is equally likely to be
            held. With "lowest", a new row replaces the row of the lowest `rank`, if it ranks
            higher.
        rank: For `eviction="lowest"`, the path of a field that holds one number. It may be
            rewritable.
        max_times_sampled: Remove a row once it has been sampled this often, by all processes
            together.
        heap_bytes: The room, in bytes, for text, ragged arrays and compressed fields. It is
            required if there are such fields, and refused otherwise.
        compress: The fields to store compressed, as paths. They come back bit for bit. This needs
            `heap_bytes` and the `compress` extra.

    Raises:
        InputError: A field is not supported, or an option is invalid or does not combine with
            another.
        NoSpaceError: There is not enough room for the segment, all of which is reserved at
            creation.
        NameInUseError: A segment of that name exists already.

    Examples:
        >>> import numpy as np
        >>> import shmreplay as sr
        >>> fields = {"board": np.dtype((np.int8, (3, 3))), "value": np.float32}
        >>> with sr.Table(1000, fields) as table, table.writer() as writer:
        ...     row_id = writer.add({"board": np.eye(3), "value": 0.5})
        ...     batch = table.sample(2)
        >>> batch["board"].shape, batch["value"]
        ((2, 3, 3), array([0.5, 0.5], dtype=float32))
    """

    _LAYOUT = Layout

    def __init__(
        self,
        capacity: int,
        fields: Fields,
        *,
        alpha: float | None = None,
        limiter: RateLimiter | None = None,
        max_writers: int = 256,
        rewritable: Sequence[str] = (),
        name: str | None = None,
        directory: Path | None = None,
        keep: bool = False,
        seed: int | None = None,
        eviction: Eviction = "oldest",
        rank: str | None = None,
        max_times_sampled: int | None = None,
        heap_bytes: int | None = None,
        compress: Sequence[str] = (),
    ) -> None:
        layout = Layout(
            Schema.from_fields(fields),
            capacity,
            alpha,
            limiter,
            max_writers,
            rewritable,
            eviction,
            max_times_sampled,
            heap_bytes,
            compress,
            rank=rank,
        )
        self._create(layout, name=name, directory=directory, keep=keep, seed=seed)

    @classmethod
    def bytes_needed(cls, capacity: int, fields: Fields, **options: Unpack[TableOptions]) -> int:
        """Work out how much memory a table would take, without creating it.

        Args:
            capacity: How many rows there would be room for.
            fields: A dict from each field's name to a space, a NumPy dtype (which may carry a
                shape), a `Ragged`, `str`, `bytes` or a further dict.
            **options: The options of `Table`: `alpha`, `limiter`, `max_writers`, `rewritable`,
                `name`, `directory`, `keep`, `seed`, `eviction`, `rank`, `max_times_sampled`,
                `heap_bytes` and `compress`.

        Returns:
            The size in bytes, which would be the table's `nbytes`.

        Raises:
            InputError: The constructor would refuse these arguments.
        """
        return Table._bytes_needed(Schema.from_fields(fields), capacity, options)

    def writer(
        self, *, timeout: float | None = None, record: Recorder | Path | None = None
    ) -> TableWriter:
        """Open a writer, through which one thread adds rows.

        Open the writer in the process and thread that will use it. It takes one of the table's
        `max_writers` slots until it is closed.

        Args:
            timeout: How many seconds an add may wait for the rate limiter or a lossless cursor. The
                limit applies to each wait separately. By default there is no limit.
            record: A `Recorder`, or a directory, to also write every row to Parquet as it is added.
                Closing the writer flushes the recording.

        Returns:
            A `TableWriter`.

        Raises:
            NoSlotError: `max_writers` writers are open already.
            InputError: The handle is read-only, or the recorder was made for other fields.
        """
        if record is None:
            return self._children.open(lambda: TableWriter(self._store, timeout))
        return self._children.open(lambda: TappedTableWriter(record, self._store, timeout, "flags"))

    def sample(
        self,
        batch_size: int,
        *,
        beta: float = DEFAULT_BETA,
        replace: bool = True,
        out: Batch | None = None,
        timeout: float | None = None,
        fields: Sequence[str] | None = None,
        where: Mapping[str, Any] | None = None,
        newest: int | None = None,
    ) -> Batch:
        """Sample a batch of rows, uniformly or, if the table has `alpha`, by priority.

        Args:
            batch_size: How many rows to sample.
            beta: The exponent of the importance `weights`, which correct for sampling by priority:
                0 corrects nothing, and 1 corrects fully. The default is 0.4, and any other value
                needs priorities (`alpha`).
            replace: With False, no row appears twice in a batch. False is refused with priorities.
            out: An earlier batch, sampled with the same arguments, to overwrite instead of making
                new arrays.
            timeout: How many seconds to wait for the rate limiter. By default there is no limit.
            fields: The fields to return, as paths such as `["reward", "obs.camera"]`. By default
                all.
            where: Sample only rows that meet all of these conditions, such as `{"task": 2}`. Each
                key is the path of a field that holds one number. Each value is a number, or a range
                `(low, high)` for `low <= x < high`, where None leaves a side open.
            newest: Sample only among this many of the newest rows.

        Returns:
            A dict of arrays with the table's fields and `ids`. It also has `weights` if the table
            has priorities. The arrays are copies, which later adds do not change.

        Raises:
            EmptyError: There is no row to sample, or too few for `replace=False` or
                `max_times_sampled`. With a rate limiter, the call waits for rows instead, as long
                as writers can add any.
            WaitTimeoutError: The `timeout` ran out while the call waited for the rate limiter, or
                for rows to sample.
            InputError: An option is invalid, or does not combine with another.
        """
        sampler = self._sampler
        plan = sampler.plan(batch_size, replace=replace, fields=fields, where=where, newest=newest)
        return sampler.sample(plan, beta, out, timeout)

    def batches(
        self,
        batch_size: int,
        *,
        sample_parallelism: int = 1,
        prefetch: int = 1,
        count: int | None = None,
        length: int | None = None,
        burn_in: int = 0,
        beta: float | Callable[[], float] = DEFAULT_BETA,
        replace: bool = True,
        timeout: float | None = None,
        fields: Sequence[str] | None = None,
        step_ids: bool = False,
        where: Mapping[str, Any] | None = None,
        newest: int | None = None,
        across_episodes: bool = False,
        epochs: int | None = None,
    ) -> Batches:
        """Iterate over batches that background threads sample while you train.

        Args:
            batch_size: How many rows, or sequences, each batch has.
            sample_parallelism: How many threads fill each batch together. More than one pays off
                only for large rows, such as images.
            prefetch: How many batches to keep ready. A batch that is ready does not see later
                updates.
            count: How many batches to yield. By default the loop never ends, unless you give
                `epochs`.
            length: Sample sequences of this length instead of single rows. The batch then has a
                second axis for time, and a `mask` that is false in the padding.
            burn_in: How many rows to put before the sampled row of each sequence, to warm up a
                recurrent state.
            beta: The exponent of the importance `weights`, which correct for sampling by priority:
                0 corrects nothing, and 1 corrects fully. The default is 0.4, and any other value
                needs priorities (`alpha`). To anneal `beta`, pass a function of no arguments, which
                is called for each batch.
            replace: With False, no row appears twice in a batch. False is refused with priorities.
            timeout: How many seconds each batch may wait for the rate limiter. By default there is
                no limit.
            fields: The fields to return, as paths such as `["reward", "obs.camera"]`. By default
                all.
            step_ids: Add `step_ids` to the batch, with the id of each row in a sequence, or -1 in
                the padding. It needs `length`.
            where: Sample only rows that meet all of these conditions, such as `{"task": 2}`. Each
                key is the path of a field that holds one number. Each value is a number, or a range
                `(low, high)` for `low <= x < high`, where None leaves a side open.
            newest: Sample only among this many of the newest rows.
            across_episodes: Let sequences run on through the ends of episodes, and sample only
                sequences that need no padding. It adds `first`, which is true on each episode's
                first row.
            epochs: Make this many shuffled passes over the rows instead of sampling. Each pass has
                every row that is held as it begins, and its last batch may be short. Epochs ignore
                priorities and the rate limiter.

        Returns:
            A `Batches` iterator. It raises `EmptyError` if there is nothing to sample, and
            `WaitTimeoutError` if `timeout` runs out.

        Raises:
            InputError: An option is invalid, or does not combine with another.
        """
        plan = self._sampler.plan(
            batch_size,
            length=length,
            burn_in=burn_in,
            replace=replace,
            fields=fields,
            step_ids=step_ids,
            where=where,
            newest=newest,
            across_episodes=across_episodes,
        )
        return self._batches(plan, sample_parallelism, prefetch, count, epochs, beta, timeout)
