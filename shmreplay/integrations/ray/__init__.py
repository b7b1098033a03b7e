"""Ray: one shared-memory shard on each node of a cluster."""

from ._sharded import ShardedBuffer

__all__ = ["ShardedBuffer"]
