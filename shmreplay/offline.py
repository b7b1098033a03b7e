"""Load offline datasets into a buffer or a table, and export a buffer to Minari.

Each loader checks all of the data before it adds any, so it reads the data twice.
"""

from shmreplay._api.datasets import (
    export_minari,
    load_arrays,
    load_lerobot,
    load_minari,
    load_parquet,
    load_robomimic,
)

__all__ = [
    "export_minari",
    "load_arrays",
    "load_lerobot",
    "load_minari",
    "load_parquet",
    "load_robomimic",
]
