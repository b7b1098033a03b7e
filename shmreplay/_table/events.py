"""What a ring's waiters can be woken for. csrc/table/layout.h has the same list."""

from __future__ import annotations

import enum


class RingEvent(enum.IntEnum):
    ROWS_CAME = 0  # by an add, or from a member of a group
    MAY_SAMPLE = 1  # as far as the limiter goes
    MAY_ADD = 2
    ROOM_FREED = 3  # by a lossless cursor, a removal or a clear
