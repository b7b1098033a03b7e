"""Stable-Baselines3: a `replay_buffer_class` that other processes can feed."""

from ._buffer import SharedReplayBuffer

__all__ = ["SharedReplayBuffer"]
