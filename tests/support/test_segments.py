"""The large-array paths of sorting by code and of reducing segments give NumPy's plain results."""

import numpy as np
import pytest

from frameclust.data.groups import Groups
from frameclust.data.segments import sum_segments


@pytest.mark.parametrize("group_count", [3, 1000, 70_000])
def test_rows_are_sorted_stably_by_group(group_count):
    group_ids = np.random.default_rng(0).integers(-1, group_count, 600_000)
    order, bounds = Groups(group_ids, [], group_count).compute_sort_order()
    expected_order = group_ids.argsort(kind="stable")[np.count_nonzero(group_ids < 0) :]
    assert np.array_equal(order, expected_order)
    assert np.array_equal(np.diff(bounds), np.bincount(group_ids + 1, minlength=group_count + 1)[1:])


@pytest.mark.parametrize("bounds", [[0, 10, 4000, 9000], [0, 0, 10, 10, 9000], [5, 10, 9000]])
def test_segments_of_a_large_array_are_summed(bounds):
    values = np.random.default_rng(0).integers(0, 9, (9000, 3, 2)).T
    expected = np.stack([part.sum(axis=-1) for part in np.split(values, bounds, axis=-1)[1:-1]], axis=-1)
    assert np.array_equal(sum_segments(values, np.array(bounds)), expected)
