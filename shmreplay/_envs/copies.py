"""Copies of what passes between envs, policies and writers.

An env or a policy may edit what it is given, and reuse what it has returned. So each gets copies,
and whatever is kept across one of its calls is a copy too.
"""

from __future__ import annotations

import copy
import functools
from typing import Any

from shmreplay import _core


def clone_slowly(value: Any) -> Any:
    """For the values that the core does not copy by itself."""
    if hasattr(value, "clone"):
        return value.clone()
    if type(value) is dict:
        return {key: clone(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(clone, value))
    return copy.deepcopy(value)


#: A copy of the same type, so that a tensor stays a tensor on its device.
clone = functools.partial(_core.clone, clone_slowly)
