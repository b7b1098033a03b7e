"""ReplayBuffer: the public face of a ring."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from gymnasium.vector import AutoresetMode

from . import _checks, _convert, _core
from ._episode import Episode
from ._handle import Children, Handle
from ._layout import Layout
from ._limiter import RateLimiter
from ._sampling.batches import Batches, Recipe, split
from ._sampling.cursor import Cursor
from ._sampling.episodes import sample_episodes
from ._sampling.hindsight import Hindsight, check_hindsight, relabel
from ._sampling.plan import DEFAULT_BETA, check_beta
from ._sampling.sampler import Sampler
from ._schema import Batch, Schema
from ._segment import body_offset
from ._spaces import spaces_of
from ._storage import checkpoint
from ._storage.held import export
from ._storage.recorder import Recorder, RecorderTap
from ._store import Store
from ._system import Path
from ._writing.tapped import TappedVectorWriter, TappedWriter
from ._writing.vector import VectorWriter
from ._writing.writer import Writer

_Tapped = TypeVar("_Tapped", TappedWriter, TappedVectorWriter)


class ReplayBuffer(Handle):
    """A ring of transitions in shared memory that any number of processes write and sample.

    The constructor creates and owns the segment. Hand the buffer, or its name, to any process.
    A handle may be shared between threads.
    """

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
    ) -> None:
        schema = Schema.from_spaces(observation_space, action_space, extras)
        layout = Layout(
            schema, capacity, alpha, frame_stack, frame_axis, frame_leaves, limiter, max_writers
        )
        with Store.create(layout, name=name, directory=directory, keep=keep, seed=seed) as store:
            self._open(store)

    def _open(self, store: Store) -> ReplayBuffer:
        self._store, self._ring, self._sampler = store, store.ring, Sampler(store)
        self._children = Children()
        return self

    @classmethod
    def from_env(cls, env: Any, capacity: int, **options: Any) -> ReplayBuffer:
        """Create a buffer for the spaces of an Env, or of one sub-environment of a VectorEnv."""
        return cls(capacity, *spaces_of(env), **options)

    @classmethod
    def attach(
        cls,
        name: str,
        *,
        directory: Path | None = None,
        readonly: bool = False,
        seed: int | None = None,
    ) -> ReplayBuffer:
        """Open a buffer that another handle created. A read-only one changes nothing in it."""
        store = Store.attach(name, directory, _checks.flag("readonly", readonly), seed)
        return cls.__new__(cls)._open(store)

    @classmethod
    def load(cls, path: Path, **options: Any) -> ReplayBuffer:
        """Create a buffer from a checkpoint.

        Options: `capacity`, `alpha`, `limiter` and `max_writers`, which default to those saved,
        and `name`, `directory`, `keep`, `seed` and `progress`.
        """
        return cls.__new__(cls)._open(checkpoint.load(path, **options))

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
        inspect.signature(ReplayBuffer).bind(capacity, None, None, **options)
        for placement in ("name", "directory", "keep", "seed"):
            options.pop(placement, None)
        schema = Schema.from_spaces(observation_space, action_space, extras)
        layout = Layout(schema, capacity, **options)
        return body_offset(len(json.dumps(layout.describe()))) + layout.nbytes

    @property
    def name(self) -> str:
        return self._store.segment.name

    @property
    def capacity(self) -> int:
        return self._store.layout.capacity

    @property
    def nbytes(self) -> int:
        """The size of the whole segment."""
        return self._store.segment.header.size

    @property
    def observation_space(self) -> Any:
        return self._store.schema.observation_space

    @property
    def action_space(self) -> Any:
        return self._store.schema.action_space

    @property
    def extras(self) -> dict[str, Any]:
        return self._store.schema.extras

    @property
    def alpha(self) -> float | None:
        return self._store.layout.alpha

    @property
    def frame_stack(self) -> int | None:
        return self._store.layout.frame_stack

    @property
    def limiter(self) -> RateLimiter | None:
        return self._store.layout.limiter

    def __len__(self) -> int:
        return self._ring.held()

    def stats(self) -> dict[str, Any]:
        """Counters for all processes together, and under "slots" for each writer and learner."""
        return self._store.stats()

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until the buffer holds `size` rows, or with `frame_stack` until it is full.

        If a rate limiter holds the writers back and no learner is at work, they may go on.
        """
        size = _checks.integer("size", size, 0, self.capacity)
        self._sampler.wait_for(size, _checks.seconds(timeout))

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
        return self._tapped(TappedWriter(self._store, timeout, link), record, link)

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
        arguments = self._store, envs, timeout, link, autoreset_mode
        if record is None:
            return self._children.adopt(VectorWriter(*arguments))
        return self._tapped(TappedVectorWriter(*arguments), record, link)

    def _tapped(self, writer: _Tapped, record: Recorder | Path, link: str) -> _Tapped:
        writer._connect(lambda: RecorderTap(record, self._store.schema, link))
        return self._children.adopt(writer)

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
    ) -> Batch:
        """Draw transitions, uniformly or by priority, as a dict of arrays that is yours to keep.

        `out` is an earlier batch to overwrite. `timeout` bounds the wait for a rate limiter.
        """
        sampler = self._sampler
        plan = sampler.plan(batch_size, n_step, gamma, None, 0, replace)
        if beta is not DEFAULT_BETA:
            beta = check_beta(self._store.layout, beta)
        if timeout is not None:
            timeout = _checks.seconds(timeout)
        if hindsight is None:
            return sampler.draw(plan, beta, out, timeout)
        check_hindsight(hindsight, self._store.schema, plan)
        batch = sampler.draw(plan, beta, out, timeout)
        relabel(hindsight, self._store, plan, batch)
        return batch

    def update_priorities(self, ids: Any, priorities: Any) -> int:
        """Set the priorities of sampled rows, and return how many were still held."""
        applied = self._ring.update(ids, priorities)
        if applied is None:
            applied = self._ring.update(
                *_convert.updates(ids, priorities, self._store.layout.alpha)
            )
        return applied or 0

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        beta: float = DEFAULT_BETA,
        timeout: float | None = None,
    ) -> Batch:
        """Draw runs of steps shaped (batch_size, burn_in + length, ...), with a `mask`.

        The drawn row is at index `burn_in`. Steps beyond its episode, or not held, are zeros.
        """
        plan = self._sampler.plan(
            batch_size, 1, None, _checks.integer("length", length), burn_in, True
        )
        beta = check_beta(self._store.layout, beta)
        return self._sampler.draw(plan, beta, None, _checks.seconds(timeout))

    def sample_episodes(self, count: int, *, timeout: float | None = None) -> list[Episode]:
        """Draw finished episodes that are held whole, uniformly and with replacement."""
        count = _checks.integer("count", count, 1, _checks.MAX_BATCH)
        return sample_episodes(self._sampler, count, _checks.seconds(timeout))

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
    ) -> Batches:
        """Iterate over `count` batches, or without end; with `length`, over sequences.

        `sample_parallelism` threads share each batch, and keep `prefetch` batches ready.
        `beta` may be a function of no arguments, which is asked before each batch.
        """
        store, sampler = self._store, self._sampler
        len(self)  # raises if closed
        plan = sampler.plan(batch_size, n_step, gamma, length, burn_in, replace)
        parts = _checks.integer("sample_parallelism", sample_parallelism, 1, 1024)
        timeout = _checks.seconds(timeout)
        check_beta(store.layout, 1 if callable(beta) else beta)
        if hindsight is not None:
            check_hindsight(hindsight, store.schema, plan)

        def finish(request: _core.Request, filled: bool) -> Batch:
            exponent = check_beta(store.layout, beta() if callable(beta) else beta)
            batch = sampler.finish(plan, request, filled, exponent, timeout)
            if hindsight is not None:
                relabel(hindsight, store, plan, batch)
            return batch

        recipe = Recipe(
            lambda: sampler.begin(plan, None, timeout),
            functools.partial(sampler.fill, plan),
            finish,
            lambda unused: sampler.charge(-unused * plan.cost),
            split(plan.rows, parts),
        )
        prefetch = _checks.integer("prefetch", prefetch, 0, 1024)
        count = None if count is None else _checks.integer("count", count, 0)
        return self._children.adopt(Batches(recipe, prefetch, count))

    def cursor(self, *, lossless: bool = False) -> Cursor:
        """Read each row once, from the oldest on. A lossless cursor makes writers wait for it."""
        return self._children.adopt(Cursor(self._store, _checks.flag("lossless", lossless)))

    def save(self, path: Path, *, progress: bool = False) -> None:
        """Write a checkpoint, while writers and learners go on. It replaces `path` atomically."""
        checkpoint.save(self._store, path, progress)

    def export(self, target: Recorder | Path, *, progress: bool = False) -> int:
        """Write the rows now held to Parquet, through a Recorder or into a directory.

        Writers and learners go on meanwhile. Returns the number of rows.
        """
        return export(self._store, target, progress)

    def unlink(self) -> None:
        """Remove the name now: the way to delete a kept buffer. Open handles can still read."""
        self._store.segment.unlink()

    def close(self) -> None:
        """Close this handle and all that it has opened. The owner's close removes the name."""
        with contextlib.ExitStack() as closing:
            closing.callback(self._store.close)
            closing.callback(self._sampler.close)
            closing.callback(self._children.close)

    def __reduce__(self) -> tuple[Any, ...]:
        len(self)  # raises if closed
        segment = self._store.segment
        options = {"directory": segment.directory, "readonly": not segment.writable}
        return _attach, (self.name, options)

    def __repr__(self) -> str:
        layout = self._store.layout
        parts = ["closed" if self._ring.closed else f"{len(self):,}/{self.capacity:,} rows"]
        parts.append(f"{self.nbytes / 2**20:,.1f} MiB")
        settings = {"alpha": layout.alpha, "frame_stack": layout.frame_stack}
        parts += [f"{key}={value}" for key, value in settings.items() if value is not None]
        return f"<ReplayBuffer {self.name} {', '.join(parts)}>"


def _attach(name: str, options: dict[str, Any]) -> ReplayBuffer:
    return ReplayBuffer.attach(name, **options)
