"""Offline datasets into a buffer or a table, and a buffer's contents out to Minari.

Each loader checks all of the data before it adds any, so it reads it twice.
"""

from shmreplay._api.datasets import export_minari, load_arrays, load_minari, load_parquet

__all__ = ["export_minari", "load_arrays", "load_minari", "load_parquet"]
