"""ReplayDataset: batches for a DataLoader."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from shmreplay._api.options import OptionsBesideCount
from shmreplay._base import checks, optional
from shmreplay._base.tree import Batch
from shmreplay.errors import InputError
from shmreplay.integrations.torch._late_weights import WORKER_BETA, LateWeights, datasets
from shmreplay.integrations.torch._tensors import Source, tensor_batches
from shmreplay.typing import BatchOptions

if TYPE_CHECKING:
    import torch
else:
    torch = optional.require("torch", "torch")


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
        buffer: Source,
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
        datasets[self._token] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_token": uuid.uuid4()} | state)  # release 0.1 had no token
        datasets.setdefault(self._token, self)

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
        options["beta"] = WORKER_BETA
        batches = tensor_batches(self._buffer, self._batch_size, count=count, **options)
        return (b | {"weights": LateWeights(self._token, b["weights"])} for b in batches)
