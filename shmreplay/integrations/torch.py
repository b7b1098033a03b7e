"""PyTorch: batches as tensors, a dataset, and weights into a module."""

from __future__ import annotations

import functools
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from typing_extensions import Unpack

from shmreplay import Batches, RaggedArray, SharedWeights
from shmreplay._api.options import OptionsBesideCount
from shmreplay._base import checks, optional
from shmreplay._base.convert import as_array
from shmreplay._base.ragged import checked_fill
from shmreplay._base.tree import Batch, tree_map
from shmreplay._base.warning import warn
from shmreplay.errors import InputError
from shmreplay.typing import BatchOptions

if TYPE_CHECKING:
    import torch
else:
    torch = optional.require("torch", "torch")

__all__ = ["ReplayDataset", "pull_state_dict", "tensor_batches", "to_tensors"]


class _Source(Protocol):
    """A Table, a ReplayBuffer, a Mixture or a ShardedBuffer."""

    @property
    def batches(self) -> Callable[..., Batches]: ...


class _RaggedTensor(RaggedArray):
    """A RaggedArray whose `values` and `offsets` are tensors."""

    def _map(self, function: Callable[[Any], Any]) -> _RaggedTensor:
        return self._of(function(self.values), function(self.offsets), self._lead)

    def to(self, device: Any, non_blocking: bool = False) -> _RaggedTensor:
        return self._map(lambda tensor: tensor.to(torch.device(device), non_blocking=non_blocking))

    def pin_memory(self) -> _RaggedTensor:
        return self._map(torch.Tensor.pin_memory)

    def _join(self, parts: list[Any], offsets: Any, lead: tuple[int, ...]) -> _RaggedTensor:
        return self._of(torch.cat(parts), torch.from_numpy(offsets).to(self.offsets.device), lead)

    def padded(self, fill: Any = 0) -> tuple[Any, Any]:
        lengths, values = self.lengths, self.values
        longest = int(lengths.max()) if len(self) else 0
        mask = torch.arange(longest, device=lengths.device) < lengths[..., None]
        fill = checked_fill(fill, as_array(values[:0], "values").dtype)
        if fill.dtype.kind == "u":  # PyTorch cannot assign through a mask to uint16 and wider
            signed = f"int{8 * fill.itemsize}"
            fill, values = fill.view(signed), values.view(getattr(torch, signed))
        array = values.new_full(mask.shape + values.shape[1:], fill.item())
        array[mask] = values
        if array.dtype != self.values.dtype:
            array = array.view(self.values.dtype)
        return array, mask


def to_tensors(batch: Batch, device: torch.device | str | int | None = None) -> Batch:
    """Turn a batch of arrays into a batch of tensors. Text and bytes stay as they are.

    Args:
        batch: A batch from any call, such as `sample` or `get`.
        device: The device to copy the tensors to. `ids` and `step_ids` stay on the CPU, where
            updates need them.

    Returns:
        A dict of tensors, which share the batch's memory unless they had to be copied. A ragged
        field becomes a `RaggedArray` of tensors.

    Raises:
        InputError: There is no such device.

    Examples:
        >>> import numpy as np
        >>> import shmreplay as sr
        >>> from shmreplay.integrations.torch import to_tensors
        >>> with sr.Table(10, {"value": np.float32}) as table:
        ...     ids = table.writer().add_batch({"value": [0.5, 1.5]})
        ...     batch = to_tensors(table.get(ids))
        >>> batch["value"]
        tensor([0.5000, 1.5000])
    """
    tensors: Batch = tree_map(_as_tensor, batch)
    target = _device(device)
    return tensors if target is None else _move(tensors, lambda tensor: tensor.to(target))


