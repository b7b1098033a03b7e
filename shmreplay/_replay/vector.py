"""The writer for a vector env."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike, NDArray

from shmreplay import _core
from shmreplay._base.aliases import Numbers, Value
from shmreplay._base.convert import Ids, Leaf
from shmreplay._envs.families import family_of
from shmreplay._envs.modes import STATE_THE_MODE, has_ended, parse_mode
from shmreplay._envs.vector import VectorAdapter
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
        self.adapter_memory: dict[str, Any] = {}


class Histories(weakref.WeakKeyDictionary[Any, _History]):
    """A handle's, by vector env."""


class VectorWriter(BaseWriter):
    """Adds the steps of a vector env. You get one from `buffer.vector_writer(envs)`.

    A vector env resets its sub-environments by itself, so some of its results are not real steps.
    The writer leaves those out, finds each episode's final observation, and keeps a stream for each
    sub-environment. A writer belongs to one thread.

    Examples:
        >>> import gymnasium as gym
        >>> import shmreplay as sr
        >>> envs = gym.make_vec("CartPole-v1", 4)
        >>> obs, infos = envs.reset(seed=0)
        >>> with sr.ReplayBuffer.from_env(envs, 1000) as buffer:
        ...     with buffer.vector_writer(envs) as writer:
        ...         for _ in range(3):
        ...             actions = envs.action_space.sample()
        ...             next_obs, rewards, terminated, truncated, infos = envs.step(actions)
        ...             ids = writer.add_step(
        ...                 obs, actions, rewards, next_obs, terminated, truncated, infos
        ...             )
        ...             obs = next_obs
        ...     print(len(buffer))
        12
        >>> envs.close()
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
        family = family_of(envs)
        if not issubclass(family, VectorAdapter):
            raise InputError(f"envs: expected a Gymnasium VectorEnv, got {envs!r}; use writer()")
        schema.require_spaces_of(envs)
        self._adapter = adapter = family(envs)
        certain = parse_mode(mode) or adapter.certain_mode()
        declared = certain or adapter.declared_mode()
        adapter.mode = declared or AutoresetMode.NEXT_STEP
        self._guess = None if declared else Guess(schema, adapter.num_envs)
        self._certain = certain is not None
        self._finals = Finals(schema, adapter)
        self._count = adapter.num_envs
        self._all = adapter.all_lanes
        #: Whether the core alone can deal with a step whose infos hold no final observation.
        self._plain = not (
            self._guess
            or adapter.partial
            or adapter.infos_show_resets
            or adapter.mode is AutoresetMode.SAME_STEP
        )
        self._history = history = _History(adapter.num_envs)
        super().__init__(store, timeout, link)
        self._skips_resets = adapter.mode is AutoresetMode.NEXT_STEP
        with contextlib.suppress(TypeError):  # not every object can be a weak key
            self._history = history = histories.setdefault(envs, history)
        adapter.memory = history.adapter_memory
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
        """Add one step of each sub-environment. Pass the results of `envs.step` on unchanged.

        Args:
            obs: The observations that the actions were chosen on.
            actions: The actions that `envs.step` was given.
            rewards: The rewards that `envs.step` returned.
            next_obs: The observations that `envs.step` returned.
            terminated: The termination flags that `envs.step` returned.
            truncated: The truncation flags that `envs.step` returned.
            infos: The infos that `envs.step` returned, as a dict or a list of dicts. In "SameStep"
                mode, the writer takes the final observations from them.
            extras: The values of the declared extras, with one entry for each sub-environment.
            priority: One priority for each row, or one for all. This needs `alpha`. By default each
                row gets the largest priority so far.

        Returns:
            An id for each sub-environment. It is -1 where no row was stored, as when the
            sub-environment only reset.

        Raises:
            InputError: A value does not fit its field, or the step contradicts the autoreset mode.
                Nothing was added.
            WaitTimeoutError: The writer's `timeout` ran out. The error's `rows_done` says how many
                rows were dealt with before that.
        """
        skips_infos = self._certain or (type(infos) is dict and not infos)
        if self._plain and (skips_infos or not self._adapter.final_key(infos)):
            ids: Ids = self._add_rows(
                obs,
                actions,
                rewards,
                next_obs,
                terminated,
                truncated,
                extras,
                priority,
                self._count,
                self._all,
            )
            return ids

        self._check()
        adapter = self._adapter
        lanes = adapter.lanes_in(infos)
        rows = len(lanes)
        ended = has_ended(terminated, truncated, rows)
        if not self._certain and ended.any():
            self._doubt_mode(next_obs, infos, ended)
        if adapter.infos_show_resets:
            ended = self._follow_infos(infos, lanes, ended)
        if adapter.mode is AutoresetMode.SAME_STEP:
            next_obs = self._finals.restore(obs, next_obs, infos, ended)
        step = obs, actions, rewards, next_obs, terminated, truncated, extras
        if self._guess and not self._guess.settled and self._hooks:
            priority = None if priority is None else self._hooks.priorities(priority, rows)
            columns = self._schema.columns(step, rows)
            ids = self._guess.add(self._add_columns, columns, priority, lanes)
        else:
            ids = self._add_rows(*step, priority, rows, lanes)
        if adapter.infos_show_resets:
            adapter.note_stored(lanes)
        return ids

    def _doubt_mode(self, next_obs: Any, infos: Any, ended: NDArray[np.bool_]) -> None:
        """At an episode's end, a final observation in the infos shows a reset in the same step."""
        adapter = self._adapter
        reported = adapter.final_key(infos) is not None
        if self._guess and reported:
            adapter.mode = AutoresetMode.SAME_STEP
            self._guess = None
            self._skips_resets = False
        elif self._guess and adapter.partial:  # the rows that would check it may not come next
            self._guess = None
            warn_of_guess()
        elif (
            reported
            and adapter.mode is not AutoresetMode.SAME_STEP
            and self._finals.contradicts(next_obs, infos, ended)
        ):
            raise InputError(
                f"the env's metadata says {adapter.mode.value}, but its infos show that it has "
                f"reset in the same step. {STATE_THE_MODE}"
            )

    def _follow_infos(self, infos: Any, lanes: Ids, ended: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Tell the core which rows are known to be resets, and which are known to be none.

        Returns the rows that have ended, without those where the env has not reset.
        """
        just_reset = self._adapter.lanes_just_reset(infos, lanes)
        if just_reset is not None:
            in_mid_episode = self._flag_ended(just_reset, _core.STREAM_DUE)
            self._streams[in_mid_episode] = _core.STREAM_RESETTING
        not_reset = self._adapter.rows_not_reset(infos, lanes)
        if not_reset is None:
            return ended
        self._flag_ended(lanes[not_reset], _core.STREAM_RESET)
        return ended & ~not_reset

    if not TYPE_CHECKING:  # a checker reports the call instead

        def add_transition(self, *step: object, **options: object) -> NoReturn:
            """Not supported. Use `add_step`, which takes a step of every sub-environment.

            Args:
                *step: Not used.
                **options: Not used.

            Raises:
                InputError: Always. A vector writer takes `add_step`.
            """
            raise InputError("a vector writer takes add_step; use buffer.writer() for single steps")

    def end_episode(self, mask: ArrayLike | None = None) -> None:
        """End the unfinished episodes. Call this after you call `envs.reset()` by hand.

        Args:
            mask: True for each sub-environment that was reset. By default all were.

        Raises:
            InputError: The mask has the wrong length.
        """
        lanes = self._chosen(mask)
        self._flush()
        # Where an episode has just ended, the env's own reset row may or may not still come.
        last = _core.STREAM_OVER - self._streams[lanes]
        due = (last >= 0) & (last & _core.STREAM_RESET == 0)
        self._cut(lanes)
        self._streams[lanes[due]] = _core.STREAM_OVER - (last[due] | _core.STREAM_DOUBT)

    # The pool and the wrapper use `_adapter`, the next five methods, and no other private name.

    def _after_reset(self, mask: Any) -> None:
        """For a caller that has just reset the env through the adapter."""
        lanes = self._chosen(mask)
        self._flush()
        self._cut(self._flag_ended(lanes, _core.STREAM_RESET))
        self._adapter.note_reset(lanes)
        if self._adapter.partial:  # the other lanes' first observations come later
            self._streams[np.setdiff1d(lanes, self._adapter.lanes)] = _core.STREAM_RESETTING

    def _was_reset(self, lanes: Ids) -> NDArray[np.bool_]:
        """Whether the row that each lane has just been given was left out as a reset."""
        words = self._streams[lanes]
        ended = words <= _core.STREAM_OVER
        reset_is_over = ((_core.STREAM_OVER - words) & _core.STREAM_RESET) != 0
        left_out: NDArray[np.bool_] = (ended & reset_is_over) | (words == _core.STREAM_START)
        return left_out

    def _may_be_reset(self, lanes: Ids) -> NDArray[np.bool_]:
        """Whether the row that each lane is given next may be left out as a reset."""
        if not self._skips_resets:
            return np.zeros(len(lanes), bool)
        ended = self._streams[lanes] <= _core.STREAM_RESETTING
        due: NDArray[np.bool_] = ended & ~self._was_reset(lanes)
        return due

    def _on_late_ids(self, callback: Callable[[Ids, Ids], None]) -> None:
        """Rows may be stored during the next call. `callback` then gets their lanes and ids."""
        if self._guess:
            self._guess.on_late_ids = callback

    def _keeps_rows_back(self) -> bool:
        """Whether the rows that have just ended an episode wait for the next call."""
        return self._guess is not None and self._guess.keeps_rows_back

    def _flush(self) -> None:
        """Store any rows that wait for the next call."""
        if self._guess:
            self._guess.settle(self._add_columns)

    def _flag_ended(self, lanes: Ids, flag: int) -> Ids:
        """Add a flag of csrc/replay/steps.h where an episode has ended. Returns the other lanes."""
        last = _core.STREAM_OVER - self._streams[lanes]
        ended = last >= 0
        self._streams[lanes[ended]] = _core.STREAM_OVER - (last[ended] | flag)
        return lanes[~ended]

    def _chosen(self, mask: Any) -> Ids:
        self._check()
        if mask is None:
            return self._all
        return np.flatnonzero(Leaf(("mask",), np.dtype(bool)).convert(mask, len(self._all)))

    def _cut(self, lanes: Ids) -> None:
        super()._cut(lanes)
        if self._guess:
            self._guess.forget_starts(lanes)

    def _leave_off(self) -> None:
        self._flush()
        self._history.comparisons = self._matched, self._mismatched
