"""SharedReplayBuffer: SB3's buffer interface over a ReplayBuffer."""

from __future__ import annotations

import contextlib
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike, NDArray
from stable_baselines3.common import buffers, type_aliases
from stable_baselines3.common.vec_env import VecNormalize
from typing_extensions import Unpack

from shmreplay import ReplayBuffer, VectorWriter
from shmreplay._base import checks, limits
from shmreplay._base.convert import Leaf, as_array, as_index
from shmreplay._base.overridable import overridable
from shmreplay._base.tree import tree_leaves, tree_map, tree_take
from shmreplay._base.warning import warn
from shmreplay.errors import EmptyError, FormatError, InputError
from shmreplay.integrations.sb3 import _returns
from shmreplay.integrations.sb3._arrays import NOT_KEPT, UNUSED, Array, ArraysByKey, refuse_write
from shmreplay.integrations.sb3._pickling import Spool
from shmreplay.typing import Batch, Ids, SB3Options, Value

_FORMAT = 2  # of the pickle. Format 1 has no number, no ids, and its checkpoint as bytes.
_REFUSED = {
    "alpha": "SB3 applies no priorities. AsyncSAC, AsyncTD3 and AsyncDQN do",
    "extras": "SB3 has none to add",
    "reward_shape": "SB3's rewards are single numbers",
    "limiter": "SB3 adds and samples in one thread, which would wait for itself",
    "name": "SB3 builds a second buffer when it loads one; use `shared.name`",
    "keep": "SB3 builds a new buffer with each model; use save_replay_buffer",
} | dict.fromkeys(
    ("n_sampled_goal", "goal_selection_strategy", "copy_info_dict", "env"),
    "it is an option of HerReplayBuffer, and this buffer relabels nothing for SB3. Keep that "
    "class, or give a Hindsight to AsyncSAC, AsyncTD3 or AsyncDQN",
)
_DONE = Leaf(("done",), np.dtype(bool))
_LARGEST_SCALED = 1.001  # scaling may round past 1
_BY_POSITION = (
    "positions reach only the model's own newest steps, and count no draw. Override sample, and "
    "change what super().sample returns"
)
_GONE = "frames, the heap, other writers or the buffer's options have evicted rows ahead of `pos`"


class _ArrayProperty(overridable):
    """A subclass may take the name of one of SB3's arrays for an attribute of its own."""

    def __set__(self, buffer: SharedReplayBuffer, value: Any) -> None:
        if type(buffer) is SharedReplayBuffer:
            refuse_write()
        if _looks_like_steps(value, getattr(buffer, "n_envs", None)):
            warn(
                f"{self._name} is now an attribute of your subclass, and `sample` does not read "
                "it. To store steps use add; to change them, rewritable= and shared.update"
            )
        super().__set__(buffer, value)


def _looks_like_steps(value: Any, n_envs: int | None) -> bool:
    arrays = [leaf for leaf in tree_leaves(value) if isinstance(leaf, np.ndarray)]
    return any(a.shape[1:2] == (n_envs,) and a.dtype.kind in "biuf" and a.any() for a in arrays)


def _array(pick: Callable[[Any, Batch], Any], *paths: str) -> Any:
    """A property for one of SB3's arrays. `pick` makes its values from rows with those paths."""

    def view(self: SharedReplayBuffer) -> Array | ArraysByKey:
        def read(ids: Ids, key: str | None = None) -> Any:
            values = pick(self, self._rows_for_array(ids, paths))
            return values if key is None else values[key]

        if not isinstance(leaves := read(self._ids[:0]), dict):
            return Array(lambda: self._ids, read)
        return ArraysByKey({k: Array(lambda: self._ids, partial(read, key=k)) for k in leaves})

    return _ArrayProperty(view)


