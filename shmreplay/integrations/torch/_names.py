"""Matching published names with a module's, through the wrappers of torch.compile and DDP.

torch.compile puts `_orig_mod.` before the names of what it wraps, and DDP puts `module.`. A real
submodule may be named `module` too, so the ways that change least are tried first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

_COMPILED, _DISTRIBUTED = "_orig_mod", "module"


def matches(published: Sequence[str], own: Sequence[str]) -> Iterator[list[str | None]]:
    """For each way of seeing through wrappers: the module's name for each published one, if any."""
    for theirs, ours in _spellings(published, own):
        by_spelling = dict(zip(ours, own, strict=True))
        is_ambiguous = len(by_spelling) < len(own) or len(set(theirs)) < len(published)
        if not is_ambiguous:
            yield [by_spelling.get(spelling) for spelling in theirs]


def _spellings(
    published: Sequence[str], own: Sequence[str]
) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    yield published, own
    published, own = _without(_COMPILED, published), _without(_COMPILED, own)
    for theirs in _unwrapped(published):
        for ours in _unwrapped(own):
            yield theirs, ours
    yield _without(_DISTRIBUTED, published), _without(_DISTRIBUTED, own)


def _unwrapped(names: list[str]) -> Iterator[list[str]]:
    """The names, and then the names without each `module.` that all of them begin with."""
    prefix = f"{_DISTRIBUTED}."
    yield names
    while names and all(name.startswith(prefix) for name in names):
        names = [name.removeprefix(prefix) for name in names]
        yield names


def _without(wrapper: str, names: Sequence[str]) -> list[str]:
    shortened = []
    for name in names:
        *modules, last = name.split(".")
        shortened.append(".".join([*(part for part in modules if part != wrapper), last]))
    return shortened
