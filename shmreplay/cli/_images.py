"""Telling which fields are images, and making plain RGB frames of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_SIDE = 16  # anything smaller is plotted as numbers


def is_image(shape: tuple[int | None, ...]) -> bool:
    """It has two long axes side by side, and perhaps a short one on either side of those."""
    if None in shape:
        return False
    kinds = "".join("L" if size and size >= _LEAST_SIDE else "s" for size in shape)
    return 0 not in shape and kinds in ("LL", "sLL", "LLs", "sLLs")


def frames(images: NDArray[Any], frame_stack: int | None) -> NDArray[np.uint8]:
    """The newest frame of each stack, shaped (steps, height, width, 3)."""
    if images.ndim == 5:  # a stack of frames that have channels
        images, frame_stack = images[:, -1], None
    if images.ndim == 3:
        images = images[..., None]
    elif images.shape[1] < _LEAST_SIDE:
        images = np.moveaxis(images, 1, -1)
    channels = images.shape[-1] // (frame_stack or 1)
    newest = images[..., -3:] if channels == 3 else images[..., -1:].repeat(3, -1)
    return _as_bytes(newest)


def _as_bytes(images: NDArray[Any]) -> NDArray[np.uint8]:
    """Any other dtype is scaled frame by frame, so that its whole range shows."""
    if images.dtype == np.uint8:
        return images
    values = np.nan_to_num(images.real.astype(float), posinf=0, neginf=0)
    values -= values.min((1, 2, 3), keepdims=True)
    largest = values.max((1, 2, 3), keepdims=True)
    scaled: NDArray[np.uint8] = (255 * values / np.where(largest, largest, 1)).astype(np.uint8)
    return scaled


def side_by_side(columns: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """The frames of several cameras as one, padded to the even sides that video codecs need."""
    height = max(column.shape[1] for column in columns)
    height += height % 2
    padded = []
    for column in columns:
        below, beside = height - column.shape[1], column.shape[2] % 2
        padded.append(np.pad(column, [(0, 0), (0, below), (0, beside), (0, 0)]))
    return np.concatenate(padded, 2)
