"""Types for your own annotations.

Each class whose name ends in `Options` is a `TypedDict`. Use it for a dict of keyword arguments, or
in `**options: Unpack[...]`.
"""

from shmreplay._api.options import (
    BatchOptions,
    BufferOptions,
    DatasetOptions,
    LoadOptions,
    MinariOptions,
    SB3Options,
    ShardLoadOptions,
    ShardOptions,
    TableOptions,
    VectorWriterOptions,
    WriterOptions,
)
from shmreplay._base.aliases import Eviction, Field, Fields, Link, Numbers, Value
from shmreplay._base.convert import Ids
from shmreplay._base.tree import Batch
from shmreplay._channel.server import Server

__all__ = [
    "Batch",
    "BatchOptions",
    "BufferOptions",
    "DatasetOptions",
    "Eviction",
    "Field",
    "Fields",
    "Ids",
    "Link",
    "LoadOptions",
    "MinariOptions",
    "Numbers",
    "SB3Options",
    "Server",
    "ShardLoadOptions",
    "ShardOptions",
    "TableOptions",
    "Value",
    "VectorWriterOptions",
    "WriterOptions",
]
