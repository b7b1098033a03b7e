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
    rank: str | None
    compress: Sequence[str]


class SB3Options(_Memory, _Keeping, total=False):
    """The keyword arguments of `ReplayBuffer` that Stable-Baselines3 can work with.

    Its keys are `compress`, `directory`, `eviction`, `frame_axis`, `frame_leaves`, `frame_stack`,
    `heap_bytes`, `max_times_sampled`, `max_writers`, `rank`, `rewritable` and `seed`.
    """

    frame_stack: int | None
    frame_axis: int
    frame_leaves: Sequence[str] | None


class TableOptions(_Memory, _Keeping, _Drawing, _Naming, total=False):
    """The keyword arguments of `Table`.

    Its keys are `alpha`, `compress`, `directory`, `eviction`, `heap_bytes`, `keep`, `limiter`,
    `max_times_sampled`, `max_writers`, `name`, `rank`, `rewritable` and `seed`.
    """


class _Steps(SB3Options, _Drawing, total=False):
    reward_shape: int | Sequence[int]


class OptionsBesideExtras(_Steps, _Naming, total=False):
    """The keywords of `ReplayBuffer`, apart from `extras`."""


class ShardOptions(_Steps, total=False):
    """The keyword arguments of `ShardedBuffer`.

    Its keys are `alpha`, `compress`, `directory`, `eviction`, `extras`, `frame_axis`,
    `frame_leaves`, `frame_stack`, `heap_bytes`, `limiter`, `max_times_sampled`, `max_writers`,
    `rank`, `reward_shape`, `rewritable` and `seed`.
    """

    extras: Fields | None


class BufferOptions(ShardOptions, _Naming, total=False):
    """The keyword arguments of `ReplayBuffer`.

    Its keys are `alpha`, `compress`, `directory`, `eviction`, `extras`, `frame_axis`,
    `frame_leaves`, `frame_stack`, `heap_bytes`, `keep`, `limiter`, `max_times_sampled`,
    `max_writers`, `name`, `rank`, `reward_shape`, `rewritable` and `seed`.
    """


class DatasetOptions(BufferOptions, total=False):
    """The keyword arguments with which the loaders of `shmreplay.offline` create a buffer.

    Its keys are `alpha`, `capacity`, `compress`, `directory`, `eviction`, `extras`, `frame_axis`,
    `frame_leaves`, `frame_stack`, `heap_bytes`, `keep`, `limiter`, `max_times_sampled`,
    `max_writers`, `name`, `rank`, `reward_shape`, `rewritable` and `seed`.
    """

    capacity: int | None


class ShardLoadOptions(_Memory, _Drawing, total=False):
    """The keyword arguments of `ShardedBuffer.load`.

    Its keys are `alpha`, `capacity`, `heap_bytes`, `limiter`, `max_times_sampled`, `max_writers`,
    `progress`, `rewritable` and `seed`.
    """

    capacity: int
    progress: bool


class LoadOptions(ShardLoadOptions, _Naming, total=False):
    """The keyword arguments of `Table.load` and `ReplayBuffer.load`.

    Its keys are `alpha`, `capacity`, `directory`, `heap_bytes`, `keep`, `limiter`,
    `max_times_sampled`, `max_writers`, `name`, `progress`, `rewritable` and `seed`.
    """

    directory: Path | None


class WriterOptions(TypedDict, total=False):
    """The keyword arguments of `ReplayBuffer.writer`.

    Its keys are `link`, `record` and `timeout`.
    """

    timeout: float | None
    record: Recorder | Path | None
    link: Link


class VectorWriterOptions(WriterOptions, total=False):
    """The keyword arguments of `ReplayBuffer.vector_writer`.

    Its keys are `autoreset_mode`, `link`, `record` and `timeout`.
    """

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
    """The keyword arguments of `ReplayBuffer.batches`.

    Its keys are `across_episodes`, `beta`, `burn_in`, `count`, `epochs`, `fields`, `gamma`,
    `hindsight`, `length`, `n_step`, `newest`, `prefetch`, `replace`, `sample_parallelism`,
    `step_ids`, `timeout` and `where`.
    """

    count: int | None


class MinariOptions(TypedDict, total=False):
    """The keywords that `export_minari` passes on to Minari's `create_dataset_from_buffers`.

    Its keys are `algorithm_name`, `author`, `author_email`, `code_permalink`, `data_format`,
    `description`, `env`, `eval_env`, `expert_policy`, `num_episodes_average_score`,
    `ref_max_score`, `ref_min_score` and `requirements`.
    """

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
