"""Algorithms for the statistics of all pairwise distances. `dispatch.reduce_pairs` selects the fastest."""
