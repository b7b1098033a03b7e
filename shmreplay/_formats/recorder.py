"""Recorder: experience to Parquet files."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import secrets
import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from shmreplay._base import checks, optional
from shmreplay._base.aliases import Fields, Numbers, Value
from shmreplay._base.convert import Columns, count_rows
from shmreplay._base.files import Path, storage_errors
from shmreplay._base.handle import Handle
from shmreplay._formats.parquet_files import ParquetFiles, choose_codecs
from shmreplay._formats.pending import Pending, Stream
from shmreplay._os import system
from shmreplay._replay.episode import Episode, episode_step
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema
from shmreplay._table.writing.streams import stream_key, stream_keys
from shmreplay.errors import ClosedError, InputError, StorageError

_MOST_PENDING_BYTES, _MOST_EXPORT_BYTES = 256 << 20, 32 << 20
_MOST_STAGED_BYTES = 1 << 19
_OWN = object()  # a stream is named by its owner and a key; this owns those of direct adds


class Recorder(Handle):
    """Records steps, whole episodes or a table's rows to Parquet files, for offline use.

    Pass a recorder as `record=` to a writer or a `RolloutPool`. To record without a buffer, give
    the recorder spaces and add steps to it yourself. A copy that is sent to another process starts
    empty, and writes files of its own. This class needs the `parquet` extra.

    Args:
        directory: Where the files go. It is created if need be, and any number of recorders can
            share it.
        observation_space: The observation space of a single env. It is needed only if you add steps
            to the recorder yourself.
        action_space: The action space of a single env. Give it together with `observation_space`.
        extras: Further fields of each step, such as `{"log_prob": np.float32}`. Give them only
            together with the spaces.
        episodes: Write one Parquet row for each episode, instead of one for each step.
        max_rows_per_file: How many steps, or episodes, a file holds at most. A file is also written
            whenever 256 MiB are waiting.
        compress_columns: A list of columns to compress with zstd, or a dict from columns to codecs:
            "zstd", "snappy", "gzip", "brotli" or "lz4".
        reward_shape: The shape of a reward, if rewards are vectors. Give it only together with the
            spaces.
        tensors: Write arrays as Arrow's tensors, which RLlib needs for images. With False they are
            nested lists, which Hugging Face `datasets` can open.

    Raises:
        InputError: An option is refused, or Parquet cannot hold a field.
        StorageError: The directory cannot be created.
        MissingExtraError: The `parquet` extra is not installed.

    Examples:
        >>> import gymnasium as gym
        >>> import shmreplay as sr
        >>> env = gym.make("CartPole-v1")
        >>> with sr.Recorder("run", env.observation_space, env.action_space) as recorder:
        ...     for episode in sr.collect(env, lambda obs: 0, steps=25, seed=0):
        ...         recorder.add_episode(episode)
        >>> with sr.offline.load_parquet("run") as buffer:
        ...     print(len(buffer))
        25
        >>> env.close()
    """

    _pending: Pending | None = None
    _tensors = True  # in the pickles of earlier releases

    def __init__(
        self,
        directory: Path,
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        *,
        extras: Fields | None = None,
        episodes: bool = False,
        max_rows_per_file: int | None = None,
        compress_columns: Sequence[str] | Mapping[str, str] = (),
        reward_shape: int | Sequence[int] = (),
        tensors: bool = True,
    ) -> None:
        optional.require("pyarrow.parquet", "parquet")
        if max_rows_per_file is not None:
            max_rows_per_file = checks.integer("max_rows_per_file", max_rows_per_file)
        self.directory = os.path.abspath(checks.path("directory", directory))
        self._episodes, self._limit = checks.flag("episodes", episodes), max_rows_per_file
        self._codecs = choose_codecs(compress_columns)
        self._tensors = checks.flag("tensors", tensors)
        self._files: ParquetFiles | None = None
        self._begin()
        if np.size(reward_shape) or any(
            given is not None for given in (observation_space, action_space, extras)
        ):
            if observation_space is None or action_space is None:
                raise InputError(
                    "give a Recorder both spaces, or neither and no extras or reward_shape"
                )
            self._bind(
                StepSchema.from_spaces(observation_space, action_space, extras, reward_shape)
            )
        with storage_errors(f"create the directory {self.directory}"):
            os.makedirs(self.directory, exist_ok=True)

    def _begin(self) -> None:
        """Start a run: when made, unpickled or forked."""
        self._run = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(6)}"
        self._lock, self._stopped = threading.RLock(), False
        self._failure_raised = False  # for all the rows that are pending
        if self._files:
            self._pending = Pending(self._files.schema, self._files.row_dtype)
        _running.add(self)

    def _bind(self, schema: Schema) -> None:
        with self._lock:
            if self._files is None:
                self._files = ParquetFiles(schema, self._episodes, self._codecs, self._tensors)
                self._pending = Pending(schema, self._files.row_dtype)
            elif self._files.schema.leaves != schema.leaves:
                raise InputError("record: the recorder was made for other spaces, extras or fields")

    def add_transition(
        self,
        obs: Value,
        action: Value,
        reward: Numbers,
        next_obs: Value,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        extras: Mapping[str, Any] | None = None,
        stream: Hashable = None,
    ) -> None:
        """Record one step.

        Args:
            obs: The observation that the action was chosen on.
            action: The action that was taken.
            reward: The reward for the action.
            next_obs: The observation that followed. At an episode's end this is the final
                observation, not the first of the next episode.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether the episode was cut short, as by a time limit.
            extras: A value for each declared extra.
            stream: Any hashable key that names the agent or env, so that one recorder can keep the
                steps of several apart.

        Raises:
            InputError: A value does not fit its field, or the recorder was made without spaces.
                Nothing was added.
            StorageError: A file could not be written. The recorder keeps the steps and tries again
                later, so do not add them again.
        """
        step = obs, action, reward, next_obs, terminated, truncated, extras
        self._append(self._schema.columns(step, -1), [(_OWN, stream_key(stream))])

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
        stream: Hashable = None,
        streams: Iterable[Hashable] | None = None,
    ) -> None:
        """Record several steps, in order. Each array has one entry for each step.

        Args:
            obs: The observations that the actions were chosen on.
            action: The actions.
            reward: The rewards.
            next_obs: The observations that followed.
            terminated: Whether each step reached a terminal state.
            truncated: Whether each step cut its episode short.
            extras: The values of the declared extras.
            stream: Any hashable key that names the agent or env that all the rows come from.
            streams: One such key for each row, instead of `stream`.

        Raises:
            InputError: A value does not fit its field, or the recorder was made without spaces.
                Nothing was added.
            StorageError: A file could not be written. The recorder keeps the steps and tries again
                later, so do not add them again.
        """
        step = obs, action, reward, next_obs, terminated, truncated, extras
        rows = count_rows(reward, "reward")
        keys = [(_OWN, key) for key in stream_keys(stream, streams, rows)]
        self._append(self._schema.columns(step, rows), keys)

    def add_episode(self, episode: Episode) -> None:
        """Record an episode, or a chunk of one. Successive chunks join up.

        Args:
            episode: The episode, in list form or NumPy form.

        Raises:
            InputError: A value does not fit its field, or the recorder was made without spaces.
                Nothing was added.
            StorageError: A file could not be written. The recorder keeps the steps and tries again
                later, so do not add them again.
        """
        if step := episode_step(episode, self._schema):
            columns, stream = self._schema.columns(step, len(episode)), (None, episode.id)
            assert self._pending
            if self._pending.open.get(stream, (0, -1))[1] != episode.start:
                self._cut([stream])
            self._append(columns, [stream], episode.start)

    def end_episode(self, stream: Hashable = None) -> None:
        """End an unfinished episode. Call this when you reset an env by hand.

        Args:
            stream: The key of the stream to end. By default all streams are ended.
        """
        if stream is None:
            self._cut_all(_OWN)
        else:
            self._cut([(_OWN, stream_key(stream))])

    def flush(self) -> None:
        """Write the waiting rows to a file now.

        With `episodes=True`, unfinished episodes keep waiting.

        Raises:
            StorageError: A file could not be written. The recorder keeps its rows for the next try.
        """
        self._write(everything=True)

    def stop(self) -> None:
        """Write all remaining rows, and accept no more. Calling it again does no harm.

        Raises:
            StorageError: A file could not be written. The recorder keeps its rows, so you can call
                `stop` again.
        """
        with self._lock:
            self._stopped = True
            if self._pending:
                self._pending.due[0] = -1
                self._pending.drain()
                self._pending.open.clear()
            self.flush()

    def close(self) -> None:
        """Write all remaining rows, and accept no more. This is another name for `stop`."""
        self.stop()

    @property
    def _schema(self) -> StepSchema:
        if self._files is None or not isinstance(self._files.schema, StepSchema):
            raise InputError("to add to a Recorder directly, create it with the two spaces")
        return self._files.schema

    def _check(self) -> None:
        if self._stopped:
            raise ClosedError("this recorder has been stopped")

    def _append(self, columns: Columns, streams: Sequence[Stream], start: int = 0) -> None:
        with self._lock:
            self._accepting().append(columns, streams, start)
            self._write(everything=False)

    def _accepting(self) -> Pending:
        self._check()
        assert self._pending
        _stop_all_at_exit_of(os.getpid())
        self._failure_raised = False
        return self._pending

    def _cut(self, streams: Sequence[Stream]) -> None:
        with self._lock:
            if self._pending:
                self._pending.drain()
                for stream in streams:
                    self._pending.open.pop(stream, None)

    def _cut_all(self, owner: object) -> None:
        with self._lock:
            if self._pending:
                self._pending.drain()
                self._cut([stream for stream in self._pending.open if stream[0] == owner])

    def _write(self, everything: bool, most_bytes: int = _MOST_PENDING_BYTES) -> None:
        with self._lock:
            if not (pending := self._pending):
                return
            try:
                pending.drain()
                while self._write_one(pending, everything, most_bytes):
                    pass
            finally:
                self._set_due(pending)

    def _write_one(self, pending: Pending, everything: bool, most_bytes: int) -> bool:
        rows = pending.rows
        ready = pending.closed_episodes if self._episodes else len(rows)
        full = ready >= (self._limit or ready + 1) or pending.nbytes >= most_bytes
        if not everything and not (ready and full):
            return False
        first = slice(min(len(rows), self._limit or len(rows)))
        chosen = pending.first_closed(self._limit) if self._episodes else first
        if not self._files or not len(rows := rows[chosen]):
            return False
        # A file that is written again after an interruption replaces itself.
        name = f"{self._run}-{pending.files_written:08d}.parquet"
        self._failure_raised = True
        self._files.write(os.path.join(self.directory, name), rows, self._run)
        self._failure_raised = False
        pending.drop(chosen)
        return True

    def _set_due(self, pending: Pending) -> None:
        """Have writers drain their staged rows in the very add that completes a file."""
        room = 0 if self._failure_raised else _MOST_STAGED_BYTES
        if self._limit and not self._episodes:
            room = min(room, max(0, self._limit - len(pending.rows)) * pending.rows.itemsize)
        pending.due[:] = -1 if self._stopped else room, bool(self._limit and self._episodes)

    def _stop_unasked(self) -> None:
        """The last chance to write. A failure that the caller has seen is not shown again."""
        was_seen = self._failure_raised
        try:
            self.stop()
        except StorageError:
            if not was_seen:
                raise

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not _is_finalizing() and self._pending and self._pending.count:
            self._stop_unasked()

    def __getstate__(self) -> dict[str, Any]:
        settings = ("directory", "_episodes", "_limit", "_codecs", "_tensors", "_files")
        return {name: getattr(self, name) for name in settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if (files := state["_files"]) and not isinstance(files, ParquetFiles):  # from release 0.1
            schema = StepSchema(files.schema.description)
            self._files = ParquetFiles(schema, self._episodes, self._codecs, self._tensors)
        self._begin()

    def __repr__(self) -> str:
        pending = self._pending.count if self._pending else 0
        return f"<Recorder to {self.directory} pending={pending} stopped={self._stopped}>"


_running: weakref.WeakSet[Recorder] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    with contextlib.ExitStack() as stopping:
        for recorder in list(_running):
            stopping.callback(recorder._stop_unasked)


@functools.cache
def _stop_all_at_exit_of(pid: int) -> None:
    """Forked children of the multiprocessing libraries skip atexit, but run finalizers."""
    for library in ("multiprocessing", "multiprocess"):
        if util := sys.modules.get(f"{library}.util"):
            util.Finalize(None, _stop_all, exitpriority=0)


def _begin_all() -> None:
    for recorder in list(_running):
        recorder._begin()


system.on_fork(in_child=_begin_all)
