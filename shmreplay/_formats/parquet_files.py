"""Writing pending rows as one Parquet file of steps or of episodes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.files import whole_file
from shmreplay._base.varying import rows_differ
from shmreplay._formats import arrow
from shmreplay._formats.arrow_writing import to_arrow
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

_CODECS = ("zstd", "snappy", "gzip", "brotli", "lz4", "none")


def choose_codecs(compress_columns: Any) -> dict[str, str]:
    """A list of columns means zstd for each."""
    if isinstance(compress_columns, (list, tuple, set, frozenset)):
        compress_columns = dict.fromkeys(compress_columns, "zstd")
    if not isinstance(compress_columns, Mapping):
        raise InputError(
            "compress_columns: expected a list of columns, or a dict from columns to codecs, got "
            f"{compress_columns!r}"
        )
    for column, codec in compress_columns.items():
        if str(codec).lower() not in _CODECS:
            raise InputError(f"compress_columns: {column!r} needs one of {_CODECS}, got {codec!r}")
    return {column: str(codec).lower() for column, codec in compress_columns.items()}


class ParquetFiles:
    """Takes rows of `row_dtype`: the leaves by number, then the episode's number and the step's."""

    _tensors = True  # in the pickles of earlier releases

    def __init__(
        self, schema: Schema, episodes: bool, codecs: dict[str, str], tensors: bool
    ) -> None:
        self.schema, self._episodes, self._tensors = schema, episodes, tensors
        if isinstance(schema, StepSchema):  # our own keys stand for their columns too
            codecs = {
                arrow.COLUMN_NAMES.get(column, column): codec for column, codec in codecs.items()
            }
        elif episodes:
            raise InputError(
                "episodes=True is refused for a Table, whose rows do not say where an episode ends"
            )
        leaves = [
            (str(n), *((object, ()) if leaf.varies else (leaf.dtype, leaf.shape)))
            for n, leaf in enumerate(schema.leaves)
        ]
        self.row_dtype = np.dtype([*leaves, ("episode", np.int64), ("t", np.int64)])
        # An empty table shows now whatever Parquet would refuse later, and how it names columns.
        pa, pq = arrow.pyarrow(), arrow.pyarrow(".parquet")
        empty = self._table(np.zeros(0, self.row_dtype), "")
        for column in codecs:
            if column not in empty.column_names:
                raise InputError(f"compress_columns: no {column!r} among {empty.column_names}")
        self._codecs = {}
        for name in empty.column_names:
            sink = pa.BufferOutputStream()
            pq.write_table(empty.select([name]), sink)
            for stored in pq.ParquetFile(sink.getvalue()).schema:
                self._codecs[stored.path] = codecs.get(name, "none")

    def write(self, path: str, rows: NDArray[Any], run: str) -> None:
        table = self._table(rows, run)
        with whole_file(path) as file:
            arrow.pyarrow(".parquet").write_table(
                table,
                file,
                compression=self._codecs,
                use_dictionary=arrow.place_names(self.schema)[:1],
                write_page_checksum=True,
                row_group_size=max(1, (64 << 20) * len(table) // table.nbytes),
            )

    def _table(self, rows: NDArray[Any], run: str) -> Any:
        pa = arrow.pyarrow()
        if self._episodes:
            rows = rows[np.argsort(rows["episode"], kind="stable")]
        leaves = [rows[str(n)] for n in range(len(self.schema.leaves))]
        templates = arrow.column_templates(self.schema)
        if self._episodes and isinstance(self.schema, StepSchema):
            starts = _chunk_starts(self.schema, rows["episode"], leaves)
            bounds = np.append(starts, len(rows))
            columns = _episode_columns(self.schema, templates, leaves, bounds, self._tensors)
            rows = rows[["episode", "t"]][starts]
        else:
            columns = {
                n: to_arrow(t, self.schema.leaves, leaves, n, self._tensors)
                for n, t in templates.items()
            }
        numbers, inverse = np.unique(rows["episode"], return_inverse=True)
        names = pa.array([f"{run}-{number}" for number in numbers], pa.string())
        places = names.take(inverse), pa.array(np.ascontiguousarray(rows["t"]))
        columns |= zip(arrow.place_names(self.schema), places, strict=True)
        description = self.schema.description
        metadata = {
            "version": 1,
            "rows": "episodes" if self._episodes else "steps",
            "schema": description,
        }
        # What format 1 can hold is written in it, so that the first release can read it.
        later = description.keys() & {"fields", "reward_shape"} or self.schema.varying
        if later or '"Mapping"' in json.dumps(description):
            metadata |= {"version": arrow.VERSION, "kind": self.schema.KIND}
        return pa.table(columns, metadata={arrow.METADATA_KEY: json.dumps(metadata)})


def _chunk_starts(
    schema: StepSchema, episodes: NDArray[Any], leaves: list[NDArray[Any]]
) -> NDArray[Any]:
    """T + 1 observations cannot hold an obs that is not the last next_obs, so split there."""
    starts = np.diff(episodes, prepend=-1) != 0
    for obs, next_obs in zip(schema.obs, schema.next_obs, strict=True):
        starts[1:] |= rows_differ(leaves[obs][1:], leaves[next_obs][:-1])
    return np.flatnonzero(starts)


def _episode_columns(
    schema: StepSchema,
    templates: dict[str, Any],
    leaves: list[NDArray[Any]],
    bounds: NDArray[Any],
    tensors: bool,
) -> dict[str, Any]:
    ends = bounds[1:]
    for obs, next_obs in zip(schema.obs, schema.next_obs, strict=True):
        leaves[obs] = np.insert(leaves[obs], ends, leaves[next_obs][ends - 1], axis=0)
    for flag in (schema.terminated, schema.truncated):
        leaves[flag] = leaves[flag][ends - 1]
    del templates["new_obs"]
    columns = {n: to_arrow(t, schema.leaves, leaves, n, tensors) for n, t in templates.items()}
    for name in columns.keys() - {"terminateds", "truncateds"}:
        offsets = bounds + np.arange(len(bounds)) if name == "obs" else bounds
        columns[name] = arrow.pyarrow().LargeListArray.from_arrays(offsets, columns[name])
    return columns
