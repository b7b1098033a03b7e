"""ShardedBuffer: the handle that tasks and actors hold."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import secrets
import time
from collections.abc import Sequence
from typing import Any

from shmreplay import Hindsight, ReplayBuffer, SharedWeights, VectorWriter, Writer
from shmreplay._api.parts import Load, Part, Whole
from shmreplay._base import checks, convert, waiting
from shmreplay._base.batches import Batches, Recipe
from shmreplay._base.files import Path
from shmreplay._base.handle import Children, Handle
from shmreplay._base.tree import Batch
from shmreplay.errors import ClosedError, EmptyError, InputError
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

_ANSWER_SECONDS = 2.0  # that a call with a timeout leaves the actors beyond it


class ShardedBuffer(Handle):
    """One ReplayBuffer of `capacity` rows on each node. The options are those of ReplayBuffer.

    Pass the handle to any task or actor. Writers use their own node's shard, with no RPC. Samples
    come from all shards, as if from one buffer.
    """

    def __init__(
        self, capacity: int, observation_space: Any, action_space: Any, **options: Any
    ) -> None:
        self._start((capacity, *Whole.spaces(observation_space, action_space)), options, [])

    @classmethod
    def from_env(cls, env: Any, capacity: int, **options: Any) -> ShardedBuffer:
        return cls(capacity, *Whole.spaces(env), **options)

    @classmethod
    def load(cls, directory: Path, **options: Any) -> ShardedBuffer:
        """Put each saved shard on a node of its own. The options are those of ReplayBuffer.load."""
        self = cls.__new__(cls)
        self._start((), options, _checkpoint.shard_files(directory))
        return self

    def _start(self, arguments: tuple[Any, ...], options: dict[str, Any], paths: list[str]) -> None:
        if options.keys() & {"name", "keep"}:
            raise InputError("name and keep are refused: shards come and go with their nodes")
        if not ray.is_initialized():
            raise InputError("call ray.init() before creating a ShardedBuffer")
        registry = on_node(ray.remote(Registry), _this_node()).remote()
        description = get(registry.start.remote(arguments, options, paths))
        self.__setstate__((registry, description))
        self._owner, self._whole = True, Whole(description, options.get("seed"))

    def __getstate__(self) -> tuple[Any, Any]:
        """No segment's name travels: a handle asks for that of the node where it finds itself."""
        return self._registry, self._whole.description

    def __setstate__(self, state: tuple[Any, Any]) -> None:
        self._registry, self._whole = state[0], Whole(state[1])
        self._owner = False
        self._local: ReplayBuffer | None = None
        self._children = Children()

    def _ask(self, method: str, *arguments: Any, deadline: float | None = None) -> Any:
        if registry := self._registry:
            call = functools.partial(getattr(registry, method).remote, *arguments)
            if (answer := insist([call], deadline)[0]) is not Silence.DEAD:
                return answer
        raise ClosedError("this sharded buffer is closed, or its creator is gone")

    def _ask_shards(
        self, method: str, *arguments: Any, deadline: float | None = None
    ) -> list[tuple[Member, Any]]:
        """The answer of each live shard, which is UNAVAILABLE if it cannot be reached just now."""
        members = self._ask("members", deadline=deadline)
        answers = gather((getattr(m.actor, method).remote(*arguments) for m in members), deadline)
        pairs = list(zip(members, answers, strict=True))
        if lost := [member.number for member, answer in pairs if answer is Silence.DEAD]:
            self._ask("members", lost, deadline=deadline)
        return [pair for pair in pairs if pair[1] is not Silence.DEAD]

    def _ask_every_shard(
        self, method: str, deadline: float | None = None
    ) -> list[tuple[Member, Any]]:
        members = self._ask("members", deadline=deadline)
        answers = insist([getattr(member.actor, method).remote for member in members], deadline)
        return [pair for pair in zip(members, answers, strict=True) if pair[1] is not Silence.DEAD]

    def _local_names(self) -> Any:
        while (
            names := insist([self._ask("join", _this_node()).actor.names.remote])[0]
        ) is Silence.DEAD:
            pass
        return names

    def local(self) -> ReplayBuffer:
        """This node's shard, as an ordinary buffer with ids of its own and no serialization."""
        with contextlib.suppress(ClosedError):
            if self._local is not None:
                self._local.check_owner()
                return self._local
        name, directory, _ = self._local_names()
        self._local = self._children.adopt(Part.attach(name, directory))
        return self._local

    def writer(self, **options: Any) -> Writer:
        return self.local().writer(**options)

    def vector_writer(self, envs: Any, **options: Any) -> VectorWriter:
        return self.local().vector_writer(envs, **options)

    def publish(self, arrays: Any) -> None:
        """Send policy weights to every node, once each. Nodes that join later get the newest."""
        self._ask("publish", {key: convert.as_array(arrays[key], key) for key in arrays})

    def weights(self) -> SharedWeights:
        """This node's copy of what was published. Keep it, and `pull` from it."""
        if not (name := self._local_names()[2]):
            raise InputError("no weights have been published yet")
        return SharedWeights.attach(name)

    def __len__(self) -> int:
        return sum(load.size for _, load in self._ask_every_shard("load"))

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until the shards together hold `size` rows."""
        size = checks.integer("size", size, 0)
        timeout, waiter = checks.seconds(timeout), secrets.token_hex(8)
        deadline, lenders = _deadline(timeout), set()

        def reached() -> bool:
            loads = self._ask_every_shard("load", deadline)
            missing = size - sum(load.size for _, load in loads)
            for member, load in loads:
                if missing > 0 and load.holds_writers:
                    lenders.add(member.actor)
                    gather([member.actor.lend.remote(waiter, missing)], deadline)
            return missing <= 0

        try:
            waiting.wait(reached, lambda: f"{size:,} rows", timeout)
        finally:
            gather((actor.lend.remote(waiter, 0) for actor in lenders), deadline)

    def stats(self) -> dict[str, Any]:
        """Totals, and under "shards" each live shard's own stats by node id."""
        shards = {member.node: stats for member, stats in self._ask_every_shard("stats")}
        totals = collections.Counter[str]()
        for stats in shards.values():
            totals.update({key: value for key, value in stats.items() if key != "slots"})
        return {**totals, "shards": shards}

    def sample(
        self,
        batch_size: int,
        *,
        n_step: int = 1,
        gamma: float | None = None,
        beta: float = 0.4,
        replace: bool = True,
        timeout: float | None = None,
        hindsight: Hindsight | None = None,
        fields: Sequence[str] | None = None,
        step_ids: bool = False,
    ) -> Batch:
        options = None, 0, replace, _paths(fields), step_ids, n_step, gamma
        return self._draw(batch_size, options, beta, timeout, hindsight)

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        beta: float = 0.4,
        timeout: float | None = None,
        fields: Sequence[str] | None = None,
        step_ids: bool = False,
    ) -> Batch:
        length = checks.integer("length", length)
        return self._draw(
            batch_size, (length, burn_in, True, _paths(fields), step_ids), beta, timeout, None
        )

    def batches(
        self, batch_size: int, *, prefetch: int = 2, count: int | None = None, **options: Any
    ) -> Batches:
        """Batches of `sample`, or given `length` of `sample_sequences`, `prefetch` on their way."""
        call: Any = self.sample_sequences if "length" in options else self.sample
        prefetch = checks.integer("prefetch", prefetch, 0, 1024)
        draw = functools.partial(call, batch_size, **options)
        recipe = Recipe(
            draw, lambda *_: True, lambda batch, _: batch, lambda _: None, [(0, 0)], prefetch + 1
        )
        return self._children.adopt(Batches(recipe, prefetch, count))

    def _draw(
        self,
        batch_size: int,
        options: tuple[Any, ...],
        beta: float,
        timeout: float | None,
        hindsight: Any,
    ) -> Batch:
        """`options` are those of a plan, after its size."""
        whole, parts, failures = self._whole, dict[int, Batch](), itertools.count()
        rows, replace = whole.check((batch_size, *options), beta, hindsight)
        deadline = _deadline(timeout := checks.seconds(timeout))

        def attempt() -> bool:
            """Draws again in full if a shard is lost or emptied on the way."""
            answers = self._ask_shards("load", deadline=deadline)
            loads = {member: load for member, load in answers if isinstance(load, Load)}
            if (counts := whole.split(list(loads.values()), rows, replace)) is None:
                free = whole.limited and not any(load.holds_writers for load in loads.values())
                if free or len(loads) < len(answers):
                    return False
                raise EmptyError(
                    "nothing to sample: the shards hold too few rows that can be drawn"
                )
            if not any(load.admits for load in loads.values()):
                return False
            asked = [(member, n) for member, n in zip(loads, counts, strict=True) if n]
            drawn = gather(
                (m.actor.draw.remote((n, *options), hindsight) for m, n in asked), deadline
            )
            if None in drawn and not whole.limited and next(failures) > 2:
                raise EmptyError("nothing to sample: the shards hold too few whole rows")
            if all(isinstance(part, dict) for part in drawn):
                parts.update((m.number, part) for (m, _), part in zip(asked, drawn, strict=True))
            return bool(parts)

        waiting.wait(attempt, lambda: "writers to add rows to any shard", timeout)
        return whole.merge(parts, beta)

    def update_priorities(self, ids: Any, priorities: Any) -> int:
        """Send each update to its shard. Those for a lost shard are dropped."""
        shares = self._whole.split_priorities(ids, priorities)
        calls = [
            functools.partial(m.actor.update.remote, *shares[m.number])
            for m in self._ask("members")
            if m.number in shares
        ]
        return sum(applied for applied in insist([*calls]) if applied is not Silence.DEAD)

    def save(self, directory: Path) -> None:
        """Checkpoint every shard, in parallel, into a directory that all nodes share."""
        _checkpoint.save(self._ask("members"), directory, functools.partial(self._ask, "files"))

    def close(self) -> None:
        """Close this handle. The creator's close also removes every shard."""
        self._children.close()
        registry, self._registry = self._registry, None
        if self._owner and registry and ray.is_initialized():
            insist([registry.close.remote])
            ray.kill(registry)

    def __repr__(self) -> str:
        return f"<ShardedBuffer {self._whole.capacity:,} rows a node>"


def _this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _paths(fields: Any) -> tuple[str, ...] | None:
    return fields if fields is None else checks.paths("fields", fields)


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout + _ANSWER_SECONDS
