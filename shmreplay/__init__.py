"""A lock-free shared-memory replay buffer for reinforcement learning."""

import importlib.util as _util

if not _util.find_spec("shmreplay._core"):
    raise ImportError(
        f"shmreplay was imported from {__path__[0]}, where its C core has not been built for this "
        "Python. In a checkout's root, the source folder hides the installed package: run from "
        "another folder, or build the core in place with `pip install --editable .`"
    )

from shmreplay import _old_names, errors, offline, segments
from shmreplay import typing as typing  # not in __all__, where it would hide Python's own
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._api.mixture import Mixture
from shmreplay._api.table import Table
from shmreplay._base.batches import Batches
from shmreplay._base.ragged import Ragged, RaggedArray
from shmreplay._base.tree import Batch
from shmreplay._channel.channel import Channel
from shmreplay._formats.recorder import Recorder
from shmreplay._replay.episode import Episode
from shmreplay._replay.hindsight import Hindsight
from shmreplay._replay.vector import VectorWriter
from shmreplay._replay.writer import Writer
from shmreplay._rollout.collect import collect
from shmreplay._rollout.factories import WorkerInfo
from shmreplay._rollout.pool import RolloutPool
from shmreplay._rollout.reports import EpisodeReport
from shmreplay._rollout.weights import SharedWeights
from shmreplay._table.limiter import RateLimiter
from shmreplay._table.reading.cursor import Cursor
from shmreplay._table.writing.writer import TableWriter
from shmreplay.errors import ShmReplayError

__version__ = "0.3.0"
__all__ = [
    "Batch",
    "Batches",
    "Channel",
    "Cursor",
    "Episode",
    "EpisodeReport",
    "Hindsight",
    "Mixture",
    "Ragged",
    "RaggedArray",
    "RateLimiter",
    "Recorder",
    "ReplayBuffer",
    "RolloutPool",
    "SharedWeights",
    "ShmReplayError",
    "Table",
    "TableWriter",
    "VectorWriter",
    "WorkerInfo",
    "Writer",
    "collect",
    "errors",
    "offline",
    "segments",
]

_old_names.register()
