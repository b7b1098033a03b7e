"""Importance weights that leave a DataLoader's worker before their `beta` is known."""

from __future__ import annotations

import functools
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from shmreplay._base import checks, optional
from shmreplay._base.warning import warn

if TYPE_CHECKING:
    import torch
else:
    torch = optional.require("torch", "torch")


#: Each ReplayDataset of this process, by the token that its copies in workers have too.
datasets: weakref.WeakValueDictionary[uuid.UUID, Any] = weakref.WeakValueDictionary()
WORKER_BETA = 0.5  # low enough for no weight to underflow


class LateWeights:
    """Becomes the importance weights as it is unpickled in the process that runs the DataLoader.

    A worker has only a copy of the `beta` function, which may not see training go on. That copy is
    asked only if the worker computes with the weights, and the batch then keeps that result.

    `compute` makes the tensor in the worker. `parts` are the weights that these were taken from.
    """

    def __init__(
        self,
        token: uuid.UUID,
        weights: torch.Tensor,
        compute: Callable[[], torch.Tensor] | None = None,
        parts: Sequence[LateWeights] = (),
    ) -> None:
        self._token, self._weights, self._parts = token, weights, parts
        self._compute = compute or functools.partial(_weigh, token, weights)
        self._computed: torch.Tensor | None = None

    def _tensor(self) -> torch.Tensor:
        if self._computed is None:
            self._computed = self._compute()
        return self._computed

    def _is_used(self) -> bool:
        return self._computed is not None or any(part._is_used() for part in self._parts)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_used():
            return torch.as_tensor, (self._tensor(),)
        return _weigh, (self._token, self._weights)

    def __len__(self) -> int:
        return len(self._weights)

    def __getitem__(self, index: Any) -> LateWeights:
        return LateWeights(self._token, self._weights[index], lambda: self._tensor()[index], [self])

    @staticmethod
    def _stack(batches: Sequence[LateWeights], **_: Any) -> Any:
        if not all(isinstance(each, LateWeights) for each in batches):
            return torch.stack(computed(list(batches)))
        weights, parts = torch.stack([each._weights for each in batches]), list(batches)
        return LateWeights(parts[0]._token, weights, lambda: torch.stack(computed(parts)), parts)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        return function(*computed(arguments), **computed(options or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        if name in ("shape", "size", "ndim", "dtype", "device"):  # these do not depend on beta
            return getattr(self._weights, name)
        return getattr(self._tensor(), name)


def computed(value: Any) -> Any:
    """With tensors in place of any late weights."""
    if type(value) in (list, tuple):
        return type(value)(map(computed, value))
    if type(value) is dict:
        return {key: computed(item) for key, item in value.items()}
    return value._tensor() if isinstance(value, LateWeights) else value


def _pass_on_operators() -> None:
    """Python looks them up on the class, so `__getattr__` never hears of them."""

    def pass_on(name: str) -> None:
        def method(self: LateWeights, *arguments: Any, **options: Any) -> Any:
            return getattr(self._tensor(), name)(*computed(arguments), **options)

        setattr(LateWeights, name, method)

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
        pass_on(f"__{name}__")
        pass_on(f"__r{name}__")
        if name != "matmul":
            pass_on(f"__i{name}__")
    for name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "bool", "int", "float"):
        pass_on(f"__{name}__")
    for name in ("array", "dlpack", "dlpack_device", "format", "iter", "setitem"):
        pass_on(f"__{name}__")


_pass_on_operators()
# This is how PyTorch's documentation says to teach `default_collate` a type.
torch.utils.data._utils.collate.default_collate_fn_map[LateWeights] = LateWeights._stack


def _weigh(token: uuid.UUID, weights: torch.Tensor) -> torch.Tensor:
    if torch.utils.data.get_worker_info():
        warn(
            "weights are used in a DataLoader worker, so they come from its copy of the beta "
            "function, which misses later changes in your process. Use them in your loop, or keep "
            "what that function reads in shared memory"
        )
    schedule: Any = datasets[token]._options["beta"]
    beta = checks.number("beta", schedule())
    return weights ** (beta / WORKER_BETA)
