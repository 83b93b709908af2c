"""Adapters that read columns from pandas, polars and Arrow, and build their result tables."""
