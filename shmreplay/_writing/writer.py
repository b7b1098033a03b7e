"""The writer for streams that the caller names."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._convert import count_rows
from .._episode import Episode, episode_step
from .._store import Store
from .._streams import stream_key, stream_keys
from .base import BaseWriter

_MOST_OPEN_EPISODES = 65_536
_KEYS_KEPT = 4096  # below this many, no key is forgotten unasked


class Writer(BaseWriter):
    """One slot, and any number of streams of steps. It belongs to one thread of one process."""

    def __init__(self, store: Store, timeout: float | None, link: str) -> None:
        super().__init__(store, timeout, link)
        self._lanes: dict[Hashable, int] = {None: 0}  # a key's index in `_streams`
        self._free_lanes: list[int] = []
        self._forget_at = _KEYS_KEPT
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
        rows, lanes = count_rows(reward, "reward"), [0]
        if stream is not None or streams is not None:
            lanes = self._lanes_of(stream_keys(stream, streams, rows))
        chosen = lanes[0] if streams is None else np.array(lanes, np.int64)
        ids: NDArray[np.int64] = self._add_rows(
            obs, action, reward, next_obs, terminated, truncated, extras, priority, rows, chosen
        )
        return ids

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
        if length != episode.start:
            word = _core.STREAM_CUT if episode.start else _core.STREAM_START
        before, self._streams[lane] = int(self._streams[lane]), word
        try:
            return self._add_chunk(episode, step, priority, lane)
        finally:
            if (after := int(self._streams[lane])) == word:  # nothing was written
                self._streams[lane] = before
            else:
                self._open_episodes.pop(episode.id, None)
                if after >= 0:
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
        self._check()
        key, episodes = stream_key(stream), self._open_episodes
        self._forget(list(self._lanes) if key is None else [key] * (key in self._lanes))
        self._open_episodes = {
            id: state for id, state in episodes.items() if key is not None and state[2] != key
        }

    def _lane(self, stream: Any) -> int:
        """The C core calls this for `stream=`."""
        return self._lanes_of([stream_key(stream)])[0]

    def _lanes_of(self, keys: Sequence[Hashable]) -> list[int]:
        self._check()
        lanes = self._lanes
        if len(lanes) >= self._forget_at:
            self._forget_gone(set(keys))
        for key in keys:
            if key not in lanes:
                if not self._free_lanes:
                    count = len(self._streams)
                    self._use_streams(np.append(self._streams, [_core.STREAM_START] * count))
                    self._free_lanes += range(count, 2 * count)
                lanes[key] = self._free_lanes.pop()
        return [lanes[key] for key in keys]

    def _forget_gone(self, spared: set[Hashable]) -> None:
        """Forget the keys whose last row has been overwritten."""
        words = self._streams[list(self._lanes.values())]
        held = self._store.ring.holds(np.where(words >= 0, words, _core.STREAM_OVER - words))
        spared.add(None)
        keys = zip(self._lanes, held.tolist(), strict=True)
        self._forget([key for key, kept in keys if not kept and key not in spared])
        self._forget_at = max(_KEYS_KEPT, 2 * len(self._lanes))

    def _forget(self, keys: list[Hashable]) -> None:
        self._cut(np.array([self._lanes[key] for key in keys], np.int64))
        self._free_lanes += [self._lanes.pop(key) for key in keys if key is not None]
