"""Files: checkpoints, Parquet recordings and offline datasets."""
