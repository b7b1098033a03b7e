"""PyTorch: batches as tensors, a dataset, and weights into a module."""

from ._dataset import ReplayDataset
from ._state_dict import pull_state_dict
from ._tensors import RaggedTensor as _RaggedTensor  # noqa: F401 - saved batches name it here
from ._tensors import tensor_batches, to_tensors

__all__ = ["ReplayDataset", "pull_state_dict", "tensor_batches", "to_tensors"]
