"""Columns, rows and result tables as NumPy arrays, independent of any dataframe library."""
