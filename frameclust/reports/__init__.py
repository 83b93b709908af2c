"""Reports, which turn statistics into result tables and arrays. Each report runs as a `Query`."""
