"""Offline datasets into a buffer, and a buffer's contents out to Minari.

Each loader adds to the buffer `into`, or without one creates a buffer that holds the whole dataset;
`options` are then those of ReplayBuffer. It checks all of the data before it adds any.
`timeout` bounds each wait for a lossless cursor.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from ._buffer import ReplayBuffer
from ._schema import Schema
from ._storage import d4rl, minari, parquet_reading
from ._storage.steps import Steps, Survey, feed
from .errors import InputError

__all__ = ["export_minari", "load_arrays", "load_minari", "load_parquet"]


def load_parquet(
    source: Any,
    into: ReplayBuffer | None = None,
    *,
    progress: bool = False,
    timeout: float | None = None,
    **options: Any,
) -> ReplayBuffer:
    """Load recordings, ours or RLlib's, from a file, a directory or a list of them."""
    parts = parquet_reading.find_parts(source)

    def find_schema(extras: Any) -> Schema:
        schema = parquet_reading.recorded_schema(parts[0].path)
        spaces = schema.observation_space, schema.action_space
        return schema if extras is None else Schema.from_spaces(*spaces, extras)

    def read(schema: Schema) -> Iterator[Steps]:
        return (steps for part in parts for steps in parquet_reading.read_steps(part, schema))

    return _load(find_schema, read, into, progress, timeout, options)


def load_minari(
    dataset: Any,
    into: ReplayBuffer | None = None,
    *,
    progress: bool = False,
    timeout: float | None = None,
    **options: Any,
) -> ReplayBuffer:
    """Load a MinariDataset, or a local one by its id. Declared extras come from its infos."""
    dataset = minari.open_dataset(dataset)
    schema = functools.partial(Schema.from_spaces, dataset.observation_space, dataset.action_space)
    return _load(
        schema, functools.partial(minari.read_steps, dataset), into, progress, timeout, options
    )


def load_arrays(
    arrays: Any,
    into: ReplayBuffer | None = None,
    *,
    progress: bool = False,
    timeout: float | None = None,
    **options: Any,
) -> ReplayBuffer:
    """Load a D4RL-style mapping of `observations`, `actions`, `rewards` and `terminals`.

    `timeouts` and `next_observations` are optional. Declared extras come from keys of their names.
    """
    schema = functools.partial(d4rl.infer_schema, arrays)
    return _load(
        schema, functools.partial(d4rl.read_steps, arrays), into, progress, timeout, options
    )


def export_minari(
    buffer: ReplayBuffer, dataset_id: str, *, progress: bool = False, **metadata: Any
) -> Any:
    """Write the rows now held as a new MinariDataset. `metadata` goes to Minari (author, ...)."""
    return minari.export(buffer._store, dataset_id, progress, metadata)


def _load(
    find_schema: Callable[[Any], Schema],
    read: Callable[[Schema], Iterator[Steps]],
    into: ReplayBuffer | None,
    progress: bool,
    timeout: float | None,
    options: dict[str, Any],
) -> ReplayBuffer:
    if options.keys() & {"observation_space", "action_space"}:
        raise InputError("to choose the spaces, create a buffer with them and pass it as into=")
    if into is not None and (options or not isinstance(into, ReplayBuffer)):
        raise InputError("into: expected a ReplayBuffer, and then no options for creating one")
    schema = find_schema(options.pop("extras", None)) if into is None else into._store.schema
    survey = Survey(schema, read(schema))
    if into is not None:
        feed(into._store, read(schema), survey, progress, timeout)
        return into

    sized = "capacity" not in options
    records = survey.rows + (survey.starts + 2) * (options.get("frame_stack") or 0)
    capacity = options.pop("capacity", max(records, getattr(options.get("limiter"), "min_size", 1)))
    while True:
        spaces = schema.observation_space, schema.action_space
        buffer = ReplayBuffer(capacity, *spaces, extras=schema.extras, **options)
        try:
            feed(buffer._store, read(schema), survey, progress, timeout)
            if not sized or not buffer._store.has_wrapped():
                return buffer
            capacity = buffer._ring.counters()["head"] + 1  # frames overlapped less than declared
        except BaseException:
            buffer.unlink()
            buffer.close()
            raise
        buffer.unlink()
        buffer.close()
