"""The settings of the rate limiter. Its counts live in the segment (csrc/table/counts.c)."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from shmreplay._base import checks
from shmreplay.errors import InputError


@dataclass(frozen=True)
class RateLimiter:
    """Holds the replay ratio across all processes. Pass it to a buffer or table as `limiter=`.

    Without a limiter, how often a row is sampled depends on how fast the writers and learners
    happen to run. With one, the side that is ahead waits for the other. A call that may go ahead
    does so whole, so no batch size can cause a deadlock.

    Args:
        samples_per_insert: How many rows are to be sampled for each row added. A sequence
            counts as its `length`, and an episode as its steps. With None there is
            no ratio, and only `min_size` applies.
        min_size: Sampling waits until this many rows have been added.
        tolerance: How far either side may get ahead, counted in sampled rows. By default
            `32 * max(samples_per_insert, 1)`.

    Raises:
        InputError: A number is out of range, or `tolerance` is given without `samples_per_insert`.

    Examples:
        >>> import numpy as np
        >>> import shmreplay as sr
        >>> limiter = sr.RateLimiter(samples_per_insert=4, min_size=100)
        >>> with sr.Table(1000, {"value": np.int64}, limiter=limiter) as table:
        ...     ids = table.writer().add_batch({"value": np.arange(99)})
        ...     try:
        ...         table.sample(32, timeout=0.01)
        ...     except TimeoutError:
        ...         print("still waiting for row 100")
        still waiting for row 100
    """

    samples_per_insert: float | None = None
    _: KW_ONLY
    min_size: int = 1
    tolerance: float | None = None

    def __post_init__(self) -> None:
        ratio, tolerance = self.samples_per_insert, self.tolerance
        if ratio is not None:
            ratio = checks.number("samples_per_insert", ratio)
            if ratio == 0:
                raise InputError("samples_per_insert: expected more than 0, or None for no ratio")
            tolerance = 32 * max(ratio, 1) if tolerance is None else tolerance
            tolerance = checks.number("tolerance", tolerance)
        elif tolerance is not None:
            raise InputError("tolerance needs samples_per_insert")
        object.__setattr__(self, "samples_per_insert", ratio)
        object.__setattr__(self, "tolerance", tolerance)
        object.__setattr__(self, "min_size", checks.integer("min_size", self.min_size))
