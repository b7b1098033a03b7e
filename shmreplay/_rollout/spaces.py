"""Checking that an env's steps suit a buffer, for callers that store them unchanged."""

from __future__ import annotations

from typing import Any

from gymnasium.spaces import Box

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base.warning import warn
from shmreplay._envs.families import spaces_of
from shmreplay.errors import InputError


def require_spaces(buffer: ReplayBuffer, env: Any) -> None:
    """Refuse an env whose steps do not fit the buffer."""
    if not isinstance(buffer, ReplayBuffer):
        raise InputError(f"buffer: expected a ReplayBuffer, whose rows are steps; got {buffer!r}")
    buffer._schema.require_spaces_of(env)
    warn_of_unscaled_actions(buffer, env)


def warn_of_unscaled_actions(buffer: ReplayBuffer, env: Any) -> None:
    """They are not scaled here, since the env may take scaled actions without declaring that."""
    stored = buffer._schema.action_space
    taken = spaces_of(env)[1]
    if not isinstance(stored, Box) or not isinstance(taken, Box):
        return
    if _is_scaled(stored) and not _is_scaled(taken):
        warn(
            "the buffer's actions are scaled to [-1, 1], as Stable-Baselines3 keeps them, but the "
            f"env's are {taken}, and they are stored unchanged. Give the pool or the wrapper "
            "gymnasium.wrappers.RescaleAction(env, -1, 1), and act in [-1, 1]"
        )


def _is_scaled(space: Box) -> bool:
    return bool((space.low == -1).all() and (space.high == 1).all())
