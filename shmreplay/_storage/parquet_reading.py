"""Steps out of Parquet files: ours, RLlib's, or either after a trip through pandas."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _checks, _system
from .._schema import Schema
from .._segment import described_by
from .._tree import tree_leaves
from ..errors import FormatError, InputError, NotFoundError, ShmReplayError
from . import arrow
from .lookalikes import Names, check_unread, meaning_of
from .steps import Steps, natural_key

_NAMES = Names("terminateds", "truncateds", "new_obs")
_FLAGS = ("terminateds", "dones", "truncateds")
_PLACES = ("eps_id", "agent_id", "agent_index", "t")


class Part(NamedTuple):
    """A file, and the columns that its folders' names give it, as in `eps_id=3/`."""

    path: str
    constants: dict[str, Any]


def find_parts(source: Any) -> list[Part]:
    """A file, the files of the dataset in a directory in the order of their names, or a list."""
    if isinstance(source, (list, tuple)) and source:
        return [part for each in source for part in find_parts(each)]
    path, datasets = os.path.abspath(_checks.path("source", source)), arrow.pyarrow(".dataset")
    parts = [Part(path, {})] * os.path.isfile(path)
    if os.path.isdir(path):
        with _arrow_errors(path):
            # Notes beside the data are left out, but a damaged file must fail when it is read.
            listed = datasets.dataset(path, schema=arrow.pyarrow().schema([])).files
            found: dict[str, Any] = {name: {} for name in listed if name.endswith(".parquet")}
            valid = datasets.dataset(path, partitioning="hive", exclude_invalid_files=True)
            for fragment in valid.get_fragments():
                found[fragment.path] = datasets.get_partition_keys(fragment.partition_expression)
        parts = [Part(name, found[name]) for name in sorted(found, key=natural_key)]
    if not parts:
        raise NotFoundError(f"there is no Parquet file at {path}")
    return parts


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    parquet = arrow.pyarrow(".parquet")
    with _arrow_errors(path), parquet.ParquetFile(path, page_checksum_verification=True) as file:
        yield file


@contextlib.contextmanager
def _arrow_errors(path: str) -> Iterator[None]:
    pa = arrow.pyarrow()
    try:
        with _system.storage_errors(f"read {path}"):
            yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ShmReplayError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise FormatError(f"{path} is not a Parquet file, or is damaged: {error}") from error


def _stored_schema(file: Any, path: str) -> Schema | None:
    text = (file.schema_arrow.metadata or {}).get(arrow.METADATA_KEY)
    if text is None:
        return None
    with described_by(path):
        metadata = json.loads(text)
        version = metadata["version"]
        if version == arrow.VERSION:
            return Schema(metadata["schema"])
    raise FormatError(
        f"{path} has recording format {version}; this shmreplay reads format {arrow.VERSION}. "
        "Upgrade shmreplay"
    )


def recorded_schema(path: str) -> Schema:
    with _opened(path) as file:
        if schema := _stored_schema(file, path):
            return schema
        raise InputError("this file does not record its spaces; pass a buffer as into=")


