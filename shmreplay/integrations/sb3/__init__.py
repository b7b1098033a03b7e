"""Stable-Baselines3: algorithms that train while workers collect, and a shared replay buffer."""

from shmreplay._base import optional

optional.require("stable_baselines3", "sb3")

from ._buffer import SharedReplayBuffer  # noqa: E402
from ._classes import AsyncDQN, AsyncSAC, AsyncTD3, make_async  # noqa: E402

__all__ = ["AsyncDQN", "AsyncSAC", "AsyncTD3", "SharedReplayBuffer", "make_async"]
