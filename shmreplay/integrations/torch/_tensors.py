"""Batches as tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from typing_extensions import Unpack

from shmreplay import Batches, RaggedArray
from shmreplay._base import checks, optional
from shmreplay._base.convert import as_array
from shmreplay._base.ragged import checked_fill
from shmreplay._base.tree import Batch, tree_map
from shmreplay.errors import InputError
from shmreplay.integrations.torch._late_weights import computed
from shmreplay.typing import BatchOptions

if TYPE_CHECKING:
    import torch
else:
    torch = optional.require("torch", "torch")


class Source(Protocol):
    """A Table, a ReplayBuffer, a Mixture or a ShardedBuffer."""

    @property
    def batches(self) -> Callable[..., Batches]: ...


class RaggedTensor(RaggedArray):
    """A RaggedArray whose `values` and `offsets` are tensors."""

    def _map(self, function: Callable[[Any], Any]) -> RaggedTensor:
        return self._of(function(self.values), function(self.offsets), self._lead)

    def to(self, device: Any, non_blocking: bool = False) -> RaggedTensor:
        return self._map(lambda tensor: tensor.to(torch.device(device), non_blocking=non_blocking))

    def pin_memory(self) -> RaggedTensor:
        return self._map(torch.Tensor.pin_memory)

    def _join(self, parts: list[Any], offsets: Any, lead: tuple[int, ...]) -> RaggedTensor:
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
    tensors: Batch = _as_tensors(batch)
    target = None if device is None else _device(device)
    return tensors if target is None else _move(tensors, lambda tensor: tensor.to(target))


def _as_tensors(batch: Any) -> Any:
    """A plain dict of plain arrays goes the short way, since this is called for every batch."""
    if type(batch) is not dict:
        return tree_map(_as_tensor, batch)
    tensors = {}
    for key, column in batch.items():
        if type(column) is np.ndarray and column.dtype.kind not in "OSU":
            tensors[key] = torch.from_numpy(column)
        else:
            tensors[key] = _as_tensors(column)
    return tensors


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
        return RaggedTensor._of(column.values, column.offsets, column._lead)._map(torch.as_tensor)
    if isinstance(column, np.ndarray):
        return column if column.dtype.kind in "OSU" else torch.from_numpy(column)
    return column if isinstance(column, (str, bytes)) else torch.as_tensor(computed(column))


def _move(tensors: Batch, move: Callable[[Any], Any]) -> Batch:
    def moved(column: Any) -> Any:
        if isinstance(column, RaggedTensor):
            return column._map(move)
        return move(column) if isinstance(column, torch.Tensor) else column

    return {
        key: value if key in ("ids", "step_ids") else tree_map(moved, value)
        for key, value in tensors.items()
    }


def tensor_batches(
    buffer: Source,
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
