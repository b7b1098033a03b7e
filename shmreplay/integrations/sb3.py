"""Stable-Baselines3: a `replay_buffer_class` that other processes can feed."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from shmreplay import ReplayBuffer, VectorWriter
from shmreplay._base import checks, limits, optional
from shmreplay._base.tree import Batch, tree_map
from shmreplay.errors import InputError

if TYPE_CHECKING:
    from stable_baselines3.common import buffers, type_aliases
else:
    buffers = optional.require("stable_baselines3.common.buffers", "sb3")
    type_aliases = optional.require("stable_baselines3.common.type_aliases", "sb3")

__all__ = ["SharedReplayBuffer"]

_REFUSED = {
    "alpha": "SB3 neither applies importance weights nor updates priorities",
    "extras": "SB3 has none to add",
    "reward_shape": "SB3's rewards are single numbers",
    "limiter": "SB3 adds and samples in one thread, which would wait for itself",
    "name": "SB3 builds a second buffer when it loads one; use `shared.name`",
    "keep": "SB3 builds a new buffer with each model; use save_replay_buffer",
}


class SharedReplayBuffer(buffers.ReplayBuffer):
    """For DQN, SAC and TD3. `shared` is the shmreplay buffer: hand it to other processes.

    `n_steps` and `gamma` give n-step returns. Other options are those of ReplayBuffer, such as
    `frame_stack`. Pickling this object saves its rows, as `save_replay_buffer` expects.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float | None = None,
        **options: Any,
    ) -> None:
        if optimize_memory_usage:
            raise InputError("optimize_memory_usage: pass frame_stack=1, which also keeps timeouts")
        for option in options.keys() & _REFUSED:
            raise InputError(f"{option} is refused here: {_REFUSED[option]}")
        for space in (observation_space, action_space):
            parts = space.values() if isinstance(space, spaces.Dict) else [space]
            if any(part.shape is None for part in parts):
                raise InputError(f"{space} is refused here: SB3's samples are arrays of one shape")
        self.n_steps = checks.integer("n_steps", n_steps, 1, limits.MAX_STEPS)
        if n_steps > 1 and gamma is None:
            raise InputError("n_steps needs the model's gamma in replay_buffer_kwargs too")
        self.gamma = None if gamma is None else checks.number("gamma", gamma, 1)
        # The parent's own constructor would allocate its arrays.
        steps = max(buffer_size // n_envs, 1)
        buffers.BaseBuffer.__init__(self, steps, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self._options = options
        self._open(self._create())

    def _create(self) -> ReplayBuffer:
        actions = self.action_space
        if isinstance(actions, spaces.Box):  # SB3 stores them scaled
            dtype: Any = self._maybe_cast_dtype(actions.dtype)
            actions = spaces.Box(-1, 1, actions.shape, dtype)
        options: Any = {"seed": np.random.randint(2**31)} | self._options  # as the model is seeded
        capacity = self.buffer_size * self.n_envs
        return ReplayBuffer(capacity, self.observation_space, actions, **options)

    def _open(self, shared: ReplayBuffer) -> None:
        self.shared = shared
        envs = SimpleNamespace(  # SB3 has put the final observations back already
            num_envs=self.n_envs,
            single_observation_space=shared.observation_space,
            single_action_space=shared.action_space,
            autoreset_mode=AutoresetMode.DISABLED,
        )
        self._writer: VectorWriter = shared.vector_writer(envs)

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        done = np.asarray(done, bool)
        timeout = done & [info.get("TimeLimit.truncated", False) for info in infos]
        action = np.reshape(action, (self.n_envs, *(self.action_space.shape or ())))
        self._writer.add_step(obs, action, reward, next_obs, done & ~timeout, timeout, {})
        self.pos = (self.pos + 1) % self.buffer_size
        self.full |= self.pos == 0

    def size(self) -> int:
        """Steps for each env, as SB3 counts them, whoever added the rows."""
        return len(self.shared) // self.n_envs

    def reset(self) -> None:
        """Start again with a new, empty `shared`."""
        self.shared.close()
        self._open(self._create())
        super().reset()

    def sample(self, batch_size: int, env: Any = None) -> Any:
        batch = self._draw(batch_size, env)
        dones = batch["terminated"] | (batch["truncated"] & (not self.handle_timeout_termination))

        def observations(values: Any) -> Any:
            shaped = tree_map(lambda a: a.reshape(batch_size, 1) if a.ndim == 1 else a, values)
            return tree_map(tensor, self._normalize_obs(shaped, env))

        def tensor(values: Any) -> Any:
            return self.to_torch(values, copy=False)

        nested = isinstance(self.observation_space, spaces.Dict)
        kind = type_aliases.DictReplayBufferSamples if nested else type_aliases.ReplayBufferSamples
        return kind(
            observations=observations(batch["obs"]),
            actions=tensor(batch["action"].reshape(batch_size, self.action_dim)),
            next_observations=observations(batch["next_obs"]),
            dones=tensor(dones.astype(np.float32)[:, None]),
            rewards=tensor(batch["reward"][:, None]),
            discounts=tensor(batch["discount"][:, None]) if self.n_steps > 1 else None,
        )

    def _draw(self, batch_size: int, env: Any) -> Batch:
        if self.gamma is None or self.n_steps == 1:
            batch = self.shared.sample(batch_size)
            return batch | {"reward": self._normalize_reward(batch["reward"], env)}
        while True:
            batch = self.shared.sample(
                batch_size, n_step=self.n_steps, gamma=self.gamma, step_ids=True
            )
            taken, powers = (
                batch["step_ids"] >= 0,
                np.float32(self.gamma) ** np.arange(self.n_steps + 1),
            )
            batch["discount"] = powers[taken.sum(1)].astype(
                np.float32
            )  # SB3 applies `dones` itself
            if env is None:
                return batch
            # SB3 normalizes and clips each reward before the sum.
            steps = self.shared.get(batch["step_ids"], fields=["reward"])
            if (steps["mask"] == taken).all():  # or else some have just been overwritten
                rewards = self._normalize_reward(steps["reward"], env) * taken @ powers[:-1]
                return batch | {"reward": rewards.astype(np.float32)}

    def __getstate__(self) -> dict[str, Any]:
        state = {
            key: value for key, value in vars(self).items() if key not in ("shared", "_writer")
        }
        with tempfile.TemporaryDirectory() as directory:
            self.shared.save(path := os.path.join(directory, "checkpoint"))
            return state | {"checkpoint": Path(path).read_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(state.pop("checkpoint"))
            vars(self).update(state)
            options = {"directory": self._options.get("directory")}
            self._open(ReplayBuffer.load(file.name, seed=np.random.randint(2**31), **options))
