"""Reference implementations of the definitions, on n x n matrices. They use no computation from the package."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import frameclust as fc

EARTH_RADIUS_KM = 6371.0088
MISMATCH_DISTANCE = 0.5
PRIOR_ROW_COUNT = 10


def is_nominal(column):
    is_ordinal = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    return not is_ordinal and (not pd.api.types.is_numeric_dtype(column) or column.dtype == bool)


def to_numeric(column, ordinal="level"):
    """Convert a numeric or ordinal `column` to floats. `ordinal` names the coding of ordered categories."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype(float)
    levels = (column.cat.codes + 1.0).where(column.notna())
    codings = {"level": levels, "hastie": (levels - 0.5) / len(column.cat.categories), "rank": levels.rank()}
    return codings[ordinal]


def compress_outlier(offset):
    """Log-compress an `offset`, in median deviations, if its magnitude exceeds 6."""
    if abs(offset) > 6:
        return np.sign(offset) * (6 + np.log(abs(offset) - 5))
    return offset


def scale_robustly(values, compresses_outliers):
    """Return the Series `values` as an array under scale="robust"."""
    offsets = values - values.median()
    deviations = offsets.abs()
    median_deviation = deviations[deviations > 1e-15 * abs(values.median())].median()
    if not median_deviation > 0:
        return (values * 0).to_numpy()
    standardized = offsets / median_deviation
    if compresses_outliers:
        standardized = standardized.map(compress_outlier)
    return (standardized / max(4 * standardized.std(), 2)).to_numpy()


def scale_values(values, scale, is_continuous=True):
    """Return the Series `values` as an array under the named `scale`. A constant column becomes 0."""
    if scale == "robust":
        return scale_robustly(values, compresses_outliers=is_continuous)
    spreads = {
        "4sd": 4 * values.std(),
        "sd": values.std(),
        "range": values.max() - values.min(),
        "iqr": values.quantile(0.75) - values.quantile(0.25),
        None: 1,
    }
    scaled = values / spreads[scale] if spreads[scale] else values * 0
    return scaled.to_numpy()


def bin_by_quartiles(values):
    """Return the number of quartiles below each of `values`, preserving missing values."""
    quartiles = np.quantile(values.dropna(), [0.25, 0.5, 0.75], method="inverted_cdf")
    return values.map(lambda value: (quartiles < value).sum(), na_action="ignore")


def iter_context_columns(frame, column_name):
    """Yield the classes of each column of `frame` that serves as a VDM context for `column_name`."""
    for other_name in frame.columns.drop(column_name):
        column = frame[other_name]
        classes = column if is_nominal(column) else bin_by_quartiles(to_numeric(column))
        if 2 <= classes.nunique() <= 32:
            yield classes.rename(f"context {other_name}")


def compute_class_proportions(column, classes, prior_row_count):
    """Return (rows, classes) P(class | the row's category). A missing category gets the marginal proportions."""
    counts = pd.crosstab(column, classes).reindex(column.dropna().unique(), fill_value=0)
    marginals = counts.sum() / counts.sum().sum() if prior_row_count else classes.value_counts(normalize=True)
    proportions = (counts + prior_row_count * marginals).div(counts.sum(axis=1) + prior_row_count, axis=0)
    return proportions.reindex(column).fillna(marginals).to_numpy()


def compute_nominal_profiles(features, column_name, metric, frame):
    """Return one (rows, classes) profile per context of a nominal column, and the distance of a mismatch."""
    column = features[column_name]
    target = getattr(metric, "target", None)
    if target is not None:
        return [compute_class_proportions(column, frame[target], 0)], 0
    if not isinstance(metric, fc.MinkowskiVDM):
        return [], 1
    contexts = iter_context_columns(features, column_name)
    return [compute_class_proportions(column, classes, PRIOR_ROW_COUNT) for classes in contexts], MISMATCH_DISTANCE


def get_metric_settings(metric):
    """Return the exponent, the scale and the ordinal coding of `metric`."""
    if isinstance(metric, str):
        exponents = {"nan_euclidean": 2, "sqeuclidean": 2, "manhattan": 1, "chebyshev": np.inf}
        return exponents[metric], None, "level"
    fixed_settings = {
        fc.Gower: (1, "range", "level"),
        fc.HEOM: (2, "range", "level"),
        fc.HVDM: (2, "4sd", "level"),
        fc.Hamming: (1, None, "level"),
    }
    return fixed_settings.get(type(metric)) or (metric.p, metric.scale, metric.ordinal)


def get_norm_operations(p):
    """Return the ufunc that combines terms, and the power that turns a difference into a term."""
    return (np.maximum, 1) if p == np.inf else (np.add, p)


def encodes_missing_values(metric):
    return getattr(metric, "missing", "skip") == "value"


