"""Which of a ring's rows a plan allows."""

from __future__ import annotations

from shmreplay import _core
from shmreplay._base.convert import Ids
from shmreplay._table.choosing.plan import Plan

_MOST_HORIZONS = 32
_NO_HORIZON = (0, 0, 0, 0)


class Selector:
    def __init__(self, ring: _core.Ring) -> None:
        self._ring = ring
        #: For each value of `newest`, where those rows began last time: see csrc/table/newest.h.
        self._horizons: dict[int, tuple[int, ...]] = {}

    def aim(self, plan: Plan, request: _core.Request) -> None:
        """Have the request draw among the plan's `newest` rows, as they are now."""
        if len(self._horizons) > _MOST_HORIZONS:
            self._horizons.clear()
        horizon = self._ring.horizon(plan.newest, self._horizons.get(plan.newest, _NO_HORIZON))
        self._horizons[plan.newest] = horizon
        request.lowest = horizon[0]

    def eligible(self, plan: Plan) -> tuple[Ids, float]:
        """The rows that the plan allows, whatever their priorities, and their total mass."""
        request = self._ring.request(plan._replace(rows=0, replace=None), None, None)
        assert request
        if plan.newest:
            self.aim(plan, request)
        return request.eligible()
