"""Rows out of Parquet files: ours, RLlib's, or either after a trip through pandas."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from shmreplay._base.convert import OMITTED, Columns
from shmreplay._formats import arrow
from shmreplay._formats.lookalikes import Names, check_unread, meaning_of, warn_of_zeros
from shmreplay._formats.parquet_parts import Part, opened, stored_schema
from shmreplay._formats.steps import Steps
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

_NAMES = Names("'truncateds' or 'terminateds'", "new_obs", "truncateds", "'eps_id' and 't'")
_OUR_EPISODE = re.compile(r"\d{8}T\d{6}-[0-9a-f]{12}-\d+")
_PLACES = ("eps_id", "agent_id", "agent_index", "t")


def read_steps(part: Part, schema: Schema) -> Iterator[Steps]:
    """Columns that the schema has no place for are left out, unless they might shape episodes."""
    with opened(part.path) as file:
        if stored := stored_schema(file, part.path):
            _require_shapes(schema, stored)
        own = file.schema_arrow.names
        constants = {name: value for name, value in part.constants.items() if name not in own}
        names, templates = [*own, *constants], arrow.column_templates(schema)
        for name, template in list(templates.items()):
            if schema.is_rewritable(template) and not any(
                f"{n}.".startswith(f"{name}.") for n in names
            ):
                warn_of_zeros(name)
                del templates[name]
        places, of_episodes = arrow.place_names(stored or schema), False
        if places[0] not in names and "eps_id" in names:
            places = "eps_id", "t"
        wanted = [name for name in own if name in (*templates, *places) or meaning_of(name)]
        if isinstance(schema, StepSchema):
            of_episodes = _adapt_to(templates, names, file.schema_arrow)
            wanted = [
                n
                for n in own
                if n in (*templates, *_PLACES, "info", "infos", "next") or meaning_of(n)
            ]
        _require_columns(list(templates), names, schema)
        size = max(1, schema.piece_rows // (256 if of_episodes else 1))
        for table in file.iter_batches(size, columns=wanted):
            for name, value in constants.items():
                if name not in (places[0], *_PLACES[:3]) or name in templates:
                    value = _parsed(value, templates.get(name), schema)
                table = table.append_column(name, arrow.pyarrow().array(np.full(len(table), value)))
            if isinstance(schema, StepSchema):
                yield _steps(table, schema, templates, of_episodes)
            else:
                yield _rows(table, schema, templates, places)


def _parsed(text: str | None, template: Any, schema: Schema) -> Any:
    """A folder's name has no type, so go by that of its field."""
    if text is None or (isinstance(template, int) and schema.leaves[template].form[0] == "str"):
        return text
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _require_columns(needed: list[str], names: list[str], schema: Schema) -> None:
    missing = [name for name in needed if name not in names]
    if not missing:
        return
    message = f"column {missing[0]!r} is missing"
    if missing[1:]:
        message += f", and so are {missing[1:]}"
    message += f"; the file has {names}"
    if isinstance(schema, StepSchema):
        message += (
            ". Rename its columns to these, and if it has them to 'truncateds' for time limits, "
            "'eps_id' for the episode and 't' for the step's number"
        )
    raise InputError(message)


def _adapt_to(templates: dict[str, Any], names: list[str], types: Any) -> bool:
    """Fit the columns of a step to those that a file has. True if its rows are whole episodes."""
    nested = "rewards" in types.names and arrow.is_list(types.field("rewards"))
    of_episodes = nested and "new_obs" not in names
    if of_episodes:
        del templates["new_obs"]
    if "truncateds" not in names:
        del templates["truncateds"]
    if "terminateds" not in names and "dones" in names and "dones" not in templates:
        templates["dones"] = templates.pop("terminateds")
    return of_episodes


def _require_shapes(schema: Schema, stored: Schema) -> None:
    """A flat list fits any shape of its size, so go by the shapes that the file records."""
    if stored.KIND != schema.KIND:
        raise InputError(f"it holds the rows of a {stored.KIND}, not of a {schema.KIND}")
    recorded = {leaf.path: leaf for leaf in stored.leaves}
    for leaf in schema.leaves:
        other = recorded.get(leaf.path, leaf)
        shapes = tuple(leaf.form[1]), tuple(other.form[1])
        if leaf.varies == other.varies and shapes[0] != shapes[1] and {*shapes} != {(), (1,)}:
            raise InputError(
                f"{leaf.path}: expected shape {shapes[0]}, but it was recorded as {shapes[1]}"
            )


