"""Columns that were not declared to shape episodes, but whose values look as if they do.

Ignoring one could join two episodes, or invent a step. Nothing is ever loaded by such a guess: the
loader refuses, and shows the `columns=` or `ignore=` that settles it. A column's name only helps to
say how its values are to be read.
"""

from __future__ import annotations

import numbers
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.convert import Columns
from shmreplay._base.varying import rows_differ
from shmreplay._base.warning import warn
from shmreplay._formats.declared import EPISODE, Declared
from shmreplay._formats.rows import Rows, has_field
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

#: In place of a name: the rows after which a DataFrame's index jumps.
INDEX = "the index"
#: In place of values: a list of integers that is not one for each row, as of episodes' lengths.
OTHER_LENGTH = object()

# By meaning, and in order of precedence. They are searched for in a name's lower-case words,
# joined by spaces.
_PATTERNS = {
    "next": r"\b(next|new|final|terminal) ?(obs|observation|state)s?\b"
    r"|\b(obs|observation|state)s? ?(next|2|tp1|prime)$",
    "valid": r"^(is ?)?valids?$",
    "goes on": r"^(not ?(done|terminal)s?|non ?terminals?|masks?|discounts?|cont|continues?)$",
    "end": r"\b(is)?(dones?|terminals?|terminat\w+|terms?|trunc\w*|time ?outs?|timed ?out)\b"
    r"|time ?limit|is ?last|game ?over|(episode|ep|traj) ?(end|lengths)|end ?of"
    r"|^(ends?|ended|lasts?)$",
    "start": r"is ?(first|init)|(episode|ep|traj) ?starts?|^(firsts?|starts?|resets?|step type)$",
    "episode": r"^(episode|traj|trajectory|rollout|game|demo|trial)s?"
    r" ?(ids?|idx|index|num|number)?$"
    r"|^ep$|^eps? ?(ids?|idx|index)$",
    "stream": r"^(agent|env|run) ?(ids?|idx|index)$",
    "count": r"^(t|index|(time ?)?steps?|(step|frame) ?(id|idx|index|count)|index level \d)$",
}
_MOST_MARKED = 0.4  # of the rows, for a flag with an unknown name to be taken for ends
_Flags = NDArray[np.bool_]


def meaning_of(name: str) -> str | None:
    words = " ".join(re.findall("[a-z0-9]+", name.lower()))
    return next((kind for kind, pattern in _PATTERNS.items() if re.search(pattern, words)), None)


class _Known(NamedTuple):
    """What the loader makes of each row without the column."""

    ended: _Flags
    terminated: _Flags
    after_open: _Flags  # the row before it has not ended
    jumps: _Flags  # its obs is not the next_obs of the row before

    @property
    def joined(self) -> _Flags:
        """Whether it would be linked to the row before."""
        return self.after_open & ~self.jumps


