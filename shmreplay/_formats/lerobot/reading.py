"""A dataset's rows, a part of an episode at a time, with their frames decoded on all cores."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from shmreplay._base import checks
from shmreplay._base.convert import Leaf
from shmreplay._base.files import described_by, storage_errors
from shmreplay._formats import arrow
from shmreplay._formats.arrays import Arrays
from shmreplay._formats.declared import EPISODE, Declared
from shmreplay._formats.lerobot.cameras import Camera, Size
from shmreplay._formats.lerobot.metadata import Episode, Metadata
from shmreplay._formats.parquet_parts import opened
from shmreplay._formats.rows import Rows
from shmreplay._os import system
from shmreplay._table.schema import Schema
from shmreplay.errors import FormatError, InputError

_PART_BYTES = 16 << 20  # of decoded frames
_FEWEST_ROWS, _MOST_ROWS = 16, 1024  # of a part. Each part costs a seek in every video
_ALWAYS_READ = ("episode_index", "frame_index", "timestamp", "task_index")
_NAMES: dict[str, str | None] = {
    "obs": "observation.state",
    "action": "action",
    "reward": "next.reward",
    "next_obs": None,
    "truncated": None,
}


class _Part(NamedTuple):
    episode: Episode
    table: Any


class Dataset:
    def __init__(self, root: Any, episodes: Any, resize: Any, declared: Declared) -> None:
        self._meta, self._declared = Metadata(root), declared
        self._episodes = self._meta.choose(episodes)
        self._cameras = self._meta.videos + self._meta.images
        self._resize = _checked_size(resize)
        if self._resize and not self._cameras:
            raise InputError("resize is refused, since the dataset has no camera")
        self._names = list(dict.fromkeys([*self._meta.features, "task"]))
        self._size_of = functools.cache(self._find_size)

    def infer_schema(self) -> Schema:
        """Cameras come last, so that a row's other fields lie together."""
        names = [name for name in self._names if not self._declared.ignores(name)]
        names.sort(key=lambda name: name in self._cameras)
        return Schema.from_fields({name: self._type_of(name) for name in names})

    def _type_of(self, name: str) -> Any:
        if name in self._cameras:
            return np.dtype((np.uint8, (*self._size_of(name), 3)))
        feature = self._meta.features.get(name, {"dtype": "string"})
        if feature["dtype"] == "string":
            return str
        with contextlib.suppress(TypeError, KeyError):
            shape = tuple(feature["shape"])
            return np.dtype((feature["dtype"], () if shape == (1,) else shape))
        raise InputError(
            f"{name} has the type {feature['dtype']!r}, which a table cannot hold. Pass "
            f"{self._declared.with_ignored(name)}"
        )

    def _find_size(self, name: str) -> Size:
        if self._resize:
            return self._resize
        with Camera(name, self._meta.fps, None) as camera:
            part = next(self._parts([name], 1))
            height, width = self._decoder(camera, name, part)().shape[1:3]
        return height, width

    def rows(self, schema: Schema, decodes: bool) -> Iterator[Rows]:
        """Unless it `decodes`, the frames are black."""
        declared = self._declared
        # `next.done` is set at time limits too, so it must be declared as one flag or the other.
        names = _NAMES | {"terminated": "terminated" if "next.done" in self._names else None}
        sources = declared.sources(schema, names, self._names, self._names.__contains__)
        wanted = list(dict.fromkeys(filter(None, [*(s.name for s in sources), declared.episode])))
        for part, columns in self._decoded(wanted, decodes):
            for rows in Arrays(columns, declared, names).rows(schema, sources, checking=False):
                if EPISODE not in declared.columns:
                    rows = rows._replace(
                        episode=np.full(len(rows.steps.lanes), part.episode.number)
                    )
                yield rows._replace(names_episodes=True)

    def _decoded(self, names: list[str], decodes: bool) -> Iterator[tuple[_Part, dict[str, Any]]]:
        """Each part with its columns. While the caller has one, all cores work on the next ones."""
        sizes = {name: self._size_of(name) for name in names if name in self._cameras}
        row_bytes = sum(3 * math.prod(size) for size in sizes.values())
        rows = min(max(_PART_BYTES // max(row_bytes, 1), _FEWEST_ROWS), _MOST_ROWS)
        cores = system.usable_cores()
        pending: collections.deque[tuple[_Part, dict[str, Future[Any]]]] = collections.deque()

        def finish() -> tuple[_Part, dict[str, Any]]:
            part, frames = pending.popleft()
            columns = {name: self._column(part, name) for name in names if name not in sizes}
            for name, size in sizes.items():
                shape = len(part.table), *size, 3
                columns[name] = frames[name].result() if decodes else np.zeros(shape, np.uint8)
            return part, columns

        with contextlib.ExitStack() as closing:
            cameras = {}
            for name in sizes if decodes else ():
                cameras[name] = closing.enter_context(Camera(name, self._meta.fps, self._resize))
                cameras[name].size = sizes[name]
            threads = ThreadPoolExecutor(cores, "shmreplay-decoder")
            closing.callback(threads.shutdown, cancel_futures=True)
            for part in self._parts(names, rows):
                jobs = {name: self._decoder(camera, name, part) for name, camera in cameras.items()}
                pending.append((part, {name: threads.submit(job) for name, job in jobs.items()}))
                if len(pending) > 1 + cores // max(len(cameras), 1):
                    yield finish()
            while pending:
                yield finish()

    def _decoder(self, camera: Camera, name: str, part: _Part) -> Callable[[], Any]:
        if clip := part.episode.clips.get(name):
            seconds = clip.start + _numbers(part.table, "timestamp").astype(np.float64)
            return functools.partial(camera.from_video, clip.path, seconds)
        with described_by(f"{part.episode.data_path}, in {name},"):
            images = [
                cell["bytes"] or self._file(cell["path"]) for cell in part.table[name].to_pylist()
            ]
        return functools.partial(camera.from_images, images)

    def _file(self, name: str) -> bytes:
        path = os.path.join(self._meta.root, name)
        with storage_errors(f"read {path}"), open(path, "rb") as file:
            return file.read()

    def _column(self, part: _Part, name: str) -> Any:
        if name not in self._meta.features:
            with described_by(f"{part.episode.data_path}, whose task_index names no task,"):
                return [self._meta.tasks[n] for n in _numbers(part.table, "task_index").tolist()]
        if (kind := self._type_of(name)) is str:
            return part.table[name].to_pylist()
        found: dict[int, Any] = {}
        try:
            arrow.from_arrow(
                0, part.table[name], [Leaf((name,), kind.base, kind.shape)], found, name
            )
        except InputError as error:
            raise InputError(f"{part.episode.data_path}: {error}") from None
        return found[0]

    def _parts(self, names: Sequence[str], rows: int) -> Iterator[_Part]:
        stored = [n for n in names if n in self._meta.features and n not in self._meta.videos]
        columns = list(dict.fromkeys([*stored, *_ALWAYS_READ]))
        for path, group in itertools.groupby(self._episodes, lambda episode: episode.data_path):
            yield from _parts_in(
                path, {episode.number: episode for episode in group}, columns, rows
            )


def _parts_in(
    path: str, episodes: dict[int, Episode], columns: list[str], rows: int
) -> Iterator[_Part]:
    """Each episode must be there whole, in one run, and in order."""
    done, current = dict.fromkeys(episodes, 0), None
    with opened(path) as file:
        if absent := [name for name in columns if name not in file.schema_arrow.names]:
            raise FormatError(f"{path} lacks {absent}, which meta/info.json lists")
        for batch in file.iter_batches(rows, columns=columns):
            numbers = _numbers(batch, "episode_index")
            bounds = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
            for start, stop in itertools.pairwise(bounds):
                if (number := int(numbers[start])) not in episodes:
                    continue
                table = batch.slice(start, stop - start)
                expected = done[number] + np.arange(len(table))
                is_split = done[number] and number != current
                if is_split or (_numbers(table, "frame_index") != expected).any():
                    raise FormatError(f"{path}: episode {number} lacks rows, or is out of order")
                done[number], current = done[number] + len(table), number
                yield _Part(episodes[number], table)
    for number, episode in episodes.items():
        if done[number] != episode.length:
            raise FormatError(
                f"{path} has {done[number]:,} rows of episode {number}, where the dataset's "
                f"metadata says {episode.length:,}"
            )


def _numbers(table: Any, name: str) -> Any:
    """Some writers store one number as a list of one."""
    array = arrow.unwrap(table[name], name)
    return (array.flatten() if arrow.is_list(array) else array).to_numpy()


def _checked_size(size: Any) -> Size | None:
    if size is None:
        return None
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise InputError(f"resize: expected (height, width), got {size!r}")
    height, width = (checks.integer("resize", side, 1, 16384) for side in size)
    return height, width
