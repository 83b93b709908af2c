"""Dataframe input and output: read columns, resolve their roles and kinds, and build result tables."""
