"""Minari datasets, in and out. Extras travel as infos."""

from __future__ import annotations

import importlib.metadata
import itertools
import re
import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np

from shmreplay._base import optional
from shmreplay._base.convert import Columns
from shmreplay._base.progress import progress_bar
from shmreplay._base.tree import branches, tree_map, tree_take
from shmreplay._base.varying import rows_differ
from shmreplay._formats.declared import warn_of_zeros
from shmreplay._formats.export import held_runs
from shmreplay._formats.steps import Steps, natural_key, reward_shape_of
from shmreplay._replay.schema import StepSchema, observations_of, steps_in
from shmreplay._table.store import Store
from shmreplay.errors import (
    EmptyError,
    InputError,
    MissingExtraError,
    NameInUseError,
    NotFoundError,
)


def open_dataset(dataset: Any) -> Any:
    minari = optional.require("minari", "minari")
    if isinstance(dataset, minari.MinariDataset):
        return dataset
    if not isinstance(dataset, str):
        raise InputError(f"dataset: expected a MinariDataset or its id, got {dataset!r}")
    try:
        return minari.load_dataset(dataset)
    except FileNotFoundError as error:
        raise NotFoundError(f"Minari has no local dataset {dataset}; download it first") from error


def infer_schema(dataset: Any, **options: Any) -> StepSchema:
    if len(dataset):
        options.setdefault("reward_shape", reward_shape_of(dataset[0].rewards))
    return StepSchema.from_spaces(dataset.observation_space, dataset.action_space, **options)


def _decoded(values: Any) -> Any:
    """HDF5 gives the text in infos back as bytes."""
    if getattr(values, "dtype", None) == np.dtype(object) and all(type(v) is bytes for v in values):
        return [value.decode(errors="surrogateescape") for value in values]
    return values


def read_steps(dataset: Any, schema: StepSchema) -> Iterator[Steps]:
    for episode in dataset.iterate_episodes():
        rows, infos = len(episode.rewards), episode.infos or {}

        def of_steps(values: Any, rows: int = rows) -> Any:
            return values[1:] if len(values) == rows + 1 else values  # the first is the reset's

        infos = tree_map(_decoded, infos)
        names = [name for name in schema.template.get("extras", ()) if name in infos]
        for name, part in schema.template.get("extras", {}).items():
            if name not in infos and schema.is_rewritable(part):
                warn_of_zeros(name)
        step = (
            tree_take(episode.observations, slice(-1)),
            episode.actions,
            episode.rewards,
            tree_take(episode.observations, slice(1, None)),
            episode.terminations,
            episode.truncations,
            {name: tree_map(of_steps, infos[name]) for name in names},
        )
        yield Steps(schema.columns(step, rows), [episode.id], np.zeros(rows, np.int64))


def _whole_runs(store: Store) -> Iterator[Columns]:
    parts: list[Columns] = []
    for columns, times in held_runs(store):
        bounds = np.union1d(np.flatnonzero(times >= 0), [0, len(times)])
        for start, stop in itertools.pairwise(bounds):
            if parts and times[start] >= 0:
                yield [np.concatenate(column) for column in zip(*parts, strict=True)]
                parts = []
            parts.append([column[start:stop] for column in columns])
    if parts:
        yield [np.concatenate(column) for column in zip(*parts, strict=True)]


def _listed(column: Any) -> Any:
    """Minari takes text as lists."""
    return column.tolist() if column.dtype.hasobject else column


def _with_reset(column: Any) -> Any:
    """Infos have an entry for the reset too."""
    if column.dtype.hasobject:
        return ["", *column]
    column = np.concatenate([np.zeros_like(column[:1]), column])
    return list(column) if column.ndim == 1 else column  # or its Arrow storage cannot read it back


def _has_tuple(template: Any) -> bool:
    return isinstance(template, tuple) or any(_has_tuple(part) for _, part in branches(template))


def _require_joined(schema: StepSchema, columns: Columns) -> None:
    for obs, next_obs in zip(schema.obs, schema.next_obs, strict=True):
        if rows_differ(columns[obs][1:], columns[next_obs][:-1]).any():
            raise InputError(
                "Minari keeps T + 1 observations for T steps, and here a step's next_obs is not "
                "the next step's obs, as link='flags' allows. Export to Parquet instead"
            )


def export_dataset(store: Store, dataset_id: str, progress: bool, metadata: dict[str, Any]) -> Any:
    minari, schema = optional.require("minari", "minari"), steps_in(store)
    episode_buffer = optional.require("minari.data_collector", "minari").EpisodeBuffer
    if natural_key(version := importlib.metadata.version("minari")) < natural_key("0.5.4"):
        raise MissingExtraError(
            f"Minari {version} would store images as lossy JPEG; install 0.5.4 or later"
        )
    if not isinstance(dataset_id, str) or not re.fullmatch(r"([-\w]{2,}/)*[-\w]+-v\d+", dataset_id):
        raise InputError(
            f"dataset_id: expected one like 'group/name-v0', with groups of two or more "
            f"characters; got {dataset_id!r}"
        )
    for leaf in schema.leaves:
        if leaf.varies and leaf.form[0] != "str":
            raise InputError(
                f"{leaf.path}: Minari holds no ragged arrays or bytes. Export to Parquet instead"
            )
        if any("/" in str(key) for key in leaf.keys):
            raise InputError(f"{leaf.path}: Minari takes a '/' in a key for nesting; rename it")
    if _has_tuple(schema.template.get("extras")):
        raise InputError("extras: Minari's infos hold no Tuple; declare a dict")
    directory = optional.require("minari.storage", "minari").get_dataset_path(dataset_id)
    if directory.exists():
        raise NameInUseError(f"the Minari dataset {dataset_id} exists; choose another id")

    def episodes(advance: Any) -> Iterator[Any]:
        for columns in _whole_runs(store):
            advance(len(columns[0]))
            _require_joined(schema, columns)
            rows = schema.nest(columns)
            rows["truncated"][-1] |= not rows["terminated"][-1]  # Minari has no open episodes
            yield episode_buffer(
                observations=tree_map(_listed, observations_of(rows)),
                actions=tree_map(_listed, rows["action"]),
                rewards=rows["reward"],
                terminations=rows["terminated"],
                truncations=rows["truncated"],
                infos=tree_map(_with_reset, rows.get("extras", {})),
            )

    if not store.ring.held():
        raise EmptyError("the buffer is empty, so there is nothing to export")
    store.check_links()
    try:
        with progress_bar(progress, "exporting", store.ring.held()) as advance:
            return minari.create_dataset_from_buffers(
                dataset_id,
                episodes(advance),
                observation_space=schema.observation_space,
                action_space=schema.action_space,
                jpeg_encoding=False,  # the default is lossy
                **metadata,
            )
    except BaseException as error:
        shutil.rmtree(directory, ignore_errors=True)  # half a dataset would block its id
        if isinstance(error, (AssertionError, TypeError)):
            raise InputError(f"Minari refused the metadata {metadata}: {error!r}") from error
        if type(error) is ValueError:
            raise InputError(f"Minari refused the data: {error}") from error
        raise