class _Column:
    """Counts over the whole dataset, so that its size does not matter."""

    def __init__(self, name: str) -> None:
        self.name, self.meaning = name, meaning_of(name)
        self.counts: Counter[str] = Counter()
        self._last: NDArray[Any] | None = None
        self._values_seen: set[Any] = set()
        self._usual_gap: float | None = None

    def see(self, values: Any, known: _Known) -> None:
        if values is None or values is OTHER_LENGTH:
            self.counts["other length"] += values is OTHER_LENGTH
            return
        values = _comparable(values)
        if self.name == "step_type":  # dm_env's, in which 0 is an episode's first step
            values = values == 0
        is_first = self._last is None or self._last.dtype.kind != values.dtype.kind
        before = np.concatenate([values[:1] if is_first else self._last, values[:-1]])
        self._last = values[-1:].copy()
        self.counts["rows"] += len(values)
        self._see_changes(values, values != before, known)
        if values.dtype.kind in "biuf":
            self._see_marks(values, before, known)
            self._see_gaps(values.astype(np.float64) - before, known)
        else:  # text that is mostly empty is a flag too
            self._count("text", np.ones(1, bool))
            self._see_marks(values != "", before != "", known)

    def _count(self, what: str, rows: Any) -> None:
        self.counts[what] += int(np.count_nonzero(rows))

    def _see_changes(self, values: NDArray[Any], changed: _Flags, known: _Known) -> None:
        self._count("changes", changed)
        self._count("changes in an episode", changed & known.after_open)
        self._count("changes at a link", changed & known.joined)
        if self.counts["changes"] > max(1000, self.counts["rows"] / 2):
            self.counts["repeated runs"] += 1  # it is no id, so its values need not be kept
        if not self.counts["repeated runs"]:
            self._values_seen.update(np.append(values[:1], values[changed]).tolist())
            self.counts["repeated runs"] = self.counts["changes"] + 1 - len(self._values_seen)

    def _see_marks(self, values: NDArray[Any], before: NDArray[Any], known: _Known) -> None:
        if values.dtype.kind == "f":
            self._count("fractions", values != np.round(values))
        self._count("neither 0 nor 1", (values != 0) & (values != 1))
        for kind, marked in (("set", values != 0), ("clear", values == 0)):
            self._count(kind, marked)
            self._count(f"{kind} twice running", marked & (values == before))
            self._count(f"{kind} on an open row", marked & ~known.ended)
            self._count(f"{kind} after an open row", marked & known.after_open)
            self._count(f"{kind} on a terminal row", marked & known.terminated)

    def _see_gaps(self, gaps: NDArray[Any], known: _Known) -> None:
        if self._usual_gap is None and len(gaps) > 1:
            self._usual_gap = float(np.median(gaps[1:]))
        if self._usual_gap and self._usual_gap > 0:
            self._count("even rises", np.isclose(gaps, self._usual_gap, rtol=0.02, atol=0))
        self._count("falls", (gaps < 0) & known.after_open)
        self._count(
            "jumps", ((gaps <= 0) | (gaps > 1.5 * (self._usual_gap or 1))) & known.after_open
        )

    def _is_rarely(self, kind: str) -> bool:
        """Whether a flag has this value on single rows, at which the loader knows no boundary."""
        counts = self.counts
        is_rare = counts[kind] <= _MOST_MARKED * counts["rows"]
        stands_alone = 2 * counts[f"{kind} twice running"] < counts[kind]
        is_news = counts[f"{kind} on an open row"] and counts[f"{kind} after an open row"]
        return is_rare and stands_alone and bool(is_news)

    def shows(self) -> str | None:
        """What it says beyond what the loader knows: "ends", "boundaries", "ids" or "order"."""
        counts, meaning = self.counts, self.meaning
        if counts["other length"]:
            return "boundaries" if meaning in ("end", "start", "episode") else None
        if self.name == INDEX:
            return "order" if counts["set on an open row"] else None
        if meaning == "count":
            return "order" if counts["jumps"] else None
        if meaning == "goes on":
            return "boundaries" if counts["clear on an open row"] else None
        if 2 * counts["even rises"] > counts["rows"] and counts["falls"] and meaning is None:
            return "order"
        if counts["fractions"]:
            return None
        if meaning in ("episode", "stream"):
            return "ids" if counts["changes in an episode"] else None
        if counts["text"] and not self._is_rarely("set"):
            return self._shows_without_a_name()
        if meaning == "end" and not counts["text"]:
            return "ends" if counts["set on an open row"] else None
        if meaning == "start":
            return "boundaries" if counts["set after an open row"] else None
        return self._shows_without_a_name()

    def _shows_without_a_name(self) -> str | None:
        counts = self.counts
        if not counts["neither 0 nor 1"]:
            if self._is_rarely("set"):
                return "boundaries" if counts["text"] else "ends"
            if self._is_rarely("clear") and not counts["text"]:
                return "boundaries"
        is_id = not counts["repeated runs"] and 2 * (counts["changes"] + 1) <= counts["rows"]
        if is_id and counts["changes in an episode"]:
            return "ids"
        return None


