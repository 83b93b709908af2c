"""Cyclic, geo and set columns: their distances and centroids, and the methods that support them."""

import datetime as dt

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import silhouette_score

import frameclust as fc
import frameclust.dask
from tests.frames_for_tests import assert_close, assert_tables_equal, to_column_dict

KINDS = {"hour": fc.Cyclic(24), "place": fc.Geo("lat", "lon")}
GEO_KINDS = {"place": KINDS["place"]}


def make_trips_frame(row_count=90, seed=0, missing_rate=0.1):
    """Return a frame with cyclic, geo, time, set and continuous features, three clusters and two cities."""
    rng = np.random.default_rng(seed)
    label = rng.integers(0, 3, row_count)
    tags = [[f"tag {tag_id}" for tag_id in rng.choice(6, rng.integers(4)) + 2 * cluster_id] for cluster_id in label]
    frame = pd.DataFrame(
        {
            "hour": (8 * label + rng.normal(size=row_count)) % 24,
            "lat": 20 * label + rng.normal(size=row_count),
            "lon": (rng.normal(size=row_count) * 5) % 360 - 180,
            "at": [dt.time(int(hour), 30) for hour in rng.integers(0, 24, row_count)],
            "tags": tags,
            "fare": rng.normal(size=row_count),
        }
    )
    frame = frame.mask((rng.random(frame.shape) < missing_rate) & (frame.columns != "fare"), None)
    return frame.assign(label=label, city=rng.choice(["north", "south"], row_count))


def compute_block_scaled_distances(points):
    """Return the condensed distances of `points`, divided by 4 times the root of their total variance."""
    return pdist(points) / (4 * np.sqrt(points.var(axis=0, ddof=1).sum()))


def test_cyclic_distances_are_shift_invariant_chord_lengths(library):
    hours = np.random.default_rng(0).random(40) * 24
    expected = compute_block_scaled_distances(np.column_stack([np.cos(hours / 12 * np.pi), np.sin(hours / 12 * np.pi)]))
    for values in (hours, hours + 5, hours - 48):
        frame = library(pd.DataFrame({"hour": values}))
        assert_close(frame.clust.distances(kinds={"hour": fc.Cyclic(24)}, form="condensed"), expected)


def test_time_of_day_is_cyclic_only_under_default_metric(library):
    frame = library(pd.DataFrame({"at": [dt.time(23, 50), dt.time(0, 10), dt.time(12), dt.time(6)]}))
    assert to_column_dict(frame.clust.schema())["kind"] == ["cyclic"]
    assert frame.clust.distances()[0, 1] < frame.clust.distances()[0, 2] / 20
    assert_close(frame.clust.distances(kinds={"at": fc.Cyclic(24)}), frame.clust.distances())
    assert frame.clust.distances(metric="gower")[0, 1] == 1
    assert to_column_dict(frame.clust.centroids([0, 0, 1, 1]))["at"] == [dt.time(0), dt.time(9)]


def test_cyclic_datetimes_require_timedelta_period(library):
    frame = library(
        pd.DataFrame({"when": pd.to_datetime(["2024-01-01 09:00", "2031-05-06 09:00", "2024-01-01 21:00"])})
    )
    distances = frame.clust.distances(kinds={"when": fc.Cyclic(dt.timedelta(days=1))})
    assert distances[0, 1] == 0 < distances[0, 2]
    with pytest.raises(fc.FrameclustError, match=r"'when'.*timedelta"):
        frame.clust.distances(kinds={"when": fc.Cyclic(24)})


def test_cyclic_centroid_is_circular_mean(library):
    frame = library(pd.DataFrame({"hour": [23.0, 1, 22, 0, 6, 18]}))
    means = to_column_dict(frame.clust.centroids([0, 0, 1, 1, 2, 2], kinds={"hour": fc.Cyclic(24)}))["hour"]
    assert_close(means, [0, 23, np.nan])


def test_geo_distances_are_chord_lengths_for_any_longitude_origin(library):
    frame = make_trips_frame(missing_rate=0)[["lat", "lon"]]
    lat, lon = np.radians(frame.to_numpy().T)
    expected = compute_block_scaled_distances(
        np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    )
    for longitudes in (frame.lon, frame.lon % 360, frame.lon % 360 - 100):
        assert_close(library(frame.assign(lon=longitudes)).clust.distances(kinds=GEO_KINDS, form="condensed"), expected)


def test_geo_scaling_preserves_inlier_distances_with_one_outlier():
    rng = np.random.default_rng(0)
    city = pd.DataFrame({"lat": 59.9 + rng.normal(size=300) / 50, "lon": 10.7 + rng.normal(size=300) / 25})
    contaminated = pd.concat([city, pd.DataFrame({"lat": [0.0], "lon": [0.0]})])
    clean_median = np.median(city.clust.distances(kinds=GEO_KINDS))
    contaminated_median = np.median(contaminated.clust.distances(kinds=GEO_KINDS))
    assert contaminated_median > clean_median / 4


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_set_distances_range_from_zero_to_mismatch_distance(library, p):
    frame = library(pd.DataFrame({"tags": [["a", "b"], ["b", "a", "a"], ["c"], [], None, ["a", "c", "d"]], "x": 1.0}))
    distances = frame.clust.distances(metric=fc.MinkowskiVDM(p))
    assert_close(distances[0, :5], [0, 0, 0.5, 0.5, 0.5])
    assert_close(distances[3, 4], 0.5)
    if p == 2:
        assert_close(distances[0, 5] ** 2, 0.25 * (1 - 1 / np.sqrt(6)))


