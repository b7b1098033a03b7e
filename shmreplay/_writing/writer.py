"""The writer for one stream of steps."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from .. import _core
from .._convert import count_rows
from .._episode import Episode, episode_step
from .._store import Store
from .base import BaseWriter

_MOST_OPEN_EPISODES = 65_536


class Writer(BaseWriter):
    """One slot and one stream of steps. It belongs to one thread of one process."""

    def __init__(self, store: Store, timeout: float | None) -> None:
        super().__init__(store, timeout)
        self._open_episodes: dict[Hashable, tuple[int, int]] = {}  # id: its stream, its length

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
    ) -> None:
        """Add steps in order. Each argument has a leading axis; `priority` may be one number."""
        rows = count_rows(reward, "reward")
        self._add_rows(
            obs, action, reward, next_obs, terminated, truncated, extras, priority, rows, None
        )

    def add_episode(self, episode: Episode, *, priority: Any = None) -> None:
        """Add an episode or a chunk. Successive chunks join up, even with others in between."""
        self._check()
        if not (step := episode_step(episode, self._store.schema)):
            return
        stream, length = self._open_episodes.get(episode.id, (_core.STREAM_CUT, -1))
        if length != episode.start:
            stream = _core.STREAM_CUT if episode.start else _core.STREAM_START
        before, self._streams[0] = int(self._streams[0]), stream
        try:
            self._add_chunk(episode, step, priority)
        finally:
            if self._streams[0] == stream:  # nothing was written
                self._streams[0] = before
            else:
                self._open_episodes.pop(episode.id, None)
                if self._streams[0] >= 0:
                    length = episode.start + self._written
                    self._open_episodes[episode.id] = int(self._streams[0]), length
        if len(self._open_episodes) > _MOST_OPEN_EPISODES:
            del self._open_episodes[next(iter(self._open_episodes))]

    def _add_chunk(self, episode: Episode, step: tuple[Any, ...], priority: Any) -> None:
        self._add_rows(*step, priority, len(episode), None)

    def end_episode(self) -> None:
        """Cut the open episode, as for a reset by hand. No row is edited."""
        self._check()
        self._streams[0] = _core.STREAM_START
        self._open_episodes.clear()
