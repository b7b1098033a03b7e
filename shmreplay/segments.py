"""List and clean up this machine's segments, as `shmreplay ls` and `shmreplay clean` do."""

from shmreplay._shm.listing import SegmentInfo, find, remove_orphans

__all__ = ["SegmentInfo", "find", "remove_orphans"]
