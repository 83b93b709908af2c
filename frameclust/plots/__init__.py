"""Plots of a dataset. matplotlib is imported when the first plot is drawn."""
