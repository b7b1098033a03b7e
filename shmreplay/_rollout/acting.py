"""Asking a policy for an action."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from shmreplay._envs.copies import clone
from shmreplay.errors import InputError


def act(
    policy: Callable[[Any], Any], obs: Any, extras: bool, needed: bool = True
) -> tuple[Any, Any]:
    """The policy's action, and its extras or None. It may leave out those that are not `needed`."""
    chosen = policy(clone(obs))
    if not extras:
        return chosen, None
    is_pair = isinstance(chosen, tuple) and len(chosen) == 2
    if is_pair and (needed or isinstance(chosen[1], Mapping)):
        return chosen[0], clone(chosen[1])
    if needed:
        raise InputError("there are extras, so the policy must return (action, extras)")
    return chosen, None
