"""Sources that are read in batches in this process: files, lazy polars frames, Arrow datasets and DuckDB relations."""
