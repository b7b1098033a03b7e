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
    """A replay buffer in shared memory, which any number of processes can write to and sample.

    The buffer holds the last `capacity` steps. Add steps through a `writer`, and read them with
    `sample`. `len(buffer)` is the number of steps held.

    To share the buffer, pass it to another process, or give its `name` to `attach`. Threads may
    share one handle. The handle that the constructor returns owns the shared memory, called the
    segment, and removes the segment's name when it is closed.

    Args:
        capacity: How many steps there is room for, from all writers together. With `frame_stack`,
            it counts frames.
        observation_space: The observation space of a single env.
        action_space: The action space of a single env.
        extras: Further fields to store with each step, such as `{"log_prob": np.float32}`. Each is
            declared by a space, a NumPy dtype, a `Ragged`, `str`, `bytes` or a dict of these.
        alpha: Turns on prioritized replay, where a row is sampled in proportion to
            `priority**alpha`. By default sampling is uniform.
        frame_stack: Says that each observation is a stack of this many frames, so that the buffer
            can save memory by storing each frame once.
        frame_axis: The axis of the observation along which the frames are stacked.
        frame_leaves: Which parts of a nested observation are stacked, as paths. By default its
            images.
        limiter: A `RateLimiter`, to hold the ratio of rows sampled to rows added.
        max_writers: How many writers may be open at once, in all processes together. A number above
            `capacity` is lowered to `capacity`.
        name: The name by which other programs can `attach`. By default a random one.
        directory: Put the segment in a file in this directory instead of `/dev/shm`, which may be
            too small.
        keep: Let the segment outlive the process that created it, until somebody calls `unlink`.
        seed: Seeds the sampling of this handle. Other handles have their own random streams.
        rewritable: The fields that `update` may replace later, as paths. The action, the reward and
            extras can be rewritable.
        reward_shape: The shape of a reward, if rewards are vectors. Returns are summed by element.
        eviction: Which rows stay once the ring is full. With "oldest", a new row overwrites the
            oldest. With "reservoir", every row added since the last `clear` is equally likely to be
            held. With "lowest", a new row replaces the row of the lowest `rank`, if it ranks
            higher.
        rank: For `eviction="lowest"`, the path of a field that holds one number. It may be
            rewritable.
        max_times_sampled: Remove a row once it has been sampled this often, by all processes
            together.
        heap_bytes: The room, in bytes, for text, ragged arrays and compressed fields. It is
            required if there are such fields, and refused otherwise.
        compress: The fields to store compressed, as paths. "obs" covers `next_obs` too. This needs
            `heap_bytes` and the `compress` extra.

    Raises:
        InputError: A space is not supported, or an option is invalid or does not combine with
            another.
        NoSpaceError: There is not enough room for the segment, all of which is reserved at
            creation.
        NameInUseError: A segment of that name exists already.

    Examples:
        >>> from gymnasium.spaces import Box, Discrete
        >>> import shmreplay as sr
        >>> with sr.ReplayBuffer(1000, Box(-1, 1, (2,)), Discrete(3)) as buffer:
        ...     with buffer.writer() as writer:
        ...         row_id = writer.add_transition([0, 0], 2, 1.0, [0, 1], False, False)
        ...     batch = buffer.sample(2)
        >>> batch["action"], batch["reward"]
        (array([2, 2]), array([1., 1.], dtype=float32))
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
        rank: str | None = None,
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
            rank=rank,
        )
        self._create(layout, name=name, directory=directory, keep=keep, seed=seed)

    def _open(self, store: Store) -> ReplayBuffer:
        self._schema, self._histories = steps_in(store), Histories()
        return super()._open(store)

    @classmethod
    def from_env(
        cls, env: HasSpaces, capacity: int, **options: Unpack[BufferOptions]
    ) -> ReplayBuffer:
        """Create a buffer for the observation and action spaces of an env.

        Args:
            env: A Gymnasium env or vector env, or a PettingZoo `ParallelEnv` or `AECEnv`. The
                spaces are those of one sub-environment or one agent.
            capacity: How many steps there is room for. With `frame_stack`, it counts frames.
            **options: The options of `ReplayBuffer`: `extras`, `name`, `keep`, `alpha`,
                `frame_stack`, `frame_axis`, `frame_leaves`, `limiter`, `max_writers`, `directory`,
                `seed`, `rewritable`, `reward_shape`, `eviction`, `rank`, `max_times_sampled`,
                `heap_bytes` and `compress`.

        Returns:
            A handle that owns the new segment.

        Raises:
            InputError: `env` is not an env, its agents have different spaces, or a space or an
                option is refused.
            NoSpaceError: There is not enough room for the segment.
            NameInUseError: A segment of that name exists already.

        Examples:
            >>> import gymnasium as gym
            >>> import shmreplay as sr
            >>> env = gym.make("CartPole-v1")
            >>> with sr.ReplayBuffer.from_env(env, 10_000, alpha=0.6) as buffer:
            ...     print(len(buffer), buffer.capacity, buffer.action_space)
            0 10000 Discrete(2)
            >>> env.close()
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
        """Work out how much memory a buffer would take, without creating it.

        Args:
            capacity: How many steps there would be room for. With `frame_stack`, it counts frames.
            observation_space: The observation space of a single env.
            action_space: The action space of a single env.
            extras: Further fields to store with each step, such as `{"log_prob": np.float32}`. Each
                is declared by a space, a NumPy dtype, a `Ragged`, `str`, `bytes` or a dict of
                these.
            **options: The options of `ReplayBuffer`: `name`, `keep`, `alpha`, `frame_stack`,
                `frame_axis`, `frame_leaves`, `limiter`, `max_writers`, `directory`, `seed`,
                `rewritable`, `reward_shape`, `eviction`, `rank`, `max_times_sampled`, `heap_bytes`
                and `compress`.

        Returns:
            The size in bytes, which would be the buffer's `nbytes`.

        Raises:
            InputError: The constructor would refuse these arguments.
        """
        shape = options.pop("reward_shape", ())
        schema = StepSchema.from_spaces(observation_space, action_space, extras, shape)
        return ReplayBuffer._bytes_needed(schema, capacity, options)

    @property
    def observation_space(self) -> Any:
        """The observation space of a single env."""
        return self._schema.observation_space

    @property
    def action_space(self) -> Any:
        """The action space of a single env."""
        return self._schema.action_space

    @property
    def extras(self) -> dict[str, Any]:
        """The space or dtype of each extra field."""
        return self._schema.extras

    @property
    def reward_shape(self) -> tuple[int, ...]:
        """The shape of one reward, which is `()` unless rewards are vectors."""
        return self._schema.reward_shape

    @property
    def frame_stack(self) -> int | None:
        """How many frames an observation has, or None if `frame_stack` was not given."""
        return self._store.layout.stack or None

    def writer(
        self,
        *,
        timeout: float | None = None,
        record: Recorder | Path | None = None,
        link: Link = "obs",
    ) -> Writer:
        """Open a writer, through which one thread adds steps.

        Open the writer in the process and thread that will use it. It takes one of the buffer's
        `max_writers` slots until it is closed.

        Args:
            timeout: How many seconds an add may wait for the rate limiter or a lossless cursor. The
                limit applies to each wait separately. By default there is no limit.
            record: A `Recorder`, or a directory, to also write every row to Parquet as it is added.
                Closing the writer flushes the recording.
            link: How the writer tells that a step continues its stream's unfinished episode. With
                "obs", the step's `obs` must equal the last `next_obs`, byte for byte. With "flags",
                it need not, which suits a running normalizer; you must then call `end_episode`
                after each reset by hand.

        Returns:
            A `Writer`.

        Raises:
            NoSlotError: `max_writers` writers are open already.
            InputError: The handle is read-only, or the recorder was made for other fields.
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
        """Open a writer for the steps of a vector env.

        The writer keeps the sub-environments apart, and handles their automatic resets. Open it in
        the process and thread that will use it.

        Args:
            envs: The vector env. The writer only inspects it, and never steps it.
            timeout: How many seconds an add may wait for the rate limiter or a lossless cursor. The
                limit applies to each wait separately. By default there is no limit.
            record: A `Recorder`, or a directory, to also write every row to Parquet as it is added.
                Closing the writer flushes the recording.
            link: How the writer tells that a step continues its stream's unfinished episode. With
                "obs", the step's `obs` must equal the last `next_obs`, byte for byte. With "flags",
                it need not, which suits a running normalizer; you must then call `end_episode`
                after each reset by hand.
            autoreset_mode: How the env resets a finished sub-environment: "NextStep", "SameStep" or
                "Disabled". By default the writer uses the mode that the env declares, or else
                guesses the mode when the first episode ends.

        Returns:
            A `VectorWriter`.

        Raises:
            NoSlotError: `max_writers` writers are open already.
            InputError: `envs` is not a vector env, or its spaces differ from the buffer's.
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
        """Sample a batch of steps, uniformly or, if the buffer has `alpha`, by priority.

        Args:
            batch_size: How many steps to sample.
            n_step: Sum the discounted rewards of up to this many steps, for an n-step return.
                `next_obs` and both flags then come from the last of these steps. A value above 1
                needs `gamma`.
            gamma: The discount factor. It adds `discount` to the batch, by which you multiply the
                value of `next_obs`: `gamma**k` after `k` steps, or 0 after termination.
            beta: The exponent of the importance `weights`, which correct for sampling by priority:
                0 corrects nothing, and 1 corrects fully. The default is 0.4, and any other value
                needs priorities (`alpha`).
            replace: With False, no row appears twice in a batch. False is refused with priorities.
            out: An earlier batch, sampled with the same arguments, to overwrite instead of making
                new arrays.
            timeout: How many seconds to wait for the rate limiter. By default there is no limit.
            hindsight: A `Hindsight`, which gives some rows a goal that their episode reached. It
                works on single steps only, not on n-step returns or sequences.
            fields: The fields to return, as paths such as `["reward", "obs.camera"]`. By default
                all.
            step_ids: Add `step_ids` to the batch, with the id of each step in an n-step return, or
                -1 where the return has fewer steps.
            where: Sample only rows that meet all of these conditions, such as `{"task": 2}`. Each
                key is the path of a field that holds one number. Each value is a number, or a range
                `(low, high)` for `low <= x < high`, where None leaves a side open.
            newest: Sample only among this many of the newest rows.

        Returns:
            A dict of arrays with `obs`, `action`, `reward`, `next_obs`, `terminated`, `truncated`
            and `ids`. It also has `extras` if the buffer declares any, and `weights` if the buffer
            has priorities. The arrays are copies, which later adds do not change.

        Raises:
            EmptyError: There is no row to sample, or too few for `replace=False` or
                `max_times_sampled`. With a rate limiter, the call waits for rows instead, as long
                as writers can add any.
            WaitTimeoutError: The `timeout` ran out while the call waited for the rate limiter, or
                for rows to sample.
            InputError: An option is invalid, or does not combine with another.

        Examples:
            >>> import gymnasium as gym
            >>> import shmreplay as sr
            >>> env = gym.make("CartPole-v1")
            >>> buffer = sr.ReplayBuffer.from_env(env, 1000)
            >>> with buffer.writer() as writer:
            ...     for episode in sr.collect(env, lambda obs: 0, steps=50, seed=0):
            ...         ids = writer.add_episode(episode)
            >>> batch = buffer.sample(32, n_step=3, gamma=0.99)
            >>> sorted(batch)
            ['action', 'discount', 'ids', 'next_obs', 'obs', 'reward', 'terminated', 'truncated']
            >>> batch["obs"].shape
            (32, 4)
            >>> buffer.close()
            >>> env.close()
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
        """Sample whole episodes, uniformly and with replacement.

        Only episodes that have ended, and whose steps are all still held, can be sampled.
        Priorities play no part.

        Args:
            count: How many episodes to sample.
            timeout: How many seconds to wait for the rate limiter. By default there is no limit.

        Returns:
            A list of `Episode` objects in NumPy form.

        Raises:
            EmptyError: The buffer holds no whole episode.
            WaitTimeoutError: The `timeout` ran out while the call waited for the rate limiter, or
                for rows to sample.
            InputError: The buffer has `max_times_sampled`, or an `eviction` other than "oldest".
                These remove single steps from episodes.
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
        """Iterate over batches that background threads sample while you train.

        Args:
            batch_size: How many steps, or sequences, each batch has.
            sample_parallelism: How many threads fill each batch together. More than one pays off
                only for large rows, such as images.
            prefetch: How many batches to keep ready. A batch that is ready does not see later
                updates.
            count: How many batches to yield. By default the loop never ends, unless you give
                `epochs`.
            length: Sample sequences of this length instead of single rows. The batch then has a
                second axis for time, and a `mask` that is false in the padding.
            burn_in: How many rows to put before the sampled row of each sequence, to warm up a
                recurrent state.
            n_step: Sum the discounted rewards of up to this many steps, for an n-step return.
                `next_obs` and both flags then come from the last of these steps. A value above 1
                needs `gamma`.
            gamma: The discount factor. It adds `discount` to the batch, by which you multiply the
                value of `next_obs`: `gamma**k` after `k` steps, or 0 after termination.
            beta: The exponent of the importance `weights`, which correct for sampling by priority:
                0 corrects nothing, and 1 corrects fully. The default is 0.4, and any other value
                needs priorities (`alpha`). To anneal `beta`, pass a function of no arguments, which
                is called for each batch.
            replace: With False, no row appears twice in a batch. False is refused with priorities.
            timeout: How many seconds each batch may wait for the rate limiter. By default there is
                no limit.
            hindsight: A `Hindsight`, which gives some rows a goal that their episode reached. It
                works on single steps only, not on n-step returns or sequences.
            fields: The fields to return, as paths such as `["reward", "obs.camera"]`. By default
                all.
            step_ids: Add `step_ids` to the batch, with the id of each step in a sequence or an
                n-step return, or -1 where there is no step.
            where: Sample only rows that meet all of these conditions, such as `{"task": 2}`. Each
                key is the path of a field that holds one number. Each value is a number, or a range
                `(low, high)` for `low <= x < high`, where None leaves a side open.
            newest: Sample only among this many of the newest rows.
            across_episodes: Let sequences run on through the ends of episodes, and sample only
                sequences that need no padding. It adds `first`, which is true on each episode's
                first row.
            epochs: Make this many shuffled passes over the rows instead of sampling. Each pass has
                every row that is held as it begins, and its last batch may be short. Epochs ignore
                priorities and the rate limiter.

        Returns:
            A `Batches` iterator. It raises `EmptyError` if there is nothing to sample, and
            `WaitTimeoutError` if `timeout` runs out.

        Raises:
            InputError: An option is invalid, or does not combine with another.

        Examples:
            >>> import gymnasium as gym
            >>> import shmreplay as sr
            >>> env = gym.make("CartPole-v1")
            >>> buffer = sr.ReplayBuffer.from_env(env, 1000)
            >>> with buffer.writer() as writer:
            ...     for episode in sr.collect(env, lambda obs: 0, steps=50, seed=0):
            ...         ids = writer.add_episode(episode)
            >>> [len(batch["ids"]) for batch in buffer.batches(32, count=3)]
            [32, 32, 32]
            >>> [len(batch["ids"]) for batch in buffer.batches(32, epochs=1)]
            [32, 18]
            >>> buffer.close()
            >>> env.close()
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
