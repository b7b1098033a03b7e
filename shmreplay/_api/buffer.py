"""ReplayBuffer: a table whose rows are an env's steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gymnasium import Space
from gymnasium.vector import AutoresetMode
from typing_extensions import Unpack

from shmreplay._api.base import TableBase
from shmreplay._api.options import BufferOptions, OptionsBesideExtras
from shmreplay._base import checks, limits
from shmreplay._base.aliases import Eviction, Fields, HasEnvs, HasSpaces, Link
from shmreplay._base.batches import Batches
from shmreplay._base.files import Path
from shmreplay._base.tree import Batch
from shmreplay._envs.families import spaces_of
from shmreplay._formats.recorder import Recorder
from shmreplay._formats.tapped import TappedVectorWriter, TappedWriter
from shmreplay._replay.episode import Episode
from shmreplay._replay.episode_draws import sample_episodes
from shmreplay._replay.hindsight import Hindsight, check_hindsight, relabel
from shmreplay._replay.layout import StepLayout
from shmreplay._replay.schema import StepSchema, steps_in
from shmreplay._replay.vector import Histories, VectorWriter
from shmreplay._replay.writer import Writer
from shmreplay._table.choosing.options import DEFAULT_BETA
from shmreplay._table.limiter import RateLimiter
from shmreplay._table.store import Store


class ReplayBuffer(TableBase):
    """A ring of an env's steps in shared memory that any number of processes write and sample.

    The constructor creates and owns the segment. Hand the buffer, or its name, to any process.
    Threads may share a handle. `len` gives the rows held.

    Args:
        capacity: Rows that all writers share; with `frame_stack`, frames.
        observation_space: The space of a single env.
        action_space: The space of a single env.
        extras: Further fields of each step, declared as those of a `Table` are.
        alpha: Turns priorities on: a row is drawn in proportion to `priority**alpha`.
        frame_stack: Observations are stacks of this many frames, and each frame is stored once.
        frame_axis: The axis along which they are stacked.
        frame_leaves: The paths within a nested observation that are stacked; by default its images.
        limiter: Holds the rows sampled for each row added.
        max_writers: How many may be open at once. It is lowered to `capacity` if above it.
        name: For `attach`; by default a random one.
        directory: Put the segment in a file there, and not in `/dev/shm`.
        keep: Let the segment outlive its creator, until `unlink`.
        seed: For this handle's draws.
        rewritable: Paths that `update` replaces, among the action, the reward and the extras.
        reward_shape: For vector rewards, which returns sum by element.
        eviction: With "reservoir", every row offered is equally likely to be held.
        max_times_sampled: Remove a row once all processes together have drawn it that often.
        heap_bytes: Room for values of varying size and compressed ones. Needed if there are any.
        compress: Paths to hold compressed in the heap. "obs" covers `next_obs` too.

    Raises:
        InputError: A space, an option or a pair of options is refused.
        NoSpaceError: The segment does not fit. All of its space is reserved now.
        NameInUseError: The name is taken.
    """

    _LAYOUT = StepLayout

    def __init__(
        self,
        capacity: int,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        extras: Fields | None = None,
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
        eviction: Eviction = "oldest",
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
    def from_env(
        cls, env: HasSpaces, capacity: int, **options: Unpack[BufferOptions]
    ) -> ReplayBuffer:
        """Create a buffer for an env's spaces.

        Args:
            env: An Env; a vector env, for one sub-environment; or a ParallelEnv or an AECEnv, for
                one agent.
            capacity: As for the constructor.
            **options: Those of the constructor.

        Returns:
            The owner of a new segment.

        Raises:
            InputError: It is no env, or its agents' spaces differ. The constructor's errors apply
                too.
        """
        return cls(capacity, *spaces_of(env), **options)

    @staticmethod
    def bytes_needed(
        capacity: int,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        extras: Fields | None = None,
        **options: Unpack[OptionsBesideExtras],
    ) -> int:
        """Work out a buffer's size without creating it.

        Args:
            capacity: As for the constructor.
            observation_space: As for the constructor.
            action_space: As for the constructor.
            extras: As for the constructor.
            **options: Its other options.

        Returns:
            The `nbytes` that it would have.

        Raises:
            InputError: The constructor would refuse these arguments.
        """
        shape = options.pop("reward_shape", ())
        schema = StepSchema.from_spaces(observation_space, action_space, extras, shape)
        return ReplayBuffer._bytes_needed(schema, capacity, options)

    @property
    def observation_space(self) -> Any:
        """The space of a single env."""
        return self._schema.observation_space

    @property
    def action_space(self) -> Any:
        """The space of a single env."""
        return self._schema.action_space

    @property
    def extras(self) -> dict[str, Any]:
        """The space or dtype of each further field."""
        return self._schema.extras

    @property
    def reward_shape(self) -> tuple[int, ...]:
        """Empty unless rewards are vectors."""
        return self._schema.reward_shape

    @property
    def frame_stack(self) -> int | None:
        """The frames in an observation, if each is stored once."""
        return self._store.layout.stack or None

    def writer(
        self,
        *,
        timeout: float | None = None,
        record: Recorder | Path | None = None,
        link: Link = "obs",
    ) -> Writer:
        """Take a slot for adding steps. Open it in the process and thread that will use it.

        Args:
            timeout: Seconds that an add may wait, each time, for the limiter or a lossless cursor.
            record: A `Recorder`, or a directory for one, that gets every step as it is added. It is
                flushed when the writer closes.
            link: With "obs", a step continues its stream's open episode only if its `obs` has the
                bytes of the last `next_obs`. With "flags", whatever its bytes.

        Returns:
            The writer.

        Raises:
            NoSlotError: `max_writers` are open.
            InputError: The handle is read-only, or the recorder does not fit.
        """
        if record is None:
            return self._children.open(lambda: Writer(self._store, timeout, link))
        return self._children.open(lambda: TappedWriter(record, self._store, timeout, link))

    def vector_writer(
        self,
        envs: HasEnvs,
        *,
        timeout: float | None = None,
        record: Recorder | Path | None = None,
        link: Link = "obs",
        autoreset_mode: AutoresetMode | str | None = None,
    ) -> VectorWriter:
        """Take a slot for adding the steps of a vector env.

        Args:
            envs: The vector env, which the writer only inspects.
            timeout: As for `writer`.
            record: As for `writer`.
            link: As for `writer`.
            autoreset_mode: "NextStep", "SameStep" or "Disabled", in place of what the env declares.

        Returns:
            The writer.

        Raises:
            NoSlotError: `max_writers` are open.
            InputError: It is no vector env, or its spaces are not the buffer's.
        """
        arguments = self._store, timeout, link, envs, autoreset_mode, self._histories
        if record is None:
            return self._children.open(lambda: VectorWriter(*arguments))
        return self._children.open(lambda: TappedVectorWriter(record, *arguments))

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
        """Draw steps, uniformly or by priority.

        Args:
            batch_size: How many.
            n_step: Sum the rewards of up to this many steps. `next_obs` and the flags are those of
                the last.
            gamma: The discount for that sum. Adds `discount`, the factor for the value of
                `next_obs`.
            beta: With `alpha`, the exponent of the importance `weights`.
            replace: With False, the rows are distinct.
            out: An earlier batch of the same arguments, to overwrite.
            timeout: Seconds to wait for the limiter; by default it waits for ever.
            hindsight: Give some rows a goal that their episode reached.
            fields: The paths to copy, by default all.
            step_ids: Add `step_ids`, the id of each step of a return, or -1.
            where: For paths of single numbers, a value or `(low, high)` with `low <= x < high`.
                Only rows that pass all are drawn.
            newest: Draw only among this many of the newest rows.

        Returns:
            A dict of arrays that is yours to keep. It has `obs`, `action`, `reward`, `next_obs`,
            `terminated`, `truncated`, `ids`, any `extras`, and with `alpha`, `weights`.

        Raises:
            EmptyError: Too few rows can be drawn.
            WaitTimeoutError: The limiter did not admit the draw in time.
            InputError: An option is refused.
        """
        sampler = self._sampler
        plan = sampler.plan(
            batch_size,
            replace=replace,
            fields=fields,
            step_ids=step_ids,
            n_step=n_step,
            gamma=gamma,
            where=where,
            newest=newest,
        )
        if hindsight is None:
            return sampler.sample(plan, beta, out, timeout)
        check_hindsight(hindsight, self._store.layout, plan)
        relabel(hindsight, self._store, plan, batch := sampler.sample(plan, beta, out, timeout))
        return batch

    def sample_episodes(self, count: int, *, timeout: float | None = None) -> list[Episode]:
        """Draw among the episodes that have ended and are held whole, uniformly and with
        replacement.

        Args:
            count: How many.
            timeout: As for `sample`.

        Returns:
            Episodes in NumPy form.

        Raises:
            EmptyError: There is no such episode.
            WaitTimeoutError: The limiter did not admit the draw in time.
            InputError: Rows go one by one here, by `eviction` or `max_times_sampled`.
        """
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
        """Iterate over batches that threads draw ahead.

        Args:
            batch_size: Steps or sequences in each.
            sample_parallelism: Threads that share each batch. It pays for large rows only.
            prefetch: Batches to keep ready.
            count: How many to give; by default there is no end.
            length: Draw sequences of this length, as `sample_sequences` does.
            burn_in: As for `sample_sequences`.
            n_step: As for `sample`.
            gamma: As for `sample`.
            beta: As for `sample`, or a function of no arguments that is asked before each batch.
            replace: As for `sample`.
            timeout: As for `sample`, for each batch.
            hindsight: As for `sample`.
            fields: As for `sample`.
            step_ids: As for `sample`.
            where: As for `sample`.
            newest: As for `sample`.
            across_episodes: As for `sample_sequences`.
            epochs: Make this many shuffled passes, each with every row that is held as it begins. A
                pass's last batch may be short.

        Returns:
            The iterator, which raises the errors of `sample`.

        Raises:
            InputError: An option is refused.
        """
        plan = self._sampler.plan(
            batch_size,
            length=length,
            burn_in=burn_in,
            replace=replace,
            fields=fields,
            step_ids=step_ids,
            n_step=n_step,
            gamma=gamma,
            where=where,
            newest=newest,
            across_episodes=across_episodes,
        )
        pace = sample_parallelism, prefetch, count, epochs, beta, timeout
        if hindsight is None:
            return self._batches(plan, *pace)
        check_hindsight(hindsight, self._store.layout, plan)
        return self._batches(plan, *pace, functools.partial(relabel, hindsight, self._store, plan))
