"""A lock-free shared-memory replay buffer for reinforcement learning."""

from . import errors, offline
from ._buffer import ReplayBuffer
from ._episode import Episode
from ._limiter import RateLimiter
from ._rollout.collect import collect
from ._rollout.factories import WorkerInfo
from ._rollout.pool import EpisodeReport, RolloutPool
from ._sampling.batches import Batches
from ._sampling.cursor import Cursor
from ._sampling.hindsight import Hindsight
from ._storage.recorder import Recorder
from ._weights import SharedWeights
from ._writing.vector import VectorWriter
from ._writing.writer import Writer
from .errors import ShmReplayError

__version__ = "0.1.0"
__all__ = [
    "Batches",
    "Cursor",
    "Episode",
    "EpisodeReport",
    "Hindsight",
    "RateLimiter",
    "Recorder",
    "ReplayBuffer",
    "RolloutPool",
    "SharedWeights",
    "ShmReplayError",
    "VectorWriter",
    "WorkerInfo",
    "Writer",
    "collect",
    "errors",
    "offline",
]
