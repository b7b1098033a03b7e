"""Table: rows of any fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shmreplay._api.base import TableBase
from shmreplay._base.batches import Batches
from shmreplay._base.files import Path
from shmreplay._base.tree import Batch
from shmreplay._formats.recorder import Recorder
from shmreplay._formats.tapped import TappedTableWriter
from shmreplay._table.choosing.plan import DEFAULT_BETA
from shmreplay._table.layout import Layout
from shmreplay._table.limiter import RateLimiter
from shmreplay._table.schema import Schema
from shmreplay._table.writing.writer import TableWriter


class Table(TableBase):
    """A ring of rows in shared memory that any number of processes write, read and rewrite.

    `fields` maps each name to a space, a NumPy dtype, a Ragged, str, bytes, or a further mapping.
    The constructor creates and owns the segment. Hand the table, or its name, to any process. A
    handle may be shared between threads.
    """

    _LAYOUT = Layout

    def __init__(
        self,
        capacity: int,
        fields: Mapping[str, Any],
        *,
        alpha: float | None = None,
        limiter: RateLimiter | None = None,
        max_writers: int = 256,
        rewritable: Sequence[str] = (),
        name: str | None = None,
        directory: Path | None = None,
        keep: bool = False,
        seed: int | None = None,
        eviction: str = "oldest",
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
    def bytes_needed(cls, capacity: int, fields: Mapping[str, Any], **options: Any) -> int:
        """The `nbytes` of a table with these arguments, without creating it."""
        return Table._bytes_needed(Schema.from_fields(fields), capacity, options)

    def writer(
        self, *, timeout: float | None = None, record: Recorder | Path | None = None
    ) -> TableWriter:
        """Take a slot for adding rows.

        `timeout` bounds each wait of an add. `record` is a Recorder, or a directory for one, that
        gets every row as it is added and is flushed when the writer closes.
        """
        if record is None:
            return self._children.adopt(TableWriter(self._store, timeout))
        return self._children.adopt(TappedTableWriter(record, self._store, timeout, "flags"))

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
        """Draw rows, uniformly or by priority, as a dict of arrays that is yours to keep.

        `out` is an earlier batch to overwrite. `timeout` bounds the wait for a rate limiter.
        `fields` are the paths to copy, by default all. Only rows that pass `where`, and are
        among the `newest` so many, are drawn.
        """
        sampler = self._sampler
        return sampler.sample(
            sampler.plan(
                batch_size, None, 0, replace, fields, False, 1, None, where, newest, False
            ),
            beta,
            out,
            timeout,
        )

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
        """Iterate over `count` batches, or without end; with `length`, over sequences.

        `sample_parallelism` threads share each batch, and keep `prefetch` batches ready. `beta` may
        be a function of no arguments, which is asked before each batch. With `epochs`, each row
        that is held as an epoch begins comes once in it.
        """
        plan = self._sampler.plan(
            batch_size,
            length,
            burn_in,
            replace,
            fields,
            step_ids,
            1,
            None,
            where,
            newest,
            across_episodes,
        )
        return self._batches(plan, sample_parallelism, prefetch, count, epochs, beta, timeout)
