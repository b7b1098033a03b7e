"""The writer for an env's steps and episodes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shmreplay import _core
from shmreplay._base.aliases import Numbers, Value
from shmreplay._base.convert import count_rows
from shmreplay._replay.episode import Episode, episode_step
from shmreplay._table.store import Store
from shmreplay._table.writing.streams import stream_key
from shmreplay._table.writing.writer import KeyedWriter

_MOST_OPEN_EPISODES = 65_536


class Writer(KeyedWriter, _core.StepWriter):
    """Adds steps to a `ReplayBuffer`. You get one from `buffer.writer()`.

    A writer belongs to one thread. It can add the steps of several agents or envs, if you give each
    its own `stream` key.
    """

    def __init__(self, store: Store, timeout: float | None, link: str) -> None:
        super().__init__(store, timeout, link)
        #: For a stream's key and an episode's id: the stream's word, and the length so far.
        self._open_episodes: dict[tuple[Hashable, Hashable], tuple[int, int]] = {}

    def add_transitions(
        self,
        obs: Value,
        action: Value,
        reward: Numbers,
        next_obs: Value,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        extras: Mapping[str, Any] | None = None,
        priority: Numbers | None = None,
        stream: Hashable = None,
        streams: Iterable[Hashable] | None = None,
    ) -> NDArray[np.int64]:
        """Add several steps, in order. Each array has a leading axis with one entry for each step.

        Args:
            obs: The observations that the actions were chosen on.
            action: The actions.
            reward: The rewards.
            next_obs: The observations that followed.
            terminated: Whether each step reached a terminal state.
            truncated: Whether each step cut its episode short.
            extras: The values of the declared extras.
            priority: One priority for each row, or one for all. This needs `alpha`. By default each
                row gets the largest priority so far.
            stream: Any hashable key that names the agent or env that all the rows come from.
            streams: One such key for each row, instead of `stream`.

        Returns:
            The rows' ids, with -1 for a row that the `eviction` rule did not keep.

        Raises:
            InputError: A value does not fit its field. Nothing was added.
            WaitTimeoutError: The writer's `timeout` ran out. The error's `rows_done` says how many
                rows were dealt with before that.
        """
        step = obs, action, reward, next_obs, terminated, truncated, extras
        return self._add_to_streams(step, priority, count_rows(reward, "reward"), stream, streams)

    def add_episode(
        self, episode: Episode, *, priority: Numbers | None = None, stream: Hashable = None
    ) -> NDArray[np.int64]:
        """Add the steps of an `Episode`, which may be a chunk of a longer episode.

        Successive chunks of one episode join up if you add them to the same stream, even with other
        episodes in between.

        Args:
            episode: The episode, in list form or NumPy form. Its `lookback` is not added.
            priority: One priority for each row, or one for all. This needs `alpha`. By default each
                row gets the largest priority so far.
            stream: Any hashable key that names the agent or env, so that one writer can keep the
                rows of several apart.

        Returns:
            The ids of the steps.

        Raises:
            InputError: A value does not fit its field. Nothing was added.
            WaitTimeoutError: The writer's `timeout` ran out. The error's `rows_done` says how many
                rows were dealt with before that.
        """
        key = stream_key(stream)
        lane = self._lane(key)
        if not (step := episode_step(episode, self._store.schema)):
            return np.zeros(0, np.int64)
        name = key, episode.id
        word, length = self._open_episodes.get(name, (0, -1))
        before = int(self._streams[lane])
        added = self._added
        if length != episode.start:  # it continues no chunk that this writer has added
            if episode.start:
                word = _core.STREAM_CUT
            elif before <= _core.STREAM_OVER:
                word = before  # it follows the episode that has ended on this stream
            else:
                word = _core.STREAM_START
        self._streams[lane] = word
        try:
            return self._add_chunk(episode, step, priority, lane)
        finally:
            if self._added == added:
                self._streams[lane] = before
            else:
                self._open_episodes.pop(name, None)
                if (after := int(self._streams[lane])) >= 0:
                    self._open_episodes[name] = after, episode.start + self._written
            if len(self._open_episodes) > _MOST_OPEN_EPISODES:
                del self._open_episodes[next(iter(self._open_episodes))]

    def _add_chunk(
        self, episode: Episode, step: tuple[Any, ...], priority: Any, lane: int
    ) -> NDArray[np.int64]:
        ids: NDArray[np.int64] = self._add_rows(*step, priority, len(episode), lane)
        return ids

    def end_episode(self, stream: Hashable = None) -> None:
        """End an unfinished episode. Call this when you reset an env by hand.

        No n-step return or sequence joins the steps before the call to the steps after it.

        Args:
            stream: The key of the stream to end, which the writer then forgets. By default all
                streams are ended.
        """
        super().end_episode(stream)
        key = stream_key(stream)
        for name in list(self._open_episodes):
            if key is None or name[0] == key:
                del self._open_episodes[name]
