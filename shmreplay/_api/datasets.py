"""The functions of `shmreplay.offline`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar, overload

from typing_extensions import Unpack

from shmreplay._api.base import TableBase
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._api.loading import load
from shmreplay._api.options import DatasetOptions, MinariOptions, TableOptions
from shmreplay._api.table import Table
from shmreplay._base.files import Path
from shmreplay._formats import minari, parquet_reading, robomimic, unread
from shmreplay._formats.arrays import D4RL_NAMES, Arrays
from shmreplay._formats.declared import Declared
from shmreplay._formats.lerobot import reading as lerobot
from shmreplay._formats.parquet_parts import find_parts, recorded_schema
from shmreplay._formats.rows import Rows, end_episodes, to_steps
from shmreplay._formats.steps import Steps
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

_Into = TypeVar("_Into", bound=TableBase)


class _Dataset(Protocol):
    """A MinariDataset."""

    def iterate_episodes(self) -> Iterator[Any]: ...


class _Columns(Protocol):
    """A dict, an HDF5 file, a DataFrame or their like."""

    def __getitem__(self, key: str, /) -> Any: ...


@overload
def load_parquet(
    source: Path | Sequence[Path],
    into: _Into,
    *,
    columns: Mapping[str, str | None] | None = ...,
    ignore: Sequence[str] = ...,
    progress: bool = ...,
    timeout: float | None = ...,
) -> _Into: ...
@overload
def load_parquet(
    source: Path | Sequence[Path],
    into: None = None,
    *,
    columns: Mapping[str, str | None] | None = ...,
    ignore: Sequence[str] = ...,
    progress: bool = ...,
    timeout: float | None = ...,
    **options: Unpack[DatasetOptions],
) -> Any: ...
def load_parquet(
    source: Path | Sequence[Path],
    into: TableBase | None = None,
    *,
    columns: Mapping[str, str | None] | None = None,
    ignore: Sequence[str] = (),
    progress: bool = False,
    timeout: float | None = None,
    **options: Unpack[DatasetOptions],
) -> Any:
    """Load Parquet files of steps, or of a table's rows. This needs the `parquet` extra.

    Files from a `Recorder` load as they are, also after a trip through pandas. Any other file needs
    `into`, since it does not record its spaces. A step's columns have RLlib's names unless you give
    others: `obs`, `actions`, `rewards`, `new_obs`, `terminateds`, and optionally `truncateds`,
    `eps_id` for the episode, and `t` for the step's number in it.

    Args:
        source: A file, a directory, or a list of them.
        into: A buffer or a table to add the rows to. By default a new one is created, large enough
            for the whole dataset.
        columns: Which column holds each field, where the names are not the usual ones, such as
            `{"obs.state": "observation.state", "truncated": "timeout"}`. A flag that is mapped to
            None is always false. `"episode"` names a column whose changes end episodes.
        ignore: Columns to leave unread, even if they look as if they mark episodes.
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
    parts, declared = find_parts(source), Declared(columns, ignore)

    def find_schema(**given: Any) -> Schema:
        schema = recorded_schema(parts)
        if isinstance(schema, StepSchema):
            given = {"extras": schema.extras, "reward_shape": schema.reward_shape} | given
            return StepSchema.from_spaces(schema.observation_space, schema.action_space, **given)
        _require_table_options(options, given)
        return schema

    def read(schema: Schema, checking: bool) -> Iterator[Steps]:
        each = (parquet_reading.read_rows(part, schema, declared, checking) for part in parts)
        return _steps(itertools.chain.from_iterable(each), schema, declared, checking)

    return load(find_schema, read, into, progress, timeout, options)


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

    def read(schema: StepSchema, checking: bool) -> Iterator[Steps]:
        return minari.read_steps(opened, schema)

    find_schema = functools.partial(minari.infer_schema, opened)
    buffer: ReplayBuffer = load(find_schema, read, into, progress, timeout, options)
    return buffer


