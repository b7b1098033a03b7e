"""What a worker's loops have in common. There is a loop for each kind of adapter.

Each step's own cost must stay small beside CartPole's.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base.convert import as_array
from shmreplay._formats.recorder import Recorder
from shmreplay._rollout import messages
from shmreplay._rollout.commands import CommandReader
from shmreplay._rollout.factories import WorkerInfo
from shmreplay._rollout.infos import InfoReader

_FIGURES = struct.Struct("qdd")  # the last id, the length and the return


@dataclass
class Job:
    buffer: ReplayBuffer
    make_env: Callable[..., Any]
    make_policy: Callable[[WorkerInfo], Callable[[Any], Any]]
    envs_per_worker: int
    recorder: Recorder | None
    autoreset_mode: AutoresetMode | None
    info_keys: tuple[str, ...]


class Loop:
    def __init__(
        self, job: Job, commands: CommandReader, policy: Callable[[Any], Any], seed: int
    ) -> None:
        self.job = job
        self.commands = commands
        self.policy = policy
        self.seed = seed
        self.infos = InfoReader(job.buffer, job.info_keys)
        self.send = commands.outbox.send
        self.reset_policy = getattr(policy, "reset", lambda *mask: None)

    def run(self, adapter: Any) -> None:
        """Carry out the pool's commands, until a stop raises Cancelled."""
        raise NotImplementedError

    def report(self, last_id: int, total: Any, length: float, info: Any, agent: Any = None) -> None:
        """Tell the pool of an episode that has ended."""
        if type(total) is float:
            figures = _FIGURES.pack(last_id, length, total)
        else:
            figures = np.int64(last_id).tobytes() + np.append(float(length), total).tobytes()
        if info or agent is not None:
            self.send(messages.DETAILED, messages.pack((figures, info or {}, agent)))
        else:
            self.send(messages.EPISODES, figures)


def summand(reward: Any) -> Any:
    """A reward as a float, or as a vector of them."""
    if isinstance(reward, (float, int, np.generic)):
        return float(reward)
    vector = as_array(reward, "reward").astype(float).ravel()
    return vector.item() if vector.size == 1 else vector
