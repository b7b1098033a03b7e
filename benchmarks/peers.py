"""Each contender behind the same few calls, used as its own documentation advises.

`add_steps` adds single steps, `add_batch` many rows in one call.
"""

import numpy as np

import shmreplay as sr

from .workloads import KEYS, Workload


class Peer:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload

    def filled(self):
        columns = self.workload.columns()
        for _ in range(self.workload.capacity // len(columns["reward"]) + 1):
            self.add_batch(columns)
        return self


class ShmReplay(Peer):
    def __init__(self, workload: Workload, **options) -> None:
        super().__init__(workload)
        spaces = workload.observation_space, workload.action_space
        self.buffer = sr.ReplayBuffer(workload.capacity, *spaces, **options)
        self.join()

    def join(self) -> None:
        """Called again in each process that writes."""
        self.writer = self.buffer.writer()

    def add_steps(self, steps) -> None:
        add = self.writer.add_transition
        for obs, action, reward, next_obs, terminated, truncated in steps:
            add(obs, action, reward, next_obs, terminated, truncated)

    def add_batch(self, columns) -> None:
        self.writer.add_transitions(**columns)

    def sample(self):
        return self.buffer.sample(self.workload.batch)

    def sample_and_update(self, priorities) -> None:
        self.buffer.update_priorities(self.sample()["ids"], priorities)


class PlainNumPy(Peer):
    """One private array for each field, and no guarantee at all."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.capacity, self.at, self.random = workload.capacity, 0, np.random.default_rng(0)
        for key, column in workload.columns().items():
            setattr(self, key, np.zeros((self.capacity, *column.shape[1:]), column.dtype))

    def add(self, obs, action, reward, next_obs, terminated, truncated) -> None:
        at = self.at
        self.obs[at] = obs
        self.action[at] = action
        self.reward[at] = reward
        self.next_obs[at] = next_obs
        self.terminated[at] = terminated
        self.truncated[at] = truncated
        self.at = (at + 1) % self.capacity

    def add_steps(self, steps) -> None:
        add = self.add
        for obs, action, reward, next_obs, terminated, truncated in steps:
            add(obs, action, reward, next_obs, terminated, truncated)

    def add_batch(self, columns) -> None:
        rows = len(columns["reward"])
        start = self.at if self.at + rows <= self.capacity else self.capacity - rows
        place = slice(start, start + rows)
        self.obs[place] = columns["obs"]
        self.action[place] = columns["action"]
        self.reward[place] = columns["reward"]
        self.next_obs[place] = columns["next_obs"]
        self.terminated[place] = columns["terminated"]
        self.truncated[place] = columns["truncated"]
        self.at = (start + rows) % self.capacity

    def sample(self):
        rows = self.random.integers(self.capacity, size=self.workload.batch)
        return {key: getattr(self, key).take(rows, 0) for key in KEYS}


class NumPyRecords(Peer):
    """One private record array, whose rows take fewer cache misses. A batch's fields are views."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        fields = [(key, c.dtype, c.shape[1:]) for key, c in workload.columns().items()]
        self.records, self.at = np.zeros(workload.capacity, fields), 0
        self.random = np.random.default_rng(0)

    def add_steps(self, steps) -> None:
        for step in steps:
            self.records[self.at] = step
            self.at = (self.at + 1) % len(self.records)

    def filled(self):
        for key, column in self.workload.columns().items():
            self.records[key] = np.resize(column, self.records[key].shape)
        return self

    def sample(self):
        rows = self.records.take(self.random.integers(len(self.records), size=self.workload.batch))
        return {key: rows[key] for key in KEYS}


class BareCopy:
    """The same bytes from as many random places, by one `take` into memory that is reused."""

    def __init__(self, workload: Workload, steps: int = 1, outputs: int = 1) -> None:
        row_bytes = steps * sum(column[0].nbytes for column in workload.columns().values())
        self.rows = np.ones((workload.capacity // steps, row_bytes), np.uint8)
        self.outputs = list(np.empty((outputs, workload.batch, row_bytes), np.uint8))
        places = np.random.default_rng(0).integers(len(self.rows), size=(8192, workload.batch))
        self.places, self.turn = list(places), 0

    def sample(self) -> None:
        self.turn = (self.turn + 1) % len(self.places)
        self.rows.take(
            self.places[self.turn], 0, self.outputs[self.turn % len(self.outputs)], "clip"
        )


class Cpprb(Peer):
    def __init__(self, workload: Workload, kind: str) -> None:
        import cpprb

        super().__init__(workload)
        fields = {
            key: {"shape": column.shape[1:] or 1, "dtype": column.dtype}
            for key, column in workload.columns().items()
        }
        self.buffer = getattr(cpprb, kind)(workload.capacity, fields)

    def join(self) -> None:
        pass

    def add_steps(self, steps) -> None:
        add = self.buffer.add
        for obs, action, reward, next_obs, terminated, truncated in steps:
            add(
                obs=obs,
                action=action,
                reward=reward,
                next_obs=next_obs,
                terminated=terminated,
                truncated=truncated,
            )

    def add_batch(self, columns) -> None:
        self.buffer.add(**columns)

    def sample(self):
        return self.buffer.sample(self.workload.batch)

    def sample_and_update(self, priorities) -> None:
        self.buffer.update_priorities(self.sample()["indexes"], priorities)


class StableBaselines(Peer):
    def __init__(self, workload: Workload) -> None:
        from stable_baselines3.common.buffers import ReplayBuffer

        super().__init__(workload)
        spaces = workload.observation_space, workload.action_space
        self.buffer = ReplayBuffer(workload.capacity, *spaces, device="cpu")

    def add_steps(self, steps) -> None:
        add, infos = self.buffer.add, [{}]
        for obs, action, reward, next_obs, terminated, _ in steps:
            add(obs, next_obs, action, reward, terminated, infos)

    def filled(self):
        while not self.buffer.full:
            self.add_steps(self.workload.steps)
        return self

    def sample(self):
        return self.buffer.sample(self.workload.batch)


class TorchRL(Peer):
    def __init__(self, workload: Workload, **options) -> None:
        import torch
        from tensordict import TensorDict
        from torchrl.data import LazyTensorStorage, ReplayBuffer

        super().__init__(workload)
        torch.set_num_threads(1)
        self.tensors = TensorDict(workload.columns(), [len(workload.steps)])
        self.rows = self.tensors.unbind(0)  # making these is left out of its time
        self.buffer = ReplayBuffer(**{"storage": LazyTensorStorage(workload.capacity)} | options)

    def add_steps(self, steps) -> None:
        for row in self.rows[: len(steps)]:
            self.buffer.add(row)

    def add_batch(self, columns) -> None:
        self.buffer.extend(self.tensors)

    def sample(self):
        return self.buffer.sample(self.workload.batch)
