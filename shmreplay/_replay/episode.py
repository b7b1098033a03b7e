"""An episode, or a chunk of one, as lists or as arrays."""

from __future__ import annotations

import functools
import operator
import reprlib
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

import numpy as np

from shmreplay._base import checks, ragged
from shmreplay._base.aliases import Numbers, Value
from shmreplay._base.convert import as_array, as_index, count_rows
from shmreplay._base.tree import Batch, branches, tree_leaves, tree_map, tree_take
from shmreplay._replay.arrays import Text, Total, as_text
from shmreplay._table.schema import Schema
from shmreplay._table.writing.streams import stream_key
from shmreplay.errors import InputError


class Episode:
    """One episode, or a chunk of one, held in ordinary memory.

    An episode of T steps has T+1 observations, and T actions, rewards and extras. It starts in list
    form, which grows with `add_step`. `to_numpy` turns it into NumPy form, where each series is an
    array with time as its first axis, nested the way its space is.

    `len(episode)` counts the steps, and `episode[t]` is one step as a dict. `episode[a:b]` is a
    chunk, and `+` joins two chunks that follow each other.

    Args:
        first_obs: The observation that the env's `reset` returned.
        id: Identifies the episode, and is shared by all of its chunks. By default a random one.

    Attributes:
        observations: The observations, one more than there are steps.
        actions: The action of each step.
        rewards: The reward of each step.
        extras: A dict with a series of values for each extra.
        terminated: Whether the episode reached a terminal state.
        truncated: Whether the episode was cut short, as by a time limit.
        start: How many steps of the episode came before this chunk.
        lookback: The last few steps before this chunk, if `cut` was asked to keep them.

    Examples:
        >>> import shmreplay as sr
        >>> episode = sr.Episode([0.0])
        >>> episode.add_step(action=1, reward=0.5, next_obs=[1.0])
        >>> episode.add_step(action=0, reward=2.0, next_obs=[2.0], terminated=True)
        >>> len(episode), episode.total_reward, episode.done
        (2, 2.5, True)
        >>> episode.to_numpy().observations.shape
        (3, 1)
    """

    _square = False  # from_arrays got a tuple that could be a series as well as a Tuple's parts

    def __init__(self, first_obs: Value, *, id: int | str | None = None) -> None:
        self.id: Any = uuid.uuid4().hex if id is None else stream_key(id, "id")
        self.observations: Any = [owned(first_obs)]
        self.actions: Any = []
        self.rewards: Any = []
        self.extras: dict[str, Any] = {}
        self.terminated = self.truncated = False
        self.start = 0
        self.lookback: Episode | None = None

    @classmethod
    def from_arrays(
        cls,
        observations: Value,
        actions: Value,
        rewards: Numbers,
        *,
        extras: Mapping[str, Any] | None = None,
        terminated: Numbers = False,
        truncated: Numbers = False,
        id: int | str | None = None,
        start: int = 0,
    ) -> Episode:
        """Make an episode in NumPy form from arrays that you have. The arrays are not copied.

        Args:
            observations: The T+1 observations, with time as the first axis. For a `Tuple` space,
                pass a tuple of such arrays.
            actions: The T actions.
            rewards: The T rewards.
            extras: A dict with T values for each extra.
            terminated: Whether the episode reached a terminal state. A flag for each step works
                too.
            truncated: Whether the episode was cut short. A flag for each step works too.
            id: Identifies the episode, and is shared by all of its chunks. By default a random one.
            start: How many steps of the episode came before this chunk.

        Returns:
            The episode.

        Raises:
            InputError: The lengths disagree, or a flag is set before the last step.
        """
        self = cls((), id=id)
        steps = count_rows(rewards, "rewards")
        self.observations = _timed(observations, steps + 1, "observations")
        self.actions = _timed(actions, steps, "actions")
        self.rewards = as_array(rewards, "rewards")
        self.extras = _timed(dict(extras or {}), steps, "extras")
        self.terminated, self.truncated = _ends(terminated, truncated, steps)
        self.start = checks.integer("start", start, 0)
        self._square = _has_tuple_of(steps + 1, self.observations) or _has_tuple_of(
            steps, {"actions": self.actions, "extras": self.extras}
        )
        return self

    @property
    def is_numpy(self) -> bool:
        """Whether the episode is in NumPy form, rather than list form."""
        return not isinstance(self.rewards, list)

    @property
    def done(self) -> bool:
        """Whether the episode has terminated or been truncated."""
        return self.terminated or self.truncated

    @property
    def total_reward(self) -> Any:
        """The undiscounted sum of the rewards, without those of the `lookback`.

        It is a float, or an array if rewards are vectors. Where Python needs one number, for
        example in `float(...)` or a condition, that array stands for its sum.
        """
        total = np.sum(self.rewards, axis=0, dtype=np.float64)
        return total.item() if total.size == 1 else total.view(Total)

    def add_step(
        self,
        action: Value,
        reward: Numbers,
        next_obs: Value,
        terminated: Numbers = False,
        truncated: Numbers = False,
        *,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Append a step. Arrays are copied, since many envs reuse theirs.

        Args:
            action: The action that was chosen on the last observation.
            reward: The reward for the action.
            next_obs: The observation that followed.
            terminated: Whether `next_obs` is a terminal state.
            truncated: Whether the episode is cut short here.
            extras: A dict of further values, with the same names at every step.

        Raises:
            InputError: The episode has ended or is in NumPy form, a flag is not true or false, or
                the extras have other names than before. Nothing was appended.
        """
        if self.is_numpy or self.done:
            raise InputError(
                "this episode has ended" if self.done else "a NumPy episode cannot grow; cut() it"
            )
        if extras is None:
            extras = {}
        elif not isinstance(extras, (dict, Mapping)):
            raise InputError(f"extras: expected a dict from names to values, got {extras!r}")
        if self.rewards and extras.keys() != self.extras.keys():
            raise InputError(f"extras: expected {list(self.extras)}, got {list(extras)}")
        next_obs, action, reward = owned(next_obs), owned(action), owned(reward)
        extras = extras and {name: owned(value) for name, value in extras.items()}
        if terminated is not False or truncated is not False:
            self.terminated, self.truncated = _ends(terminated, truncated, 1)
        self.observations.append(next_obs)
        self.actions.append(action)
        self.rewards.append(reward)
        for name, value in extras.items():
            self.extras.setdefault(name, []).append(value)

    def to_numpy(self) -> Episode:
        """Convert the episode to NumPy form, in place.

        Returns:
            This episode.

        Raises:
            InputError: The values of one series differ in shape, other than in their first axis.
        """
        if not self.is_numpy:
            vars(self).update(vars(self._stacked()))
        if self.lookback is not None:
            self.lookback.to_numpy()
        return self

    def __len__(self) -> int:
        return len(self.rewards)

    def __iter__(self) -> Iterator[Batch]:
        return (self[t] for t in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Batch: ...
    @overload
    def __getitem__(self, index: slice) -> Episode: ...
    def __getitem__(self, index: int | slice) -> Batch | Episode:
        """A step as a dict, or a slice as a chunk, with the end flags only if it has the end."""
        take = tree_take if self.is_numpy else operator.getitem
        if not isinstance(index, slice):
            if type(index) is not int:
                index = self._step_number(index)
            if not -len(self) <= index < len(self):
                raise IndexError(f"no step {index} in an episode of {len(self)}")
            t = index % len(self)
            last = t == len(self) - 1
            step = {
                "obs": take(self.observations, t),
                "action": take(self.actions, t),
                "reward": self.rewards[t],
                "next_obs": take(self.observations, t + 1),
                "terminated": last and self.terminated,
                "truncated": last and self.truncated,
            }
            if self.extras:
                step["extras"] = {name: take(values, t) for name, values in self.extras.items()}
            return step
        start, stop, stride = index.indices(len(self))
        if stride != 1:
            raise InputError(f"a slice of an episode cannot skip steps; got a stride of {stride}")
        stop = max(start, stop)
        chunk = self._with(lambda values: take(values, slice(start, stop)))
        chunk.observations = take(self.observations, slice(start, stop + 1))
        chunk.start += start
        if start:
            chunk.lookback = None
        if stop < len(self):
            chunk.terminated = chunk.truncated = False
        return chunk

    def _step_number(self, index: Any) -> Any:
        """An array with one number keeps its axes in NumPy form, where the series have them too."""
        index = as_index(index)
        if not isinstance(index, np.ndarray):
            return index
        if index.size != 1 or (index.ndim and index.dtype == bool):
            raise InputError(
                f"an episode takes one step's number or a slice, got {reprlib.repr(index)}. For "
                "several steps, index the arrays of transitions()"
            )
        return index if index.ndim and self.is_numpy else index.item()

    def cut(self, lookback: int = 0) -> Episode:
        """Begin the next chunk, so that you can hand this one on while the episode continues.

        Args:
            lookback: How many of the latest steps the new chunk keeps as its `lookback`.

        Returns:
            An empty episode in list form, with the same id.

        Raises:
            InputError: The episode has ended.
        """
        if self.done:
            raise InputError("this episode has ended, so it has no successor")
        successor = self[len(self) :]._as_lists()
        successor.lookback = None
        if checks.integer("lookback", lookback, 0):
            short = self.lookback is not None and lookback > len(self)
            history = self.lookback + self if self.lookback is not None and short else self
            successor.lookback = history[-lookback:]._as_lists()
            successor.lookback.lookback = None
        return successor

    def __add__(self, other: Episode) -> Episode:
        """Join a chunk to the one that follows it. The result has the form of the first."""
        if not isinstance(other, Episode):
            return NotImplemented
        if other.id != self.id:
            raise InputError(f"cannot join chunks of two episodes, {self.id} and {other.id}")
        if (self.done and len(other)) or other.start != self.start + len(self):
            raise InputError(f"cannot join {self!r} to {other!r}: they do not adjoin")
        joined, tail = self._as_lists(), other._as_lists()
        same = tree_map(_equal, joined.observations[-1], tail.observations[0])
        if not all(tree_leaves(same)):
            raise InputError("cannot join chunks whose last and first observations differ")
        if len(self) and len(other) and joined.extras.keys() != tail.extras.keys():
            raise InputError(f"extras: expected {list(self.extras)}, got {list(other.extras)}")
        joined.observations += tail.observations[1:]
        joined.actions += tail.actions
        joined.rewards += tail.rewards
        for name, values in tail.extras.items():
            joined.extras.setdefault(name, []).extend(values)
        joined.terminated |= other.terminated
        joined.truncated |= other.truncated
        return joined._stacked() if self.is_numpy else joined

    def transitions(self) -> Batch:
        """Return the steps as one batch of transitions.

        Returns:
            A dict that you can pass to `writer.add_transitions(**batch)`.
        """
        arrays = self if self.is_numpy else self._stacked()
        last = np.arange(len(self)) == len(self) - 1
        batch = {
            "obs": tree_take(arrays.observations, slice(-1)),
            "action": arrays.actions,
            "reward": arrays.rewards,
            "next_obs": tree_take(arrays.observations, slice(1, None)),
            "terminated": last & self.terminated,
            "truncated": last & self.truncated,
        }
        return batch | ({"extras": arrays.extras} if arrays.extras else {})

    @staticmethod
    def pad(episodes: Iterable[Episode]) -> Batch:
        """Stack episodes of different lengths into one padded batch.

        Args:
            episodes: The episodes, in list form or NumPy form.

        Returns:
            A batch of arrays shaped `(episodes, longest, ...)`, padded with zeros at the end. Its
            `mask` is false in the padding. A series whose values differ in length from step to step
            becomes a `RaggedArray`.

        Raises:
            InputError: None of the episodes has a step.
        """
        episodes = list(episodes) if isinstance(episodes, Iterable) else [episodes]
        if not all(isinstance(episode, Episode) for episode in episodes):
            raise InputError("episodes: expected a list of Episodes")
        filled = [index for index, episode in enumerate(episodes) if len(episode)]
        if not filled:
            raise InputError("episodes: expected at least one with a step in it")
        lengths = np.array([len(episode) for episode in episodes])
        mask = np.arange(lengths.max()) < lengths[:, None]

        def padded(*parts: Any) -> Any:
            arrays = [part for part in parts if isinstance(part, np.ndarray)]
            if len(arrays) < len(parts) or len({part.shape[1:] for part in parts}) > 1:
                steps = _stack([step for part in parts for step in part], "episodes")
                counts = np.zeros(mask.shape, np.int64)
                counts[mask] = [len(step) for part in parts for step in part]
                values = ragged.from_rows(list(steps)).values
                return ragged.RaggedArray._of(values, ragged.offsets_of(counts.ravel()), mask.shape)
            steps = np.concatenate(parts)
            array = np.zeros(mask.shape + steps.shape[1:], steps.dtype)
            if steps.dtype.hasobject:
                array[...] = type(steps.flat[0])()  # empty text or bytes
            array[mask] = steps
            return array.view(Text) if array.dtype.kind in "SU" else array

        return {**tree_map(padded, *(episodes[i].transitions() for i in filled)), "mask": mask}

    def __repr__(self) -> str:
        total = " ".join(f"{part:g}" for part in np.ravel(self.total_reward))
        end = "terminated" if self.terminated else "truncated" if self.truncated else "open"
        return (
            f"<Episode {self.id} steps {self.start}:{self.start + len(self)} "
            f"return={total} {end} {'numpy' if self.is_numpy else 'list'}>"
        )

    def _with(self, change: Any) -> Episode:
        """A copy in which each series has been through `change`."""
        copy = object.__new__(Episode)
        vars(copy).update(vars(self))
        copy.observations, copy.actions = change(self.observations), change(self.actions)
        copy.rewards = change(self.rewards)
        copy.extras = {name: change(values) for name, values in self.extras.items()}
        return copy

    def _stacked(self) -> Episode:
        """A copy in NumPy form, of one in list form."""
        copy = self._with(list)
        for name in ("observations", "actions", "rewards"):
            setattr(copy, name, _stack(getattr(self, name), name))
        copy.extras = {name: _stack(steps, f"extras.{name}") for name, steps in self.extras.items()}
        return copy

    def _as_lists(self) -> Episode:
        if not self.is_numpy:
            return self._with(list)
        copy = self._with(lambda series: [tree_take(series, t) for t in range(len(self))])
        copy.observations.append(tree_take(self.observations, -1))
        return copy


def episode_step(episode: Any, schema: Schema) -> tuple[Any, ...]:
    """An episode as the seven arguments of an add, or nothing if it has no steps."""
    if not isinstance(episode, Episode):
        raise InputError(f"episode: expected an Episode, got {type(episode).__name__}")
    if not episode:
        return ()
    batch = _with_whole_leaves(schema.template, episode.transitions(), episode._square)
    return schema.values_of(batch)


def _has_tuple_of(length: int, series: Any) -> bool:
    return (isinstance(series, tuple) and len(series) == length) or any(
        _has_tuple_of(length, part) for _, part in branches(series)
    )


def _with_whole_leaves(template: Any, series: Any, square: bool) -> Any:
    """An episode does not know its spaces, so it splits an array given as a tuple into parts."""
    whole = functools.partial(_with_whole_leaves, square=square)
    if isinstance(template, int):
        if not isinstance(series, tuple):
            return series
        if square:
            raise InputError(
                "episode: from_arrays got a tuple for a field that is no Tuple, and its entries "
                "could be steps or columns. Give it one array, with time first"
            )
        return np.stack([whole(template, part) for part in series], axis=1)
    if isinstance(template, dict) and isinstance(series, dict):
        return {k: whole(template[k], v) if k in template else v for k, v in series.items()}
    if isinstance(template, tuple) and isinstance(series, tuple) and len(series) == len(template):
        return tuple(map(whole, template, series))
    return series


def owned(value: Any) -> Any:
    if type(value) is np.ndarray:
        return value.copy()
    if isinstance(value, (int, float, str, bytes, np.generic)) or value is None:
        return value
    if isinstance(value, (Mapping, tuple)):
        return tree_map(owned, value)
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    array = as_array(value, "step").copy()
    return as_text(array) if isinstance(value, list) else array


def _ends(terminated: Any, truncated: Any, steps: int) -> tuple[bool, bool]:
    return _last_flag(terminated, "terminated", steps), _last_flag(truncated, "truncated", steps)


def _last_flag(value: Any, name: str, steps: int) -> bool:
    """From one flag, or one for each step. Python would take any list or dict for True."""
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if value is None or (isinstance(value, dict) and not value):
        return False
    flags = as_array(value, name).reshape(-1)
    whole = flags.dtype.kind in "biu" or (flags.dtype.kind == "f" and np.isin(flags, (0, 1)).all())
    if not whole or len(flags) not in (1, steps):
        expected = f"a flag, or one for each of {steps:,} steps" if steps > 1 else "a flag"
        raise InputError(f"{name}: expected {expected}, got {reprlib.repr(value)}")
    if flags[:-1].any():
        raise InputError(f"{name}: it is set before the last step, so these are several episodes")
    return bool(flags.any())


def _stack(steps: list[Any], name: str) -> Any:
    if not steps:
        return np.zeros(0, np.float32)
    if not isinstance(steps[0], (Mapping, tuple)):
        return _series(steps, name)
    try:
        by_leaf = tree_map(lambda *leaves: list(leaves), *steps)
    except InputError as error:
        raise InputError(f"{name}: its entries are not nested like the first: {error}") from None
    return tree_map(lambda leaves: _stack(leaves, name), by_leaf)


def _series(steps: Any, name: str) -> Any:
    """An array with time first, which is ragged where the steps' lengths differ."""
    series = _array_of_steps(steps, name)
    return as_text(series) if isinstance(steps, list) else series


def _array_of_steps(steps: Any, name: str) -> Any:
    if isinstance(steps, ragged.RaggedArray):
        return steps
    of_objects = isinstance(steps, list) or getattr(steps, "dtype", None) == np.dtype(object)
    if not of_objects or not len(steps):
        return as_array(steps, name)
    if isinstance(steps[0], (str, bytes)):
        return ragged.objects(steps)
    if hasattr(steps[0], "__len__") and as_array(steps[0], name).ndim:
        rows = [as_array(step, name) for step in steps]
        shapes = {row.shape for row in rows}
        if len(shapes) > 1:
            later_axes = {shape[1:] if shape else None for shape in shapes - {(0,)}}
            if len(later_axes) > 1:
                raise InputError(f"{name}: the steps' shapes differ in more than the first axis")
            return ragged.from_rows(rows)
    return as_array(steps, name)


def _timed(series: Any, steps: int, name: str) -> Any:
    arrays = tree_map(lambda leaf: _series(leaf, name), series)
    for array in tree_leaves(arrays):
        shape = array.shape if isinstance(array, np.ndarray) else array.lengths.shape
        if shape[:1] != (steps,):
            raise InputError(f"{name}: expected {steps} entries, got shape {shape}")
    return arrays


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, (str, bytes)):
        return bool(one == other)
    may_hold_nan = all(np.asarray(side).dtype.kind in "fc" for side in (one, other))
    return np.array_equal(one, other, equal_nan=may_hold_nan)
