"""The keywords of the calls that forward `**options`, so that a type checker knows them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from gymnasium import Env
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from shmreplay._base.aliases import Eviction, Fields, Link
from shmreplay._base.files import Path
from shmreplay._formats.recorder import Recorder
from shmreplay._replay.hindsight import Hindsight
from shmreplay._table.limiter import RateLimiter


class _Memory(TypedDict, total=False):
    max_writers: int
    rewritable: Sequence[str]
    max_times_sampled: int | None
    heap_bytes: int | None
    seed: int | None


class _Drawing(TypedDict, total=False):
    alpha: float | None
    limiter: RateLimiter | None


class _Naming(TypedDict, total=False):
    name: str | None
    keep: bool


class _Keeping(TypedDict, total=False):
    directory: Path | None
    eviction: Eviction
    compress: Sequence[str]


class SB3Options(_Memory, _Keeping, total=False):
    """The keywords of `ReplayBuffer` that Stable-Baselines3 can work with."""

    frame_stack: int | None
    frame_axis: int
    frame_leaves: Sequence[str] | None


class TableOptions(_Memory, _Keeping, _Drawing, _Naming, total=False):
    """The keywords of `Table`."""


class _Steps(SB3Options, _Drawing, total=False):
    reward_shape: int | Sequence[int]


class OptionsBesideExtras(_Steps, _Naming, total=False):
    """The keywords of `ReplayBuffer`, apart from `extras`."""


class ShardOptions(_Steps, total=False):
    """The keywords of `ReplayBuffer`, apart from `name` and `keep`."""

    extras: Fields | None


class BufferOptions(ShardOptions, _Naming, total=False):
    """The keywords of `ReplayBuffer`."""


class DatasetOptions(BufferOptions, total=False):
    """The keywords of `ReplayBuffer`, and `capacity`."""

    capacity: int | None


class ShardLoadOptions(_Memory, _Drawing, total=False):
    """The keywords of `load`, apart from `name`, `keep` and `directory`."""

    capacity: int
    progress: bool


class LoadOptions(ShardLoadOptions, _Naming, total=False):
    """The keywords of `Table.load` and `ReplayBuffer.load`."""

    directory: Path | None


class WriterOptions(TypedDict, total=False):
    """The keywords of `ReplayBuffer.writer`."""

    timeout: float | None
    record: Recorder | Path | None
    link: Link


class VectorWriterOptions(WriterOptions, total=False):
    """The keywords of `ReplayBuffer.vector_writer`."""

    autoreset_mode: AutoresetMode | str | None


class OptionsBesideCount(TypedDict, total=False):
    """The keywords of `ReplayBuffer.batches`, apart from `count`."""

    sample_parallelism: int
    prefetch: int
    length: int | None
    burn_in: int
    n_step: int
    gamma: float | None
    beta: float | Callable[[], float]
    replace: bool
    timeout: float | None
    hindsight: Hindsight | None
    fields: Sequence[str] | None
    step_ids: bool
    where: Mapping[str, Any] | None
    newest: int | None
    across_episodes: bool
    epochs: int | None


class BatchOptions(OptionsBesideCount, total=False):
    """The keywords of `ReplayBuffer.batches`."""

    count: int | None


class MinariOptions(TypedDict, total=False):
    """The keywords of Minari's `create_dataset_from_buffers` that a buffer does not supply."""

    env: str | Env[Any, Any] | EnvSpec | None
    eval_env: str | Env[Any, Any] | EnvSpec | None
    algorithm_name: str | None
    author: str | set[str] | None
    author_email: str | set[str] | None
    code_permalink: str | None
    ref_min_score: float | None
    ref_max_score: float | None
    expert_policy: Callable[[Any], Any] | None
    num_episodes_average_score: int
    description: str | None
    data_format: str | None
    requirements: list[str] | None
