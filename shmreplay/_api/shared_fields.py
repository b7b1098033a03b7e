"""Which fields the sources of a mixture must have in common."""

from __future__ import annotations

from collections.abc import Sequence

from shmreplay._base.convert import Leaf
from shmreplay._base.tree import tree_map
from shmreplay._table.layout import Layout
from shmreplay.errors import InputError

_Leaves = dict[tuple[str | int, ...], Leaf]
_REMEDY = "Pass fields= with only the paths that all sources have"


def require_compatible(layouts: Sequence[Layout]) -> None:
    """A source may have fields that another lacks, but a path means the same in all."""
    first_with: dict[tuple[str | int, ...], tuple[int, Leaf]] = {}
    for index, layout in enumerate(layouts):
        for leaf in layout.schema.leaves:
            earlier, same = first_with.setdefault(leaf.keys, (index, leaf))
            if leaf != same:
                raise InputError(
                    f"{leaf.path}: sources[{earlier}] has {_in_words(same)}, and "
                    f"sources[{index}] has {_in_words(leaf)}"
                )
    if not set(first_with).intersection(*(_chosen(layout, None) for layout in layouts)):
        raise InputError("sources: they have no field in common")


def require_same_fields(layouts: Sequence[Layout], fields: tuple[str, ...] | None) -> None:
    """For a batch with these paths, or with all."""
    first = _chosen(layouts[0], fields)
    for index, layout in enumerate(layouts[1:], 1):
        other = _chosen(layout, fields)
        for keys, leaf in (first | other).items():
            if keys not in first or keys not in other:
                raise InputError(
                    f"{leaf.path}: sources[0] has {_in_words(first.get(keys))}, and "
                    f"sources[{index}] has {_in_words(other.get(keys))}. {_REMEDY}"
                )
        if _nesting(layout, fields) != _nesting(layouts[0], fields):
            raise InputError(
                f"fields: sources[0] and sources[{index}] nest these fields differently, as where "
                "one has a longer Tuple. Ask for fewer of its parts"
            )


def _chosen(layout: Layout, fields: tuple[str, ...] | None) -> _Leaves:
    leaves = layout.schema.leaves
    return {leaves[n].keys: leaves[n] for n in layout.schema.select(fields).leaves}


def _nesting(layout: Layout, fields: tuple[str, ...] | None) -> object:
    return tree_map(lambda number: None, layout.schema.select(fields).template)


def _in_words(leaf: Leaf | None) -> str:
    return f"{leaf.form[0]} of shape {tuple(leaf.form[1])}" if leaf else "no such field"
