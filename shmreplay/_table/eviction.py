"""The values of `eviction`, and what each rules out. csrc/table/eviction.h has their other half."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shmreplay.errors import InputError


@dataclass(frozen=True)
class EvictionRule:
    """Each `no_` item is the reason for refusing a feature, or empty if that works."""

    name: str
    #: Whether ids follow the rows' age, every row is kept, and streams are linked.
    keeps_order: bool = False
    no_draw_limit: str = ""
    no_heap: str = ""
    no_resizing: str = ""

    def refuse(self, what: str, reason: str) -> None:
        """Raise, if there is a reason."""
        if reason:
            raise InputError(f"{what} is refused with eviction={self.name!r}: {reason}")

    def require_order(self, what: str) -> None:
        if not self.keeps_order:
            self.refuse(what, "its rows and ids have no order")


OLDEST = EvictionRule("oldest", keeps_order=True)
_RESERVOIR = EvictionRule(
    "reservoir",
    no_draw_limit="the rows that are left would be no fair sample of those offered",
    no_heap="the heap evicts its oldest rows",
    no_resizing="its rows are a fair sample for the saved capacity only",
)
LOWEST = EvictionRule(
    "lowest",
    no_draw_limit="rows would go whatever their rank",
    no_heap="the heap evicts its oldest rows",
    no_resizing="its ids fit the saved capacity only. Load it, and add its rows to a new one",
)
RULES = {rule.name: rule for rule in (OLDEST, _RESERVOIR, LOWEST)}


def rule_named(name: Any) -> EvictionRule:
    if not isinstance(name, str) or name not in RULES:
        raise InputError(f"eviction: expected {' or '.join(map(repr, RULES))}, got {name!r}")
    return RULES[name]
