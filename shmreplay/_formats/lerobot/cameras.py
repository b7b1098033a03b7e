"""Decoding videos and images to RGB. Any number of threads may do that at once."""

from __future__ import annotations

import contextlib
import io
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import optional
from shmreplay._base.files import storage_errors
from shmreplay._base.handle import Handle
from shmreplay.errors import FormatError, InputError

Size = tuple[int, int]  # height, width
Pixels = NDArray[np.uint8]
_TOLERANCE = 0.25  # of the time between two frames


def _av() -> Any:
    return optional.require("av", "video")


@contextlib.contextmanager
def _decoding(what: str) -> Iterator[None]:
    with storage_errors(f"read {what}"):
        try:
            yield
        except (FileNotFoundError, PermissionError):
            raise
        except (_av().FFmpegError, IndexError, StopIteration) as error:
            raise FormatError(f"{what} cannot be decoded, or is damaged: {error}") from error


class Camera(Handle):
    """Each thread keeps its last video open, since a file holds many episodes."""

    def __init__(self, name: str, fps: float, resize: Size | None) -> None:
        self._name, self._tolerance, self._resizes = name, _TOLERANCE / fps, resize is not None
        #: Without `resize`, that of the first frame. Datasets often declare theirs wrongly.
        self.size = resize
        self._open: dict[int, Any] = {}  # by thread

    def from_video(self, path: str, seconds: NDArray[np.float64]) -> Pixels:
        """The frame at each of these times."""
        frames: list[Any] = [None] * len(seconds)
        with _decoding(path):
            video, converter = self._video(path), _av().video.reformatter.VideoReformatter()
            stream, last = video.streams.video[0], seconds.max() + self._tolerance
            video.seek(int((seconds.min() + self._tolerance) / stream.time_base), stream=stream)
            for frame in video.decode(stream):
                if frame.time > last:
                    break
                for row in np.flatnonzero(abs(seconds - frame.time) <= self._tolerance):
                    frames[row] = self._to_rgb(frame, converter)
        for second, frame in zip(seconds, frames, strict=True):
            if frame is None:
                raise FormatError(
                    f"{path} has no frame at {second:.3f} s, where the data has a row"
                )
        return np.stack(frames)

    def from_images(self, images: Sequence[bytes]) -> Pixels:
        frames, converter = [], _av().video.reformatter.VideoReformatter()
        for image in images:
            with _decoding(f"an image of {self._name}"), _av().open(io.BytesIO(image)) as file:
                frames.append(self._to_rgb(next(file.decode(video=0)), converter))
        return np.stack(frames)

    def _video(self, path: str) -> Any:
        thread = threading.get_ident()
        if thread in self._open and self._open[thread].name != path:
            self._open.pop(thread).close()
        if thread not in self._open:
            self._open[thread] = _av().open(path)
            self._open[thread].streams.video[0].thread_count = 1  # each core has other frames
        return self._open[thread]

    def _to_rgb(self, frame: Any, converter: Any) -> Any:
        parts = frame.format.components
        if len(parts) == 1 and parts[0].bits > 8:
            raise InputError(
                f"{self._name} has {parts[0].bits}-bit values, such as depths, which uint8 cannot "
                f"hold. Pass ignore={[self._name]}"
            )
        size = frame.height, frame.width
        self.size = self.size or size
        if size == self.size:
            return converter.reformat(frame, format="rgb24").to_ndarray()
        if not self._resizes:
            raise InputError(f"{self._name} has frames of {self.size} and of {size}. Pass resize=")
        height, width = self.size
        return converter.reformat(frame, width, height, "rgb24", interpolation="AREA").to_ndarray()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
