"""Ward linkage on a nominal column with many categories, beside the same call with few."""

from functools import partial

from tests.benchmarks.data import make_clustered_frame, select_features
from tests.benchmarks.harness import Case, register_benchmark

MAX_SLOWDOWN = 3


@register_benchmark
def benchmark_ward_cardinality():
    few_categories, many_categories = (
        select_features(make_clustered_frame(20_000, 4, 1, category_count=count)) for count in (8, 1000)
    )
    yield Case(
        "ward linkage, 20,000 x (4 + 1), 1,000 categories",
        partial(many_categories.clust.cluster, 8, "ward"),
        "8 categories",
        partial(few_categories.clust.cluster, 8, "ward"),
        target_speedup=1 / MAX_SLOWDOWN,
        compare_values=None,
    )
