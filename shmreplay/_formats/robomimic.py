"""Rows out of a robomimic file, which has a group of arrays for each demo."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shmreplay._base import checks, optional
from shmreplay._base.files import storage_errors
from shmreplay._formats.arrays import Arrays
from shmreplay._formats.declared import Declared
from shmreplay._formats.rows import Rows, with_following
from shmreplay._formats.steps import natural_key
from shmreplay._replay.schema import StepSchema
from shmreplay.errors import FormatError, InputError, ShmReplayError

_NAMES = {
    "obs": "obs",
    "action": "actions",
    "reward": "rewards",
    "next_obs": "next_obs",
    "terminated": "dones",
    "truncated": None,
}


@contextlib.contextmanager
def opened(path: Any) -> Iterator[Any]:
    h5py, path = optional.require("h5py", "hdf5"), checks.path("path", path)
    with storage_errors(f"read {path}"), open(path, "rb"):
        pass  # so that what h5py refuses is the file's contents
    try:
        with h5py.File(path, "r") as file:
            yield file
    except ShmReplayError:
        raise
    except OSError as error:
        raise FormatError(f"{path} is not an HDF5 file, or is damaged: {error}") from error


class Demos:
    def __init__(self, file: Any, mask: Any, declared: Declared) -> None:
        if not isinstance(file.get("data"), Mapping) or not len(file["data"]):
            raise FormatError(
                f"{file.filename} has no demos in a group 'data', but {list(file)}. For a file of "
                "flat arrays, use load_arrays"
            )
        if "episode" in declared.columns:
            raise InputError("columns: 'episode' is refused, since each demo is one episode")
        self._data, self._declared = file["data"], declared
        self._names = sorted(self._data if mask is None else _masked(file, mask), key=natural_key)

    def infer_schema(self, **options: Any) -> StepSchema:
        return Arrays(self._data[self._names[0]], self._declared, _NAMES).infer_schema(**options)

    def rows(self, schema: StepSchema) -> Iterator[Rows]:
        for number, name in enumerate(self._names):
            try:
                yield from self._rows_of(number, dict(self._data[name]), schema)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None

    def _rows_of(self, number: int, demo: dict[str, Any], schema: StepSchema) -> Iterator[Rows]:
        declared = self._declared
        if declared.maps("obs") and not declared.maps("next_obs"):
            declared = self._with_next_obs(demo)
        for key in ("obs", "next_obs"):  # a buffer may take only some of the observations
            wanted = schema.template[key]
            if isinstance(wanted, dict) and key in demo and not declared.maps(key):
                demo[key] = {part: column for part, column in demo[key].items() if part in wanted}
        arrays = Arrays(demo, declared, _NAMES)
        sources = arrays.sources(schema)
        pieces = arrays.rows(schema, sources, checking=False)
        for piece, following in with_following(pieces, lambda piece: True):
            columns, rows = list(piece.steps.columns), len(piece.steps.lanes)
            is_last = (np.arange(rows) == rows - 1) & (following is None)
            for flag in (schema.terminated, schema.truncated):  # `dones` is 1 on every success
                columns[flag] = columns[flag] & is_last
            steps = piece.steps._replace(columns=columns)
            yield piece._replace(steps=steps, episode=np.full(rows, number), names_episodes=True)

    def _with_next_obs(self, demo: dict[str, Any]) -> Declared:
        """What is declared for the observations holds for the next ones too."""
        columns = self._declared.columns
        of_obs = {path: name or "" for path, name in columns.items() if path.split(".")[0] == "obs"}
        more: dict[str, str | None] = {"next_obs": None}
        if "next_obs" in demo and all(name[:4] in ("obs/", "obs.") for name in of_obs.values()):
            more = {f"next_{path}": f"next_{name}" for path, name in of_obs.items()}
        return Declared(columns | more, self._declared.ignore)


def _masked(file: Any, mask: Any) -> list[str]:
    masks = file.get("mask", {})
    if not isinstance(mask, str) or mask not in list(masks):
        raise InputError(f"mask: expected one of {list(masks)}, got {mask!r}")
    names = list(masks[mask].asstr()[()]) if len(masks[mask]) else []
    if not names:
        raise InputError(f"mask: {mask!r} lists no demo")
    if absent := [name for name in names if name not in file["data"]]:
        raise FormatError(f"the mask {mask!r} lists {absent[0]}, which the file lacks")
    return names