def _comparable(values: NDArray[Any]) -> NDArray[Any]:
    """As numbers or as text. What is missing becomes 0, or empty."""
    if values.dtype.kind in "mM":
        values = values.astype(np.int64)
    if values.dtype.kind not in "biuf":
        items = [None if str(item) in ("nan", "<NA>") else item for item in values.tolist()]
        if not all(item is None or isinstance(item, numbers.Real | np.bool_) for item in items):
            return np.array(["" if item is None else str(item) for item in items], object)
        values = np.array([item or 0 for item in items], np.float64)
    return np.where(np.isfinite(values), values, 0) if values.dtype.kind == "f" else values


def checked(pieces: Iterable[Rows], schema: Schema, declared: Declared) -> Iterator[Rows]:
    """The same pieces. After the last one, it refuses or warns of their unread columns."""
    columns: dict[str, _Column] = {}
    judge, last_row = _Judge(schema, declared), None
    for piece in pieces:
        judge.see(piece)
        if piece.unread:
            known = _known(schema, piece, last_row)
            judge.see_jumps(known)
            for name, values in piece.unread.items():
                columns.setdefault(name, _Column(name)).see(values, known)
        last_row = [column[-1:].copy() for column in piece.steps.columns]
        yield piece
    judge.refuse_false_steps(columns)
    for column in columns.values():
        judge.judge(column)


def _known(schema: Schema, piece: Rows, last_row: Columns | None) -> _Known:
    columns = piece.steps.columns
    ended = schema.ended(columns)
    after_open = np.append(last_row is not None and not schema.ended(last_row)[0], ~ended[:-1])
    jumps = np.zeros(len(ended), bool)
    if not isinstance(schema, StepSchema):
        return _Known(ended, ended, after_open, jumps)
    if piece.has_next_obs:
        for obs, next_obs in zip(schema.obs, schema.next_obs, strict=True):
            jumps[1:] |= rows_differ(columns[obs][1:], columns[next_obs][:-1])
            if last_row is not None:
                jumps[:1] |= rows_differ(columns[obs][:1], last_row[next_obs])
    return _Known(ended, columns[schema.terminated], after_open, jumps)


