"""What a dataset's `meta` folder says: its features, its tasks, and where each episode is."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

from shmreplay._base import checks
from shmreplay._base.files import described_by, storage_errors
from shmreplay._formats.parquet_parts import find_parts, opened
from shmreplay.errors import FormatError, InputError, NotFoundError


class Clip(NamedTuple):
    path: str
    start: float  # the episode's first second in that file


class Episode(NamedTuple):
    number: int
    length: int
    data_path: str
    clips: dict[str, Clip]  # by camera


class Metadata:
    def __init__(self, root: Any) -> None:
        self.root = checks.path("root", root)
        path = self._in_meta("info.json")
        if not os.path.isfile(path):
            raise NotFoundError(
                f"there is no LeRobot dataset at {self.root}, since it has no meta/info.json. "
                "Download the dataset, and pass its folder"
            )
        with described_by(path):
            self._info = json.loads(_text_of(path))
            version = str(self._info["codebase_version"])
            self.fps = float(self._info["fps"])
            self.features: dict[str, dict[str, Any]] = dict(self._info["features"])
            self.videos = [key for key, it in self.features.items() if it["dtype"] == "video"]
            self.images = [key for key, it in self.features.items() if it["dtype"] == "image"]
        if not version.startswith(("v2.", "v3.")):
            raise FormatError(f"{self.root} has LeRobot's format {version}; 2.1 and 3 can be read")
        with described_by(self._in_meta("")):
            is_old = version.startswith("v2.")
            self.tasks = self._old_tasks() if is_old else self._tasks()
            episodes = self._old_episodes() if is_old else self._episodes()
        self.episodes = {episode.number: episode for episode in episodes}

    def _in_meta(self, name: str) -> str:
        return os.path.join(self.root, "meta", name)

    def _path(self, template: str, **values: Any) -> str:
        return os.path.join(self.root, self._info[template].format(**values))

    def _lines(self, name: str) -> list[dict[str, Any]]:
        lines = _text_of(self._in_meta(name)).split("\n")
        return [json.loads(line) for line in lines if line.strip()]

    def _old_tasks(self) -> dict[int, str]:
        return {line["task_index"]: line["task"] for line in self._lines("tasks.jsonl")}

    def _old_episodes(self) -> list[Episode]:
        episodes = []
        for line in self._lines("episodes.jsonl"):
            number = line["episode_index"]
            place = {"episode_index": number, "episode_chunk": number // self._info["chunks_size"]}
            clips = {
                k: Clip(self._path("video_path", video_key=k, **place), 0) for k in self.videos
            }
            episodes.append(
                Episode(number, line["length"], self._path("data_path", **place), clips)
            )
        return episodes

    def _tasks(self) -> dict[int, str]:
        with opened(self._in_meta("tasks.parquet")) as file:
            columns = file.read().to_pydict()
        texts = columns["task" if "task" in columns else "__index_level_0__"]  # pandas' index
        return dict(zip(columns["task_index"], map(str, texts), strict=True))

    def _episodes(self) -> list[Episode]:
        episodes: list[Episode] = []
        for part in find_parts(self._in_meta("episodes")):
            with opened(part.path) as file:
                names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
                episodes += map(self._episode, file.read(names).to_pylist())
        return episodes

    def _episode(self, row: dict[str, Any]) -> Episode:
        def place(prefix: str) -> dict[str, int]:
            return {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}

        clips = {
            key: Clip(
                self._path("video_path", video_key=key, **place(f"videos/{key}")),
                row[f"videos/{key}/from_timestamp"],
            )
            for key in self.videos
        }
        data_path = self._path("data_path", **place("data"))
        return Episode(row["episode_index"], row["length"], data_path, clips)

    def choose(self, numbers: Any) -> list[Episode]:
        """In the dataset's order."""
        if numbers is None:
            numbers = self.episodes
        elif not hasattr(numbers, "__iter__") or isinstance(numbers, str):
            raise InputError(f"episodes: expected a list of episode indices, got {numbers!r}")
        chosen = set()
        for given in numbers:
            number = checks.integer("episodes", given, 0)
            if number not in self.episodes or number in chosen:
                raise InputError(
                    f"episodes: {number} is listed twice, or is not among the dataset's "
                    f"{len(self.episodes):,}"
                )
            chosen.add(number)
        if not chosen:
            raise InputError("episodes: there is none to load")
        return [self.episodes[number] for number in sorted(chosen)]


def _text_of(path: str) -> str:
    with storage_errors(f"read {path}"), open(path, encoding="utf-8-sig") as file:
        return file.read()
