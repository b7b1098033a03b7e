"""Files: checkpoints, Parquet, Minari and arrays."""
