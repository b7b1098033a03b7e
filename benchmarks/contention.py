"""What sharing costs: two processes on one table, beside two that have a table each."""

from functools import partial

from . import options
from .many_processes import race_teams
from .timing import Results

ONE, EACH = "one table", "a table each"


def _race(results: Results, row: str, work, make_table) -> None:
    with make_table() as first, make_table() as second:
        on_first, on_second = partial(work, first), partial(work, second)
        teams = {ONE: ([on_first, on_first], []), EACH: ([on_first, on_second], [])}
        race_teams(results, row, teams, pinned=True)


def two_writers(results: Results) -> None:
    for option in options.OPTIONS:
        make_table = partial(options.full_table, option, results.size(1_000_000))
        _race(results, f"two writers, {option}", options.adding, make_table)


def two_learners(results: Results) -> None:
    capacity = results.size(1_000_000)
    for option in options.OPTIONS:
        make_table = partial(options.full_table, option, capacity)
        _race(results, f"two learners, {option}", options.learning, make_table)
    make_table = partial(options.full_table, "plain", capacity, max_times_sampled=1)
    _race(results, "two learners, rows drawn once", options.passing_through, make_table)
