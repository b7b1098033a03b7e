"""Interleaved repeats, so that every contender meets the same noise."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Results:
    """Rows of microseconds per operation. `effort` scales how long each measurement runs."""

    effort: float = 1.0
    rows: dict[str, dict[str, dict]] = field(default_factory=dict)
    notes: dict[str, float] = field(default_factory=dict)
    sharing: list[dict] = field(default_factory=list)  # the counts of sharing.py

    def repeats(self, usual: int) -> range:
        return range(max(1, round(usual * self.effort)))

    def size(self, usual: int) -> int:
        """A smoke run also shrinks its buffers."""
        return usual if self.effort >= 0.5 else max(usual // 50, 2000)

    def record(self, row: str, samples: dict[str, list[float]]) -> None:
        for name, values in samples.items():
            quartiles = (
                statistics.quantiles(values, n=4, method="inclusive") if values[1:] else values * 3
            )
            entry = dict(zip(("low", "median", "high"), quartiles, strict=True))
            self.rows.setdefault(row, {})[name] = entry | {"samples": values}
        shown = ", ".join(f"{name} {self.rows[row][name]['median']:.3g}" for name in samples)
        print(f"{row}: {shown}", flush=True)

    def keep_best(self, row: str, name: str) -> None:
        """Of the contenders called "NAME, some way", only the fastest stays, as NAME."""
        times = self.rows[row]
        if ways := [way for way in times if way.startswith(f"{name}, ")]:
            fastest = min(ways, key=lambda way: times[way]["median"])
            self.rows[row] = {
                name if key == fastest else key: time
                for key, time in times.items()
                if key == fastest or key not in ways
            }

    def ratio(self, row: str, ours: str, theirs: str) -> float:
        """The median over the repeats, each of which timed the two side by side."""
        pairs = zip(*(self.rows[row][name]["samples"] for name in (ours, theirs)), strict=True)
        return statistics.median(their_time / our_time for our_time, their_time in pairs)

    def race(
        self, row: str, contenders: dict[str, Callable[[], object]], per_call: int = 1
    ) -> None:
        """Time each contender in turn, for about 20 ms at a time, 41 times over."""
        calls = {name: max(1, int(0.02 / _warm_up(run))) for name, run in contenders.items()}
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in self.repeats(41):
            for name, run in contenders.items():
                samples[name].append(seconds(run, calls[name]) / calls[name] / per_call * 1e6)
        self.record(row, samples)
        self.keep_best(row, "NumPy")


def seconds(run: Callable[[], object], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return time.perf_counter() - start


def _warm_up(run: Callable[[], object]) -> float:
    return min(seconds(run) for _ in range(3))
