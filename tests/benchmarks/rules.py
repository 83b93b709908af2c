"""`fit_rules` against scikit-learn's decision tree."""

from sklearn.tree import DecisionTreeClassifier

import frameclust  # noqa: F401
from tests.benchmarks.data import make_clustered_frame, to_feature_matrix
from tests.benchmarks.harness import iter_library_cases, register_benchmark, time_call


@register_benchmark
def benchmark_rules():
    frame = make_clustered_frame(1_000_000, 8, 8)
    matrix = to_feature_matrix(frame)
    peer = DecisionTreeClassifier(max_leaf_nodes=8, random_state=0)
    peer_timing = time_call(lambda: peer.fit(matrix, frame["label"]))

    def has_peer_accuracy(rules, fitted_peer):
        return (rules.predict(frame) == frame["label"]).mean() >= fitted_peer.score(matrix, frame["label"]) - 0.002

    yield from iter_library_cases(
        "fit_rules with cross-validation, 8 leaves, 1,000,000 x (8 + 8)",
        frame,
        lambda native_frame: native_frame.clust.fit_rules("label"),
        "scikit-learn tree, one-hot",
        peer_timing,
        target_speedup=3,
        compare_values=has_peer_accuracy,
    )
