"""What a caller may ask of a draw, and which of those options go together."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from shmreplay import _core
from shmreplay._base import checks, limits
from shmreplay._table.choosing.where import Where, freeze
from shmreplay._table.layout import Layout
from shmreplay.errors import InputError

DEFAULT_BETA = 0.4
_Made = TypeVar("_Made")


class DrawOptions(NamedTuple):
    """Each has the name and the default that it has in the public calls."""

    length: int | None = None  # None for single rows
    burn_in: int = 0
    replace: bool = True
    fields: tuple[str, ...] | None = None
    step_ids: bool = False
    n_step: int = 1
    gamma: float | None = None
    where: Where | None = None
    newest: int | None = None
    across_episodes: bool = False

    @property
    def rules_out_rows(self) -> bool:
        """Whether some rows that are held may be left out of the draw."""
        return bool(self.where or self.newest or self.across_episodes)


def cached_planner(make: Callable[[Any, DrawOptions], _Made]) -> Callable[..., _Made]:
    """A function of a batch's size and, by keyword, any DrawOptions as a caller gave them."""

    @functools.lru_cache(32, typed=True)
    def cached(rows: Any, **options: Any) -> _Made:
        return make(rows, DrawOptions(**options))

    def plan(rows: Any, *, fields: Any = None, where: Any = None, **others: Any) -> _Made:
        if fields is not None:
            others["fields"] = checks.paths("fields", fields)
        if where is not None:
            others["where"] = freeze(where)
        try:
            return cached(rows, **others)
        except TypeError:  # something unhashable, which the checks will name
            return cached.__wrapped__(rows, **others)

    return _core.Memo(plan)


def checked(layout: Layout, rows: int, given: DrawOptions) -> DrawOptions:
    """With plain values. Raises InputError for any that this ring, or another option, rules out."""
    length, gamma, newest = given.length, given.gamma, given.newest
    options = given._replace(
        n_step=checks.integer("n_step", given.n_step, 1, limits.MAX_STEPS),
        burn_in=checks.integer("burn_in", given.burn_in, 0, limits.MAX_STEPS),
        step_ids=checks.flag("step_ids", given.step_ids),
        across_episodes=checks.flag("across_episodes", given.across_episodes),
        gamma=None if gamma is None else checks.number("gamma", gamma, 1),
        length=None if length is None else checks.integer("length", length, 1, limits.MAX_STEPS),
        newest=None if newest is None else checks.integer("newest", newest),
        replace=checks.flag("replace", given.replace),
    )
    if options.n_step > 1 and options.gamma is None:
        raise InputError(f"n_step={options.n_step} needs gamma, to discount the rewards")
    if options.gamma is not None and not layout.roles:
        raise InputError("n_step and gamma need the rewards of a ReplayBuffer, and this is a Table")
    if options.length is None:
        _check_single_rows(layout, rows, options)
    else:
        _check_sequences(layout, rows, options, options.length)
    if options.newest is not None:
        layout.rule.require_order("newest")
    if not options.replace and layout.alpha is not None:
        raise InputError(
            "replace=False is refused with priorities: rows would no longer be drawn in proportion "
            "to them, and the weights would be wrong"
        )
    return options


def _check_single_rows(layout: Layout, rows: int, options: DrawOptions) -> None:
    if options.burn_in:
        raise InputError("burn_in needs length")
    if options.across_episodes:
        raise InputError("across_episodes needs length")
    if options.step_ids:
        if not layout.roles:
            raise InputError("step_ids needs length: a single row has only its own id, in 'ids'")
        checks.integer("step_ids in the batch", rows * options.n_step, 1, limits.MAX_BATCH)
    if options.n_step > 1:
        layout.require_neighbours("n_step")


def _check_sequences(layout: Layout, rows: int, options: DrawOptions, length: int) -> None:
    window = options.burn_in + length
    checks.integer("steps in the batch", rows * window, 1, limits.MAX_BATCH)
    if options.gamma is not None:
        raise InputError("n_step and gamma are for transitions; sequences hold single steps")
    layout.require_neighbours("a sequence")
    if not options.across_episodes:
        return
    layout.require_format_2("across_episodes", "its rows are linked within episodes only")
    if window > layout.capacity:
        raise InputError(
            f"across_episodes: no whole window of {window:,} rows fits the capacity, "
            f"{layout.capacity:,}"
        )
    if options.newest and length > options.newest:
        raise InputError(
            f"across_episodes: no whole window of {length:,} rows starts among the newest "
            f"{options.newest:,}"
        )


def check_beta(weighted: bool, beta: Any) -> float:
    value = checks.number("beta", beta)
    if not weighted and value != DEFAULT_BETA:
        raise InputError("beta: this buffer has no priorities; create it with alpha=")
    return value
