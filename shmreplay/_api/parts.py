"""Several replay buffers, perhaps in other processes, that are sampled as one."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from shmreplay import _core
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base import convert, limits
from shmreplay._base.tree import Batch, tree_map
from shmreplay._replay.env_facts import spaces_of
from shmreplay._replay.hindsight import Hindsight, check_hindsight, relabel
from shmreplay._replay.layout import StepLayout
from shmreplay._replay.schema import StepSchema
from shmreplay._table.choosing.loan import Loan
from shmreplay._table.choosing.plan import check_beta, make_plan
from shmreplay._table.choosing.sampler import Sampler
from shmreplay.errors import EmptyError, InputError

ID_BITS = 50  # a row's id within its part; the part's number lies above


class Load(NamedTuple):
    size: int
    mass: float
    admits: bool  # its limiter, if any, lets learners go on
    holds_writers: bool


class Part:
    """One of the buffers, in the process that has it."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self._store, self._ring = buffer._store, buffer._ring
        self.directory = self._store.segment.directory
        # Learners wait for the whole, never inside one part.
        self._sampler = Sampler(self._store, limited=False)
        self._loans: dict[str, Loan] = {}

    @staticmethod
    def attach(name: str, directory: str) -> ReplayBuffer:
        """A handle whose adds fail once the part's owner is gone, since nobody would see them."""
        buffer = ReplayBuffer.attach(name, directory=directory)
        buffer._store.needs_owner = True
        return buffer

    def describe(self) -> dict[str, Any]:
        """What a Whole needs to know."""
        return self._store.layout.describe(placed=False)

    def load(self) -> Load:
        ring = self._ring
        return Load(ring.held(), ring.masses()[0], ring.admit(0), not ring.may_add())

    def lend(self, waiter: str, rows: int) -> None:
        """For `wait_for`, which ends by lending no rows."""
        loan = self._loans.setdefault(waiter, Loan(self._store, self._sampler._slot))
        if rows:
            loan.offer(rows)
        else:
            self._loans.pop(waiter).close()

    def draw(self, options: tuple[Any, ...], hindsight: Hindsight | None) -> Batch | None:
        """A batch with masses for weights, or None if the rows have gone since `load`."""
        plan = self._sampler.plan(*options)
        with contextlib.suppress(EmptyError):
            batch = self._sampler.finish(
                plan, self._sampler.begin(plan, None, None), None, None, None
            )
            self._ring.charge(plan.cost)
            if hindsight:
                relabel(hindsight, self._store, plan, batch)
            return batch
        return None


class Whole:
    """Splits a call among the parts, and merges their answers."""

    def __init__(self, description: dict[str, Any], seed: int | None = None) -> None:
        self.description, self._layout = description, StepLayout.from_description(description)
        self.capacity, self.limited = self._layout.capacity, self._layout.limiter is not None
        self._random = np.random.default_rng(seed)

    @staticmethod
    def spaces(source: Any, action_space: Any = None) -> tuple[Any, Any]:
        """Those of an env, or the two that are given, if a buffer can hold them."""
        spaces = spaces_of(source) if action_space is None else (source, action_space)
        StepSchema.from_spaces(*spaces)
        return spaces

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Those of ReplayBuffer, for a further part."""
        schema, options = self._layout.schema, self._layout.settings()
        options |= {
            "limiter": self._layout.limiter,
            "extras": schema.extras,
            "reward_shape": schema.reward_shape,
        }
        return (options.pop("capacity"), schema.observation_space, schema.action_space), options

    def check(
        self, options: tuple[Any, ...], beta: Any, hindsight: Hindsight | None
    ) -> tuple[int, bool]:
        """Refuse what a part would. Returns the batch's size, and whether rows may repeat."""
        # All parts together may hold more than the capacity of one.
        plan = make_plan(self._layout, *options, capacity=limits.MAX_BATCH)
        check_beta(self._layout, beta)
        if hindsight is not None:
            check_hindsight(hindsight, self._layout.schema, plan)
        return plan.rows, plan.replace

    def split(self, loads: list[Load], rows: int, replace: bool) -> list[int] | None:
        """How many rows to draw from each part; None if they hold too few."""
        shares = np.array(
            [load.size if self._layout.alpha is None else load.mass for load in loads]
        )
        if not shares.any() or (not replace and shares.sum() < rows):
            return None
        if replace:
            return list(map(int, self._random.multinomial(rows, shares / shares.sum())))
        return list(map(int, self._random.multivariate_hypergeometric(shares, rows)))

    def merge(self, parts: dict[int, Batch], beta: float) -> Batch:
        """Shuffle the batches of the parts with these numbers into one, with ids of its own."""
        for number, part in parts.items():
            for key in part.keys() & {"ids", "step_ids"}:
                part[key] = part[key] | number << ID_BITS  # which leaves -1 as it is
        order = self._random.permutation(sum(len(part["ids"]) for part in parts.values()))
        batch: Batch = tree_map(lambda *columns: np.concatenate(columns)[order], *parts.values())
        if "weights" in batch:
            _core.weigh(batch["weights"], beta)
        return batch

    def split_priorities(self, ids: Any, priorities: Any) -> dict[int, tuple[Any, Any]]:
        """The arguments of `update_priorities` for each part, by its number."""
        ids, priorities = convert.updates(ids, priorities, self._layout.alpha)
        numbers, local = ids >> ID_BITS, ids & ((1 << ID_BITS) - 1)
        with np.errstate(all="ignore"):  # checked here, so that no part applies a refused call
            fine = (
                (priorities >= 0)
                & (priorities < np.inf)
                & (priorities ** (self._layout.alpha or 0) <= limits.MAX_MASS)
            )
        if not fine.all() or (ids < 0).any():
            raise InputError(
                "expected the ids of a batch, and finite priorities, 0 or more, with priority ** "
                "alpha at most 1e28. Nothing was changed"
            )
        return {
            n: (local[numbers == n], priorities[numbers == n]) for n in np.unique(numbers).tolist()
        }
