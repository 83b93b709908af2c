"""Execution on Dask. Dask schedules the tasks; this package defines them and how their results are merged."""
