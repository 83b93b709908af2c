"""High-dimensional test data on which the expansion |x|^2 + |y|^2 - 2 x.y loses precision."""

import numpy as np

ROW_COUNT = 1100
DISTRIBUTIONS = [
    "gaussian",
    "large offset",
    "few tight clusters",
    "many tight clusters",
    "rank 3",
    "binary",
    "one outlier",
    "huge scale",
    "tiny scale",
]


def make_embeddings(distribution, axis_count=200):
    """Return a (ROW_COUNT, `axis_count`) sample of `distribution`, with some duplicate and nearly duplicate rows."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(ROW_COUNT, axis_count))

    def make_tight_clusters(cluster_count):
        centers = 300 * rng.normal(size=(cluster_count, axis_count))
        return noise + centers[rng.integers(0, cluster_count, ROW_COUNT)]

    generators = {
        "gaussian": lambda: noise,
        "large offset": lambda: noise + 1000,
        "few tight clusters": lambda: make_tight_clusters(5),
        "many tight clusters": lambda: make_tight_clusters(60),
        "rank 3": lambda: noise[:, :3] @ rng.normal(size=(3, axis_count)),
        "binary": lambda: (noise > 1.2).astype(float),
        "one outlier": lambda: noise * np.where(np.arange(ROW_COUNT) == 5, 1e12, 1)[:, None],
        "huge scale": lambda: noise * 1e25,
        "tiny scale": lambda: noise * 1e-25,
    }
    values = generators[distribution]()
    values[1:300:50] = values[:300:50]
    values[2:300:50] = values[:300:50] * (1 + 1e-6)
    return values
