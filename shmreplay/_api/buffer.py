"""ReplayBuffer: a table whose rows are an env's steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gymnasium.vector import AutoresetMode

from shmreplay._api.base import TableBase
from shmreplay._base import checks, limits
from shmreplay._base.batches import Batches
from shmreplay._base.files import Path
from shmreplay._base.tree import Batch
from shmreplay._formats.recorder import Recorder
from shmreplay._formats.tapped import TappedVectorWriter, TappedWriter
from shmreplay._replay.env_facts import spaces_of
from shmreplay._replay.episode import Episode
from shmreplay._replay.episodes import sample_episodes
from shmreplay._replay.hindsight import Hindsight, check_hindsight, relabel
from shmreplay._replay.layout import StepLayout
from shmreplay._replay.schema import StepSchema, steps_in
from shmreplay._replay.vector import Histories, VectorWriter
from shmreplay._replay.writer import Writer
from shmreplay._table.choosing.plan import DEFAULT_BETA
from shmreplay._table.limiter import RateLimiter
from shmreplay._table.store import Store


class ReplayBuffer(TableBase):
    """A ring of transitions in shared memory that any number of processes write and sample.

    The constructor creates and owns the segment. Hand the buffer, or its name, to any process.
    A handle may be shared between threads.
    """

    _LAYOUT = StepLayout

    def __init__(
        self,
        capacity: int,
        observation_space: Any,
        action_space: Any,
        *,
        extras: Mapping[str, Any] | None = None,
        alpha: float | None = None,
        frame_stack: int | None = None,
        frame_axis: int = 0,
        frame_leaves: Sequence[str] | None = None,
        limiter: RateLimiter | None = None,
        max_writers: int = 256,
        name: str | None = None,
        directory: Path | None = None,
        keep: bool = False,
        seed: int | None = None,
        rewritable: Sequence[str] = (),
        reward_shape: int | Sequence[int] = (),
        eviction: str = "oldest",
        max_times_sampled: int | None = None,
        heap_bytes: int | None = None,
        compress: Sequence[str] = (),
    ) -> None:
        schema = StepSchema.from_spaces(observation_space, action_space, extras, reward_shape)
        layout = StepLayout(
            schema,
            capacity,
            alpha,
            limiter,
            max_writers,
            rewritable,
            eviction,
            max_times_sampled,
            heap_bytes,
            compress,
            frame_stack,
            frame_axis,
            frame_leaves,
        )
        self._create(layout, name=name, directory=directory, keep=keep, seed=seed)

    def _open(self, store: Store) -> ReplayBuffer:
        self._schema, self._histories = steps_in(store), Histories()
        return super()._open(store)

    @classmethod
    def from_env(cls, env: Any, capacity: int, **options: Any) -> ReplayBuffer:
        """Create a buffer for the spaces of an Env, or of one sub-environment of a VectorEnv."""
        return cls(capacity, *spaces_of(env), **options)

    @staticmethod
    def bytes_needed(
        capacity: int,
        observation_space: Any,
        action_space: Any,
        *,
        extras: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> int:
        """The `nbytes` of a buffer with these arguments, without creating it."""
        shape = options.pop("reward_shape", ())
        schema = StepSchema.from_spaces(observation_space, action_space, extras, shape)
        return ReplayBuffer._bytes_needed(schema, capacity, options)

    @property
    def observation_space(self) -> Any:
        return self._schema.observation_space

    @property
    def action_space(self) -> Any:
        return self._schema.action_space

    @property
    def extras(self) -> dict[str, Any]:
        return self._schema.extras

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return self._schema.reward_shape

    @property
    def frame_stack(self) -> int | None:
        return self._store.layout.stack or None

    def writer(
        self,
        *,
        timeout: float | None = None,
        record: Recorder | Path | None = None,
        link: str = "obs",
    ) -> Writer:
        """Take a slot for adding steps.

        `timeout` bounds each wait of an add. `record` is a Recorder, or a directory for one, that
        gets every row too and is flushed when the writer closes. With `link="obs"` a step continues
        its stream's open episode only if its obs has the bytes of the last next_obs; with "flags",
        whatever its bytes.
        """
        if record is None:
            return self._children.adopt(Writer(self._store, timeout, link))
        return self._children.adopt(TappedWriter(record, self._store, timeout, link))

    def vector_writer(
        self,
        envs: Any,
        *,
        timeout: float | None = None,
        record: Recorder | Path | None = None,
        link: str = "obs",
        autoreset_mode: AutoresetMode | str | None = None,
    ) -> VectorWriter:
        """Take a slot for a vector env. `autoreset_mode` overrides what the env declares.

        The other options are those of `writer`.
        """
        arguments = self._store, timeout, link, envs, autoreset_mode, self._histories
        if record is None:
            return self._children.adopt(VectorWriter(*arguments))
        return self._children.adopt(TappedVectorWriter(record, *arguments))

    def sample(
        self,
        batch_size: int,
        *,
        n_step: int = 1,
        gamma: float | None = None,
        beta: float = DEFAULT_BETA,
        replace: bool = True,
        out: Batch | None = None,
        timeout: float | None = None,
        hindsight: Hindsight | None = None,
        fields: Sequence[str] | None = None,
        step_ids: bool = False,
        where: Mapping[str, Any] | None = None,
        newest: int | None = None,
    ) -> Batch:
        """Draw transitions, uniformly or by priority, as a dict of arrays that is yours to keep.

        With `gamma`, rewards are summed over up to `n_step` steps, and `step_ids` adds the id of
        each, or -1. The other options are those of `Table.sample`.
        """
        sampler = self._sampler
        plan = sampler.plan(
            batch_size, None, 0, replace, fields, step_ids, n_step, gamma, where, newest, False
        )
        if hindsight is None:
            return sampler.sample(plan, beta, out, timeout)
        check_hindsight(hindsight, self._store.layout, plan)
        relabel(hindsight, self._store, plan, batch := sampler.sample(plan, beta, out, timeout))
        return batch

    def sample_episodes(self, count: int, *, timeout: float | None = None) -> list[Episode]:
        """Draw finished episodes that are held whole, uniformly and with replacement."""
        count = checks.integer("count", count, 1, limits.MAX_BATCH)
        return sample_episodes(self._sampler, count, checks.seconds(timeout))

    def batches(
        self,
        batch_size: int,
        *,
        sample_parallelism: int = 1,
        prefetch: int = 1,
        count: int | None = None,
        length: int | None = None,
        burn_in: int = 0,
        n_step: int = 1,
        gamma: float | None = None,
        beta: float | Callable[[], float] = DEFAULT_BETA,
        replace: bool = True,
        timeout: float | None = None,
        hindsight: Hindsight | None = None,
        fields: Sequence[str] | None = None,
        step_ids: bool = False,
        where: Mapping[str, Any] | None = None,
        newest: int | None = None,
        across_episodes: bool = False,
        epochs: int | None = None,
    ) -> Batches:
        """As `Table.batches`, with the further options of `sample`."""
        plan = self._sampler.plan(
            batch_size,
            length,
            burn_in,
            replace,
            fields,
            step_ids,
            n_step,
            gamma,
            where,
            newest,
            across_episodes,
        )
        pace = sample_parallelism, prefetch, count, epochs, beta, timeout
        if hindsight is None:
            return self._batches(plan, *pace)
        check_hindsight(hindsight, self._store.layout, plan)
        return self._batches(plan, *pace, functools.partial(relabel, hindsight, self._store, plan))
