"""The writer for an env's steps and episodes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base.convert import count_rows
from shmreplay._replay.episode import Episode, episode_step
from shmreplay._table.store import Store
from shmreplay._table.writing.streams import stream_key
from shmreplay._table.writing.writer import KeyedWriter

_MOST_OPEN_EPISODES = 65_536


class Writer(KeyedWriter, _core.StepWriter):
    """One slot, and any number of streams of steps. It belongs to one thread of one process."""

    def __init__(self, store: Store, timeout: float | None, link: str) -> None:
        super().__init__(store, timeout, link)
        #: For an episode's id: its stream's word, its length so far, and its stream's key.
        self._open_episodes: dict[Hashable, tuple[int, int, Hashable]] = {}

    def add_transitions(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        extras: Any = None,
        priority: Any = None,
        stream: Hashable = None,
        streams: Any = None,
    ) -> NDArray[np.int64]:
        """Add steps in order, and return their ids.

        Each argument has a leading axis; `priority` may be one number. All rows belong to
        `stream`, or each to its key in `streams`.
        """
        step = obs, action, reward, next_obs, terminated, truncated, extras
        return self._add_to_streams(step, priority, count_rows(reward, "reward"), stream, streams)

    def add_episode(
        self, episode: Episode, *, priority: Any = None, stream: Hashable = None
    ) -> NDArray[np.int64]:
        """Add an episode or a chunk, and return its steps' ids.

        Successive chunks join up, even with others in between.
        """
        key = stream_key(stream)
        lane = self._lane(key)
        if not (step := episode_step(episode, self._store.schema)):
            return np.zeros(0, np.int64)
        word, length, _ = self._open_episodes.get(episode.id, (0, -1, None))
        before, added = int(self._streams[lane]), self._added
        if length != episode.start:
            word = _core.STREAM_CUT if episode.start else _core.STREAM_START
            if not episode.start and before <= _core.STREAM_OVER:
                word = before  # it follows the episode that has ended on this stream
        self._streams[lane] = word
        try:
            return self._add_chunk(episode, step, priority, lane)
        finally:
            if self._added == added:
                self._streams[lane] = before
            else:
                self._open_episodes.pop(episode.id, None)
                if (after := int(self._streams[lane])) >= 0:
                    self._open_episodes[episode.id] = after, episode.start + self._written, key
            if len(self._open_episodes) > _MOST_OPEN_EPISODES:
                del self._open_episodes[next(iter(self._open_episodes))]

    def _add_chunk(
        self, episode: Episode, step: tuple[Any, ...], priority: Any, lane: int
    ) -> NDArray[np.int64]:
        ids: NDArray[np.int64] = self._add_rows(*step, priority, len(episode), lane)
        return ids

    def end_episode(self, stream: Hashable = None) -> None:
        """Cut the open episode of `stream`, or of all streams, as for a reset by hand."""
        super().end_episode(stream)
        key, episodes = stream_key(stream), self._open_episodes
        self._open_episodes = {
            id: state for id, state in episodes.items() if key is not None and state[2] != key
        }
