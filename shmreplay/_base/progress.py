"""The optional progress bar of long jobs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from shmreplay._base import checks, optional


@contextlib.contextmanager
def progress_bar(shown: bool, doing: str, total: int | None) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with each number of rows done."""
    if not checks.flag("progress", shown):
        yield lambda rows: None
        return
    tqdm = optional.require("tqdm.auto", "progress").tqdm
    with tqdm(desc=doing, total=total, unit=" rows", unit_scale=True) as bar:
        yield bar.update
