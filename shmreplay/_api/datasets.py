"""The functions of `shmreplay.offline`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar, overload

from typing_extensions import Unpack

from shmreplay import _core
from shmreplay._api.base import TableBase
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._api.options import DatasetOptions, MinariOptions, TableOptions
from shmreplay._api.table import Table
from shmreplay._base import checks, limits
from shmreplay._base.files import Path
from shmreplay._formats import d4rl, minari, parquet_reading
from shmreplay._formats.parquet_parts import find_parts, recorded_schema
from shmreplay._formats.steps import Steps, Survey, check_sizes, feed
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

_FIRST_RATIO = 256  # of compression; if the heap is then too small, the rows are loaded again
_LISTS = "rewritable", "compress"
_Into = TypeVar("_Into", bound=TableBase)


class _Dataset(Protocol):
    """A MinariDataset."""

    def iterate_episodes(self) -> Iterator[Any]: ...


class _Columns(Protocol):
    """A dict, an HDF5 file, a DataFrame or their like."""

    def keys(self) -> Any: ...
    def __getitem__(self, key: str, /) -> Any: ...


@overload
def load_parquet(
    source: Path | Sequence[Path], into: _Into, *, progress: bool = ..., timeout: float | None = ...
) -> _Into: ...
@overload
def load_parquet(
    source: Path | Sequence[Path],
    into: None = None,
    *,
    progress: bool = ...,
    timeout: float | None = ...,
    **options: Unpack[DatasetOptions],
) -> Any: ...
def load_parquet(
    source: Path | Sequence[Path],
    into: TableBase | None = None,
    *,
    progress: bool = False,
    timeout: float | None = None,
    **options: Unpack[DatasetOptions],
) -> Any:
    """Load Parquet files of steps, or of a table's rows. This needs the `parquet` extra.

    Files from a `Recorder` load as they are, also after a trip through pandas. Any other file needs
    `into`, since it does not record its spaces. For steps it needs RLlib's names for the columns:
    `obs`, `actions`, `rewards`, `new_obs` and `terminateds`. It may also have `truncateds` for time
    limits, `eps_id` for the episode, and `t` for the step's number in the episode.

    Args:
        source: A file, a directory, or a list of them.
        into: A buffer or a table to add the rows to. By default a new one is created, large enough
            for the whole dataset.
        progress: Show a progress bar. This needs the `progress` extra.
        timeout: How many seconds each wait for a lossless cursor of `into` may take. By default
            there is no limit.
        **options: The options of `ReplayBuffer` for the new buffer, if there is no `into`:
            `capacity`, `extras`, `name`, `keep`, `alpha`, `frame_stack`, `frame_axis`,
            `frame_leaves`, `limiter`, `max_writers`, `directory`, `seed`, `rewritable`,
            `reward_shape`, `eviction`, `rank`, `max_times_sampled`, `heap_bytes` and `compress`.

    Returns:
        `into` if you gave it. Otherwise a new `ReplayBuffer`, or a new `Table` if a table was
        recorded. A type checker cannot know which, so annotate the result yourself.

    Raises:
        NotFoundError: There is no Parquet file there.
        FormatError: A file is damaged, or has a newer format.
        InputError: The data does not fit, or is ambiguous. Nothing was added.
    """
    parts = find_parts(source)

    def find_schema(**given: Any) -> Schema:
        schema = recorded_schema(parts)
        if isinstance(schema, StepSchema):
            given = {"extras": schema.extras, "reward_shape": schema.reward_shape} | given
            return StepSchema.from_spaces(schema.observation_space, schema.action_space, **given)
        for name in options.keys() - {"capacity", *TableOptions.__annotations__}:
            if name in given or name not in ("extras", "reward_shape"):
                raise InputError(f"{name}: these are the rows of a Table, which has none")
        return schema

    def read(schema: Schema) -> Iterator[Steps]:
        return (steps for part in parts for steps in parquet_reading.read_steps(part, schema))

    return _load(find_schema, read, into, progress, timeout, options)


def load_minari(
    dataset: _Dataset | str,
    into: ReplayBuffer | None = None,
    *,
    progress: bool = False,
    timeout: float | None = None,
    **options: Unpack[DatasetOptions],
) -> ReplayBuffer:
    """Load a Minari dataset. This needs the `minari` extra.

    Each extra that you declare is read from the dataset's infos.

    Args:
        dataset: A `MinariDataset`, or the id of a local one.
        into: A buffer to add the steps to. By default a new buffer is created, large enough for the
            whole dataset.
        progress: Show a progress bar. This needs the `progress` extra.
        timeout: How many seconds each wait for a lossless cursor of `into` may take. By default
            there is no limit.
        **options: The options of `ReplayBuffer` for the new buffer, if there is no `into`:
            `capacity`, `extras`, `name`, `keep`, `alpha`, `frame_stack`, `frame_axis`,
            `frame_leaves`, `limiter`, `max_writers`, `directory`, `seed`, `rewritable`,
            `reward_shape`, `eviction`, `rank`, `max_times_sampled`, `heap_bytes` and `compress`.

    Returns:
        `into`, or the new buffer.

    Raises:
        NotFoundError: There is no local dataset of that id.
        InputError: The data does not fit. Nothing was added.
    """
    _require_steps(into)
    opened = minari.open_dataset(dataset)
    schema = functools.partial(minari.infer_schema, opened)
    buffer: ReplayBuffer = _load(
        schema, functools.partial(minari.read_steps, opened), into, progress, timeout, options
    )
    return buffer


def load_arrays(
    arrays: _Columns,
    into: ReplayBuffer | None = None,
    *,
    progress: bool = False,
    timeout: float | None = None,
    **options: Unpack[DatasetOptions],
) -> ReplayBuffer:
    """Load a dataset that is a dict of arrays, in the style of D4RL.

    Each extra that you declare is read from the key of the same name.

    Args:
        arrays: A mapping with `observations`, `actions`, `rewards` and `terminals`, and optionally
            `timeouts` and `next_observations`. An open HDF5 file or a DataFrame works too.
        into: A buffer to add the steps to. By default a new buffer is created, large enough for the
            whole dataset.
        progress: Show a progress bar. This needs the `progress` extra.
        timeout: How many seconds each wait for a lossless cursor of `into` may take. By default
            there is no limit.
        **options: The options of `ReplayBuffer` for the new buffer, if there is no `into`:
            `capacity`, `extras`, `name`, `keep`, `alpha`, `frame_stack`, `frame_axis`,
            `frame_leaves`, `limiter`, `max_writers`, `directory`, `seed`, `rewritable`,
            `reward_shape`, `eviction`, `rank`, `max_times_sampled`, `heap_bytes` and `compress`.

    Returns:
        `into`, or the new buffer.

    Raises:
        InputError: The data does not fit, or is ambiguous. Nothing was added.
    """
    _require_steps(into)
    schema = functools.partial(d4rl.infer_schema, arrays)
    buffer: ReplayBuffer = _load(
        schema, functools.partial(d4rl.read_steps, arrays), into, progress, timeout, options
    )
    return buffer


def export_minari(
    buffer: ReplayBuffer,
    dataset_id: str,
    *,
    progress: bool = False,
    **metadata: Unpack[MinariOptions],
) -> Any:
    """Write the steps that a buffer now holds as a Minari dataset.

    Unfinished episodes are marked as truncated. This needs the `minari` extra.

    Args:
        buffer: The buffer to export. Its extras become the dataset's infos.
        dataset_id: The id of the new dataset, such as "group/name-v0".
        progress: Show a progress bar. This needs the `progress` extra.
        **metadata: Passed on to Minari's `create_dataset_from_buffers`, such as `author` and
            `description`.

    Returns:
        The new `MinariDataset`.

    Raises:
        NameInUseError: A dataset of that id exists.
        EmptyError: The buffer is empty.
        InputError: Minari cannot hold a field or a step, or refuses the metadata.
    """
    _require_steps(buffer)
    if not isinstance(buffer, ReplayBuffer):
        raise InputError(f"buffer: expected a ReplayBuffer, got {buffer!r}")
    return minari.export_dataset(buffer._store, dataset_id, progress, dict(metadata))


def _require_steps(target: Any) -> None:
    if isinstance(target, Table):
        raise InputError(
            "this format holds an env's steps, so it needs a ReplayBuffer, not a Table"
        )


def _load(
    find_schema: Callable[..., Schema],
    read: Callable[[Any], Iterator[Steps]],
    into: TableBase | None,
    progress: bool,
    timeout: float | None,
    asked: DatasetOptions,
) -> Any:
    options: dict[str, Any] = {k: v for k, v in asked.items() if v is not None or k not in _LISTS}
    if options.keys() & {"observation_space", "action_space", "fields"}:
        raise InputError(
            "to choose the spaces or fields, create a buffer with them and pass it as into="
        )
    checks.keywords(options, DatasetOptions)
    if into is not None and not isinstance(into, TableBase):
        raise InputError(f"into: expected a ReplayBuffer or a Table, got {into!r}")
    if into is not None and options:
        raise InputError(f"{min(options)} is refused with into=, which has its own options already")
    given = {k: v for k in ("extras", "reward_shape") if (v := options.pop(k, None)) is not None}
    schema = find_schema(**given) if into is None else into._store.schema
    if into is None:
        schema = schema.with_units(checks.paths("rewritable", options.get("rewritable", ())))
    if into is not None:
        layout = into._store.layout
        survey = Survey(schema, read(schema), layout.in_heap)
        if survey.largest_row > min((layout.heap_bytes or 0) // 4, limits.MAX_ROW_BYTES):
            check_sizes(into._store, read(schema))
        feed(into._store, read(schema), survey, progress, timeout)
        return into
    compress = checks.paths("compress", options.get("compress", ()))
    in_heap = sorted(schema.compressed_by(compress).union(schema.varying))
    survey = Survey(schema, read(schema), in_heap)

    stack = checks.integer("frame_stack", options.get("frame_stack") or 0, 0)
    records = survey.rows + (survey.starts + 2) * stack
    least_heap = max(4 * survey.largest_row, 1024 * (stack or 1))
    chosen = {"capacity": max(records, getattr(options.get("limiter"), "min_size", 1))}
    if in_heap:
        needed = survey.heap_blocks * _core.HEAP_BLOCK
        chosen["heap_bytes"] = max(least_heap, needed // (_FIRST_RATIO if compress else 1))
    chosen = {name: size for name, size in chosen.items() if options.get(name) is None}
    while True:
        buffer = _create(schema, options | chosen)
        try:
            feed(buffer._store, read(schema), survey, progress, timeout)
            counters, short = buffer._ring.counters(), {}
            if buffer._store.has_wrapped():  # frames overlapped less than declared
                short["capacity"] = counters["head"] + 1
            if counters["heap_head"] > buffer._store.layout.heap_blocks:  # or values shrank less
                short["heap_bytes"] = counters["heap_head"] * _core.HEAP_BLOCK
            if not short.keys() & chosen:
                return buffer
            chosen = {name: short.get(name, size) for name, size in chosen.items()}
        except BaseException:
            buffer.unlink()
            buffer.close()
            raise
        buffer.unlink()
        buffer.close()


def _create(schema: Schema, options: dict[str, Any]) -> TableBase:
    capacity = options.pop("capacity")
    if not isinstance(schema, StepSchema):
        return Table(capacity, schema.fields, **options)
    spaces = schema.observation_space, schema.action_space
    return ReplayBuffer(
        capacity, *spaces, extras=schema.extras, reward_shape=schema.reward_shape, **options
    )
