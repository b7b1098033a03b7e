"""The limits that docs/guarantees.md states."""

from __future__ import annotations

MAX_CAPACITY = 2**31
MAX_ROW_BYTES = 2**30
MAX_HEAP_BYTES = 2**38
MAX_DEPTH = 64
MAX_LEAVES = 4096
MAX_AXES = 30
MAX_WRITERS = 65_536
MAX_STACK = 256
MAX_BATCH = 2**26
MAX_STEPS = 2**20
MAX_DRAWS = 2**31
MAX_SOURCES = 500  # of a mixture
MAX_GROUP_NAME = 100  # bytes
SMALL_RING = 4096  # rows, up to which all 8 groups may be acknowledging ones
ACK_GROUPS_OF_LARGE_RING = 2
MAX_CLIENTS = 4096  # of a channel
MAX_CALL_ROWS = 2**20
MAX_MASS = 1e28  # of priority ** alpha; SR_MAX_MASS in csrc/table/tree.h
