"""Deliverables that are made from a clustering: rules for SQL and polars, and an HTML report."""
