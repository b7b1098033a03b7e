"""What Mixture and Ray's ShardedBuffer share: several rings that are read as one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shmreplay import _core
from shmreplay._api.shared_fields import require_same_fields
from shmreplay._base import checks, convert, limits
from shmreplay._base.aliases import Numbers
from shmreplay._base.batches import Batches
from shmreplay._base.convert import Ids
from shmreplay._base.handle import Children, Handle
from shmreplay._base.prefetching import Recipe
from shmreplay._base.ragged import unflatten
from shmreplay._base.tree import Batch, tree_concatenate, tree_map, tree_take
from shmreplay._replay.hindsight import Hindsight, check_hindsight
from shmreplay._table.choosing.draw import Draw
from shmreplay._table.choosing.options import DEFAULT_BETA, DrawOptions, cached_planner, check_beta
from shmreplay._table.choosing.plan import Plan, make_plan
from shmreplay._table.choosing.recipes import Beta, current
from shmreplay._table.layout import Layout
from shmreplay._table.reading.lookup import batch_of_ids
from shmreplay._table.writing.updater import new_values, some_of
from shmreplay.errors import InputError

_BAD_PRIORITIES = (
    "expected the ids of a batch, and finite priorities, 0 or more, with priority ** alpha at most "
    "1e28. Nothing was changed"
)


class Drawn(NamedTuple):
    batch: Batch  # with the sources' own ids, and with masses for weights
    tags: Ids  # the bits to add to each id
    draws: Sequence[Draw] = ()  # to pay the limiters back, if nobody takes the batch


def edges_of(shares: Sequence[float]) -> tuple[float, ...]:
    """For `_core.deal`."""
    sums = list(itertools.accumulate(shares))
    return tuple(part / sums[-1] for part in sums)


def merge(parts: Sequence[Batch], places: Ids) -> Batch:
    """One batch, in which the rows of the parts, taken in order, are at `places`."""
    rows = np.empty_like(places)
    rows[places] = np.arange(len(places))
    batch: Batch = tree_take(tree_concatenate(parts), rows)
    return batch


class MultiSource(Handle):
    """Sources are numbered, and an id is a source's own with that number in the bits above."""

    _ID_BITS: ClassVar[int]

    def _open(self, layouts: Sequence[Layout]) -> None:
        self._layouts, self._children = layouts, Children()
        self._weighted = any(layout.alpha is not None for layout in layouts)
        self._plans = cached_planner(functools.partial(_make_plans, layouts, self._weighted))

    # What a subclass supplies.

    def _draw(
        self, plans: list[Plan], hindsight: Hindsight | None, out: Any, timeout: float | None
    ) -> Drawn:
        raise NotImplementedError

    def _layout_of(self, number: int) -> Layout | None:
        """None if there has never been such a source."""
        raise NotImplementedError

    def _call(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call a method of these sources' Sources. Those that have been lost give no answer."""
        raise NotImplementedError

    def _any_source(self) -> int:
        raise NotImplementedError

    def _label(self, batch: Batch, numbers: Ids) -> None:
        """Add any keys of its own to the result of `get`. A number of -1 stands for no source."""

    def _check_jams(self) -> None:
        """See Learner.check_jams."""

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
        fields: Sequence[str] | None = None,
        step_ids: bool = False,
        where: Mapping[str, Any] | None = None,
        newest: int | None = None,
        out: Batch | None = None,
    ) -> Batch:
        """Draw rows from all sources, shuffled.

        Args:
            batch_size: How many, from all sources together.
            n_step: As for `ReplayBuffer.sample`.
            gamma: As for `ReplayBuffer.sample`.
            beta: As for `ReplayBuffer.sample`.
            replace: As for `ReplayBuffer.sample`.
            timeout: As for `ReplayBuffer.sample`.
            hindsight: As for `ReplayBuffer.sample`.
            fields: As for `ReplayBuffer.sample`.
            step_ids: As for `ReplayBuffer.sample`.
            where: As for `ReplayBuffer.sample`.
            newest: Draw only among this many of each source's newest rows.
            out: An earlier batch to overwrite. A `ShardedBuffer` refuses it.

        Returns:
            A batch like a source's, with ids of its own. A `Mixture` adds `source`.

        Raises:
            EmptyError: Too few rows can be drawn.
            WaitTimeoutError: A limiter did not admit the draw in time.
            InputError: An option is refused.
        """
        plans = self._plans(
            batch_size,
            replace=replace,
            fields=fields,
            step_ids=step_ids,
            n_step=n_step,
            gamma=gamma,
            where=where,
            newest=newest,
        )
        return self._sample(plans, beta, timeout, hindsight, out).batch

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        beta: float = DEFAULT_BETA,
        timeout: float | None = None,
        fields: Sequence[str] | None = None,
        step_ids: bool = False,
        where: Mapping[str, Any] | None = None,
        newest: int | None = None,
        across_episodes: bool = False,
    ) -> Batch:
        """Draw runs of rows from all sources, shuffled. Each run lies within one source.

        Args:
            batch_size: How many runs, from all sources together.
            length: As for `ReplayBuffer.sample_sequences`.
            burn_in: As for `ReplayBuffer.sample_sequences`.
            beta: As for `sample`.
            timeout: As for `sample`.
            fields: As for `sample`.
            step_ids: As for `ReplayBuffer.sample_sequences`.
            where: As for `sample`.
            newest: As for `sample`.
            across_episodes: As for `ReplayBuffer.sample_sequences`.

        Returns:
            A batch like a source's, with ids of its own. A `Mixture` adds `source`.

        Raises:
            EmptyError: No row can be drawn.
            WaitTimeoutError: A limiter did not admit the draw in time.
            InputError: An option is refused.
        """
        length = checks.integer("length", length)
        plans = self._plans(
            batch_size,
            length=length,
            burn_in=burn_in,
            fields=fields,
            step_ids=step_ids,
            where=where,
            newest=newest,
            across_episodes=across_episodes,
        )
        return self._sample(plans, beta, timeout, None, None).batch

    def batches(
        self,
        batch_size: int,
        *,
        prefetch: int = 2,
        count: int | None = None,
        sample_parallelism: int | None = None,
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
        epochs: None = None,
    ) -> Batches:
        """Iterate over batches from all sources that threads draw ahead.

        Args:
            batch_size: Rows or sequences in each.
            prefetch: Batches to keep ready.
            count: How many to give; by default there is no end.
            sample_parallelism: Threads, each of which makes whole batches. By default one; for a
                `ShardedBuffer`, `prefetch + 1`.
            length: Draw sequences of this length, as `sample_sequences` does.
            burn_in: As for `sample_sequences`.
            n_step: As for `sample`.
            gamma: As for `sample`.
            beta: As for `sample`, or a function of no arguments that is asked before each batch.
            replace: As for `sample`.
            timeout: As for `sample`.
            hindsight: As for `sample`.
            fields: As for `sample`.
            step_ids: As for `sample`.
            where: As for `sample`.
            newest: As for `sample`.
            across_episodes: As for `sample_sequences`.
            epochs: Refused: the sources would not run out together.

        Returns:
            The iterator, which raises the errors of `sample`.

        Raises:
            InputError: An option is refused.
        """
        if epochs is not None:
            raise InputError(
                "epochs is refused for several sources: they would not run out together. Run "
                "epochs on each source by itself"
            )
        plans = self._plans(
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
        self._check(plans, 1 if callable(beta) else beta, hindsight)
        prefetch = checks.integer("prefetch", prefetch, 0, 1024)
        recipe = _Samples(self, plans, beta, checks.seconds(timeout), hindsight)
        recipe.batches_at_once = (
            self._threads(prefetch)
            if sample_parallelism is None
            else checks.integer("sample_parallelism", sample_parallelism, 1, 1024)
        )
        return self._children.open(
            lambda: Batches(recipe, max(prefetch, recipe.batches_at_once - 1), count)
        )

    def _threads(self, prefetch: int) -> int:
        return 1

    def _check(self, plans: list[Plan], beta: Any, hindsight: Hindsight | None) -> float:
        if hindsight is not None:
            for layout, plan in zip(self._layouts, plans, strict=True):
                check_hindsight(hindsight, layout, plan)
        return check_beta(self._weighted, beta)

    def _sample(
        self, plans: list[Plan], beta: Any, timeout: Any, hindsight: Hindsight | None, out: Any
    ) -> Drawn:
        if hindsight is not None or beta is not DEFAULT_BETA:
            beta = self._check(plans, beta, hindsight)
        if timeout is not None:
            timeout = checks.seconds(timeout)
        batch, tags, _ = drawn = self._draw(plans, hindsight, out, timeout)
        batch["ids"] |= tags
        if "step_ids" in batch:
            batch["step_ids"] |= tags[:, None]  # which leaves -1 as it is
        if self._weighted:
            _core.weigh(batch["weights"], beta)
        return drawn

    def _route(self, ids: Ids) -> tuple[dict[int, Ids], Ids]:
        """For each source the indices of its ids, with negative ones under -1; and its own ids."""
        numbers = np.maximum(ids >> self._ID_BITS, -1)
        routes = {
            number: np.flatnonzero(numbers == number) for number in np.unique(numbers).tolist()
        }
        for number, rows in routes.items():
            if number >= 0 and not self._layout_of(number):
                raise InputError(
                    f"ids: {ids[rows[0]]} is not an id of this {type(self).__name__}; those of "
                    f"its sources are not its own. Nothing was changed"
                )
        return routes, np.where(ids < 0, -1, ids & (1 << self._ID_BITS) - 1)

    def get(self, ids: ArrayLike, *, fields: Sequence[str] | None = None) -> Batch:
        """Look rows up in their sources.

        Args:
            ids: From this object's own batches, of any shape.
            fields: The paths to copy, by default all.

        Returns:
            A batch as from `ReplayBuffer.get`. A `Mixture` adds `source`.

        Raises:
            InputError: An id is not one of its own, or a path is unknown.
        """
        ids = batch_of_ids(ids)
        if fields is not None:
            fields = checks.paths("fields", fields)
        require_same_fields(self._layouts, fields)
        routes, local = self._route(flat := ids.flatten())
        parts = self._call(
            "get", {n: (local[rows], fields) for n, rows in routes.items() if n >= 0}
        )
        found = [routes.pop(number) for number in parts]
        rest = np.concatenate([flat[:0], *routes.values()])  # the ids of no source that answered
        answers = list(parts.values())
        if len(rest) or not answers:
            answers.append(self._rows_of_zeros(len(rest), fields))
        batch = merge(answers, np.concatenate([*found, rest])) | {"ids": flat}
        self._label(batch, np.maximum(flat >> self._ID_BITS, -1))
        shaped: Batch = tree_map(lambda column: unflatten(column, ids.shape), batch)
        return shaped

    def _rows_of_zeros(self, count: int, fields: tuple[str, ...] | None) -> Batch:
        """From any source that answers."""
        while True:
            answers = self._call("get", {self._any_source(): (np.full(count, -1), fields)})
            if answers:
                zeros: Batch = answers.popitem()[1]
                return zeros

    def update(self, ids: ArrayLike, values: Mapping[str, Any]) -> NDArray[np.bool_]:
        """Replace rewritable units in the rows' sources.

        Args:
            ids: From this object's own batches, of any shape.
            values: As for `ReplayBuffer.update`.

        Returns:
            For each id, whether it landed.

        Raises:
            InputError: An id is not one of its own, or its source refuses the values. Nothing was
                changed.
        """
        ids = convert.as_ids(ids)
        routes, local = self._route(ids.flatten())
        arguments, landed = {}, np.zeros(ids.size, bool)
        for number, rows in routes.items():
            if number >= 0 and (layout := self._layout_of(number)):
                arguments[number] = (
                    local[rows],
                    some_of(new_values(layout.schema, values, ids.shape), rows),
                )
        for number, answer in self._call("update", arguments).items():
            landed[routes[number]] = answer
        return landed.reshape(ids.shape)

    def update_priorities(self, ids: ArrayLike, priorities: Numbers) -> int:
        """Set priorities in the rows' sources. Rows of a source that has none are left out.

        Args:
            ids: From this object's own batches.
            priorities: One for each id, or one for all.

        Returns:
            How many were applied.

        Raises:
            InputError: An id is not one of its own, or a priority is refused. Nothing was changed.
        """
        ids, priorities = convert.updates(ids, priorities, 1 if self._weighted else None)
        routes, local = self._route(ids)
        if -1 in routes or not ((priorities >= 0) & (priorities < np.inf)).all():
            raise InputError(_BAD_PRIORITIES)
        arguments = {}
        for number, rows in routes.items():  # all are checked before any source applies its own
            if (layout := self._layout_of(number)) and layout.alpha is not None:
                with np.errstate(over="ignore"):
                    if priorities[rows].max() ** layout.alpha > limits.MAX_MASS:
                        raise InputError(_BAD_PRIORITIES)
                arguments[number] = local[rows], priorities[rows]
        return sum(self._call("update_priorities", arguments).values())


def _make_plans(
    layouts: Sequence[Layout], weighted: bool, rows: Any, options: DrawOptions
) -> list[Plan]:
    require_same_fields(layouts, options.fields)
    return [make_plan(each, rows, options, is_shared=True, weighted=weighted) for each in layouts]


class _Samples(Recipe):
    def __init__(
        self,
        owner: MultiSource,
        plans: list[Plan],
        beta: Beta,
        timeout: float | None,
        hindsight: Hindsight | None,
    ) -> None:
        self._owner, self._plans = owner, plans
        self._beta, self._timeout, self._hindsight = beta, timeout, hindsight

    def begin(self) -> Drawn:
        beta = current(self._beta, self._owner._weighted)
        return self._owner._sample(self._plans, beta, self._timeout, self._hindsight, None)

    def finish(self, job: Drawn, filled: bool) -> Batch:
        return job.batch

    def refund(self, job: Drawn) -> None:
        for draw in job.draws:
            draw.refund()

    def check(self) -> None:
        self._owner._check_jams()