def load_arrays(
    arrays: _Columns,
    into: ReplayBuffer | None = None,
    *,
    columns: Mapping[str, str | None] | None = None,
    ignore: Sequence[str] = (),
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
        columns: Which column holds each field, where the names are not the usual ones, such as
            `{"obs.state": "observation.state", "truncated": "timeout"}`. A flag that is mapped to
            None is always false. `"episode"` names a column whose changes end episodes.
        ignore: Columns to leave unread, even if they look as if they mark episodes.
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
    declared = Declared(columns, ignore)
    data = Arrays(arrays, declared, D4RL_NAMES)

    def read(schema: Schema, checking: bool) -> Iterator[Steps]:
        return _steps(data.rows(schema, data.sources(schema), checking), schema, declared, checking)

    buffer: ReplayBuffer = load(data.infer_schema, read, into, progress, timeout, options)
    return buffer


@overload
def load_lerobot(
    root: Path,
    into: _Into,
    *,
    episodes: Iterable[int] | None = ...,
    resize: tuple[int, int] | None = ...,
    columns: Mapping[str, str | None] | None = ...,
    ignore: Sequence[str] = ...,
    progress: bool = ...,
    timeout: float | None = ...,
) -> _Into: ...
@overload
def load_lerobot(
    root: Path,
    into: None = None,
    *,
    episodes: Iterable[int] | None = ...,
    resize: tuple[int, int] | None = ...,
    ignore: Sequence[str] = ...,
    progress: bool = ...,
    timeout: float | None = ...,
    **options: Unpack[DatasetOptions],
) -> Table: ...
def load_lerobot(
    root: Path,
    into: TableBase | None = None,
    *,
    episodes: Iterable[int] | None = None,
    resize: tuple[int, int] | None = None,
    columns: Mapping[str, str | None] | None = None,
    ignore: Sequence[str] = (),
    progress: bool = False,
    timeout: float | None = None,
    **options: Unpack[DatasetOptions],
) -> Any:
    """Load a LeRobot dataset of version 2.1 or 3, with its videos decoded.

    A new `Table` has LeRobot's own keys, such as `"observation.state"`, and `task` as text. Cameras
    are uint8 of shape (height, width, 3). This needs the `lerobot` extra.

    Args:
        root: The dataset's folder, which has `meta/info.json`.
        into: A table or a buffer to add the rows to. By default a new table is created, large
            enough for the whole dataset.
        episodes: The indices of the episodes to load. By default all.
        resize: The (height, width) to which every camera is scaled.
        columns: With `into`, which feature holds each of its fields, such as
            `{"obs.image": "observation.images.top", "reward": None}`.
        ignore: Features to leave out, such as a camera that you do not need.
        progress: Show a progress bar. This needs the `progress` extra.
        timeout: How many seconds each wait for a lossless cursor of `into` may take. By default
            there is no limit.
        **options: The options of `Table` for the new table, if there is no `into`: `capacity`,
            `name`, `keep`, `alpha`, `limiter`, `max_writers`, `directory`, `seed`, `rewritable`,
            `eviction`, `rank`, `max_times_sampled`, `heap_bytes` and `compress`. The others of a
            `ReplayBuffer` are refused: `extras`, `reward_shape`, `frame_stack`, `frame_axis` and
            `frame_leaves`.

    Returns:
        `into`, or the new table.

    Raises:
        NotFoundError: There is no dataset there, or one of its files is missing.
        FormatError: A file is damaged, or disagrees with the dataset's metadata.
        InputError: The data does not fit. Nothing was added.
    """
    declared = Declared(columns, ignore)
    if declared.columns and into is None:
        raise InputError("columns needs into=, since a new table has LeRobot's own keys")
    dataset = lerobot.Dataset(root, episodes, resize, declared)

    def find_schema(**given: Any) -> Schema:
        _require_table_options(options, given)
        return dataset.infer_schema()

    def read(schema: Schema, checking: bool) -> Iterator[Steps]:
        decodes = into is not None or not checking  # a new table is dropped if a video is damaged
        return _steps(dataset.rows(schema, decodes), schema, declared, checking=False)

    return load(find_schema, read, into, progress, timeout, options)


def load_robomimic(
    path: Path,
    into: ReplayBuffer | None = None,
    *,
    mask: str | None = None,
    columns: Mapping[str, str | None] | None = None,
    ignore: Sequence[str] = (),
    progress: bool = False,
    timeout: float | None = None,
    **options: Unpack[DatasetOptions],
) -> ReplayBuffer:
    """Load a robomimic file, with one episode for each demo. This needs the `hdf5` extra.

    Only a demo's last step has a flag: `terminated` if its `dones` is 1, and otherwise `truncated`.

    Args:
        path: The HDF5 file.
        into: A buffer to add the steps to. By default a new buffer is created, large enough for the
            whole dataset, whose observations are a `Dict` of all that the demos have.
        mask: The name of one of the file's lists of demos, such as "train". By default all demos.
        columns: Which of a demo's arrays holds each field, where the names are not the usual ones,
            such as `{"obs": "states"}` or `{"action": "actions_abs"}`.
        ignore: Arrays to leave out, such as `["obs/agentview_image"]`.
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
        NotFoundError: There is no such file.
        FormatError: The file is damaged, or has no demos.
        InputError: The data does not fit, or there is no such mask. Nothing was added.
    """
    _require_steps(into)
    declared = Declared(columns, ignore)
    with robomimic.opened(path) as file:
        demos = robomimic.Demos(file, mask, declared)

        def read(schema: StepSchema, checking: bool) -> Iterator[Steps]:
            return _steps(demos.rows(schema), schema, declared, checking=False)

        buffer: ReplayBuffer = load(demos.infer_schema, read, into, progress, timeout, options)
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


def _require_table_options(options: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for name in options.keys() - {"capacity", *TableOptions.__annotations__}:
        if name in given or name not in ("extras", "reward_shape"):
            raise InputError(f"{name}: these are the rows of a Table, which has none")


def _steps(
    pieces: Iterator[Rows], schema: Schema, declared: Declared, checking: bool
) -> Iterator[Steps]:
    pieces = end_episodes(pieces, schema)
    return to_steps(unread.checked(pieces, schema, declared) if checking else pieces, schema)