def _device(device: torch.device | str | int | None) -> torch.device | None:
    try:
        found = None if device is None else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"device: {error}") from None
    if found and found.type == "cuda" and (found.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device: PyTorch finds no CUDA device for {device!r}")
    return found


def _as_tensor(column: Any) -> Any:
    if isinstance(column, RaggedArray):
        return _RaggedTensor._of(column.values, column.offsets, column._lead)._map(torch.as_tensor)
    if isinstance(column, np.ndarray):
        return column if column.dtype.kind in "OSU" else torch.from_numpy(column)
    return column if isinstance(column, (str, bytes)) else torch.as_tensor(_computed(column))


def _move(tensors: Batch, move: Callable[[Any], Any]) -> Batch:
    def moved(column: Any) -> Any:
        if isinstance(column, _RaggedTensor):
            return column._map(move)
        return move(column) if isinstance(column, torch.Tensor) else column

    return {
        key: value if key in ("ids", "step_ids") else tree_map(moved, value)
        for key, value in tensors.items()
    }


def tensor_batches(
    buffer: _Source,
    batch_size: int,
    *,
    device: torch.device | str | int | None = None,
    **options: Unpack[BatchOptions],
) -> Iterator[Batch]:
    """Iterate over prefetched batches, as `buffer.batches` does, but with tensors.

    Args:
        buffer: The `Table`, `ReplayBuffer`, `Mixture` or `ShardedBuffer` to sample from.
        batch_size: How many rows, or sequences, each batch has.
        device: The device to copy the tensors to. `ids` and `step_ids` stay on the CPU, where
            updates need them. The copy to a CUDA device goes through pinned memory on a CUDA stream
            of its own, so it overlaps the work that you have queued.
        **options: The options of `ReplayBuffer.batches`: `count`, `sample_parallelism`, `prefetch`,
            `length`, `burn_in`, `n_step`, `gamma`, `beta`, `replace`, `timeout`, `hindsight`,
            `fields`, `step_ids`, `where`, `newest`, `across_episodes` and `epochs`.

    Returns:
        An iterator over batches of tensors.

    Raises:
        InputError: An option is refused, or there is no such device.
    """
    checks.keywords(options, BatchOptions)
    target, batches = _device(device), buffer.batches(batch_size, **options)
    if target and target.type == "cuda":
        return _through_pinned_memory(iter(batches), target)
    return (to_tensors(batch, target) for batch in batches)


def _through_pinned_memory(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    cuda: Any = torch.cuda
    copying = cuda.Stream(device)

    def upload(tensor: torch.Tensor) -> torch.Tensor:
        working = cuda.current_stream(device)
        with cuda.stream(copying):
            copy = tensor.pin_memory().to(device, non_blocking=True)
        copy.record_stream(working)  # or its memory could be reused while that stream reads it
        return copy

    for batch in batches:
        moved = _move(to_tensors(batch), upload)
        cuda.current_stream(device).wait_stream(copying)
        yield moved


class ReplayDataset(torch.utils.data.IterableDataset[Batch]):
    """A PyTorch dataset that yields whole batches.

    Use it as `DataLoader(dataset, batch_size=None)`. Each worker of the loader samples with its own
    random stream. `epochs` is refused with several workers, since each would return every row.

    Args:
        buffer: The `Table`, `ReplayBuffer` or `Mixture` to sample from.
        batch_size: How many rows, or sequences, each batch has.
        count: How many batches to yield, from all the loader's workers together. By default the
            loop never ends.
        **options: The options of `ReplayBuffer.batches`: `sample_parallelism`, `prefetch`,
            `length`, `burn_in`, `n_step`, `gamma`, `beta`, `replace`, `timeout`, `hindsight`,
            `fields`, `step_ids`, `where`, `newest`, `across_episodes` and `epochs`.

    Raises:
        InputError: An option is invalid, or does not combine with another.
    """

    def __init__(
        self,
        buffer: _Source,
        batch_size: int,
        *,
        count: int | None = None,
        **options: Unpack[OptionsBesideCount],
    ) -> None:
        checks.keywords(options, BatchOptions)
        buffer.batches(batch_size, count=count, **options)  # refuses bad options here and now
        count = None if count is None else checks.integer("count", count, 0)
        self._buffer, self._batch_size = buffer, batch_size
        self._count, self._options, self._token = count, options, uuid.uuid4()
        _datasets[self._token] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_token": uuid.uuid4()} | state)  # release 0.1 had no token
        _datasets.setdefault(self._token, self)

    def __iter__(self) -> Iterator[Batch]:
        count, options, worker = (
            self._count,
            self._options.copy(),
            torch.utils.data.get_worker_info(),
        )
        if worker and worker.num_workers > 1 and options.get("epochs"):
            raise InputError(
                "epochs is refused with several DataLoader workers: each would return every row. "
                "Use sample_parallelism"
            )
        if worker and count is not None:
            count = len(range(worker.id, count, worker.num_workers))
        if not worker or not callable(options.get("beta")):
            return tensor_batches(self._buffer, self._batch_size, count=count, **options)
        options["beta"] = _WORKER_BETA
        batches = tensor_batches(self._buffer, self._batch_size, count=count, **options)
        return (b | {"weights": _LateWeights(self._token, b["weights"])} for b in batches)


_datasets: weakref.WeakValueDictionary[uuid.UUID, ReplayDataset] = weakref.WeakValueDictionary()
_WORKER_BETA = 0.5  # low enough for no weight to underflow


class _LateWeights:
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
        parts: Sequence[_LateWeights] = (),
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

    def __getitem__(self, index: Any) -> _LateWeights:
        return _LateWeights(
            self._token, self._weights[index], lambda: self._tensor()[index], [self]
        )

    @staticmethod
    def _stack(batches: Sequence[_LateWeights], **_: Any) -> Any:
        if not all(isinstance(each, _LateWeights) for each in batches):
            return torch.stack(_computed(list(batches)))
        weights, parts = torch.stack([each._weights for each in batches]), list(batches)
        return _LateWeights(parts[0]._token, weights, lambda: torch.stack(_computed(parts)), parts)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        return function(*_computed(arguments), **_computed(options or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        if name in ("shape", "size", "ndim", "dtype", "device"):  # these do not depend on beta
            return getattr(self._weights, name)
        return getattr(self._tensor(), name)


def _computed(value: Any) -> Any:
    """With tensors in place of any late weights."""
    if type(value) in (list, tuple):
        return type(value)(map(_computed, value))
    if type(value) is dict:
        return {key: _computed(item) for key, item in value.items()}
    return value._tensor() if isinstance(value, _LateWeights) else value


def _pass_on_operators() -> None:
    """Python looks them up on the class, so `__getattr__` never hears of them."""

    def pass_on(name: str) -> None:
        def method(self: _LateWeights, *arguments: Any, **options: Any) -> Any:
            return getattr(self._tensor(), name)(*_computed(arguments), **options)

        setattr(_LateWeights, name, method)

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
torch.utils.data._utils.collate.default_collate_fn_map[_LateWeights] = _LateWeights._stack


def _weigh(token: uuid.UUID, weights: torch.Tensor) -> torch.Tensor:
    if torch.utils.data.get_worker_info():
        warn(
            "weights are used in a DataLoader worker, so they come from its copy of the beta "
            "function, which misses later changes in your process. Use them in your loop, or keep "
            "what that function reads in shared memory"
        )
    schedule: Any = _datasets[token]._options["beta"]
    beta = checks.number("beta", schedule())
    return weights ** (beta / _WORKER_BETA)


_loaded: weakref.WeakKeyDictionary[torch.nn.Module, object] = weakref.WeakKeyDictionary()


def pull_state_dict(weights: SharedWeights, module: torch.nn.Module) -> bool:
    """Load the newest shared weights into a PyTorch module.

    In the learner, publish them with `weights.publish(module.state_dict())`.

    Args:
        weights: A `SharedWeights` with the names and shapes of the module's state dict.
        module: The module, which is changed in place.

    Returns:
        True if the weights were loaded. False, without any copying, if this function has already
        loaded the newest version into this module.
    """
    arrays = weights.pull()
    if _loaded.get(module) is arrays:
        return False
    module.load_state_dict({name: torch.from_numpy(np.array(a)) for name, a in arrays.items()})
    _loaded[module] = arrays
    return True
