"""The writer for a vector env."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike, NDArray

from shmreplay import _core
from shmreplay._base.aliases import Numbers, Value
from shmreplay._base.convert import Ids, Leaf, count_rows
from shmreplay._replay import env_facts
from shmreplay._replay.finals import Finals
from shmreplay._replay.guess import Guess, warn_of_guess
from shmreplay._replay.schema import steps_in
from shmreplay._table.store import Store
from shmreplay._table.writing.base import BaseWriter
from shmreplay.errors import InputError


class _History:
    """What outlives a writer, which may leave off between an episode's end and its reset row."""

    def __init__(self, count: int) -> None:
        self.streams: Ids = np.full(count, _core.STREAM_START, np.int64)
        self.comparisons = 0, 0  # how often obs has, and has not, been the last next_obs
        self.frames = np.full((2, count), -1, np.int64)  # ale-py's two counts, in the last rows


class Histories(weakref.WeakKeyDictionary[Any, _History]):
    """A handle's, by vector env."""


class VectorWriter(BaseWriter):
    """Adds a vector env's steps, with a stream for each sub-environment.

    `ReplayBuffer.vector_writer` makes one, for one thread.
    """

    def __init__(
        self,
        store: Store,
        timeout: float | None,
        link: str,
        envs: Any,
        mode: Any,
        histories: Histories,
    ) -> None:
        self._schema = schema = steps_in(store)
        if not env_facts.is_vector(envs):
            raise InputError(f"envs: expected a Gymnasium VectorEnv, got {envs!r}; use writer()")
        schema.require_spaces_of(envs)
        certain = env_facts.parse_mode(mode) or env_facts.own_mode(envs)
        declared = certain or env_facts.metadata_mode(envs)
        self._mode = declared or AutoresetMode.NEXT_STEP
        self._guess = None if declared else Guess(schema)
        self._certain = certain is not None
        self._finals = Finals(schema, envs)
        self._count = int(envs.num_envs)
        self._all = np.arange(envs.num_envs, dtype=np.int64)
        self._partial = env_facts.rows_per_step(envs) < envs.num_envs
        self._ale, self._envpool = (
            env_facts.comes_from(envs, name) for name in ("ale_py", "envpool")
        )
        #: Whether the core alone can deal with a step whose infos hold no final observation.
        self._plain = not (
            self._guess or self._partial or self._ale or self._mode is AutoresetMode.SAME_STEP
        )
        self._history = history = _History(envs.num_envs)
        super().__init__(store, timeout, link)
        self._skips_resets = self._mode is AutoresetMode.NEXT_STEP
        with contextlib.suppress(TypeError):  # not every object can be a weak key
            self._history = history = histories.setdefault(envs, history)
        history.streams = np.minimum(history.streams, _core.STREAM_START)  # cuts open episodes
        self._use_streams(history.streams)
        self._flag_ended(self._all, _core.STREAM_SEVERED)
        self._matched, self._mismatched = history.comparisons

    def add_step(
        self,
        obs: Value,
        actions: Value,
        rewards: Numbers,
        next_obs: Value,
        terminated: ArrayLike,
        truncated: ArrayLike,
        infos: Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | None,
        *,
        extras: Mapping[str, Any] | None = None,
        priority: Numbers | None = None,
    ) -> Ids:
        """Add one step of each sub-environment. The last five positional arguments are as `step`
        gave them.

        Args:
            obs: The observations that the actions were chosen on.
            actions: What `envs.step` was given.
            rewards: The rewards.
            next_obs: The observations that it returned.
            terminated: The flags, unchanged.
            truncated: The flags, unchanged.
            infos: A dict or a list of dicts. After a reset in the same step, it has the final
                observations.
            extras: The values of the declared extras, with a leading axis.
            priority: With `alpha`: one for each row, or one for all. By default the largest so far.

        Returns:
            Each row's id, or -1 where it only reset.

        Raises:
            InputError: A value does not fit its field, or the step contradicts the autoreset mode.
                Nothing was added.
            WaitTimeoutError: The writer's `timeout` ran out. The error's `rows_done` says how far
                it got.
        """
        if self._plain and (self._certain or not infos or not env_facts.final_key(infos)):
            lanes, rows = self._all, self._count
            ids: Ids = self._add_rows(
                obs,
                actions,
                rewards,
                next_obs,
                terminated,
                truncated,
                extras,
                priority,
                rows,
                lanes,
            )
            return ids
        step = [obs, actions, rewards, next_obs, terminated, truncated, extras]
        return self._add_step(step, infos, priority)

    def _add_step(self, step: list[Any], infos: Any, priority: Any) -> Ids:
        self._check()
        schema, lanes = self._schema, self._lanes_in(infos)
        rows = len(lanes)
        ended = schema.leaves[schema.terminated].convert(step[4], rows)
        ended = ended | schema.leaves[schema.truncated].convert(step[5], rows)
        if self._envpool and (steps := _counts(infos, "elapsed_step")) is not None:
            resets = lanes[steps == 0]  # some arrive late
            self._streams[self._flag_ended(resets, _core.STREAM_DUE)] = _core.STREAM_RESETTING
        if not self._certain and ended.any():
            self._doubt_mode(step[3], infos, ended)
        if (frames := self._frames_in(infos)) is not None:
            ended &= ~self._games_going_on(frames, lanes)
        if self._mode is AutoresetMode.SAME_STEP:
            step[3] = self._finals.restore(step[0], step[3], infos, ended)
        if self._guess and not self._guess.settled and self._hooks:
            priority = None if priority is None else self._hooks.priorities(priority, rows)
            ids = self._guess.add(self._add_columns, schema.columns(step, rows), priority, lanes)
        else:
            ids = self._add_rows(*step, priority, rows, lanes)
        if frames is not None:
            self._history.frames[:, lanes] = frames
        return ids

    def _doubt_mode(self, next_obs: Any, infos: Any, ended: NDArray[np.bool_]) -> None:
        """At an episode's end, a final observation in the infos shows a reset in the same step."""
        reported = env_facts.final_key(infos) is not None
        if self._guess and reported:
            self._mode, self._guess = AutoresetMode.SAME_STEP, None
            self._skips_resets = False
        elif self._guess and self._partial:  # the rows that would check it may not come next
            self._guess = None
            warn_of_guess()
        elif (
            reported
            and self._mode is not AutoresetMode.SAME_STEP
            and self._finals.contradicts(next_obs, infos, ended)
        ):
            raise InputError(
                f"the env's metadata says {self._mode.value}, but its infos show that it has "
                f"reset in the same step. {env_facts.STATE_THE_MODE}"
            )

    def _frames_in(self, infos: Any) -> Ids | None:
        """ale-py's counts of frames: overall, and in the current game."""
        if not self._ale or (overall := _counts(infos, "frame_number")) is None:
            return None
        return np.array([overall, _counts(infos, "episode_frame_number")], np.int64)

    def _games_going_on(self, frames: Ids, lanes: Ids) -> NDArray[np.bool_]:
        """With `life_loss_info`, ale-py reports an end and does not reset. Expect none there."""
        before = self._history.frames[:, lanes]
        overall, in_game = frames - before
        going_on: NDArray[np.bool_] = (overall == in_game) & (overall > 0) & (before[0] >= 0)
        self._flag_ended(lanes[going_on], _core.STREAM_RESET)
        return going_on

    def _lanes_in(self, infos: Any) -> Ids:
        """The sub-environment of each row."""
        if not self._partial:
            return self._all
        if (lanes := _counts(infos, "env_id")) is None:
            raise InputError("infos: this env steps some sub-environments at a time; need 'env_id'")
        if len(np.intersect1d(lanes, self._all)) != len(lanes):
            raise InputError(
                f"infos.env_id: expected distinct ids below {len(self._all)}, got {lanes}"
            )
        return lanes

    if not TYPE_CHECKING:  # a checker reports the call instead

        def add_transition(self, *step: object, **options: object) -> NoReturn:
            """Refuse a single step.

            Args:
                *step: Not used.
                **options: Not used.

            Raises:
                InputError: Always. A vector writer takes `add_step`.
            """
            raise InputError("a vector writer takes add_step; use buffer.writer() for single steps")

    def end_episode(self, mask: ArrayLike | None = None) -> None:
        """Cut the open episodes, after `envs.reset()` by hand.

        Args:
            mask: True for the sub-environments that were reset; by default all.

        Raises:
            InputError: The mask has the wrong length.
        """
        lanes = self._chosen(mask)
        self._settle_guess()
        # Where an episode has just ended, the env's own reset row may or may not still come.
        last = _core.STREAM_OVER - self._streams[lanes]
        due = (last >= 0) & (last & _core.STREAM_RESET == 0)
        self._cut(lanes)
        self._streams[lanes[due]] = _core.STREAM_OVER - (last[due] | _core.STREAM_DOUBT)

    def _after_reset(self, mask: Any, infos: Any) -> None:
        """For a caller that has just reset the env. Some first observations may come later."""
        lanes = self._chosen(mask)
        self._settle_guess()
        self._cut(self._flag_ended(lanes, _core.STREAM_RESET))
        self._history.frames[:, lanes] = -1
        if self._partial:
            self._streams[np.setdiff1d(lanes, self._lanes_in(infos))] = _core.STREAM_RESETTING

    def _flag_ended(self, lanes: Ids, flag: int) -> Ids:
        """Add a flag of csrc/replay/steps.h where an episode has ended. Returns the other lanes."""
        last = _core.STREAM_OVER - self._streams[lanes]
        self._streams[lanes[last >= 0]] = _core.STREAM_OVER - (last[last >= 0] | flag)
        return lanes[last < 0]

    def _only_reset(self, lanes: Ids) -> NDArray[np.bool_]:
        """Whether the row that each has just been given was left out as a reset."""
        words = self._streams[lanes]
        passed = (words <= _core.STREAM_OVER) & (
            _core.STREAM_OVER - words & _core.STREAM_RESET != 0
        )
        left_out: NDArray[np.bool_] = passed | (words == _core.STREAM_START)
        return left_out

    def _may_only_reset(self, lanes: Ids) -> NDArray[np.bool_]:
        """Whether the row that each is given next may be left out as a reset."""
        words = self._streams[lanes]
        due: NDArray[np.bool_] = (words <= _core.STREAM_RESETTING) & ~self._only_reset(lanes)
        return due & bool(self._skips_resets)

    def _chosen(self, mask: Any) -> Ids:
        self._check()
        if mask is None:
            return self._all
        return np.flatnonzero(Leaf(("mask",), np.dtype(bool)).convert(mask, len(self._all)))

    def _settle_guess(self) -> None:
        if self._guess:
            self._guess.settle(self._add_columns)

    def _leave_off(self) -> None:
        self._settle_guess()
        self._history.comparisons = self._matched, self._mismatched


def _counts(infos: Any, key: str) -> Ids | None:
    if (column := env_facts.info_column(infos, key)) is None:
        return None
    return Leaf(("infos", key), np.dtype(np.int64)).convert(column, count_rows(column, key)).copy()
