"""The settings of the rate limiter. Its counts live in the segment (csrc/table/counts.c)."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from shmreplay._base import checks
from shmreplay.errors import InputError


@dataclass(frozen=True)
class RateLimiter:
    """Holds the rows sampled for each row added, across all processes. Pass it as `limiter=`.

    Whichever side is ahead waits. A call is admitted whole, so no batch size deadlocks.

    Args:
        samples_per_insert: Rows that learners owe for each row added. With None, only `min_size` is
            held.
        min_size: Sampling waits until this many rows have been added.
        tolerance: How far a side may be ahead, in sampled rows. By default `32 *
            max(samples_per_insert, 1)`.

    Raises:
        InputError: A number is out of range, or `tolerance` has no `samples_per_insert`.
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
