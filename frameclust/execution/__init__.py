"""Query execution: on all rows at once, group by group, in batches, or on Dask."""
