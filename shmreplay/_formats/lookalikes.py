"""Columns that a loader has no place for, but whose names suggest that they shape episodes."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.warning import warn
from shmreplay.errors import InputError

# By meaning, and in order of precedence. They are searched for in a name's lower-case words,
# joined by spaces.
_PATTERNS = {
    "next": r"\b(next|new|final|terminal) ?(obs|observation|state)s?\b"
    r"|\b(obs|observation|state)s? ?(next|2|tp1|prime)$",
    "goes on": r"^(not ?(done|terminal)s?|non ?terminals?|masks?|discounts?|cont|continues?)$",
    "end": r"\b(is)?(dones?|terminals?|terminat\w+|terms?|trunc\w*|time ?outs?|timed ?out)\b"
    r"|time ?limit|is ?last|game ?over|(episode|ep|traj) ?(end|lengths)|end ?of"
    r"|^(ends?|ended|lasts?)$",
    "start": r"is ?(first|init)|(episode|ep|traj) ?starts?|^(firsts?|starts?|resets?)$",
    "episode": r"^(episode|traj|trajectory|rollout|game)s? ?(ids?|idx|index|num|number)?$|^ep$"
    r"|^(eps?|agent|env|run) ?(ids?|idx|index)$",
    "count": r"^(t|index|(time ?)?steps?|(step|frame) ?(id|idx|index|count))$",
}


class Names(NamedTuple):
    """What a loader calls the columns that it reads."""

    ends: str  # the column or columns, quoted
    next_obs: str
    truncated: str = ""
    episode_and_step: str = ""  # the two columns, quoted


def meaning_of(name: str) -> str | None:
    words = " ".join(re.findall("[a-z0-9]+", name.lower()))
    return next((kind for kind, pattern in _PATTERNS.items() if re.search(pattern, words)), None)


def check_unread(
    name: str,
    values: Callable[[], Any],
    ended: NDArray[np.bool_],
    names: Names,
    *,
    has_truncated: bool,
    has_next_obs: bool,
) -> None:
    """Pass a column that shows no end beyond `ended`. Refuse one that the rows need; else warn."""
    kind = meaning_of(name)
    if kind is None or (kind == "count" and has_next_obs):
        return
    ends = None if kind == "next" else _ends_in(kind, np.asarray(values()), len(ended))
    if (kind == "count") if ends is None else not (ends & ~ended).any():
        return
    if kind == "next":
        needed, remedy = not has_next_obs, f"name it {names.next_obs!r}"
    elif kind == "count":
        raise _out_of_order(repr(name), names)
    else:
        needed = not has_truncated and (not has_next_obs or (kind == "end" and ends is not None))
        remedy = _remedy_for_ends(name, kind, names, has_truncated)
    what = "the next observation" if kind == "next" else "where episodes end"
    message = f"{name!r} seems to say {what}, and would be ignored; {remedy}, or drop it"
    if needed:
        raise InputError(message)
    warn(message)


def _remedy_for_ends(name: str, kind: str, names: Names, has_truncated: bool) -> str:
    if kind == "episode" and names.episode_and_step:
        return f"name the episode's id and the step's number {names.episode_and_step}"
    if names.truncated and not has_truncated and re.search("trunc|time", name.lower()):
        return f"name it {names.truncated!r}"
    return f"mark those ends in {names.ends}"


def check_index(index: Any, ended: NDArray[np.bool_], names: Names) -> None:
    """For rows with no next observation: refuse a pandas index that jumps within an episode."""
    for level in range(index.nlevels):
        labels, innermost = np.asarray(index.get_level_values(level)), level == index.nlevels - 1
        if labels.dtype.kind in "iu" and innermost:
            jumps: Any = np.append(np.diff(labels) != 1, False)
        else:
            labels = labels.astype(np.float64) if labels.dtype.kind in "mM" else labels
            counts = innermost and labels.dtype.kind == "f"
            jumps = _ends_in("count" if counts else "episode", labels, len(ended))
        if jumps is not None and (jumps & ~ended).any():
            raise _out_of_order("the index", names)


def _out_of_order(witness: str, names: Names) -> InputError:
    return InputError(
        f"{witness} shows that some rows do not follow the row before, which would get its next "
        f"observation from them. Sort the rows, or give {names.next_obs!r}; or if they do follow, "
        "drop it (for an index, with reset_index(drop=True))"
    )


def warn_of_zeros(name: str) -> None:
    warn(f"the data has no {name!r}, so that rewritable field is loaded as zeros")


def _ends_in(kind: str, values: NDArray[Any], rows: int) -> NDArray[np.bool_] | None:
    """The rows that the column would have end an episode; None if it is no value for each row."""
    if not rows or values.shape not in ((rows,), (rows, 1)):
        return None
    values = values.reshape(rows)
    if kind == "episode":
        return np.append(values[1:] != values[:-1], False)
    if values.dtype.kind not in "biuf":
        return None
    if kind == "count":
        gaps = np.diff(values.astype(np.float64))
        usual = np.median(gaps) if len(gaps) else 1
        return np.append((gaps <= 0) | (gaps > 1.5 * usual), False)
    marked: NDArray[np.bool_] = values != 0
    return {"end": marked, "goes on": ~marked, "start": np.append(marked[1:], False)}[kind]
