"""A buffer's fixed settings, and where they put each leaf within a record."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from . import _checks, _core
from ._convert import Leaf
from ._limiter import RateLimiter
from ._schema import Schema
from .errors import InputError

_IN_HEADER = {"reward": 20, "terminated": 24, "truncated": 25}  # see sr_row in csrc/layout.h


class Field(NamedTuple):
    """A leaf as the C core takes it: see sr_field in csrc/layout.h."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    outer: int
    inner: int
    late: bool


@dataclass
class Layout:
    schema: Schema
    capacity: int
    alpha: float | None = None
    frame_stack: int | None = None
    frame_axis: int = 0
    frame_leaves: Sequence[str] | None = None
    limiter: RateLimiter | None = None
    max_writers: int = 256

    fields: tuple[Field, ...] = field(init=False)
    stride: int = field(init=False)
    slots: int = field(init=False)
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.capacity = _checks.integer("capacity", self.capacity, 1, _checks.MAX_CAPACITY)
        self.max_writers = _checks.integer("max_writers", self.max_writers, 1, _checks.MAX_WRITERS)
        if self.alpha is not None:
            self.alpha = _checks.number("alpha", self.alpha)
        if not isinstance(self.limiter, (RateLimiter, type(None))):
            raise InputError(f"limiter: expected a RateLimiter, got {self.limiter!r}")
        if self.limiter and self.limiter.min_size > self.capacity:
            raise InputError(
                f"limiter: min_size {self.limiter.min_size:,} exceeds capacity {self.capacity:,}"
            )
        self._place(self._choose_stacked())
        # Whatever the other writers are stopped in the middle of, there is room for one more step.
        step_records = 2 * self.frame_stack if self.frame_stack else 1
        self.slots = min(self.max_writers, self.capacity - step_records + 1)
        if self.slots < 1:
            raise InputError(
                f"capacity: frame_stack={self.frame_stack} needs {step_records} or more"
            )
        self.nbytes = _core.ring_size(
            self.capacity, self.stride, self.slots, self.alpha is not None
        )

    def settings(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)[1:] if f.init}

    def describe(self) -> dict[str, Any]:
        limiter = self.limiter and asdict(self.limiter)
        return {"schema": self.schema.description, **self.settings(), "limiter": limiter}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Layout:
        limiter = description["limiter"] and RateLimiter(**description["limiter"])
        objects: dict[str, Any] = {"schema": Schema(description["schema"]), "limiter": limiter}
        return cls(**description | objects)

    def _choose_stacked(self) -> list[Leaf]:
        if self.frame_stack is None:
            if self.frame_axis != 0 or self.frame_leaves is not None:
                raise InputError("frame_axis and frame_leaves need frame_stack")
            return []
        self.frame_stack = _checks.integer("frame_stack", self.frame_stack, 1, _checks.MAX_STACK)
        self.frame_axis = _checks.integer("frame_axis", self.frame_axis, -30, 29)
        leaves = [self.schema.leaves[index] for index in self.schema.obs]
        if self.frame_leaves is not None:
            chosen = _named(leaves, self.frame_leaves)
            self.frame_leaves = list(self.frame_leaves)
        elif self.frame_stack == 1 or len(leaves) == 1:
            chosen = leaves
        else:
            fitting = [leaf for leaf in leaves if len(leaf.shape) > 1 and self._splits(leaf)]
            chosen = [leaf for leaf in fitting if leaf.dtype == np.uint8] or fitting
        if not chosen:
            raise InputError(
                f"frame_stack: no observation leaf has {self.frame_stack} frames along axis "
                f"{self.frame_axis}. Check frame_axis, or name the stacked leaves in frame_leaves"
            )
        for leaf in chosen:
            if not self._splits(leaf):
                raise InputError(
                    f"{leaf.path}: shape {leaf.shape} does not hold frame_stack={self.frame_stack} "
                    f"frames along frame_axis={self.frame_axis}. Observations must arrive stacked"
                )
        return chosen

    def _splits(self, leaf: Leaf) -> bool:
        axis, stack = self.frame_axis, self.frame_stack or 1
        return stack == 1 or (
            -len(leaf.shape) <= axis < len(leaf.shape) and leaf.shape[axis] % stack == 0
        )

    def _place(self, stacked: list[Leaf]) -> None:
        stack, schema = self.frame_stack or 0, self.schema
        end = _core.ROW_HEADER + 8 * stack
        placed: list[Field] = []
        for index, leaf in enumerate(schema.leaves):
            late = schema.reward < index <= schema.truncated
            twin = placed[index - schema.next_obs.start] if index in schema.next_obs else None
            offset, outer, inner = end, 0, 0
            if twin and twin.outer:
                offset, outer, inner = twin.offset, twin.outer, twin.inner
            elif leaf in stacked and leaf.nbytes:
                outer = math.prod(leaf.shape[: self.frame_axis]) if stack > 1 else 1
                inner = leaf.nbytes // (outer * stack)
                end += outer * inner
            elif leaf.path in _IN_HEADER:
                offset = _IN_HEADER[leaf.path]
            else:
                end += leaf.nbytes
            placed.append(Field(leaf.dtype, leaf.shape, offset, outer, inner, late))
        if end > _checks.MAX_ROW_BYTES:
            raise InputError(f"a row takes {end:,} bytes; the limit is {_checks.MAX_ROW_BYTES:,}")
        # Whole cache lines make for fewer misses, where they waste little.
        self.stride = end + -end % (64 if -end % 64 <= end // 8 else 8)
        self.fields = tuple(placed)


def _named(leaves: list[Leaf], names: Any) -> list[Leaf]:
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"frame_leaves: expected a list of paths such as ['camera'], got {names!r}"
        )
    chosen = []
    for name in names:
        below = [leaf for leaf in leaves if f"{leaf.path}.".startswith(f"obs.{name}.")]
        if not below:
            known = [leaf.path[4:] for leaf in leaves]
            raise InputError(f"frame_leaves: the observation has no {name!r}; it has {known}")
        chosen += below
    return chosen
