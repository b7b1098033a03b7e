"""The two actors: a Shard owns one node's segments, and the Registry knows every shard."""

from __future__ import annotations

import enum
import functools
import os
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from shmreplay import SharedWeights
from shmreplay._api.kinds import KINDS, arguments_for, layout_of
from shmreplay._api.shard import ShardSource
from shmreplay._api.sharded import ID_BITS
from shmreplay._base import optional, waiting
from shmreplay.errors import InputError, NoSlotError, ShmReplayError, WaitTimeoutError

ray: Any = optional.require("ray", "ray")
_PATIENCE_SECONDS = 60  # with an actor that cannot be reached, for calls that cannot do without it


class Silence(enum.Enum):
    """Why an actor gave no answer."""

    DEAD = enum.auto()
    UNAVAILABLE = enum.auto()  # for now


class Member(NamedTuple):
    number: int
    node: str
    actor: Any


def on_node(remote: Any, node: str) -> Any:
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    return remote.options(scheduling_strategy=strategy, num_cpus=0)


def get(reference: Any, deadline: float | None = None) -> Any:
    """`ray.get`, which can be cancelled, with our errors raised as themselves."""
    while True:
        try:
            return ray.get(reference, timeout=0.2)
        except ray.exceptions.GetTimeoutError:
            waiting.check_cancelled()
            if deadline is not None and time.monotonic() > deadline:
                raise WaitTimeoutError("timed out waiting for an actor to answer") from None
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, ShmReplayError):
                raise error.cause from None
            raise


def gather(references: Iterable[Any], deadline: float | None = None) -> list[Any]:
    """Wait for calls to actors that run in parallel. Each gives its result, or a Silence."""
    errors, results = ray.exceptions, []
    # Ray's memory monitor kills the whole actor, and ours are never restarted.
    dead = (
        errors.RayActorError,
        errors.ObjectLostError,
        errors.ActorUnschedulableError,
        errors.OutOfMemoryError,
    )
    for reference in list(references):
        try:
            results.append(get(reference, deadline))
        except errors.ActorUnavailableError:
            results.append(Silence.UNAVAILABLE)
        except dead:
            results.append(Silence.DEAD)
    return results


def insist(calls: list[Callable[[], Any]], deadline: float | None = None) -> list[Any]:
    """Make calls, and again to actors that are unavailable. Each gives its result, or DEAD."""
    results: list[Any] = [Silence.UNAVAILABLE] * len(calls)

    def answered() -> bool:
        due = [n for n, result in enumerate(results) if result is Silence.UNAVAILABLE]
        for n, result in zip(due, gather((calls[n]() for n in due), deadline), strict=True):
            results[n] = result
        return not any(result is Silence.UNAVAILABLE for result in results)

    patience = _PATIENCE_SECONDS if deadline is None else max(deadline - time.monotonic(), 0)
    waiting.wait(answered, lambda: "an actor that cannot be reached", patience)
    return results


class Shard:
    _weights: SharedWeights | None = None

    def open(
        self, kind: str, arguments: tuple[Any, ...], options: dict[str, Any], path: str | None
    ) -> None:
        self._buffer = (
            KINDS[kind].load(path, **options) if path else KINDS[kind](*arguments, **options)
        )
        self._source = ShardSource(self._buffer)

    def names(self) -> tuple[str, str, str | None]:
        return (
            self._buffer.name,
            self._source.directory,
            self._weights.name if self._weights else None,
        )

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._source, method)(*arguments)

    def publish(self, arrays: dict[str, Any]) -> None:
        if self._weights:
            self._weights.publish(arrays)
        else:
            self._weights = SharedWeights(arrays, max_publishers=1)

    def close(self) -> None:
        self._buffer.close()
        if self._weights:
            self._weights.close()


class Registry:
    """Starts a shard on each node that asks for one. No row passes through it."""

    def __init__(self) -> None:
        self._members: dict[str, Member] = {}
        self._numbers = iter(range(1 << (63 - ID_BITS)))  # never reused, like ids
        self._weights: Any = None
        self._files: dict[str, int] = {}  # the shard whose rows each checkpoint file holds

    def start(
        self, kind: str, arguments: tuple[Any, ...], options: dict[str, Any], paths: list[str]
    ) -> dict[str, Any]:
        """Give every live node a shard, from a checkpoint if there is one. Returns the layout."""
        nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
        if len(paths) > len(nodes):
            raise InputError(
                f"the checkpoint has {len(paths)} shards and the cluster {len(nodes)} nodes. Add "
                f"nodes, or open the shards' files with {kind}.load"
            )
        self._kind, self._arguments, self._options = kind, arguments, options
        for node, path in zip(nodes, paths, strict=False):
            self._add(node, path)
        if paths:
            self._arguments, saved = arguments_for(layout_of(self._describe(nodes[0])))
            self._options = options | saved
            self._options.pop("capacity", None)
        for node in nodes[len(paths) :]:
            self._add(node, None)
        return self._describe(nodes[0])

    def _describe(self, node: str) -> dict[str, Any]:
        description: dict[str, Any] = get(self._members[node].actor.call.remote("describe"))
        return description

    def _add(self, node: str, path: str | None) -> None:
        if (number := next(self._numbers, None)) is None:
            raise NoSlotError(
                f"a sharded buffer can start {1 << (63 - ID_BITS)} shards in its life"
            )
        actor = on_node(ray.remote(Shard), node).remote()
        seed = self._options.get("seed")
        options = self._options | {"seed": None if seed is None else seed + number}
        get(actor.open.remote(self._kind, self._arguments, options, path))
        if self._weights:
            get(actor.publish.remote(self._weights))
        self._members[node] = Member(number, node, actor)
        self._files |= {os.path.realpath(path): number} if path else {}

    def files(self, saved: dict[str, int]) -> dict[str, int]:
        """Note newly saved files, and return all that are known, each with its shard's number."""
        self._files |= saved
        return self._files

    def join(self, node: str) -> Member:
        """The node's shard; a new one if the node is new or its shard has died."""
        member = self._members.get(node)
        if not member or insist([member.actor.names.remote]) == [Silence.DEAD]:
            self._add(node, None)
        return self._members[node]

    def members(self, lost: Collection[int] = (), known: Collection[int] = ()) -> list[Member]:
        self._members = {node: m for node, m in self._members.items() if m.number not in lost}
        return [m._replace(actor=None) if m.number in known else m for m in self._members.values()]

    def publish(self, arrays: dict[str, Any]) -> None:
        stored = ray.put(arrays)  # Ray copies an object to each node once
        insist([functools.partial(m.actor.publish.remote, stored) for m in self.members()])
        self._weights = stored

    def close(self) -> None:
        gather(member.actor.close.remote() for member in self.members())
        for member in self.members():
            ray.kill(member.actor)
