"""The private modules that users' pickles from release 0.1 name, and what stands for them now."""

from __future__ import annotations

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._formats.recorder import Recorder
from shmreplay._replay.episode import Episode
from shmreplay._replay.hindsight import Hindsight
from shmreplay._rollout.factories import WorkerInfo
from shmreplay._rollout.reports import EpisodeReport
from shmreplay._rollout.weights import SharedWeights
from shmreplay._table.limiter import RateLimiter


def _attach(name: str, options: dict[str, Any]) -> ReplayBuffer:
    return ReplayBuffer.attach(name, **options)


_MODULES: dict[str, dict[str, Any]] = {
    "_buffer": {"ReplayBuffer": ReplayBuffer, "_attach": _attach},
    "_episode": {"Episode": Episode},
    "_limiter": {"RateLimiter": RateLimiter},
    "_sampling": {},
    "_sampling.hindsight": {"Hindsight": Hindsight},
    "_rollout.pool": {"EpisodeReport": EpisodeReport},
    "_rollout.worker": {"WorkerInfo": WorkerInfo},
    "_weights": {"SharedWeights": SharedWeights},
    "_storage": {},
    "_storage.recorder": {"Recorder": Recorder},
    # The parts of a Recorder, which keeps only their description of the spaces.
    "_storage.parquet_files": {"ParquetFiles": SimpleNamespace},
    "_schema": {"Schema": SimpleNamespace},
    "_convert": {"Leaf": SimpleNamespace},
}


def register() -> None:
    """Call it once the package is imported, so that modules which still exist are added to."""
    for name, contents in _MODULES.items():
        module = sys.modules.setdefault(f"shmreplay.{name}", ModuleType(f"shmreplay.{name}"))
        vars(module).update(contents)
