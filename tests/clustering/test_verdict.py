"""The density-valley test behind the `real` column of `sweep`, and its default range of k."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import power_divergence

from frameclust.clustering.histogram_dips import find_dip
from tests.benchmarks.null_tables import make_clustered_tables, make_null_tables
from tests.frames_for_tests import to_column_dict

NULL_TABLES = make_null_tables(np.random.default_rng(0), 900)
CLUSTERED_TABLES = make_clustered_tables(np.random.default_rng(0), 400)


def get_verdict(frame, **options):
    return frame.clust.sweep([2], indices="silhouette", n_init=1, **options)["real"].item()


def make_grid_clusters(side_count, cluster_size):
    centers = 12 * np.indices((side_count, side_count)).reshape(2, -1).T.repeat(cluster_size, axis=0)
    return pd.DataFrame(centers + np.random.default_rng(0).normal(size=centers.shape), columns=["x", "y"])


@pytest.mark.parametrize(
    "name",
    [
        "zero-inflated amounts",
        "ratings with a missing block",
        "binary items, one strong factor",
        "dummy columns",
        "binned copy",
        "half circle",
        "repeated rows",
    ],
)
def test_dependent_columns_of_one_population_are_not_real(name):
    assert not get_verdict(NULL_TABLES[name])


@pytest.mark.parametrize(
    "name",
    [
        "three blobs and their label",
        "4% of the rows far away",
        "concentric rings",
        "six binary items, two clear classes",
        "embedding, five topics",
    ],
)
def test_separated_clusters_are_real(name):
    assert get_verdict(CLUSTERED_TABLES[name])


def test_columns_that_agree_in_every_row_are_real():
    assert get_verdict(pd.DataFrame({name: ["yes", "no"] * 60 for name in "abcde"}))


def test_verdict_is_independent_of_dtype_method_and_other_ks(library):
    items = CLUSTERED_TABLES["binary items, two classes"].add_prefix("item")
    assert get_verdict(library(items))
    assert get_verdict(library(items.astype(int)), method="kmodes")
    assert list(library(items).clust.sweep([1, 2, 7], indices="silhouette")["real"]) == [True, True, False]


def test_verdict_ignores_a_column_of_zero_weight():
    assert not get_verdict(CLUSTERED_TABLES["two blobs, 4 sd apart"] * [3, 1], weights={0: 0})


def test_each_group_gets_its_own_verdict(library):
    values = np.random.default_rng(0).normal(size=(200, 2))
    values[:50] += 10
    frame = pd.DataFrame(values, columns=["x", "y"]).assign(group=np.arange(200) // 100)
    assert to_column_dict(library(frame).clust.sweep([2], by="group"))["real"] == [True, False]


def test_frequency_weights_can_create_a_valley():
    frame = pd.DataFrame({"x": np.arange(40.0)})
    assert not get_verdict(frame, row_weights=np.full(40, 20))
    assert get_verdict(frame, row_weights=np.where(abs(frame.x - 20) < 6, 2, 20))


def test_dip_z_score_is_the_root_of_the_g_statistic():
    values = np.repeat([0.5, 1.5, 2.5], [60, 10, 80]) + np.resize([-3, -1, 1, 3], 150) / 8
    dip = find_dip(values, 0, 3, max_ratio=1)
    assert dip.edges.tolist() == [0, 1, 2, 3]
    assert dip.z_score == pytest.approx(power_divergence([60, 10], lambda_="log-likelihood").statistic ** 0.5)


def test_default_range_grows_only_while_the_best_k_is_at_its_end():
    table = make_grid_clusters(4, 15).clust.sweep(indices="silhouette")
    assert table.index[0] == 16
    assert sorted(table.index) == list(range(2, 24))
    assert sorted(make_grid_clusters(2, 20).clust.sweep(indices="silhouette").index) == list(range(2, 11))