def test_set_centroid_contains_most_frequent_tags(library):
    frame = library(pd.DataFrame({"tags": [["b", "a"], ["b"], ["b", "a", "c"], ["c"], ["c", "d"], ["e"], [], None]}))
    centroids = to_column_dict(frame.clust.centroids([0, 0, 0, 1, 1, 1, 2, 3]))["tags"]
    assert [tags if tags is None else list(tags) for tags in centroids] == [["b", "a"], ["c"], [], None]


def test_unseen_tags_remain_distinct_under_fitted_metric():
    fitted = pd.DataFrame({"tags": [["a"], ["b"]]}).clust.fit()
    new_frame = pl.DataFrame({"tags": [["x"], ["y"], ["a"], ["x"]]})
    assert_close(new_frame.clust.distances(metric=fitted)[0], [0, 0.5, 0.5, 0])
    assert new_frame.clust.embed(metric=fitted).shape[1] == new_frame[2:3].clust.embed(metric=fitted).shape[1]


def test_python_sets_and_categorical_lists_are_read_as_lists():
    lists = [["a", "b"], ["b"], ["c"]]
    expected = pd.DataFrame({"tags": lists}).clust.distances()
    assert_close(pd.DataFrame({"tags": list(map(set, lists))}).clust.distances(), expected)
    assert_close(pl.DataFrame({"tags": lists}).cast(pl.List(pl.Categorical)).clust.distances(), expected)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"tags": [[f"t{tag_id}"] for tag_id in range(2001)]}, {}, "'tags' holds 2,001 different tags"),
        ({"tags": [1.5, 2]}, {"kinds": {"tags": "set"}}, "'tags' holds 1.5, but a set column must hold lists"),
        ({"lat": [120.0, 3], "lon": [1.0, 2]}, {"kinds": GEO_KINDS}, "'lat' runs from 3 to 120"),
        ({"lat": [1.0, 3], "lon": [1.0, 2]}, {"kinds": GEO_KINDS, "metric": "euclidean"}, "no geo columns.*'place'"),
        ({"h": [1.0, 3]}, {"kinds": {"h": fc.Cyclic(24)}, "metric": "gower"}, "no cyclic columns.*'h'"),
        ({"h": [1.0, 3]}, {"kinds": {"h": "cyclic"}}, r"fc.Cyclic\(period\)"),
        ({"h": [1.0, np.inf]}, {"kinds": {"h": fc.Cyclic(24)}}, "'h' holds an infinite value"),
    ],
)
def test_invalid_input_raises_error_that_names_cause(library, columns, options, message):
    with pytest.raises(fc.FrameclustError, match=message):
        library(pd.DataFrame(columns)).clust.distances(**options)


def test_saved_fit_and_second_frame_give_consistent_distances(library, tmp_path):
    frame = make_trips_frame()
    new_frame = make_trips_frame(30, seed=1)
    options = {"kinds": KINDS, "exclude": ["label", "city"]}
    frame.clust.fit(**options).save(tmp_path / "fit.json")
    fitted = fc.load(tmp_path / "fit.json")
    assert_close(library(frame).clust.distances(metric=fitted), frame.clust.distances(**options))
    embedding = library(frame).clust.embed(metric=fitted)
    new_embedding = library(new_frame).clust.embed(metric=fitted)
    assert_close(cdist(embedding, new_embedding), library(frame).clust.distances(library(new_frame), metric=fitted))
    stacked = pd.concat([frame, new_frame]).clust.distances(**options)
    assert_close(library(frame).clust.distances(library(new_frame), **options), stacked[:90, 90:])


def test_grouped_and_dask_results_match_per_group_loop(library):
    frame = make_trips_frame()
    expected = []
    for _, group in frame.groupby("city"):
        distances = group.drop(columns="city").clust.distances(kinds=KINDS, exclude="label")
        expected.append(silhouette_score(distances, group.label, metric="precomputed"))
    assert_close(
        to_column_dict(library(frame).clust.silhouette("label", by="city", kinds=KINDS))["silhouette"], expected
    )
    arrow_backed_frame = frame.astype(
        {"tags": pd.ArrowDtype(pa.list_(pa.string())), "at": pd.ArrowDtype(pa.time64("us"))}
    )
    dask_frame = dd.from_pandas(arrow_backed_frame, 3)
    assert_close(dask_frame.clust.silhouette("label", by="city", kinds=KINDS), expected)
    for method in ("evaluate", "explain"):
        dask_table = getattr(dask_frame.clust, method)("label", kinds=KINDS)
        pandas_table = getattr(frame.clust, method)("label", kinds=KINDS)
        assert_tables_equal(dask_table, pandas_table)


def test_explain_and_importance_report_feature_names(library):
    clust = library(make_trips_frame(missing_rate=0)).clust
    explanation = to_column_dict(clust.explain("label", kinds=KINDS))
    typical = dict(zip(explanation["column"][:6], explanation["typical"][:6], strict=True))
    assert set(explanation["column"][:2]) == {"hour", "place"}
    assert abs(float(typical["place"].split(",")[1])) > 175
    assert typical["tags"].startswith("tag ")
    assert set(to_column_dict(clust.importance("label", kinds=KINDS))["column"][:3]) == {"hour", "place", "tags"}
