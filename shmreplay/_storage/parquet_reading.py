"""Steps out of Parquet files: ours, RLlib's, or either after a trip through pandas."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import _checks, _system
from .._schema import Schema
from .._segment import described_by
from .._tree import tree_leaves
from ..errors import FormatError, InputError, NotFoundError, ShmReplayError
from . import arrow
from .steps import Steps


def find_files(source: Any) -> list[Path]:
    """A file, the files below a directory in the order of their names, or a list of either."""
    if isinstance(source, (list, tuple)) and source:
        return [path for each in source for path in find_files(each)]
    path = Path(_checks.path("source", source))
    found = sorted(f for f in path.rglob("*.parquet") if f.is_file()) if path.is_dir() else [path]
    if not found or not path.exists():
        raise NotFoundError(f"there is no Parquet file at {path}")
    return found


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    pa = arrow.pyarrow()
    try:
        with (
            _system.storage_errors(f"read {path}"),
            arrow.pyarrow(".parquet").ParquetFile(path, page_checksum_verification=True) as file,
        ):
            yield file
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ShmReplayError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise FormatError(f"{path} is not a Parquet file, or is damaged: {error}") from error


def _stored_schema(file: Any, path: Path) -> Schema | None:
    text = (file.schema_arrow.metadata or {}).get(arrow.METADATA_KEY)
    if text is None:
        return None
    with described_by(str(path)):
        metadata = json.loads(text)
        version = metadata["version"]
        if version == arrow.VERSION:
            return Schema(metadata["schema"])
    raise FormatError(
        f"{path} has recording format {version}; this shmreplay reads format {arrow.VERSION}. "
        "Upgrade shmreplay"
    )


def recorded_schema(path: Path) -> Schema:
    with _opened(path) as file:
        if schema := _stored_schema(file, path):
            return schema
        raise InputError("this file does not record its spaces; pass a buffer as into=")


def read_steps(path: Path, schema: Schema) -> Iterator[Steps]:
    """Columns that the schema has no place for are left unread."""
    with _opened(path) as file:
        _stored_schema(file, path)
        names, templates = file.schema_arrow.names, arrow.column_templates(schema)
        nested = "rewards" in names and arrow.is_list(file.schema_arrow.field("rewards"))
        of_episodes = nested and "new_obs" not in names
        for name in ["new_obs"] * of_episodes + ["truncateds"] * ("truncateds" not in names):
            del templates[name]
        for name in templates:
            if name not in names:
                raise InputError(f"column {name!r} is missing; the file has {names}")
        wanted = [*templates, *(name for name in ("eps_id", "t") if name in names)]
        rows = schema.piece_rows
        for table in file.iter_batches(
            max(1, rows // 256) if of_episodes else rows, columns=wanted
        ):
            yield _steps(table, schema, templates, of_episodes)


def _steps(table: Any, schema: Schema, templates: dict[str, Any], of_episodes: bool) -> Steps:
    repeats = np.ones(len(table), np.int64)
    if of_episodes:
        repeats = arrow.list_lengths(arrow.unwrap(table["rewards"], "rewards"))
    columns: dict[int, Any] = {schema.truncated: np.zeros(len(table), bool)}
    for name, template in templates.items():
        array = table[name]
        if of_episodes and name not in ("terminateds", "truncateds"):
            array = arrow.unwrap(array, name)
            expected = repeats + (name == "obs")
            if not arrow.is_list(array) or (arrow.list_lengths(array) != expected).any():
                raise InputError(f"column {name!r}: expected lists of T entries, or T + 1 for obs")
            array = array.flatten()
        arrow.from_arrow(template, array, schema.leaves, columns, name)
    if of_episodes:
        _unroll(columns, schema, repeats)

    episodes, lanes, times = [None], np.zeros(len(table), np.int64), None
    if "eps_id" in table.column_names:
        encoded = arrow.unwrap(table["eps_id"], "eps_id").dictionary_encode()
        episodes, lanes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices, np.int64)
        if "t" in table.column_names and np.asarray(table["t"]).dtype.kind in "iuf":
            times = np.repeat(np.asarray(table["t"]), repeats)
    ordered = [columns[number] for number in tree_leaves(schema.template)]
    return Steps(ordered, episodes, np.repeat(lanes, repeats), times)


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