class _Judge:
    def __init__(self, schema: Schema, declared: Declared) -> None:
        self._schema, self._declared = schema, declared
        self._has_next_obs = self._has_truncated = self._names_episodes = True
        self._ends = self._truncations = self._jumps_at_ends = self._other_jumps = 0
        self._columns: dict[str, str] = {}  # by field

    def see(self, piece: Rows) -> None:
        self._has_next_obs &= piece.has_next_obs
        self._has_truncated &= has_field(piece.sources, "truncated")
        self._columns |= {source.path: source.name for source in piece.sources}
        self._names_episodes &= piece.names_episodes
        self._ends += int(self._schema.ended(piece.steps.columns)[:-1].sum())
        if isinstance(self._schema, StepSchema):
            self._truncations += int(piece.steps.columns[self._schema.truncated].sum())

    def see_jumps(self, known: _Known) -> None:
        self._jumps_at_ends += int((known.jumps & ~known.after_open).sum())
        self._other_jumps += int((known.jumps & known.after_open).sum())

    def _knows_all_ends(self) -> bool:
        """It does if the observations jump at the flags, and nowhere else."""
        is_declared = self._names_episodes and isinstance(self._schema, StepSchema)
        return is_declared or (self._jumps_at_ends > 0 and not self._other_jumps)

    def _message(self, name: str, problem: str, remedy: str) -> str:
        ignoring = self._declared.with_ignored(name)
        return f"{name!r} {problem}. {remedy}; or if it means something else, pass {ignoring}"

    def refuse_false_steps(self, columns: dict[str, _Column]) -> None:
        """For the layouts that have the usual names, but mean something else by them."""
        if not isinstance(self._schema, StepSchema):
            return
        for name, column in columns.items():
            counts = column.counts
            is_kept = counts["clear on an open row"] or counts["clear on a terminal row"]
            if column.meaning == "valid" and (is_kept or (self._has_next_obs and counts["clear"])):
                problem = (
                    "is 0 on some rows, which seem to be no steps, but would be loaded as such"
                )
                remedy = (
                    "Take each step's next_obs from the following row, and leave those rows out"
                )
                raise InputError(self._message(name, problem, remedy))
        for name, column in columns.items():
            counts = column.counts
            says_go_on = counts["set on a terminal row"] and not counts["neither 0 nor 1"]
            if (
                column.meaning == "goes on"
                and name != "mask"
                and says_go_on
                and not self._truncations
            ):
                problem = "is 1 on rows that would be loaded as terminated, which says they are not"
                option = self._declared.with_columns(
                    {"terminated": None, "truncated": self._columns["terminated"]}
                )
                remedy = f"If those ends are time limits, declare that, as in {option}"
                raise InputError(self._message(name, problem, remedy))
            is_rlds = name == "is_last" or (name == "is_terminal" and "is_first" in columns)
            if is_rlds and counts["set on a terminal row"] and not self._has_next_obs:
                problem = (
                    "marks rows that hold only an episode's final observation, as in RLDS, and "
                    "they would be loaded as steps"
                )
                option = self._declared.with_columns({"truncated": name})
                remedy = f"Move each terminal flag to the row before, and pass {option}"
                raise InputError(self._message(name, problem, remedy))

    def judge(self, column: _Column) -> None:
        name, declared = column.name, self._declared
        if column.meaning == "next":
            if isinstance(self._schema, StepSchema):
                remedy = f"Pass {declared.with_columns({'next_obs': name})}"
                message = self._message(name, "seems to be the next observation", remedy)
                _report(message, refuse=not self._has_next_obs)
            return
        shown = column.shows()
        if shown is None or (self._knows_all_ends() and column.meaning is None and name != INDEX):
            return
        if self._names_episodes and not isinstance(self._schema, StepSchema) and shown != "ids":
            return
        if shown == "order":
            if not self._has_next_obs:
                raise self._out_of_order(name)
            return
        problem = "seems to say where episodes end, and would be ignored"
        _report(self._message(name, problem, self._remedy(name, shown)), self._needs(column, shown))

    def _needs(self, column: _Column, shown: str) -> bool:
        """Whether the rows would be wrong without the column, if it means what it seems to."""
        if not isinstance(self._schema, StepSchema):
            return False  # its rows are true, and may have no episodes at all
        if not self._has_next_obs:
            return True
        if self._has_truncated and (self._ends or self._names_episodes):
            return False
        if shown == "ids":
            return bool(column.counts["changes at a link"]) and not self._names_episodes
        return shown == "ends" or not self._names_episodes

    def _remedy(self, name: str, shown: str) -> str:
        option = self._declared.with_columns
        if shown == "ids":
            return f"Pass {option({EPISODE: name})}"
        if shown == "ends" and isinstance(self._schema, StepSchema):
            return (
                f"Pass {option({'truncated': name})} if its other ends are time limits, or "
                f"{option({'terminated': name})} if they are terminal states"
            )
        return f"Number the episodes by it in a new column, and pass {option({EPISODE: '...'})}"

    def _out_of_order(self, name: str) -> InputError:
        shown, otherwise = repr(name), f"pass {self._declared.with_ignored(name)}"
        if name == INDEX:
            shown, otherwise = name, "drop it with reset_index(drop=True)"
        return InputError(
            f"{shown} shows that some rows do not follow the row before, which would get its next "
            "observation from them. Sort the rows, or say which column numbers the episodes with "
            f"{self._declared.with_columns({EPISODE: '...'})}; or if they do follow, {otherwise}"
        )


def _report(message: str, refuse: bool) -> None:
    if refuse:
        raise InputError(message)
    warn(message)
