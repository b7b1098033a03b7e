"""The types of arguments that take more than one class. `shmreplay.typing` exports them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, SupportsFloat, TypeAlias

from gymnasium import Space
from numpy.typing import ArrayLike, DTypeLike

from shmreplay._base.ragged import Ragged, RaggedArray

# A checker infers `object` for the values of a dict with several kinds in it, so those stay Any.

Fields: TypeAlias = Mapping[str, Any]
"""A dict from each field's name to its `Field`."""

Field: TypeAlias = Space[Any] | DTypeLike | Ragged | Fields
"""The declaration of one field: a space, a dtype, a `Ragged`, `str`, `bytes` or a dict."""

Numbers: TypeAlias = ArrayLike | SupportsFloat | Sequence[SupportsFloat]
"""A number, or a list, array or tensor of numbers."""

Value: TypeAlias = Numbers | RaggedArray | Mapping[Any, Any] | Sequence[Any]
"""A value for a field: numbers, text or bytes, nested the way the field is."""

Eviction: TypeAlias = Literal["oldest", "reservoir", "lowest"]
"""How a full ring makes room: by dropping the oldest row, a random one, or the lowest."""

Link: TypeAlias = Literal["obs", "flags"]
"""How a writer tells that a step continues an episode: by its `obs`, or by the flags alone."""


class Env(Protocol):
    """An env, a vector env or an env with agents, whatever classes it derives from."""

    def reset(self, *arguments: Any, **options: Any) -> Any:
        """Start an episode."""

    def step(self, *arguments: Any, **options: Any) -> Any:
        """Take an action."""


class HasSpaces(Protocol):
    """An env of any kind, or something else that has its spaces."""

    @property
    def observation_space(self) -> object:
        """A space, or for an env with agents a method."""


class HasEnvs(Protocol):
    """A vector env, or something else that has its `num_envs` and its `single_` spaces."""

    @property
    def num_envs(self) -> int:
        """How many sub-environments there are."""
