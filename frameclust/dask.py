"""Importing this module registers the `.clust` accessor on Dask DataFrames."""

import dask.dataframe as dd

from frameclust.api.dask import DaskAccessor

__all__ = ["DaskAccessor"]

dd.DataFrame.clust = property(DaskAccessor, doc=DaskAccessor.__doc__)
