"""What Dask frames and streams share: inference from value summaries, and sources that decode partitions."""
