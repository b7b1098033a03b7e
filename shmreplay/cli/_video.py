"""Writing frames as a GIF or a video."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import optional

SUFFIXES = (".gif", ".mp4")
_FRAMES_PER_SECOND = 25
_LEAST_HEIGHT = 240  # smaller frames are enlarged by a whole factor


def write(frames: Iterator[NDArray[np.uint8]], path: str) -> None:
    enlarged = map(_enlarge, frames)
    if path.lower().endswith(".gif"):
        image = optional.require("PIL.Image", "plot")
        pictures = map(image.fromarray, enlarged)
        duration = 1000 / _FRAMES_PER_SECOND
        next(pictures).save(path, save_all=True, append_images=pictures, duration=duration, loop=0)
        return
    av = optional.require("av", "video")
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", _FRAMES_PER_SECOND)
        for number, frame in enumerate(enlarged):
            if not number:
                stream.height, stream.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def _enlarge(frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    factor = -(-_LEAST_HEIGHT // len(frame))
    return frame.repeat(factor, 0).repeat(factor, 1)
