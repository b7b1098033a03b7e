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
    """A ring of rows in shared memory that any number of processes write, read and rewrite.

    The constructor creates and owns the segment. Hand the table, or its name, to any process.
    Threads may share a handle. `len` gives the rows held.

    Args:
        capacity: Rows that all writers share.
        fields: For each name a space, a NumPy dtype, a `Ragged`, `str`, `bytes` or a further dict.
        alpha: Turns priorities on: a row is drawn in proportion to `priority**alpha`.
        limiter: Holds the rows sampled for each row added.
        max_writers: How many may be open at once. It is lowered to `capacity` if above it.
        rewritable: Paths that `update` replaces, each as one unit. An add may leave them out.
        name: For `attach`; by default a random one.
        directory: Put the segment in a file there, and not in `/dev/shm`.
        keep: Let the segment outlive its creator, until `unlink`.
        seed: For this handle's draws.
        eviction: With "reservoir", every row offered is equally likely to be held.
        max_times_sampled: Remove a row once all processes together have drawn it that often.
        heap_bytes: Room for values of varying size and compressed ones. Needed if there are any.
        compress: Paths to hold compressed in the heap. They come back bit for bit.

    Raises:
        InputError: A field, an option or a pair of options is refused.
        NoSpaceError: The segment does not fit. All of its space is reserved now.
        NameInUseError: The name is taken.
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
        )
        self._create(layout, name=name, directory=directory, keep=keep, seed=seed)

    @classmethod
    def bytes_needed(cls, capacity: int, fields: Fields, **options: Unpack[TableOptions]) -> int:
        """Work out a table's size without creating it.

        Args:
            capacity: As for the constructor.
            fields: As for the constructor.
            **options: Those of the constructor.

        Returns:
            The `nbytes` that it would have.

        Raises:
            InputError: The constructor would refuse these arguments.
        """
        return Table._bytes_needed(Schema.from_fields(fields), capacity, options)

    def writer(
        self, *, timeout: float | None = None, record: Recorder | Path | None = None
    ) -> TableWriter:
        """Take a slot for adding rows. Open it in the process and thread that will use it.

        Args:
            timeout: Seconds that an add may wait, each time, for the limiter or a lossless cursor.
            record: A `Recorder`, or a directory for one, that gets every row as it is added. It is
                flushed when the writer closes.

        Returns:
            The writer.

        Raises:
            NoSlotError: `max_writers` are open.
            InputError: The handle is read-only, or the recorder does not fit.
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
        """Draw rows, uniformly or by priority.

        Args:
            batch_size: How many.
            beta: With `alpha`, the exponent of the importance `weights`.
            replace: With False, the rows are distinct.
            out: An earlier batch of the same arguments, to overwrite.
            timeout: Seconds to wait for the limiter; by default it waits for ever.
            fields: The paths to copy, by default all.
            where: For paths of single numbers, a value or `(low, high)` with `low <= x < high`.
                Only rows that pass all are drawn.
            newest: Draw only among this many of the newest rows.

        Returns:
            A dict of arrays that is yours to keep. It has the fields, `ids`, and with `alpha`,
            `weights`.

        Raises:
            EmptyError: Too few rows can be drawn.
            WaitTimeoutError: The limiter did not admit the draw in time.
            InputError: An option is refused.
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
        """Iterate over batches that threads draw ahead.

        Args:
            batch_size: Rows or sequences in each.
            sample_parallelism: Threads that share each batch. It pays for large rows only.
            prefetch: Batches to keep ready.
            count: How many to give; by default there is no end.
            length: Draw sequences of this length, as `sample_sequences` does.
            burn_in: As for `sample_sequences`.
            beta: As for `sample`, or a function of no arguments that is asked before each batch.
            replace: As for `sample`.
            timeout: As for `sample`, for each batch.
            fields: As for `sample`.
            step_ids: As for `sample_sequences`.
            where: As for `sample`.
            newest: As for `sample`.
            across_episodes: As for `sample_sequences`.
            epochs: Make this many shuffled passes, each with every row that is held as it begins. A
                pass's last batch may be short.

        Returns:
            The iterator, which raises the errors of `sample`.

        Raises:
            InputError: An option is refused.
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
