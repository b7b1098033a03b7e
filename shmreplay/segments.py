"""The segments on this machine, as `shmreplay ls` and `shmreplay clean` see them."""

from shmreplay._shm.listing import SegmentInfo, find, remove_orphans

__all__ = ["SegmentInfo", "find", "remove_orphans"]
