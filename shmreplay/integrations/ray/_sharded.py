"""ShardedBuffer: the handle that tasks and actors hold."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import secrets
import time
from typing import Any

import numpy as np

from ... import _checks, _convert, _system, _waiting
from ..._buffer import ReplayBuffer
from ..._handle import Children, Handle
from ..._layout import Layout
from ..._sampling.batches import Batches, Recipe
from ..._sampling.hindsight import Hindsight, check_hindsight
from ..._sampling.plan import DEFAULT_BETA, check_beta, make_plan
from ..._schema import Batch, Schema
from ..._spaces import spaces_of
from ..._tree import tree_map
from ..._weights import SharedWeights
from ..._writing.vector import VectorWriter
from ..._writing.writer import Writer
from ...errors import ClosedError, EmptyError, InputError
from . import _checkpoint
from ._actors import ID_BITS, Load, Member, Registry, Silence, gather, get, insist, on_node, ray

_ANSWER_SECONDS = 2.0  # that a call with a timeout leaves the actors beyond it


class ShardedBuffer(Handle):
    """One ReplayBuffer of `capacity` rows on each node. The options are those of ReplayBuffer.

    Pass the handle to any task or actor. Writers use their own node's shard, with no RPC. Samples
    come from all shards, as if from one buffer.
    """

    def __init__(
        self, capacity: int, observation_space: Any, action_space: Any, **options: Any
    ) -> None:
        Schema.from_spaces(observation_space, action_space)  # refused here rather than remotely
        self._start((capacity, observation_space, action_space), options, [])

    @classmethod
    def from_env(cls, env: Any, capacity: int, **options: Any) -> ShardedBuffer:
        return cls(capacity, *spaces_of(env), **options)

    @classmethod
    def load(cls, directory: _system.Path, **options: Any) -> ShardedBuffer:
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
        self._owner, self._random = True, np.random.default_rng(options.get("seed"))

    def __getstate__(self) -> tuple[Any, Any]:
        """No segment's name travels: a handle asks for that of the node where it finds itself."""
        return self._registry, self._layout.describe()

    def __setstate__(self, state: tuple[Any, Any]) -> None:
        self._registry, self._layout = state[0], Layout.from_description(state[1])
        self._owner, self._random = False, np.random.default_rng()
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
                self._local._store.segment.check_owner()
                return self._local
        name, directory, _ = self._local_names()
        self._local = self._children.adopt(ReplayBuffer.attach(name, directory=directory))
        self._local._store.needs_owner = True
        return self._local

    def writer(self, **options: Any) -> Writer:
        return self.local().writer(**options)

    def vector_writer(self, envs: Any, **options: Any) -> VectorWriter:
        return self.local().vector_writer(envs, **options)

    def publish(self, arrays: Any) -> None:
        """Send policy weights to every node, once each. Nodes that join later get the newest."""
        self._ask("publish", {key: _convert.as_array(arrays[key], key) for key in arrays})

    def weights(self) -> SharedWeights:
        """This node's copy of what was published. Keep it, and `pull` from it."""
        if not (name := self._local_names()[2]):
            raise InputError("no weights have been published yet")
        return SharedWeights.attach(name)

    def __len__(self) -> int:
        return sum(load.size for _, load in self._ask_every_shard("load"))

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until the shards together hold `size` rows."""
        size = _checks.integer("size", size, 0)
        timeout, waiter = _checks.seconds(timeout), secrets.token_hex(8)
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
            _waiting.wait(reached, lambda: f"{size:,} rows", timeout)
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
        beta: float = DEFAULT_BETA,
        replace: bool = True,
        timeout: float | None = None,
        hindsight: Hindsight | None = None,
    ) -> Batch:
        return self._draw((batch_size, n_step, gamma, None, 0, replace), beta, timeout, hindsight)

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        beta: float = DEFAULT_BETA,
        timeout: float | None = None,
    ) -> Batch:
        length = _checks.integer("length", length)
        return self._draw((batch_size, 1, None, length, burn_in, True), beta, timeout, None)

    def batches(
        self, batch_size: int, *, prefetch: int = 2, count: int | None = None, **options: Any
    ) -> Batches:
        """Batches of `sample`, or given `length` of `sample_sequences`, `prefetch` on their way."""
        call: Any = self.sample_sequences if "length" in options else self.sample
        prefetch = _checks.integer("prefetch", prefetch, 0, 1024)
        count = None if count is None else _checks.integer("count", count, 0)
        draw = functools.partial(call, batch_size, **options)
        recipe = Recipe(
            draw, lambda *_: True, lambda batch, _: batch, lambda _: None, [(0, 0)], prefetch + 1
        )
        return self._children.adopt(Batches(recipe, prefetch, count))

    def _draw(
        self, options: tuple[Any, ...], beta: float, timeout: float | None, hindsight: Any
    ) -> Batch:
        layout, parts = self._layout, list[Batch]()
        # All shards together may hold more than one shard's capacity.
        plan = make_plan(layout, *options, capacity=_checks.MAX_BATCH)
        beta = check_beta(layout, beta)
        if hindsight is not None:
            check_hindsight(hindsight, layout.schema, plan)

        def attempt() -> bool:
            """Draws again in full if a shard is lost or emptied on the way."""
            answers = self._ask_shards("load", deadline=deadline)
            loads = [(member, load) for member, load in answers if isinstance(load, Load)]
            shares = np.array(
                [load.size if layout.alpha is None else load.mass for _, load in loads]
            )
            if not shares.any() or (not plan.replace and shares.sum() < plan.rows):
                free = layout.limiter and not any(load.holds_writers for _, load in loads)
                if free or len(loads) < len(answers):
                    return False
                raise EmptyError(
                    "nothing to sample: the shards hold too few rows that can be drawn"
                )
            if not any(load.admits for _, load in loads):
                return False
            if plan.replace:
                counts = self._random.multinomial(plan.rows, shares / shares.sum())
            else:
                counts = self._random.multivariate_hypergeometric(shares, plan.rows)
            asked = [(member, int(n)) for (member, _), n in zip(loads, counts, strict=True) if n]
            calls = (m.actor.draw.remote((n, *options[1:]), hindsight) for m, n in asked)
            drawn = gather(calls, deadline)
            if any(isinstance(part, Silence) for part in drawn):
                return False
            if None in drawn:
                if not layout.limiter and next(failures) > 2:
                    raise EmptyError("nothing to sample: the shards hold too few whole rows")
                return False
            for (member, _), part in zip(asked, drawn, strict=True):
                parts.append(part | {"ids": part["ids"] | member.number << ID_BITS})
            return True

        failures, deadline = itertools.count(), _deadline(_checks.seconds(timeout))
        _waiting.wait(attempt, lambda: "writers to add rows to any shard", _checks.seconds(timeout))
        order = self._random.permutation(plan.rows)
        batch: Batch = tree_map(lambda *columns: np.concatenate(columns)[order], *parts)
        if "weights" in batch:
            masses = batch["weights"].astype(np.float64)
            batch["weights"] = ((masses.min() / masses) ** beta).astype(np.float32)
        return batch

    def update_priorities(self, ids: Any, priorities: Any) -> int:
        """Send each update to its shard. Those for a lost shard are dropped."""
        ids, priorities = _convert.updates(ids, priorities, self._layout.alpha)
        numbers, local = ids >> ID_BITS, ids & ((1 << ID_BITS) - 1)
        with np.errstate(all="ignore"):  # checked here, so that no shard applies a refused call
            fine = (
                (priorities >= 0)
                & (priorities < np.inf)
                & (priorities ** (self._layout.alpha or 0) <= _checks.MAX_MASS)
            )
        if not fine.all() or (ids < 0).any():
            raise InputError(
                "expected the ids of a batch, and finite priorities, 0 or more, with priority ** "
                "alpha at most 1e28. Nothing was changed"
            )
        chosen = ((member, numbers == member.number) for member in self._ask("members"))
        calls = [
            functools.partial(m.actor.update.remote, local[own], priorities[own])
            for m, own in chosen
            if own.any()
        ]
        return sum(applied for applied in insist([*calls]) if applied is not Silence.DEAD)

    def save(self, directory: _system.Path) -> None:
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
        return f"<ShardedBuffer {self._layout.capacity:,} rows a node>"


def _this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout + _ANSWER_SECONDS
