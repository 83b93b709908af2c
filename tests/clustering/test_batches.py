"""`cluster(by=)` on batches of small groups: each group gets the labels that it would get alone."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import frameclust as fc

GROUP_SIZES = [6, 13, 30, 31, 45, 64, 130]
NUMBERS = ["x", "y", "z"]


@pytest.fixture(scope="module")
def frame():
    """Shuffled groups of unequal sizes and scales, with outliers, tied distances and several kinds of columns."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(len(GROUP_SIZES)).repeat(GROUP_SIZES))
    row_count = len(groups)
    truth = rng.integers(0, 3, row_count)
    return pd.DataFrame(
        {
            "group": groups,
            "x": (3 * truth + rng.normal(size=row_count)) * 10.0**groups,
            "y": np.round(2 * truth + rng.normal(size=row_count)),
            "z": np.round(rng.standard_cauchy(row_count)),
            "color": np.where(rng.random(row_count) < 0.7, np.array(["red", "green", "blue"])[truth], "gray"),
            "city": [f"city {code}" for code in rng.integers(0, 50, row_count)],
            "hour": (8 * truth + rng.normal(size=row_count)) % 24,
            "vector": list(rng.normal(size=(row_count, 3)) + truth[:, None]),
            "weight": np.where(groups == 0, 1, rng.integers(0, 4, row_count)),
        }
    )


def assert_groups_are_independent(frame, k=3, library=lambda frame: frame, **options):
    group_labels = [group.clust.cluster(k, **options) for _, group in frame.groupby("group")]
    expected = pd.concat(group_labels).sort_index().to_numpy(float, na_value=np.nan)
    assert_array_equal(np.asarray(library(frame).clust.cluster(k, by="group", **options), float), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"columns": NUMBERS, "metric": "euclidean"},
        {"columns": NUMBERS, "metric": "cosine"},
        {"columns": ["y"]},
        {"columns": [*NUMBERS, "color", "city"]},
        {"columns": [*NUMBERS, "color"], "weights": {"x": 3}},
        {"columns": [*NUMBERS, "color"], "row_weights": "weight"},
        {"columns": [*NUMBERS, "color"], "method": "kprototypes"},
        {"columns": ["x", "hour", "vector"], "kinds": {"hour": fc.Cyclic(24)}},
    ],
    ids=str,
)
def test_groups_equal_separate_frames(frame, library, options):
    assert_groups_are_independent(frame, library=library, **options)


def test_groups_with_tied_distances_and_pruned_seeds():
    rng = np.random.default_rng(1)
    grid = pd.DataFrame(np.round(3 * rng.normal(size=(6000, 2))), columns=["x", "y"])
    assert_groups_are_independent(grid.assign(group=np.arange(6000) // 60), k=8, columns=["x", "y"])


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("metric", ["minkowski_vdm", "gower", fc.MinkowskiVDM(missing="skip")], ids=str)
def test_groups_with_different_missing_values(frame, metric):
    frame = frame.copy()
    is_sampled = np.random.default_rng(2).random(len(frame)) < 0.2
    frame.loc[is_sampled & (frame.group == 6), NUMBERS] = np.nan  # the default metric skips them in this group only
    frame.loc[is_sampled & (frame.group == 5), "color"] = None
    frame.loc[frame.group == 4, "z"] = np.nan
    frame.loc[frame.index[frame.group == 3][0], [*NUMBERS, "color"]] = np.nan
    assert_groups_are_independent(frame, columns=[*NUMBERS, "color"], kinds={"z": "continuous"}, metric=metric)


def test_groups_share_a_fitted_metric(frame):
    assert_groups_are_independent(frame, metric=frame.clust.fit(columns=["y", "z", "color"]))


def test_group_of_tiny_values_is_clustered_beside_other_groups(frame):
    scaled = frame[NUMBERS].mul(np.where(frame.group == 2, 1e-200, 1), axis=0).assign(group=frame.group)
    assert_groups_are_independent(scaled, columns=NUMBERS, metric="euclidean")


def test_error_names_the_group(frame):
    frame = frame.assign(y=frame.y.mask(frame.group == 4, frame.index % 2))
    with pytest.raises(fc.FrameclustError, match=r"^In group 4: k=3 is more than the 2 distinct rows"):
        frame.clust.cluster(3, by="group", columns=["y"])