def compute_nominal_term(features, column_name, metric, frame):
    """Return the n x n contribution of a nominal column to the p-th power of the distance."""
    p, _, _ = get_metric_settings(metric)
    combine, power = get_norm_operations(p)
    profiles, mismatch_distance = compute_nominal_profiles(features, column_name, metric, frame)
    codes, _ = pd.factorize(features[column_name])
    term = mismatch_distance**power * (codes[:, None] != codes)
    if encodes_missing_values(metric):
        is_missing = codes < 0
        term = term + (MISMATCH_DISTANCE - mismatch_distance) ** power * (is_missing[:, None] != is_missing)
    for profile in profiles:
        context_weight = 1 if p == np.inf else 1 / len(profiles)
        for proportions in profile.T:
            term = combine(term, context_weight * np.abs(proportions[:, None] - proportions) ** power)
    return term


def compute_numeric_term(column, metric):
    """Return the n x n contribution of a numeric or ordinal `column` to the p-th power of the distance."""
    p, scale, ordinal = get_metric_settings(metric)
    combine, power = get_norm_operations(p)
    values = scale_values(to_numeric(column, ordinal), scale, is_continuous=column.dtype != "category")
    is_missing = np.isnan(values)
    missing_offset = np.nanstd(values) or 0.25
    values = np.where(is_missing, np.nanmean(values), values)
    value_term = np.abs(values[:, None] - values) ** power
    indicator_term = (missing_offset * (is_missing[:, None] != is_missing)) ** power
    return combine(value_term, indicator_term)


def compute_library_distances(features, metric):
    """Return the distances from SciPy or scikit-learn, with NaN for the rows that have a missing value."""
    filled = features.fillna(1).to_numpy()
    if metric == "haversine":
        distances = haversine_distances(np.radians(filled)) * EARTH_RADIUS_KM
    elif metric == "mahalanobis":
        distances = cdist(filled, filled, metric, VI=np.linalg.inv(features.dropna().cov()))
    else:
        distances = cdist(filled, filled, metric)
    is_complete = features.notna().all(axis=1).to_numpy()
    return np.where(np.outer(is_complete, is_complete), distances, np.nan)


def compute_distances(frame, metric, columns, weights=None):
    """Return the n x n distances over `columns`. The diagonal follows the formula, so under HEOM it can exceed 0."""
    features = frame[columns]
    if metric in ("haversine", "mahalanobis", "cosine", "correlation", "canberra"):
        return compute_library_distances(features, metric)
    weights = dict.fromkeys(columns, 1) | (weights or {})
    total_weight = sum(weights[name] for name in columns)
    p, _, _ = get_metric_settings(metric)
    combine, _ = get_norm_operations(p)
    term_sums = np.zeros((len(frame), len(frame)))
    present_weight = np.zeros_like(term_sums)
    for name, column in features.items():
        if is_nominal(column) or isinstance(metric, fc.Hamming):
            term = compute_nominal_term(features, name, metric, frame)
        else:
            term = compute_numeric_term(column, metric)
        is_present = features.notna().any(axis=1) if encodes_missing_values(metric) else column.notna()
        is_present_in_both = np.outer(is_present, is_present)
        term_sums = combine(term_sums, weights[name] * np.where(is_present_in_both, term, 0))
        present_weight += weights[name] * is_present_in_both

    if isinstance(metric, fc.HEOM | fc.HVDM):
        missing_weight = np.maximum(total_weight - present_weight, 0)  # rounding can make the difference negative
        return np.sqrt(term_sums + missing_weight)
    present_weight = np.where(present_weight > 0, present_weight, np.nan)
    if isinstance(metric, fc.Gower | fc.Hamming):
        return term_sums / present_weight
    if p == np.inf:
        return np.where(np.isnan(present_weight), np.nan, term_sums)
    rescaled_sums = term_sums * total_weight / present_weight
    return rescaled_sums if metric == "sqeuclidean" else rescaled_sums ** (1 / p)


def compute_scored_mask(frame, metric, columns, matrix):
    """Return a mask of the rows that scores include. `matrix` is the result of `compute_distances`."""
    has_distances = ~np.isnan(np.diag(matrix))
    if not isinstance(metric, fc.MinkowskiVDM):
        return has_distances
    present_proportions = frame[columns].notna().mean(axis=1).to_numpy()
    return has_distances & (present_proportions > metric.min_present)


def compute_nan_mean(values, axis=None):
    """Return `np.nanmean(values, axis)` without its warning for an all-NaN slice."""
    is_present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(is_present, values, 0).sum(axis) / is_present.sum(axis)


def compute_silhouette_samples(matrix, cluster_ids, members):
    """Return each row's silhouette and its mean distance within its cluster. `matrix` has a NaN diagonal."""
    row_indices = np.arange(len(cluster_ids))
    mean_distances = np.column_stack([compute_nan_mean(matrix[:, indices], axis=1) for indices in members])
    within_means = mean_distances[row_indices, cluster_ids]
    mean_distances[row_indices, cluster_ids] = np.nan
    nearest_means = np.fmin.reduce(mean_distances, axis=1)
    denominators = np.maximum(within_means, nearest_means)
    is_singleton = np.bincount(cluster_ids)[cluster_ids] == 1
    with np.errstate(invalid="ignore"):
        silhouettes = np.where(is_singleton | (denominators == 0), 0, (nearest_means - within_means) / denominators)
    return silhouettes, within_means