def _counter(name: str, convert: Callable[[Any], Any]) -> Any:
    """A property for `pos` or `full`. They place steps in the arrays, and decide nothing else."""

    def change(self: SharedReplayBuffer, value: Any) -> None:
        if (value := convert(value)) == getattr(self, f"_{name}"):
            return
        warn(
            f"setting {name} neither adds nor removes rows: `sample` and `size` still count all "
            "that `shared` holds. To empty it, use reset()"
        )
        setattr(self, f"_{name}", value)
        if name == "pos":
            self._distance = 0  # the next step does not follow the one before that position

    return property(operator.attrgetter(f"_{name}"), change)


class SharedReplayBuffer(buffers.ReplayBuffer):
    """A `replay_buffer_class` for SB3's DQN, SAC and TD3 that other processes can add steps to.

    SB3 passes the first six arguments itself. Give the others in the model's
    `replay_buffer_kwargs`. Pickling this object saves its rows, as `save_replay_buffer` expects. So
    hand other processes its `shared` attribute, not the object itself.

    Args:
        buffer_size: How many rows there is room for, from all envs and other writers together.
        observation_space: The observation space of a single env.
        action_space: The action space of a single env.
        device: The device for the sampled tensors.
        n_envs: How many envs the model steps, which is the number of rows in each `add`.
        optimize_memory_usage: Not supported. Pass `frame_stack=1`, which saves as much memory.
        handle_timeout_termination: Do not treat a time limit as a terminal state, so that the model
            bootstraps through it.
        n_steps: How many steps an n-step return covers. SB3 does not pass the model's `n_steps` to
            a custom buffer, so give it here.
        gamma: The model's discount factor, which `n_steps` above 1 needs.
        **options: The options of `ReplayBuffer` that SB3 can work with: `frame_stack`,
            `frame_axis`, `frame_leaves`, `max_writers`, `rewritable`, `max_times_sampled`,
            `heap_bytes`, `compress`, `eviction`, `rank`, `directory` and `seed`.

    Attributes:
        shared: The ordinary `ReplayBuffer` that holds the rows. Hand it to other processes.
        observations: The observations of the model's own steps, indexed by position and env like
            SB3's array, but read-only. Indexing copies only the rows that you ask for.
        next_observations: The next observations of the model's own steps, read-only.
        actions: The actions of the model's own steps, read-only.
        rewards: The rewards of the model's own steps, read-only.
        dones: Whether each of the model's own steps ended its episode, read-only.
        timeouts: Whether each of the model's own steps hit a time limit, read-only.

    Raises:
        InputError: A space or an option is refused.
    """

    observations = _array(lambda self, rows: _in_columns(rows["obs"], rows["ids"]), "obs")
    next_observations = _array(
        lambda self, rows: _in_columns(rows["next_obs"], rows["ids"]), "next_obs"
    )
    actions = _array(
        lambda self, rows: rows["action"].reshape(*rows["ids"].shape, self.action_dim), "action"
    )
    rewards = _array(lambda self, rows: rows["reward"], "reward")
    dones = _array(
        lambda self, rows: np.asarray(rows["terminated"] | rows["truncated"], "f4"),
        "terminated",
        "truncated",
    )
    timeouts = _array(
        lambda self, rows: np.asarray(rows["truncated"] & self.handle_timeout_termination, "f4"),
        "truncated",
    )

    pos, full = _counter("pos", int), _counter("full", bool)
    _pos, _full = 0, False
    _warned_of_scale = False

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float | None = None,
        **options: Unpack[SB3Options],
    ) -> None:
        if optimize_memory_usage:
            raise InputError("optimize_memory_usage: pass frame_stack=1, which also keeps timeouts")
        for option in options:
            if option in _REFUSED:
                raise InputError(f"{option} is refused here: {_REFUSED[option]}")
        checks.keywords(options, SB3Options)
        for space in (observation_space, action_space):
            parts = space.values() if isinstance(space, spaces.Dict) else [space]
            if any(part.shape is None for part in parts):
                raise InputError(f"{space} is refused here: SB3's samples are arrays of one shape")
        self.n_steps, self.gamma = n_steps, gamma
        self._options = options
        self._horizon()
        # The parent's own constructor would allocate its arrays.
        steps = max(checks.integer("buffer_size", buffer_size) // n_envs, 1)
        buffers.BaseBuffer.__init__(self, steps, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = checks.flag(
            "handle_timeout_termination", handle_timeout_termination
        )
        self._create()

    def _horizon(self) -> tuple[int, float]:
        """`n_steps` and `gamma`, which a user may set at any time."""
        steps = checks.integer("n_steps", self.n_steps, 1, limits.MAX_STEPS)
        if steps > 1 and self.gamma is None:
            raise InputError("n_steps needs the model's gamma in replay_buffer_kwargs too")
        if steps > 1 and self._loses_rows_singly():
            raise InputError(
                "n_steps is refused with a reservoir, eviction='lowest' or max_times_sampled: rows "
                "go one by one"
            )
        return steps, 1 if self.gamma is None else checks.number("gamma", self.gamma, 1)

    def _loses_rows_singly(self) -> bool:
        options = self._options
        evicts_oldest = options.get("eviction", "oldest") == "oldest"
        return not evicts_oldest or bool(options.get("max_times_sampled"))

    def _create(self) -> None:
        actions = self.action_space
        if isinstance(actions, spaces.Box):  # SB3 stores them scaled
            dtype: Any = self._maybe_cast_dtype(actions.dtype)
            actions = spaces.Box(-1, 1, actions.shape, dtype)
        options: Any = self._options | self._placement()
        capacity = self.buffer_size * self.n_envs
        self.shared = ReplayBuffer(capacity, self.observation_space, actions, **options)
        self._own = 0  # of `shared.added`
        self._lay_out(np.zeros((0, 2), np.int64), self.n_envs)

    def _placement(self) -> dict[str, Any]:
        """The options that a checkpoint leaves out. They may have been saved on another machine."""
        directory, seed = self._options.get("directory"), self._options.get("seed")
        if directory is not None and not os.path.isdir(checks.path("directory", directory)):
            warn(f"the replay buffer's directory {directory} is not here, so it is put in memory")
            self._options = self._options | {"directory": None}
            directory = None
        drawn = np.random.randint(2**31)  # as the model is seeded
        return {"directory": directory, "seed": drawn if seed is None else seed}

    def _lay_out(self, steps: Ids, n_envs: int) -> None:
        """Start streams for this many envs, and give positions to these steps, the oldest first.

        Each is a row's id, and the distance in this order to its env's next step, or 0.
        """
        self.n_envs, self.buffer_size = n_envs, max(self.shared.capacity // n_envs, 1)
        used = min(len(steps) // n_envs, self.buffer_size)
        self._steps: Ids = np.full((self.buffer_size, n_envs, 2), (UNUSED, 0))
        self._steps[:used] = steps[len(steps) - used * n_envs :].reshape(used, n_envs, 2)
        self._pos, self._full = used % self.buffer_size, used == self.buffer_size
        self._open_writer()

    @property
    def _ids(self) -> Ids:
        return self._steps[..., 0]

    def _open_writer(self) -> None:
        envs = SimpleNamespace(  # SB3 has put the final observations back already
            num_envs=self.n_envs,
            single_observation_space=self.shared.observation_space,
            single_action_space=self.shared.action_space,
            autoreset_mode=AutoresetMode.DISABLED,
        )
        self._writer: VectorWriter = self.shared.vector_writer(envs)
        self._distance = 0  # from the last step of an env to its next one

    def add(
        self,
        obs: Value,
        next_obs: Value,
        action: ArrayLike,
        reward: ArrayLike,
        done: ArrayLike,
        infos: Sequence[Mapping[str, Any]] | Mapping[str, Any] | None,
    ) -> None:
        """Add one step of each env. The number of envs may change, as when a run is resumed.

        Args:
            obs: The observations that the actions were chosen on.
            next_obs: The observations that followed. At an episode's end, this is the final
                observation.
            action: The actions. SB3 scales those of a `Box` space to [-1, 1].
            reward: The rewards.
            done: Whether each episode has ended.
            infos: The info of each env, from which "TimeLimit.truncated" is read. It is ignored
                without `handle_timeout_termination`.

        Raises:
            InputError: A value does not fit its space. Nothing was added.
        """
        done = as_array(done, "done").reshape(-1)
        done = _DONE.convert(done, len(done))
        action, reward = as_array(action, "action"), as_array(reward, "reward")
        listed = list(infos) if isinstance(infos, (Sequence, np.ndarray)) else []
        if not listed or not all(isinstance(info, Mapping) for info in listed):
            if self.handle_timeout_termination:
                raise InputError("infos: expected a list with a dict for each env")
            listed = [{}]
        if not 0 < len(done) == reward.size or len(listed) not in (1, len(done)):
            raise InputError("reward, done and infos: expected one of each for each env")
        shape = len(done), *(self.action_space.shape or ())
        if action.size != math.prod(shape):
            raise InputError(f"action: expected the shape {shape}, got {action.shape}")
        if len(done) == 1:
            obs, next_obs = (_with_env_axis(self.observation_space, o) for o in (obs, next_obs))
        timeout = done & np.array([info.get("TimeLimit.truncated", False) for info in listed], bool)
        step = obs, action.reshape(shape), reward.reshape(-1), next_obs
        with self._laid_out_for(len(done)):
            ids = self._writer.add_step(*step, done & ~timeout, timeout, {})
        self._note_positions(ids)

    def _note_positions(self, ids: Ids) -> None:
        place = self.pos % self.buffer_size  # a user may have set any number
        self._steps[place - 1, :, 1] = self._distance
        self._distance = len(ids)
        self._steps[place, :, 1] = 0
        self._ids[place] = np.where(ids < 0, NOT_KEPT, ids)
        self._own += len(ids)
        self._pos = (place + 1) % self.buffer_size
        self._full |= self._pos == 0

    @contextlib.contextmanager
    def _laid_out_for(self, n_envs: int) -> Iterator[None]:
        """Positions for another number of envs are kept only if the add succeeds."""
        if n_envs == self._ids.shape[1]:
            yield
            return
        before = dict(vars(self))
        in_order = np.roll(self._steps, -self.pos, 0)
        self._writer.close()
        self._lay_out(in_order[in_order[..., 0] != UNUSED], n_envs)
        try:
            yield
        except InputError:
            self._writer.close()
            vars(self).update(before)
            self._open_writer()
            raise

    def size(self) -> int:
        """Return the size the way SB3 counts it, in rows for each env.

        Returns:
            The number of rows held, whoever added them, divided by the number of envs.
        """
        return len(self.shared) // self.n_envs

    def reset(self) -> None:
        """Empty the buffer, by replacing `shared` with a new `ReplayBuffer`."""
        self.shared.close()
        self._create()

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Sample a batch from all rows, including those that other processes added.

        If a subclass overrides `_get_samples`, the batch is read through that method.

        Args:
            batch_size: How many steps to sample.
            env: A `VecNormalize`, with which to normalize the observations and rewards.

        Returns:
            SB3's `ReplayBufferSamples` or `DictReplayBufferSamples`.

        Raises:
            EmptyError: The buffer is empty.
            InputError: A subclass overrides `_get_samples`, which could not reach all the rows, or
                could not count how often each is sampled.
        """
        if self._overrides("_get_samples"):
            return self._get_samples(self._whole_positions(batch_size), env)
        n_steps, gamma = self._horizon()
        if n_steps == 1:
            batch = self._draw(batch_size)
            return self._samples(batch, self._normalize_reward(batch["reward"], env), env)
        while True:
            batch = self._draw(batch_size, n_step=n_steps, gamma=gamma, step_ids=True)
            batch = _returns.with_discount(batch, taken := batch["step_ids"] >= 0, gamma)
            if env is None:
                return self._samples(batch, batch["reward"], env)
            # SB3 normalizes and clips each reward before the sum.
            steps = ReplayBuffer.get(self.shared, batch["step_ids"], fields=["reward"])
            if (steps["mask"] == taken).all():  # or else some have just been overwritten
                rewards = self._normalize_reward(steps["reward"], env)
                return self._samples(batch, _returns.summed(rewards, taken, gamma), env)

    def _draw(self, batch_size: int, **options: Any) -> Batch:
        return self.shared.sample(batch_size, **options)

    def _overrides(self, name: str) -> bool:
        own = getattr(SharedReplayBuffer, name)
        return getattr(getattr(self, name), "__func__", None) is not own

    def _positions_suffice(self) -> bool:
        return _added(self.shared) == self._own and not self._loses_rows_singly()

    def _whole_positions(self, count: int) -> Ids:
        """Draw among the positions whose rows are all held."""
        if not self._positions_suffice():
            raise InputError(
                "overriding _get_samples is refused with other writers, a reservoir or "
                f"max_times_sampled: {_BY_POSITION}"
            )
        used = self.buffer_size if self.full else self.pos
        too_few = "nothing to sample: too few positions have a row of every env"
        if not used:
            raise EmptyError(too_few)
        found = np.zeros(0, np.int64)
        for _ in range(1000):
            drawn = np.random.randint(0, used, count)
            held = ReplayBuffer.get(self.shared, self._ids[drawn], fields=["reward"])["mask"].all(1)
            if len(found := np.concatenate([found, drawn[held]])) >= count:
                return found[:count]
        raise EmptyError(too_few)

    def _get_samples(self, batch_inds: ArrayLike, env: VecNormalize | None = None) -> Any:
        """As in SB3: the model's own steps at these positions, each of a random env."""
        n_steps, gamma = self._horizon()
        places = np.asarray(as_index(batch_inds))
        self._ids[places]  # raises as SB3's arrays do
        places = np.flatnonzero(places) if places.dtype == bool else places.astype(np.int64)
        if self._overrides("sample") and not self._positions_suffice():  # it may be the caller
            warn(
                "if your sample calls _get_samples, it passes over other writers, a reservoir and "
                f"max_times_sampled: {_BY_POSITION}"
            )
        envs = np.random.randint(0, self.n_envs, len(places))
        ids = _returns.follow(self._steps, places % self.buffer_size * self.n_envs + envs, n_steps)
        steps = ReplayBuffer.get(self.shared, ids)
        if not steps["mask"][:, 0].all():
            raise EmptyError(
                f"batch_inds: position {places[~steps['mask'][:, 0]][0]} holds no step of the "
                f"model's. It has not got that far, or {_GONE}. `sample` draws among all held rows"
            )
        rewards = self._normalize_reward(steps["reward"], env)
        if n_steps == 1:
            return self._samples(tree_take(steps, (slice(None), 0)), rewards[:, 0], env)
        batch, taken = _returns.fold(steps)
        batch = _returns.with_discount(batch, taken, gamma)
        return self._samples(batch, _returns.summed(rewards, taken, gamma), env)

    def _samples(self, batch: Batch, rewards: NDArray[Any], env: VecNormalize | None) -> Any:
        def observations(key: str) -> Any:
            return tree_map(tensor, self._normalize_obs(_in_columns(batch[key], rewards), env))

        def tensor(values: Any) -> Any:
            return self.to_torch(np.ascontiguousarray(values), copy=False)

        self._warn_if_unscaled(batch["action"])
        dones = batch["terminated"] | (batch["truncated"] & (not self.handle_timeout_termination))
        nested = isinstance(self.observation_space, spaces.Dict)
        kind = type_aliases.DictReplayBufferSamples if nested else type_aliases.ReplayBufferSamples
        return kind(
            observations=observations("obs"),
            actions=tensor(batch["action"].reshape(len(rewards), self.action_dim)),
            next_observations=observations("next_obs"),
            dones=tensor(dones.astype(np.float32)[:, None]),
            rewards=tensor(rewards[:, None]),
            discounts=tensor(batch["discount"][:, None]) if "discount" in batch else None,
        )

    def _warn_if_unscaled(self, actions: NDArray[Any]) -> None:
        """Other writers store what they are given, and may not know that SB3 scales actions."""
        if self._warned_of_scale or not isinstance(self.action_space, spaces.Box):
            return
        if _added(self.shared) == self._own:
            return
        largest = np.abs(actions).max(initial=0)
        if largest > _LARGEST_SCALED:
            self._warned_of_scale = True
            warn(
                f"the buffer holds an action of size {largest:g}, but SB3 takes its actions to be "
                "scaled to [-1, 1]. Other writers must store model.policy.scale_action(action), "
                "or step gymnasium.wrappers.RescaleAction(env, -1, 1)"
            )

    def _rows_for_array(self, ids: Ids, paths: Sequence[str]) -> Batch:
        rows = ReplayBuffer.get(self.shared, ids, fields=paths)
        if (~rows["mask"] & (ids != UNUSED)).any():
            warn(f"some of these positions read as zeros, because {_GONE}")
        elif (ids == UNUSED).any() and _added(self.shared) != self._own:
            warn("these arrays show only the model's own steps; read other writers' from `shared`")
        return rows

    def __getstate__(self) -> dict[str, Any]:
        state = {
            key: value for key, value in vars(self).items() if key not in ("shared", "_writer")
        }
        self.shared.save((spool := Spool()).path)
        return state | {"_format": _FORMAT, "checkpoint": spool}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version, spool = state.pop("_format", 1), state.pop("checkpoint")
        if version > _FORMAT:
            raise FormatError(f"this saved buffer has format {version}. Upgrade shmreplay")
        if version == 1:
            data, spool = spool, Spool()
            spool.write([data])
        vars(self).update(state)
        try:
            self.shared = ReplayBuffer.load(spool.path, **self._placement())
        finally:
            spool.remove()
        if version > 1:
            self._open_writer()
        else:
            self._find_positions(vars(self).pop("pos"), vars(self).pop("full"))

    def _find_positions(self, pos: int, full: bool) -> None:
        """For format 1. The order of the rows tells them, unless others have written or rows are
        missing."""
        shared, envs = self.shared, self.n_envs
        used = (self.buffer_size if full else pos) * envs
        ids = ReplayBuffer.newest(shared, used, fields=["reward"])["ids"]
        lap, beyond = divmod(_added(self.shared) - pos * envs, self.buffer_size * envs)
        sole_writer = not beyond and (lap > 0) == full
        if not sole_writer:
            ids = ids[:0]
        elif len(ids) < used:
            # Rows that have lost a frame are missing here and there among the oldest.
            ids = ids[2 * (shared.frame_stack or 0) * envs :]
        ids = np.concatenate([np.full(used - len(ids), NOT_KEPT), ids])
        distances = np.where(np.arange(used) < used - envs, envs, 0)
        self._lay_out(np.column_stack([ids, distances]), envs)
        self._steps = np.roll(self._steps, pos - self.pos, 0)
        self._pos, self._full = pos, full
        self._own = _added(self.shared) if sole_writer else 0


def _added(shared: ReplayBuffer) -> int:
    """A subclass may have taken the name `added` for something else."""
    return shared._store.ring.added()


def _with_env_axis(space: spaces.Space[Any], obs: Any) -> Any:
    """SB3's buffers also take the observation of a single env without it."""
    if isinstance(space, spaces.Dict) and isinstance(obs, Mapping) and obs.keys() == space.keys():
        return {key: _with_env_axis(space[key], obs[key]) for key in obs}
    if isinstance(obs, Mapping):  # the writer says what is wrong with it
        return obs
    array = as_array(obs, "obs")
    return array[None] if array.shape == space.shape else array


def _in_columns(observations: Any, lead: NDArray[Any]) -> Any:
    """SB3 gives a single number the shape (1,). `lead` has the leading axes."""
    return tree_map(lambda a: a[..., None] if a.ndim == lead.ndim else a, observations)