def _rows(table: Any, schema: Schema, templates: dict[str, Any], places: tuple[str, str]) -> Steps:
    columns: dict[int, Any] = {}
    for name, template in templates.items():
        arrow.from_arrow(template, table[name], schema.leaves, columns, name)
    names_episodes = places[0] in table.column_names
    for name in table.column_names:
        if not names_episodes and name not in templates and meaning_of(name) != "next":
            values, ended = functools.partial(np.asarray, table[name]), np.zeros(len(table), bool)
            check_unread(
                name,
                values,
                ended,
                Names(repr(places[0]), ""),
                has_truncated=True,
                has_next_obs=True,
            )
    times = _times_in(table, places[1], np.ones(len(table), np.int64))
    return Steps(_ordered(schema, columns, len(table)), *_episodes_in(table, places[0]), times)


def _ordered(schema: Schema, columns: dict[int, Any], rows: int) -> Columns:
    """Rewritable fields that the file lacks are zeros."""
    return [
        columns[n] if n in columns else leaf.convert(OMITTED, rows)
        for n, leaf in enumerate(schema.leaves)
    ]


def _steps(table: Any, schema: StepSchema, templates: dict[str, Any], of_episodes: bool) -> Steps:
    repeats = np.ones(len(table), np.int64)
    if of_episodes:
        repeats = arrow.list_lengths(arrow.unwrap(table["rewards"], "rewards"))
    columns: dict[int, Any] = {schema.truncated: np.zeros(len(table), bool)}
    for name, template in templates.items():
        array = table[name]
        if of_episodes and template not in (schema.terminated, schema.truncated):
            array = arrow.unwrap(array, name)
            expected = repeats + 1 if name == "obs" else repeats
            if not arrow.is_list(array) or (arrow.list_lengths(array) != expected).any():
                raise InputError(f"column {name!r}: expected lists of T entries, or T + 1 for obs")
            array = array.flatten()
        arrow.from_arrow(template, array, schema.leaves, columns, name)
    ended = columns[schema.terminated] | columns[schema.truncated]
    if "terminateds" not in templates:  # but "dones", which is true at a truncation too
        columns[schema.terminated] = ended & ~columns[schema.truncated]
    _check_unread(table, templates, ended)
    if of_episodes:
        _unroll(columns, schema, repeats)
    ordered = _ordered(schema, columns, int(repeats.sum()))
    episodes, lanes = _episodes_in(table, "eps_id", _PLACES[1:3])
    return Steps(ordered, episodes, np.repeat(lanes, repeats), _times_in(table, "t", repeats))


def _check_unread(table: Any, templates: dict[str, Any], ended: Any) -> None:
    unread = table.select(
        [name for name in table.column_names if name not in (*templates, *_PLACES)]
    )
    unread = arrow.pyarrow().Table.from_batches([unread]).flatten()
    for name in unread.column_names:
        if meaning_of(name) != "episode" or "eps_id" not in table.column_names:
            given = {"has_truncated": "truncateds" in templates, "has_next_obs": True}
            check_unread(name, unread[name].to_numpy, ended, _NAMES, **given)


def _episodes_in(table: Any, column: str, agents: tuple[str, ...] = ()) -> tuple[list[Any], Any]:
    """The episodes, and each row's index among them. Agents that share one are kept apart."""
    if column not in table.column_names:
        return [None], np.zeros(len(table), np.int64)
    compute = arrow.pyarrow(".compute")
    names = arrow.unwrap(table[column], column)
    # Our recordings give each stream its own episodes, and their `agent_id` is just an extra.
    ours = len(names) and _OUR_EPISODE.fullmatch(str(names[0]))
    parts = [
        table[name].cast("string").fill_null("")
        for name in agents
        if name in table.column_names and not ours
    ]
    if parts:
        names = compute.binary_join_element_wise(names.cast("string"), *parts, "/")
    encoded = names.dictionary_encode()
    return encoded.dictionary.to_pylist(), np.asarray(encoded.indices, np.int64)


def _times_in(table: Any, column: str, repeats: Any) -> Any:
    """Each step's place in its episode, if `t` counts steps and is no time of day, say."""
    if column not in table.column_names:
        return None
    times = arrow.unwrap(table[column], column).to_numpy(zero_copy_only=False)
    if times.dtype.kind not in "iuf" or (times != np.round(times)).any():
        return None
    starts = np.cumsum(repeats) - repeats
    return np.repeat(times.astype(np.int64) - starts, repeats) + np.arange(repeats.sum())


def _unroll(columns: dict[int, Any], schema: StepSchema, lengths: Any) -> None:
    """From T + 1 observations and two flags an episode, to those of each step."""
    after = np.cumsum(lengths + 1)
    for obs, next_obs in zip(schema.obs, schema.next_obs, strict=True):
        columns[next_obs] = np.delete(columns[obs], after - lengths - 1, axis=0)
        columns[obs] = np.delete(columns[obs], after - 1, axis=0)
    for flag in (schema.terminated, schema.truncated):
        flags = np.zeros(lengths.sum(), bool)
        flags[np.cumsum(lengths)[lengths > 0] - 1] = columns[flag][lengths > 0]
        columns[flag] = flags