def compute_linkages(matrix, cluster_ids):
    """Return the k x k single, complete and average linkages. Their diagonals describe within-cluster pairs."""
    order = cluster_ids.argsort(kind="stable")
    cluster_starts = np.cumsum([0, *np.bincount(cluster_ids)[:-1]])
    sorted_matrix = matrix[np.ix_(order, order)]

    def reduce_blocks(ufunc, values):
        return ufunc.reduceat(ufunc.reduceat(values, cluster_starts, axis=0), cluster_starts, axis=1)

    distance_sums = reduce_blocks(np.add, np.nan_to_num(sorted_matrix))
    pair_counts = reduce_blocks(np.add, (~np.isnan(sorted_matrix)).astype(float))
    with np.errstate(invalid="ignore"):
        return {
            "single": reduce_blocks(np.fmin, sorted_matrix),
            "complete": reduce_blocks(np.fmax, sorted_matrix),
            "average": distance_sums / pair_counts,
        }


def compute_pseudo_f(matrix, members):
    """Return the pseudo-F statistic. `members` has the row indices of each cluster, and `matrix` a NaN diagonal."""

    def compute_sum_of_squares(distances):
        return compute_nan_mean(distances**2) * (len(distances) - 1) / 2

    within_ss = sum(compute_sum_of_squares(matrix[np.ix_(indices, indices)]) for indices in members if len(indices) > 1)
    between_ss = compute_sum_of_squares(matrix) - within_ss
    return between_ss / (len(members) - 1) / (within_ss / (len(matrix) - len(members)))


def compute_pair_statistics(matrix, labels):
    """Return the silhouettes, cluster summaries, linkages and scores for the distance `matrix` and `labels`."""
    matrix = matrix.copy()
    np.fill_diagonal(matrix, np.nan)
    distinct_labels, cluster_ids = np.unique(labels, return_inverse=True)
    cluster_count = len(distinct_labels)
    members = [np.flatnonzero(cluster_ids == cluster_id) for cluster_id in range(cluster_count)]

    silhouettes, within_means = compute_silhouette_samples(matrix, cluster_ids, members)
    cluster_silhouettes = np.array([compute_nan_mean(silhouettes[indices]) for indices in members])
    linkages = compute_linkages(matrix, cluster_ids)
    is_off_diagonal = ~np.eye(cluster_count, dtype=bool)
    separations = np.fmin.reduce(np.where(is_off_diagonal, linkages["single"], np.nan), axis=1)
    diameters = np.diag(linkages["complete"])
    is_defined = ~np.isnan(matrix)
    is_between = cluster_ids[:, None] != cluster_ids
    return {
        "samples": silhouettes,
        "within_means": within_means,
        "summary": {
            "rows": np.bincount(cluster_ids),
            "diameter": np.nan_to_num(diameters),
            "mean_distance": np.diag(linkages["average"]),
            "separation": separations,
            "silhouette": cluster_silhouettes,
        },
        "linkage": {method: values * is_off_diagonal for method, values in linkages.items()},
        "scores": {
            "silhouette": compute_nan_mean(silhouettes),
            "silhouette_macro": compute_nan_mean(cluster_silhouettes),
            "dunn": np.nanmin(separations) / np.nanmax(diameters),
            "mcclain_rao": compute_nan_mean(matrix[~is_between]) / compute_nan_mean(matrix[is_between]),
            "pearson_gamma": np.corrcoef(matrix[is_defined], is_between[is_defined])[0, 1],
            "pseudo_f": compute_pseudo_f(matrix, members),
        },
    }


def compute_centroid_scores(coordinates, labels, p=2, finalize=lambda norm: norm, project=lambda mean: mean):
    """Return the centroid-based indices for (rows, axes) `coordinates` without missing values.

    `finalize` converts a `p`-norm to a distance, and `project` converts a mean to a centroid.
    """

    def compute_distance(left, right):
        return finalize(np.linalg.norm(left - right, p, axis=-1))

    _, cluster_ids = np.unique(labels, return_inverse=True)
    sizes = np.bincount(cluster_ids)
    cluster_count = len(sizes)
    row_count = len(cluster_ids)
    means = [coordinates[cluster_ids == cluster_id].mean(axis=0) for cluster_id in range(cluster_count)]
    centroids = np.array([project(mean) for mean in means])
    overall_centroid = project(coordinates.mean(axis=0))

    row_distances = compute_distance(coordinates, centroids[cluster_ids])
    centroid_distances = compute_distance(centroids[:, None], centroids)
    np.fill_diagonal(centroid_distances, np.inf)
    widths = np.bincount(cluster_ids, row_distances) / sizes
    within_ss = (row_distances**2).sum()
    between_ss = (sizes * compute_distance(centroids, overall_centroid) ** 2).sum()
    return {
        "calinski_harabasz": between_ss / (cluster_count - 1) / (within_ss / (row_count - cluster_count)),
        "davies_bouldin": ((widths[:, None] + widths) / centroid_distances).max(axis=1).mean(),
        "within_ss": within_ss,
        "ball_hall": (np.bincount(cluster_ids, row_distances**2) / sizes).mean(),
        "xie_beni": within_ss / row_count / centroid_distances.min() ** 2,
    }
