"""Offline datasets into a buffer or a table, and a buffer's contents out to Minari.

Each loader adds to the buffer `into`, or without one creates a buffer that holds the whole dataset;
`options` are then those of ReplayBuffer. It checks all of the data before it adds any.
`timeout` bounds each wait for a lossless cursor.
"""

from shmreplay._api.datasets import export_minari, load_arrays, load_minari, load_parquet

__all__ = ["export_minari", "load_arrays", "load_minari", "load_parquet"]
