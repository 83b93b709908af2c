"""Reference distances from R 4.2.2 with cluster 2.1.4, printed by sprintf("%.12f", ...) from:

plots <- data.frame(
  height = c(1.5, 12, NA, 7.25, 30, 4), trees = c(3L, 0L, 8L, 8L, 21L, NA),
  soil = factor(c("clay", "sand", "clay", NA, "peat", "sand")),
  shade = ordered(c("none", "deep", "light", "deep", NA, "half"), c("none", "light", "half", "deep")))
daisy(plots, "gower")
daisy(plots, "gower", weights = c(2, 1, 0.5, 3))
daisy(plots[1:2], "manhattan")
daisy(plots[1:2], "euclidean")
"""

import pandas as pd
import pytest

from tests.frames_for_tests import assert_close

PLOTS = pd.DataFrame(
    {
        "height": [1.5, 12, None, 7.25, 30, 4],
        "trees": [3, 0, 8, 8, 21, None],
        "soil": ["clay", "sand", "clay", None, "peat", "sand"],
        "shade": pd.Categorical(
            ["none", "deep", "light", "deep", None, "half"], ["none", "light", "half", "deep"], ordered=True
        ),
    }
)
NUMERIC_COLUMNS = ["height", "trees"]
DISTANCE_OPTIONS = [
    {"metric": "gower"},
    {"metric": "gower", "weights": {"height": 2, "soil": 0.5, "shade": 3}},
    {"metric": "manhattan", "columns": NUMERIC_COLUMNS},
    {"metric": "nan_euclidean", "columns": NUMERIC_COLUMNS},
]
# One row per pair of plots, and one column per entry of DISTANCE_OPTIONS.
DAISY_DISTANCES = [
    (0.627819548872, 0.673799884326, 13.5, 10.920164833921),
    (0.190476190476, 0.275132275132, 10.0, 7.071067811865),
    (0.479949874687, 0.606934001671, 10.75, 7.619875327064),
    (0.952380952381, 0.959183673469, 46.5, 33.708307581366),
    (0.584795321637, 0.48644338118, 5.0, 3.535533905933),
    (0.68253968254, 0.640211640212, 16.0, 11.313708498985),
    (0.18253968254, 0.119047619048, 12.75, 9.303897032964),
    (0.877192982456, 0.789473684211, 39.0, 27.658633371879),
    (0.204678362573, 0.283891547049, 16.0, 11.313708498985),
    (0.333333333333, 0.5, 0.0, 0.0),
    (0.809523809524, 0.746031746032, 26.0, 18.38477631085),
    (0.666666666667, 0.428571428571, None, None),
    (0.708646616541, 0.738512949039, 35.75, 26.20233768197),
    (0.223684210526, 0.245614035088, 6.5, 4.596194077713),
    (0.956140350877, 0.929824561404, 52.0, 36.7695526217),
]


@pytest.mark.parametrize("case_index", range(len(DISTANCE_OPTIONS)))
def test_distances_match_r_daisy(library, case_index):
    expected = [pair_distances[case_index] for pair_distances in DAISY_DISTANCES]
    distances = library(PLOTS).clust.distances(form="condensed", **DISTANCE_OPTIONS[case_index])
    assert_close(distances, expected)