def read_steps(part: Part, schema: Schema) -> Iterator[Steps]:
    """Columns that the schema has no place for are left out, unless they might shape episodes."""
    with _opened(part.path) as file:
        if stored := _stored_schema(file, part.path):
            _require_shapes(schema, stored)
        constants = {k: v for k, v in part.constants.items() if k not in file.schema_arrow.names}
        names, templates = [*file.schema_arrow.names, *constants], arrow.column_templates(schema)
        nested = "rewards" in file.schema_arrow.names and arrow.is_list(
            file.schema_arrow.field("rewards")
        )
        of_episodes = nested and "new_obs" not in names
        for name in ["new_obs"] * of_episodes + ["truncateds"] * ("truncateds" not in names):
            del templates[name]
        if "terminateds" not in names and "dones" in names:
            templates["dones"] = templates.pop("terminateds")
        for name in templates:
            if name not in names:
                raise InputError(f"column {name!r} is missing; the file has {names}")
        wanted = [
            name
            for name in file.schema_arrow.names
            if name in templates or name in (*_PLACES, "info", "infos", "next") or meaning_of(name)
        ]
        size = max(1, schema.piece_rows // (256 if of_episodes else 1))
        for table in file.iter_batches(size, columns=wanted):
            for name, value in constants.items():
                value = {"true": True, "false": False}.get(str(value).lower(), value)
                table = table.append_column(name, arrow.pyarrow().repeat(value, len(table)))
            yield _steps(table, schema, templates, of_episodes)


def _require_shapes(schema: Schema, stored: Schema) -> None:
    """A flat list fits any shape of its size, so go by the shapes that the file records."""
    shapes = {leaf.path: leaf.shape for leaf in stored.leaves}
    for leaf in schema.leaves:
        shape = shapes.get(leaf.path, leaf.shape)
        if shape != leaf.shape and {shape, leaf.shape} != {(), (1,)}:
            raise InputError(
                f"{leaf.path}: expected shape {leaf.shape}, but it was recorded as {shape}"
            )


def _steps(table: Any, schema: Schema, templates: dict[str, Any], of_episodes: bool) -> Steps:
    repeats = np.ones(len(table), np.int64)
    if of_episodes:
        repeats = arrow.list_lengths(arrow.unwrap(table["rewards"], "rewards"))
    columns: dict[int, Any] = {schema.truncated: np.zeros(len(table), bool)}
    for name, template in templates.items():
        array = table[name]
        if of_episodes and name not in _FLAGS:
            array = arrow.unwrap(array, name)
            expected = repeats + (name == "obs")
            if not arrow.is_list(array) or (arrow.list_lengths(array) != expected).any():
                raise InputError(f"column {name!r}: expected lists of T entries, or T + 1 for obs")
            array = array.flatten()
        arrow.from_arrow(template, array, schema.leaves, columns, name)
    ended = columns[schema.terminated] | columns[schema.truncated]
    if "dones" in templates:  # which is true at a truncation too
        columns[schema.terminated] = ended & ~columns[schema.truncated]
    _check_unread(table, templates, ended)
    if of_episodes:
        _unroll(columns, schema, repeats)
    ordered = [columns[number] for number in tree_leaves(schema.template)]
    episodes, lanes = _episodes_in(table)
    return Steps(ordered, episodes, np.repeat(lanes, repeats), _times_in(table, repeats))


def _check_unread(table: Any, templates: dict[str, Any], ended: Any) -> None:
    unread = table.select(
        [name for name in table.column_names if name not in (*templates, *_PLACES)]
    )
    unread = arrow.pyarrow().Table.from_batches([unread]).flatten()
    for name in unread.column_names:
        if meaning_of(name) != "episode" or "eps_id" not in table.column_names:
            given = {"has_truncated": "truncateds" in templates, "has_next_obs": True}
            check_unread(name, unread[name].to_numpy, ended, _NAMES, **given)


def _episodes_in(table: Any) -> tuple[list[Any], Any]:
    """The episodes, and each row's index among them. Agents that share one are kept apart."""
    if "eps_id" not in table.column_names:
        return [None], np.zeros(len(table), np.int64)
    compute = arrow.pyarrow(".compute")
    parts = [
        table[name].cast("string").fill_null("")
        for name in _PLACES[1:3]
        if name in table.column_names
    ]
    names = arrow.unwrap(table["eps_id"], "eps_id")
    if parts:
        names = compute.binary_join_element_wise(names.cast("string"), *parts, "/")
    encoded = names.dictionary_encode()
    return encoded.dictionary.to_pylist(), np.asarray(encoded.indices, np.int64)


def _times_in(table: Any, repeats: Any) -> Any:
    """Each step's place in its episode, if `t` counts steps and is no time of day, say."""
    if "t" not in table.column_names:
        return None
    times = arrow.unwrap(table["t"], "t").to_numpy(zero_copy_only=False)
    if times.dtype.kind not in "iuf" or (times != np.round(times)).any():
        return None
    starts = np.cumsum(repeats) - repeats
    return np.repeat(times.astype(np.int64) - starts, repeats) + np.arange(repeats.sum())


def _unroll(columns: dict[int, Any], schema: Schema, lengths: Any) -> None:
    """From T + 1 observations and two flags an episode, to those of each step."""
    after = np.cumsum(lengths + 1)
    for obs, next_obs in zip(schema.obs, schema.next_obs, strict=True):
        columns[next_obs] = np.delete(columns[obs], after - lengths - 1, axis=0)
        columns[obs] = np.delete(columns[obs], after - 1, axis=0)
    for flag in (schema.terminated, schema.truncated):
        flags = np.zeros(lengths.sum(), bool)
        flags[np.cumsum(lengths)[lengths > 0] - 1] = columns[flag][lengths > 0]
        columns[flag] = flags
