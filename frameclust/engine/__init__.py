"""Distances between encoded rows, and the threads and kernels that compute them."""
