"""Which of a ring's rows a plan allows."""

from __future__ import annotations

from shmreplay import _core
from shmreplay._base.convert import Ids
from shmreplay._table.choosing.plan import Plan

_MOST_HORIZONS = 32
_NO_HORIZON = (0, 0, 0, 0, 0)


class Selector:
    def __init__(self, ring: _core.Ring) -> None:
        self._ring = ring
        #: For each value of `newest`, where those rows began last time: see csrc/table/newest.h.
        self._horizons: dict[int, tuple[int, ...]] = {}

    def lowest_id(self, newest: int) -> int:
        """Where the `newest` so many rows begin now."""
        if len(self._horizons) > _MOST_HORIZONS:
            self._horizons.clear()
        horizon = self._ring.horizon(newest, self._horizons.get(newest, _NO_HORIZON))
        self._horizons[newest] = horizon
        return horizon[0]

    def eligible(self, plan: Plan) -> tuple[Ids, float]:
        """The rows that the plan allows, whatever their priorities, and their total mass."""
        request = self._ring.request_for_ids(plan.query, 0)
        if plan.options.newest:
            request.lowest = self.lowest_id(plan.options.newest)
        return request.eligible()
