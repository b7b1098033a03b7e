"""The replay buffer of an asynchronous model. Saved files name this module and its class."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common import buffers
from stable_baselines3.common.utils import check_shape_equal

from shmreplay import Hindsight, ReplayBuffer
from shmreplay._base.tree import tree_take
from shmreplay.errors import InputError
from shmreplay.integrations.sb3._arrays import UNUSED
from shmreplay.integrations.sb3._buffer import SharedReplayBuffer
from shmreplay.integrations.sb3._pickling import Spool
from shmreplay.typing import Batch, Ids

_GIVEN_BY_THE_MODEL = ("hindsight", "beta", "on_draw", "_known_ids")


class AsyncReplayBuffer(SharedReplayBuffer):
    """Workers add the steps, so its arrays show the rows of all envs, in the order of adding."""

    hindsight: Hindsight | None = None
    beta: float | None = None
    #: Is told of each batch that is drawn.
    on_draw: Callable[[Batch], None] | None = None
    _known_ids: tuple[Any, Ids] | None = None

    def __init__(self, *arguments: Any, alpha: float | None = None, **options: Any) -> None:
        self._alpha = alpha
        super().__init__(*arguments, **options)

    @classmethod
    def taking_over(cls, other: Any, alpha: float | None) -> AsyncReplayBuffer:
        """With the steps of any buffer that `load_replay_buffer` may find."""
        if not isinstance(other, SharedReplayBuffer):
            other = _from_sb3s_own(other)
        other._writer.close()
        self = cls.__new__(cls)
        vars(self).update(vars(other), _alpha=alpha, n_envs=1, _known_ids=None)
        if self.shared.alpha != alpha:
            spool = Spool()
            other.shared.save(spool.path)
            self.shared = ReplayBuffer.load(spool.path, **self._placement())
            spool.remove()
        self._lay_out(np.zeros((0, 2), np.int64), 1)
        return self

    def check_spaces(self, observation_space: Any, action_space: Any) -> None:
        try:
            check_shape_equal(self.observation_space, observation_space)
            check_shape_equal(self.action_space, action_space)
        except AssertionError as error:
            raise InputError(f"this replay buffer is for another env: {error}") from None

    def _placement(self) -> dict[str, Any]:
        return super()._placement() | {"alpha": self._alpha}

    def _draw(self, batch_size: int, **options: Any) -> Batch:
        if self._alpha is not None:
            if self.beta is None:
                raise InputError(
                    "this replay buffer has priorities, which only AsyncSAC, AsyncTD3 and AsyncDQN "
                    "apply. Load it into one of these; with no alpha, that drops the priorities"
                )
            options["beta"] = self.beta
        batch = super()._draw(batch_size, hindsight=self.hindsight, **options)
        if self.on_draw:
            self.on_draw(batch)
        return batch

    def _get_samples(self, *arguments: Any, **options: Any) -> Any:
        raise InputError("_get_samples is refused, since workers move the positions. Use sample")

    def _overrides(self, name: str) -> bool:
        return False

    def _refuse_to_move(self, value: Any) -> None:
        if hasattr(self, "shared"):  # before that, SB3's constructor is setting it
            raise InputError("pos and full follow the workers. To empty the buffer, use reset()")

    pos = property(lambda self: self.shared.added % self.buffer_size, _refuse_to_move)
    full = property(lambda self: self.shared.added >= self.buffer_size, _refuse_to_move)

    @property
    def _ids(self) -> Ids:
        added = self.shared.added
        state = self.shared.name, added
        if self._known_ids is None or self._known_ids[0] != state:
            held = self.shared.newest(min(added, self.buffer_size), fields=["reward"])["ids"]
            ids = np.full((self.buffer_size, 1), UNUSED)
            ids[np.arange(added - len(held), added) % self.buffer_size, 0] = held
            self._known_ids = state, ids
        return self._known_ids[1]

    def _rows_for_array(self, ids: Ids, paths: Sequence[str]) -> Batch:
        return self.shared.get(ids, fields=paths)

    def _lay_out(self, steps: Ids, n_envs: int) -> None:
        self.buffer_size = self.shared.capacity
        vars(self).pop("_steps", None)
        self._open_writer()

    @contextlib.contextmanager
    def _laid_out_for(self, n_envs: int) -> Iterator[None]:
        if n_envs != 1:
            raise InputError("an asynchronous model's buffer takes one step in each add")
        yield

    def _note_positions(self, ids: Ids) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in _GIVEN_BY_THE_MODEL}


def _from_sb3s_own(old: Any) -> SharedReplayBuffer:
    if not isinstance(old, buffers.ReplayBuffer):
        raise InputError(f"expected a replay buffer of SB3's, got a {type(old).__name__}")
    if old.optimize_memory_usage:
        raise InputError(
            "a buffer with optimize_memory_usage is refused, since it has lost the last "
            "observation of each episode"
        )
    envs = old.n_envs
    spaces = old.observation_space, old.action_space
    new = SharedReplayBuffer(old.buffer_size * envs, *spaces, n_envs=envs)
    oldest_first = [*range(old.pos, old.buffer_size if old.full else 0), *range(old.pos)]
    for place in oldest_first:
        obs, next_obs = tree_take((old.observations, old.next_observations), place)
        infos = [{"TimeLimit.truncated": timeout} for timeout in old.timeouts[place]]
        new.add(obs, next_obs, old.actions[place], old.rewards[place], old.dones[place], infos)
    return new
