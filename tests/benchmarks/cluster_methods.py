"""The speed of Genie, mixtures and the automatic method, and the error rates of the verdict of `sweep`."""

from collections import Counter
from functools import partial

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from tests.benchmarks.data import make_clustered_frame, select_features, to_feature_matrix
from tests.benchmarks.harness import (
    Case,
    format_table_header,
    format_table_row,
    get_peer_python,
    register_benchmark,
    time_call,
    time_isolated_peer,
)
from tests.benchmarks.null_tables import make_clustered_tables, make_null_tables
from tests.benchmarks.peer_worker import cluster_with_genieclust
from tests.benchmarks.peers import time_reference_workload

CLUSTER_COUNT = 8
VERDICT_ROW_COUNTS = (300, 1000)
VERDICT_SEEDS = range(100, 104)


def is_nearly_same_partition(labels, peer_labels):
    return adjusted_rand_score(labels, peer_labels) > 0.99


def compute_log_likelihood(values, labels):
    """Return the mean log-likelihood of `values` under the mixture that has one Gaussian for each label."""
    log_densities = []
    for label in np.unique(labels):
        members = values[np.asarray(labels) == label]
        gaussian = multivariate_normal(members.mean(axis=0), np.cov(members.T))
        log_densities.append(np.log(len(members) / len(values)) + gaussian.logpdf(values))
    return logsumexp(log_densities, axis=0).mean()


def has_equal_likelihood(values, labels, peer_labels):
    return compute_log_likelihood(values, labels) >= compute_log_likelihood(values, peer_labels) - 0.001


@register_benchmark
def benchmark_genie_and_mixture():
    frame = select_features(make_clustered_frame(100_000, 2))
    peer_arguments = (to_feature_matrix(frame), CLUSTER_COUNT)
    yield Case(
        "Genie, 100,000 x 2",
        partial(frame.clust.cluster, CLUSTER_COUNT, "genie", metric="euclidean"),
        "genieclust",
        time_isolated_peer(get_peer_python("3.14"), cluster_with_genieclust, peer_arguments),
        target_speedup=1.5,
        compare_values=is_nearly_same_partition,
    )
    frame = select_features(make_clustered_frame(100_000, 8))
    values = to_feature_matrix(frame)
    yield Case(
        "mixture, 100,000 x 8, k = 8",
        partial(frame.clust.cluster, CLUSTER_COUNT, "mixture"),
        "GaussianMixture",
        partial(GaussianMixture(CLUSTER_COUNT, random_state=0).fit_predict, values),
        target_speedup=3,
        compare_values=partial(has_equal_likelihood, values),
    )


@register_benchmark
def benchmark_automatic_method():
    for shape, column_counts in {"2": (2, 0), "(8 + 8)": (8, 8)}.items():
        frame = select_features(make_clustered_frame(10**6, *column_counts))
        timing = time_call(partial(frame.clust.cluster, method="auto"))
        description = f"auto without k, 1,000,000 x {shape}"
        yield Case(description, timing, "T", time_reference_workload(), target_speedup=1 / 3, compare_values=None)


@register_benchmark
def benchmark_extreme_kmeans():
    for row_count, column_count, k in [(100, 1200, 3), (10_000, 4, 300), (10_000, 4, 1000)]:
        frame = select_features(make_clustered_frame(row_count, column_count))
        yield Case(
            f"k-means, {row_count:,} x {column_count:,}, k = {k:,}",
            partial(frame.clust.cluster, k),
            "KMeans, 1 start",
            partial(KMeans(k, n_init=1, random_state=0).fit_predict, to_feature_matrix(frame)),
            target_speedup=0,
            compare_values=None,
            max_megabytes=100,
        )


@register_benchmark
def benchmark_verdict_error_rates():
    yield format_table_header("tables", "count", "wrong verdicts", "in these families")
    for title, make_tables, expected_verdict in [
        ("one population", make_null_tables, False),
        ("clusters", make_clustered_tables, True),
    ]:
        for row_count in VERDICT_ROW_COUNTS:
            tables = [
                *make_tables(np.random.default_rng([seed, row_count]), row_count).items() for seed in VERDICT_SEEDS
            ]
            errors = Counter(
                name
                for name, frame in tables
                if frame.clust.sweep([2], indices="silhouette")["real"].item() != expected_verdict
            )
            families = "; ".join(f"{name} ({count})" for name, count in errors.most_common())
            error_rate = f"{errors.total() / len(tables):.0%}"
            yield format_table_row(f"{title}, {row_count:,} rows", str(len(tables)), error_rate, families)
