"""Finding the adapter for an env."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from shmreplay import _envs
from shmreplay._envs.adapter import Adapter
from shmreplay._envs.gymnasium_single import SingleAdapter
from shmreplay._envs.gymnasium_vector import GymnasiumVectorAdapter
from shmreplay._envs.pettingzoo_parallel import ParallelAdapter

#: These go by an env's attributes alone, so they are asked last, and in this order.
_GENERAL: list[type[Adapter]] = [ParallelAdapter, GymnasiumVectorAdapter, SingleAdapter]

for _module in pkgutil.iter_modules(_envs.__path__):
    importlib.import_module(f"{_envs.__name__}.{_module.name}")


def family_of(env: Any) -> type[Adapter]:
    """The adapter's class. A derived class is asked before its base."""
    special = [family for family in reversed(Adapter.families) if family not in _GENERAL]
    return next(family for family in special + _GENERAL if family.recognizes(env))


def adapter_for(env: Any) -> Adapter:
    return family_of(env)(env)


def spaces_of(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of an env, one sub-environment, or any one agent."""
    return family_of(env).spaces_of(env)
