from itertools import pairwise

import dask
import dask.dataframe as dd


def to_dask_frame(frame, partition_starts=(0, 0, 1, 130, 130, 400)):
    """Split `frame` at the row indices `partition_starts`. The default gives uneven partitions, two of them empty."""
    partitions = [frame[start:stop] for start, stop in pairwise([*partition_starts, None])]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([dask.delayed(partition) for partition in partitions], frame[:0])
