"""ShardedBuffer: the handle that tasks and actors hold."""

from __future__ import annotations

import collections
import contextlib
import functools
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium import Space
from typing_extensions import Unpack

from shmreplay import SharedWeights, VectorWriter
from shmreplay._api import kinds
from shmreplay._api.sharded import Sharded, deadline_after
from shmreplay._base import checks, waiting
from shmreplay._base.aliases import HasEnvs, HasSpaces
from shmreplay._base.files import Path
from shmreplay._base.weight_values import portable_tree
from shmreplay.errors import ClosedError, InputError
from shmreplay.integrations.ray import _checkpoint
from shmreplay.integrations.ray._actors import (
    Member,
    Registry,
    Silence,
    gather,
    get,
    insist,
    on_node,
    ray,
)
from shmreplay.typing import (
    Fields,
    ShardLoadOptions,
    ShardOptions,
    VectorWriterOptions,
    WriterOptions,
)


class ShardedBuffer(Sharded):
    """A replay buffer that spans a Ray cluster, with one shard on each node.

    Each shard is a `ReplayBuffer` or a `Table`, and sampling treats all shards as one buffer. Pass
    the handle to any task or actor. A writer adds to the shard of its own node, so a step costs no
    remote call. `len` counts the rows of all live shards.

    Args:
        capacity: How many rows there is room for on each node.
        observation_space: The observation space of a single env. To shard a `Table`, pass its dict
            of fields instead.
        action_space: The action space of a single env. Leave it out for a `Table`.
        **options: The options of `ReplayBuffer` or `Table`, apart from `name` and `keep`: `extras`,
            `alpha`, `frame_stack`, `frame_axis`, `frame_leaves`, `limiter`, `max_writers`,
            `directory`, `seed`, `rewritable`, `reward_shape`, `eviction`, `max_times_sampled`,
            `heap_bytes` and `compress`.

    Raises:
        InputError: Ray has not been started, or an option is refused.
        NoSpaceError: A node does not have enough room for its shard.
    """

    def __init__(
        self,
        capacity: int,
        observation_space: Space[Any] | Fields,
        action_space: Space[Any] | None = None,
        **options: Unpack[ShardOptions],
    ) -> None:
        row = (observation_space,) if action_space is None else (observation_space, action_space)
        self._start(kinds.kind_for(row), (capacity, *row), options, [])

    @classmethod
    def from_env(
        cls, env: HasSpaces, capacity: int, **options: Unpack[ShardOptions]
    ) -> ShardedBuffer:
        """Create a sharded buffer for the observation and action spaces of an env.

        Args:
            env: A Gymnasium env or vector env, or a PettingZoo `ParallelEnv` or `AECEnv`. The
                spaces are those of one sub-environment or one agent.
            capacity: How many rows there is room for on each node.
            **options: The options of `ReplayBuffer`, apart from `name` and `keep`: `extras`,
                `alpha`, `frame_stack`, `frame_axis`, `frame_leaves`, `limiter`, `max_writers`,
                `directory`, `seed`, `rewritable`, `reward_shape`, `eviction`, `max_times_sampled`,
                `heap_bytes` and `compress`.

        Returns:
            A handle that owns the new shards.

        Raises:
            InputError: `env` is not an env, Ray has not been started, or an option is refused.
            NoSpaceError: A node does not have enough room for its shard.
        """
        return cls(capacity, *cls._spaces_of(env), **options)

    @classmethod
    def load(cls, directory: Path, **options: Unpack[ShardLoadOptions]) -> ShardedBuffer:
        """Restore a checkpoint, with each saved shard on a node of its own.

        Args:
            directory: The directory that `save` wrote. All nodes must be able to read it.
            **options: `capacity`, `alpha`, `limiter`, `max_writers`, `rewritable`,
                `max_times_sampled` and `heap_bytes` replace the saved settings of each shard.
                `seed` seeds the sampling, and `progress=True` shows a progress bar.

        Returns:
            A handle that owns the new shards.

        Raises:
            NotFoundError: There is no checkpoint there.
            FormatError: The checkpoint is damaged, or has a newer format.
            InputError: There are fewer nodes than shards, or an option is refused.
        """
        self, (kind, paths) = cls.__new__(cls), _checkpoint.shard_files(directory)
        self._start(kind, (), options, paths)
        return self

    def _start(
        self, kind: str, arguments: tuple[Any, ...], options: Mapping[str, Any], paths: list[str]
    ) -> None:
        if options.keys() & {"name", "keep"}:
            raise InputError("name and keep are refused: shards come and go with their nodes")
        if options.get("eviction") == "lowest" or options.get("rank") is not None:
            raise InputError(
                "eviction='lowest' is refused: each shard would keep its own best rows, and not "
                "the best of all"
            )
        if not ray.is_initialized():
            raise InputError("call ray.init() before creating a ShardedBuffer")
        registry = on_node(ray.remote(Registry), _this_node()).remote()
        description = get(registry.start.remote(kind, arguments, dict(options), paths))
        self.__setstate__((registry, description), options.get("seed"))
        self._owner = True

    def __getstate__(self) -> tuple[Any, Any]:
        """No segment's name travels: a handle asks for that of the node where it finds itself."""
        return self._registry, self._description

    def __setstate__(self, state: tuple[Any, Any], seed: int | None = None) -> None:
        self._connect(state[1], seed)
        self._registry, self._kind, self._owner = state[0], self._layout.schema.KIND, False
        self._local: Any = None
        self._actors: dict[int, Any] = {}  # by number: every shard that it has heard of
        self._live: list[int] = []  # those that the last draw found

    def _ask(self, method: str, *arguments: Any, deadline: float | None = None) -> Any:
        if registry := self._registry:
            call = functools.partial(getattr(registry, method).remote, *arguments)
            if (answer := insist([call], deadline)[0]) is not Silence.DEAD:
                return answer
        raise ClosedError("this sharded buffer is closed, or its creator is gone")

    def _members(self, deadline: float | None = None) -> list[Member]:
        """Handles are dear to send, so the registry leaves out those that are known here."""
        found: list[Member] = self._ask("members", (), list(self._actors), deadline=deadline)
        self._actors |= {member.number: member.actor for member in found if member.actor}
        return [member._replace(actor=self._actors[member.number]) for member in found]

    def _ask_all(
        self, method: str, arguments: Callable[[int], tuple[Any, ...]], deadline: float | None
    ) -> dict[int, Any]:
        def call(numbers: list[int]) -> dict[int, Any]:
            return {n: self._actors[n].call.remote(method, *arguments(n)) for n in numbers}

        calls = call(self._live if self._registry else [])  # without waiting for the registry
        self._live = live = [member.number for member in self._members(deadline)]
        calls |= call([number for number in live if number not in calls])
        answers = dict(zip(live, gather(map(calls.get, live), deadline), strict=True))
        if lost := [number for number, answer in answers.items() if answer is Silence.DEAD]:
            self._ask("members", lost, deadline=deadline)
        return {
            n: None if a is Silence.UNAVAILABLE else a for n, a in answers.items() if n not in lost
        }

    def _fetch(
        self, calls: list[tuple[int, str, tuple[Any, ...]]], deadline: float | None
    ) -> list[Any]:
        return gather(
            (self._actors[n].call.remote(name, *given) for n, name, given in calls), deadline
        )

    def _call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        asked = [member for member in self._members() if member.number in arguments]
        answers = insist(
            [functools.partial(m.actor.call.remote, method, *arguments[m.number]) for m in asked]
        )
        return {
            m.number: answer
            for m, answer in zip(asked, answers, strict=True)
            if answer is not Silence.DEAD
        }

    def _any_source(self) -> int:
        member: Member = self._ask("join", _this_node())
        return member.number

    def _ask_every_shard(
        self, method: str, deadline: float | None = None
    ) -> list[tuple[Member, Any]]:
        members = self._members(deadline)
        answers = insist(
            [functools.partial(m.actor.call.remote, method) for m in members], deadline
        )
        return [pair for pair in zip(members, answers, strict=True) if pair[1] is not Silence.DEAD]

    def _local_names(self) -> Any:
        while (
            names := insist([self._ask("join", _this_node()).actor.names.remote])[0]
        ) is Silence.DEAD:
            pass
        return names

    def local(self) -> Any:
        """Open this node's shard, to read it directly with no serialization.

        Cursors, epochs and `sample_episodes` work only on a single shard. A node that has no shard
        yet gets one now.

        Returns:
            An ordinary `ReplayBuffer` or `Table`. Its ids work only with that shard, not with the
            `ShardedBuffer`.

        Raises:
            ClosedError: The handle that created the shards has been closed, or its process has
                died.
        """
        with contextlib.suppress(ClosedError):
            if self._local is not None:
                self._local.check_owner()
                return self._local
        name, directory, _ = self._local_names()
        self._local = self._children.open(lambda: kinds.attach(self._kind, name, directory))
        return self._local

    def writer(self, **options: Unpack[WriterOptions]) -> Any:
        """Open a writer on this node's shard.

        Args:
            **options: The options of `ReplayBuffer.writer`: `timeout`, `record` and `link`. A
                table's writer has no `link`.

        Returns:
            A `Writer`, or a `TableWriter` if the shards are tables. Its adds raise `ClosedError`
            once the shard's actor has died.

        Raises:
            NoSlotError: `max_writers` writers are open on the shard already.
            ClosedError: The handle that created the shards has been closed, or its process has
                died.
        """
        return self.local().writer(**options)

    def vector_writer(self, envs: HasEnvs, **options: Unpack[VectorWriterOptions]) -> VectorWriter:
        """Open a writer for the steps of a vector env, on this node's shard.

        Args:
            envs: The vector env. The writer only inspects it, and never steps it.
            **options: The options of `ReplayBuffer.vector_writer`: `timeout`, `record`, `link` and
                `autoreset_mode`.

        Returns:
            A `VectorWriter`.

        Raises:
            InputError: The shards are tables, or `envs` is not a vector env with the buffer's
                spaces.
            NoSlotError: `max_writers` writers are open on the shard already.
            ClosedError: The handle that created the shards has been closed, or its process has
                died.
        """
        if self._kind == "Table":
            raise InputError(
                "vector_writer needs the steps of a ReplayBuffer, and these shards are Tables"
            )
        writer: VectorWriter = self.local().vector_writer(envs, **options)
        return writer

    def publish(self, arrays: Mapping[str, Any]) -> None:
        """Send a policy's weights to every node, where workers read them through `weights`.

        The weights cross the network once for each node. A node that joins later gets the newest
        version.

        Args:
            arrays: A dict of arrays, which may be nested, or a PyTorch state dict. The first call
                fixes the names, shapes and dtypes.

        Raises:
            InputError: The arrays do not match those of the first call.
        """
        self._ask("publish", portable_tree(arrays))

    def weights(self) -> SharedWeights:
        """Open this node's copy of the weights that `publish` sent.

        Returns:
            A `SharedWeights`. Keep it, and call its `pull` for the newest version.

        Raises:
            InputError: Nothing has been published yet.
        """
        if not (name := self._local_names()[2]):
            raise InputError("no weights have been published yet")
        return SharedWeights.attach(name)

    def __len__(self) -> int:
        return sum(status.size for _, status in self._ask_every_shard("status"))

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until the shards together hold `size` rows.

        Args:
            size: How many rows to wait for.
            timeout: How many seconds to wait. By default there is no limit.

        Raises:
            WaitTimeoutError: The `timeout` ran out.
            ClosedError: The handle that created the shards has been closed, or its process has
                died.
        """
        size = checks.integer("size", size, 0)
        timeout, waiter = checks.seconds(timeout), secrets.token_hex(8)
        deadline, asked = deadline_after(timeout), set()

        def reached() -> bool:
            statuses = self._ask_every_shard("status", deadline)
            missing = size - sum(status.size for _, status in statuses)
            for member, status in statuses:
                if missing > 0 and (status.holds_writers or member.actor in asked):
                    asked.add(member.actor)
                    gather([member.actor.call.remote("permit", waiter, missing)], deadline)
            return missing <= 0

        try:
            waiting.wait(reached, lambda: f"{size:,} rows", timeout)
        finally:
            gather((actor.call.remote("permit", waiter, 0) for actor in asked), deadline)

    def stats(self) -> dict[str, Any]:
        """Read the counters of all live shards.

        Returns:
            A dict with the totals of all live shards. Its `shards` has the `stats()` of each shard,
            by node id.
        """
        shards = {member.node: stats for member, stats in self._ask_every_shard("stats")}
        totals = collections.Counter[str]()
        for stats in shards.values():
            totals.update({key: value for key, value in stats.items() if isinstance(value, int)})
        return {**totals, "shards": shards}

    def clear(self) -> None:
        """Remove all rows from every live shard."""
        self._ask_every_shard("clear")

    def save(self, directory: Path) -> None:
        """Write a checkpoint of every shard, in parallel.

        Args:
            directory: A directory that all nodes share.

        Raises:
            StorageError: A file could not be written. The previous checkpoint is whole.
            ClosedError: No shard is alive.
        """
        _checkpoint.save(
            self._kind, self._members(), directory, functools.partial(self._ask, "files")
        )

    def close(self) -> None:
        """Close this handle. Closing the creator's handle also removes every shard."""
        self._children.close()
        registry, self._registry = self._registry, None
        if self._owner and registry and ray.is_initialized():
            insist([registry.close.remote])
            ray.kill(registry)

    def __repr__(self) -> str:
        return f"<ShardedBuffer {self._layout.capacity:,} rows a node>"


def _this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())
