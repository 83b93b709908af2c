"""Cluster validity indices. Each is a formula over cached statistics that returns one value per group."""

from frameclust.indices import density, external, internal
from frameclust.indices.registry import INDICES, Index, get_index

__all__ = ["INDICES", "Index", "density", "external", "get_index", "internal"]
