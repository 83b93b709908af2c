"""Clustering methods, on the same encodings and kernels as the scores. Importing a method's module registers it."""

from frameclust.clustering import auto, genie, hdbscan, hierarchy, kmeans, kmedoids, kprototypes, mixture

__all__ = ["auto", "genie", "hdbscan", "hierarchy", "kmeans", "kmedoids", "kprototypes", "mixture"]
