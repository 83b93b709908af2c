"""The features that `entry_points` times: for each, the call, its peer, its input and the entry points it supports."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import kmedoids
import numpy as np
import pandas as pd
import polars as pl
from sklearn import metrics
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor, radius_neighbors_graph

import frameclust as fc
from tests.benchmarks import feature_peers as peers
from tests.benchmarks.data import make_clustered_frame, select_features, to_feature_matrix
from tests.benchmarks.feature_peers import CLUSTER_COUNT
from tests.benchmarks.input_shapes import (
    cluster_with_scipy,
    make_array_peer,
    make_feature_call,
    make_label_call,
    preprocess_features,
)
from tests.benchmarks.peer_worker import cluster_with_genieclust, compute_hdbscan_dbcv
from tests.benchmarks.peers import compute_sklearn_stability
from tests.benchmarks.row_scores import score_with_isolation_forest, score_with_random_forest

_DERIVED_KINDS = {"hour": fc.Cyclic(24), "location": fc.Geo("lat", "lon"), "tags": "set"}
_BATCH_COUNT = 5
_LONG_ROW_COUNT = 200_000
_IN_MEMORY = frozenset({"pandas", "polars", "stream", "groups"})  # a stream is collected
_UNGROUPED = frozenset({"pandas", "polars", "stream", "dask"})


def make_frame(row_count, seed=7):
    return make_clustered_frame(row_count, 4, 2, cluster_count=CLUSTER_COUNT, seed=seed)


def make_frame_with_derived_kinds(row_count):
    """Return a frame that also has the columns of `_DERIVED_KINDS`."""
    rng = np.random.default_rng(7)
    tag_names = np.array([f"tag {index}" for index in range(20)])
    return make_frame(row_count).assign(
        hour=rng.uniform(0, 24, row_count),
        lat=rng.uniform(30, 50, row_count),
        lon=rng.uniform(-20, 20, row_count),
        tags=[tag_names[rng.random(20) < 0.15].tolist() or ["none"] for _ in range(row_count)],
    )


def make_text_frame(row_count):
    """Return amounts, dates, answers on a scale and sets, all as text."""
    rng = np.random.default_rng(7)
    days = pd.date_range("2020-01-01", periods=1500).strftime("%d/%m/%Y")
    columns = {
        "price": [f"${amount:,.2f}" for amount in rng.lognormal(6, 1, row_count)],
        "day": rng.choice(days, row_count),
        "answer": rng.choice(peers.AGREEMENT_SCALE, row_count),
        "transport": rng.choice(["Bus", "Train", "Car", "Bus;Train", "Bus;Car", "Car;Train;Bike"], row_count),
    }
    return make_frame(row_count)[["label"]].assign(**columns)


def make_weighted_frame(row_count):
    return make_frame(row_count).assign(weight=np.random.default_rng(7).lognormal(size=row_count))


def make_batched_frame(row_count):
    return make_frame(row_count).assign(batch=np.arange(row_count) % _BATCH_COUNT)


def make_faulty_frame(row_count):
    """Return a frame in which a third of `x0` is null."""
    frame = make_frame(row_count)
    return frame.assign(x0=frame["x0"].mask(frame.index % 3 == 0))


class Feature(NamedTuple):
    """A frameclust call and its peer."""

    call: Callable  # takes the accessor and the native frame
    peer: Callable  # takes the pandas frame
    entry_points: frozenset[str] = _IN_MEMORY | {"dask"}
    row_count: int = 10_000  # of the large input; a peer with a quadratic cost limits it
    make_input: Callable = make_frame
    isolated_peer: Callable | None = None  # runs under Python 3.14, on the arguments that `peer` returns


def build_clustering_features():
    def make_clustering_call(method):
        return make_feature_call("cluster", CLUSTER_COUNT, method)

    def run_kmeans(frame, sample_weight=None):
        return KMeans(CLUSTER_COUNT, n_init=10).fit_predict(preprocess_features(frame), sample_weight=sample_weight)

    return {
        "k-means": Feature(make_clustering_call("kmeans"), run_kmeans),
        "k-means, fractional `row_weights`": Feature(
            make_feature_call("cluster", CLUSTER_COUNT, row_weights="weight"),
            lambda frame: run_kmeans(frame.drop(columns="weight"), frame["weight"]),
            row_count=_LONG_ROW_COUNT,
            make_input=make_weighted_frame,
        ),
        "k-medoids": Feature(
            make_clustering_call("kmedoids"),
            lambda frame: kmedoids.fasterpam(metrics.pairwise_distances(preprocess_features(frame)), CLUSTER_COUNT),
        ),
        "Ward": Feature(
            make_clustering_call("ward"), partial(cluster_with_scipy, method="ward", k=CLUSTER_COUNT), _IN_MEMORY
        ),
        "single linkage": Feature(
            make_clustering_call("single"), partial(cluster_with_scipy, method="single", k=CLUSTER_COUNT), _IN_MEMORY
        ),
        "HDBSCAN": Feature(
            make_feature_call("cluster", method="hdbscan"),
            lambda frame: HDBSCAN(copy=False).fit_predict(preprocess_features(frame)),
            _IN_MEMORY,
        ),
        "Genie": Feature(
            make_clustering_call("genie"),
            lambda frame: (preprocess_features(frame), CLUSTER_COUNT),
            _IN_MEMORY,
            isolated_peer=cluster_with_genieclust,
        ),
        "mixture": Feature(
            make_clustering_call("mixture"),
            lambda frame: GaussianMixture(CLUSTER_COUNT, covariance_type="diag").fit_predict(
                preprocess_features(frame)
            ),
            row_count=_LONG_ROW_COUNT,
        ),
        "auto without k": Feature(
            make_feature_call("cluster", method="auto"),
            partial(peers.sweep_kmeans, cluster_counts=range(2, 11)),
            _IN_MEMORY,
        ),
        "`sweep`": Feature(
            make_feature_call("sweep", range(2, 7)), partial(peers.sweep_kmeans, cluster_counts=range(2, 7)), _IN_MEMORY
        ),
        "`stability`": Feature(
            make_feature_call("stability", CLUSTER_COUNT),
            lambda frame: compute_sklearn_stability(preprocess_features(frame), CLUSTER_COUNT, n_init=10),
            _IN_MEMORY,
        ),
    }


def build_score_features():
    return {
        "text formats, `centroids`": Feature(
            make_label_call("centroids"),
            peers.compute_text_centroids,
            row_count=_LONG_ROW_COUNT,
            make_input=make_text_frame,
        ),
        "cyclic, geo and set": Feature(
            lambda accessor, _frame: accessor.silhouette("label", kinds=_DERIVED_KINDS),
            peers.compute_derived_silhouette,
            make_input=make_frame_with_derived_kinds,
        ),
        "`silhouette`": Feature(make_label_call("silhouette"), make_array_peer(metrics.silhouette_score)),
        "`dbcv`": Feature(
            make_label_call("dbcv"),
            lambda frame: (preprocess_features(frame), frame["label"].to_numpy()),
            isolated_peer=compute_hdbscan_dbcv,
        ),
        "`compare`": Feature(
            lambda accessor, _frame: accessor.compare(["label", "c0"]),
            partial(peers.compare_labelings, names=["label", "c0"]),
        ),
        "`outliers`": Feature(
            make_feature_call("outliers"),
            lambda frame: score_with_isolation_forest(to_feature_matrix(frame)),
            _IN_MEMORY,
            _LONG_ROW_COUNT,
        ),
        "local outlier factor": Feature(
            make_feature_call("outliers", method="lof"),
            lambda frame: LocalOutlierFactor().fit(preprocess_features(frame)),
            _IN_MEMORY,
        ),
        "a radius graph": Feature(
            make_feature_call("neighbors", radius=0.2, form="sparse"),
            lambda frame: radius_neighbors_graph(preprocess_features(frame), 0.8, mode="distance"),
            _IN_MEMORY,
        ),
        "`find_label_issues`": Feature(
            make_label_call("find_label_issues"),
            lambda frame: score_with_random_forest(to_feature_matrix(frame), frame["label"].to_numpy()),
            _IN_MEMORY,
        ),
    }


def build_delivery_features():
    training_frame = make_frame(5000, seed=8)
    model = training_frame.clust.model(CLUSTER_COUNT, exclude="label")
    ward_model = training_frame.clust.model(CLUSTER_COUNT, "ward", exclude="label")
    pipeline = peers.fit_pipeline(training_frame, KMeans(CLUSTER_COUNT))
    ward_classifier = peers.fit_ward_classifier(training_frame)

    def label_lazily(_accessor, frame):
        lazy_frame = frame.lazy() if isinstance(frame, pl.DataFrame) else pl.scan_parquet(frame)
        return lazy_frame.select(model.to_expression()).collect()

    def export_sql(accessor, _frame):
        result = accessor.fit_rules("label")
        return [rules.to_sql() for rules in (result.values() if isinstance(result, dict) else [result])]

    return {
        "`model(align_to=)`": Feature(
            make_feature_call("model", CLUSTER_COUNT, align_to=model),
            partial(peers.fit_aligned_kmeans, previous_pipeline=pipeline),
            row_count=_LONG_ROW_COUNT,
        ),
        "Ward's `model`": Feature(
            make_feature_call("model", CLUSTER_COUNT, "ward"), peers.fit_ward_classifier, _IN_MEMORY
        ),
        "`predict(details=True)`": Feature(
            lambda _accessor, frame: model.predict(frame, details=True),
            lambda frame: np.sort(pipeline.transform(select_features(frame))),
            _UNGROUPED,
            _LONG_ROW_COUNT,
        ),
        "`predict` by prototypes": Feature(
            lambda _accessor, frame: ward_model.predict(frame),
            lambda frame: ward_classifier.predict(select_features(frame)),
            _UNGROUPED,
            _LONG_ROW_COUNT,
        ),
        "`to_expression`": Feature(
            label_lazily,
            lambda frame: pipeline.predict(select_features(frame)),
            frozenset({"polars", "stream"}),
            _LONG_ROW_COUNT,
        ),
        "`fit_rules`, `to_sql`": Feature(export_sql, peers.export_tree_rules, _IN_MEMORY, _LONG_ROW_COUNT // 4),
        "`build_report`": Feature(
            make_label_call("build_report"), peers.render_cluster_page, _IN_MEMORY, _LONG_ROW_COUNT // 4
        ),
    }


def build_gate_features():
    history = make_batched_frame(1000 * _BATCH_COUNT)
    baseline_frame = history.drop(columns="batch")
    baseline = baseline_frame.clust.baseline()
    labeled_baseline = baseline_frame.clust.baseline("label")
    batched_baseline = history.clust.baseline(batches="batch")
    compare_columns = partial(peers.compare_columns, baseline_frame=baseline_frame)

    def report_failures(accessor, frame):
        report = accessor.check(baseline)
        return report.to_html(), report.get_failing_rows(frame)

    return {
        "`audit`": Feature(make_label_call("audit"), peers.audit_columns),
        "`baseline(batches=)`": Feature(
            lambda accessor, _frame: accessor.baseline(batches="batch"),
            lambda frame: [peers.describe_batch(batch) for _, batch in frame.groupby("batch")],
            row_count=_LONG_ROW_COUNT,
            make_input=make_batched_frame,
        ),
        "`add_batch`": Feature(
            lambda _accessor, frame: batched_baseline.add_batch(frame),
            peers.describe_batch,
            _UNGROUPED,
            _LONG_ROW_COUNT,
        ),
        "`check`": Feature(
            lambda accessor, _frame: accessor.check(baseline), compare_columns, row_count=_LONG_ROW_COUNT
        ),
        "`check` with a label": Feature(
            lambda accessor, _frame: accessor.check(labeled_baseline),
            lambda frame: (compare_columns(frame), peers.compute_sample_silhouette(frame)),
            row_count=_LONG_ROW_COUNT,
        ),
        "failed `check`, `to_html`, `get_failing_rows`": Feature(
            report_failures,
            partial(peers.report_failures, baseline_frame=baseline_frame),
            _UNGROUPED,
            _LONG_ROW_COUNT,
            make_faulty_frame,
        ),
    }
