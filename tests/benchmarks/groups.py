"""Scores for thousands of small groups."""

from functools import partial

import pandas as pd
import polars as pl
from sklearn import metrics

import frameclust  # noqa: F401
from tests.benchmarks.data import make_grouped_frame, select_features
from tests.benchmarks.harness import Case, register_benchmark, time_call


def iter_grouped_calls(frame, index_name, *columns, **options):
    """Yield the name of each entry point, and a call that computes `index_name` per group through it."""
    polars_frame = pl.from_pandas(frame)
    expression = pl.col("label").clust.score(index_name, *columns, **options)
    if "truth" in frame:
        options["truth"] = "truth"
    yield "pandas by=", lambda: frame.clust.score(index_name, "label", by="group", **options)
    yield "pandas groupby", lambda: frame.groupby("group").clust.score(index_name, "label", **options)
    yield "polars by=", lambda: polars_frame.clust.score(index_name, "label", by="group", **options)[index_name]
    yield (
        "polars group_by",
        lambda: polars_frame.group_by("group").clust.score(index_name, "label", **options)[index_name],
    )
    yield "polars agg", lambda: polars_frame.group_by("group").agg(expression).sort("group")[index_name]


def time_groupby_apply(frame, score_group):
    return time_call(lambda: frame.groupby("group").apply(score_group))


def time_sklearn_group_silhouettes(frame):
    encoded_frame = pd.get_dummies(frame, dtype=float)
    feature_names = list(select_features(encoded_frame))
    return time_groupby_apply(
        encoded_frame, lambda group: metrics.silhouette_score(group[feature_names], group["label"])
    )


@register_benchmark
def benchmark_groups():
    frame = make_grouped_frame(2000, 8)
    peer_timing = time_sklearn_group_silhouettes(frame)
    for entry_point, call in iter_grouped_calls(frame, "silhouette", *select_features(frame), metric="euclidean"):
        description = f"Euclidean silhouette, 2,000 groups x 100 x 8, {entry_point}"
        yield Case(description, call, "groupby.apply", peer_timing, target_speedup=50)

    frame = make_grouped_frame(2000, 4, 4)
    peer_timing = time_sklearn_group_silhouettes(frame)
    for entry_point, call in iter_grouped_calls(frame, "silhouette", *select_features(frame)):
        description = f"default silhouette, 2,000 groups x 100 x (4 + 4), {entry_point}"
        yield Case(description, call, "groupby.apply, one-hot", peer_timing, target_speedup=20, compare_values=None)
    yield Case(
        "the same on 20,000 groups",
        partial(make_grouped_frame(20_000, 4, 4).clust.silhouette, "label", by="group"),
        "our 2,000 groups",
        partial(frame.clust.silhouette, "label", by="group"),
        target_speedup=1 / 12,
        compare_values=None,
    )

    frame = make_grouped_frame(10_000, 0, 1).rename(columns={"c0": "truth"})
    frame["truth"] = pd.factorize(frame["truth"])[0]
    peer_timing = time_groupby_apply(frame, lambda group: metrics.adjusted_rand_score(group["truth"], group["label"]))
    for entry_point, call in iter_grouped_calls(frame, "adjusted_rand", "truth"):
        description = f"adjusted Rand, 10,000 groups x 100, {entry_point}"
        yield Case(description, call, "groupby.apply", peer_timing, target_speedup=100)
