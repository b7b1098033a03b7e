"""Finding and opening the files of a Parquet dataset."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from shmreplay._base import checks
from shmreplay._base.files import described_by, storage_errors
from shmreplay._base.warning import warn
from shmreplay._formats import arrow
from shmreplay._formats.steps import natural_key
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema
from shmreplay.errors import FormatError, InputError, NotFoundError, ShmReplayError


class Part(NamedTuple):
    """A file, and the columns that its folders' names give it, as in `eps_id=3/`."""

    path: str
    constants: dict[str, str | None]


def find_parts(source: Any) -> list[Part]:
    """A file, the files of the dataset in a directory in the order of their names, or a list."""
    if isinstance(source, (list, tuple)) and source:
        return [part for each in source for part in find_parts(each)]
    path, datasets = os.path.abspath(checks.path("source", source)), arrow.pyarrow(".dataset")
    parts = [Part(path, {})] if os.path.isfile(path) else []
    if os.path.isdir(path):
        with _arrow_errors(path):
            # Notes beside the data are left out, but a damaged file must fail when it is read.
            # With no columns to read, Arrow does not compare the files' types with the folders'.
            no_columns = arrow.pyarrow().schema([])
            listed = datasets.dataset(path, no_columns).files
            valid = datasets.dataset(path, no_columns, exclude_invalid_files=True).files
        names = {name for name in listed if name.endswith(".parquet")}.union(valid)
        parts = [Part(name, _constants(name, path)) for name in sorted(names, key=natural_key)]
    if not parts:
        raise NotFoundError(f"there is no Parquet file at {path}")
    return parts


def _constants(file: str, root: str) -> dict[str, str | None]:
    """As text, since Arrow would guess their types, and make 7 of "007"."""
    datasets, inside = arrow.pyarrow(".dataset"), os.path.relpath(file, root)
    keys = [name.partition("=")[0] for name in inside.split(os.sep)[:-1] if "=" in name]
    texts = arrow.pyarrow().schema([(key, "string") for key in keys])
    found: dict[str, str | None] = datasets.get_partition_keys(
        datasets.HivePartitioning(texts).parse(inside.replace(os.sep, "/"))
    )
    return found


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    parquet = arrow.pyarrow(".parquet")
    in_pieces = {"pre_buffer": False, "buffer_size": 1 << 20}  # or it would hold the whole file
    with (
        _arrow_errors(path),
        parquet.ParquetFile(path, page_checksum_verification=True, **in_pieces) as file,
    ):
        yield file


@contextlib.contextmanager
def _arrow_errors(path: str) -> Iterator[None]:
    pa = arrow.pyarrow()
    try:
        with storage_errors(f"read {path}"):
            yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ShmReplayError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise FormatError(f"{path} is not a Parquet file, or is damaged: {error}") from error


def stored_schema(file: Any, path: str) -> Schema | None:
    text = (file.schema_arrow.metadata or {}).get(arrow.METADATA_KEY)
    if text is None:
        return None
    with described_by(path):
        metadata = json.loads(text)
        version = metadata["version"]
    if version in range(1, arrow.VERSION + 1):
        with described_by(f"{path}, of recording format {version},"):
            kind = metadata["kind"] if version > 1 else StepSchema.KIND
            return {Schema.KIND: Schema, StepSchema.KIND: StepSchema}[kind](metadata["schema"])
    raise FormatError(
        f"{path} has recording format {version}; this shmreplay reads up to {arrow.VERSION}. "
        "Upgrade shmreplay"
    )


def recorded_schema(parts: list[Part]) -> Schema:
    """That of the first file. Some writers leave a file with no columns for a part with no rows."""
    parts = [part for part in parts if _has_columns(part)] or parts
    with opened(parts[0].path) as file:
        if not (schema := stored_schema(file, parts[0].path)):
            raise InputError("this file does not record its spaces; pass a buffer as into=")
    for path, _ in parts[1:]:
        with opened(path) as file:
            other = stored_schema(file, path)
        if other and other.description != schema.description:
            warn(
                f"{path} was recorded with other spaces or fields than {parts[0].path}, whose own "
                "are used. To choose them, pass a buffer as into="
            )
            break
    return schema


def _has_columns(part: Part) -> bool:
    with opened(part.path) as file:
        return bool(file.metadata.num_rows or stored_schema(file, part.path))
