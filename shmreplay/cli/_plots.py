"""One episode as a figure, with a panel for each field."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import optional

_MOST_LINES = 10  # a longer vector is drawn as a heat map
_FEW_STEPS = 50  # each of so few gets a dot


class Strip(NamedTuple):
    """Some frames of an image field."""

    steps: NDArray[np.int64]
    frames: NDArray[np.uint8]


def write(title: str, strips: dict[str, Strip], series: dict[str, NDArray[Any]], path: str) -> None:
    height = 0.8 + 1.6 * (len(strips) + len(series))
    figure = optional.require("matplotlib.figure", "plot").Figure(
        (10, height), layout="constrained"
    )
    figure.suptitle(title, parse_math=False)
    panels = figure.subplots(len(strips) + len(series), squeeze=False)[:, 0]
    for axes, name in zip(panels, [*strips, *series], strict=True):
        axes.set_title(name, loc="left", fontsize="medium", parse_math=False)
        if name in strips:
            _draw_strip(axes, strips[name])
        else:
            _draw_series(axes, series[name].reshape(len(series[name]), -1))
    panels[-1].set_xlabel("step")
    figure.savefig(path, dpi=100)


def _draw_strip(axes: Any, strip: Strip) -> None:
    spaced = np.pad(strip.frames, [(0, 0), (0, 0), (0, 2), (0, 0)], constant_values=255)
    axes.imshow(np.concatenate(list(spaced), 1), interpolation="nearest")
    axes.set_xticks((np.arange(len(spaced)) + 0.5) * spaced.shape[2], strip.steps)
    axes.set_yticks([])
    axes.set_frame_on(False)


def _draw_series(axes: Any, values: NDArray[Any]) -> None:
    steps, width = values.shape
    is_discrete = values.dtype.kind in "biu"
    values = np.abs(values) if values.dtype.kind == "c" else values.astype(float)
    axes.locator_params("x", integer=True)
    if width > _MOST_LINES:
        picture = axes.imshow(values.T, aspect="auto", interpolation="nearest")
        axes.figure.colorbar(picture, ax=axes, pad=0.01)
        return
    style = "steps-mid" if is_discrete else "default"
    lines = axes.plot(
        values, drawstyle=style, linewidth=1, marker="." if steps <= _FEW_STEPS else ""
    )
    axes.set_xlim(-0.5, steps - 0.5)
    axes.locator_params("y", integer=is_discrete, nbins=4)
    axes.spines[["top", "right"]].set_visible(False)
    if width > 1:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-width // 5)}
        axes.legend(lines, range(width), frameon=False, fontsize="small", **place)
