"""The array bundles that `CenterSpace` and the k-means kernels share."""

from typing import NamedTuple

from frameclust.engine.kernel_types import Codebook, Points
from frameclust.support.typing import Bools, Floats, Ints

# Weighted sums, as a (clusters + 1, 1 + 2 axes + categories) matrix. A row has the total weight, the sum of each axis,
# the weight of each axis's missing values, and the weight of each category. The last row covers all clusters, and is
# used where a cluster has no value. It is one array because each argument of a kernel adds to its compile time.
type ClusterTotals = Floats
TOTAL_WEIGHT = 0
FIRST_AXIS_SUM = 1


class NominalCategories(NamedTuple):
    """The categories of all nominal columns, concatenated, and the parameters for computing centers."""

    profiles: Floats  # (categories, classes), padded with 0
    column_bounds: Ints  # the first category of each column, then the category count
    one_hot_scales: Floats  # per column: the nonzero value of a one-hot vector
    mode_preferences: Floats  # per category, below 1: breaks ties between modes. Empty if centers keep proportions
    p: float
    is_spherical: bool


class CenterArrays(NamedTuple):
    """Cluster centers in the form of encoded rows.

    Each code of center i is i, and the tables of `codebook` are (categories, centers).
    """

    points: Points
    codebook: Codebook
    category_proportions: Floats  # (centers, categories)


class CenterOutputs(NamedTuple):
    """The arrays of `CenterArrays` that an update writes."""

    coordinates: Floats
    tables: Floats
    category_proportions: Floats
    mean_profile: Floats  # scratch space


class LloydOptions(NamedTuple):
    """The stopping criteria of Lloyd's algorithm, and its handling of undersized clusters."""

    max_assignments: int  # passes over the rows; the centers are updated between two passes
    min_relative_gain: float = 0.0  # the iteration has converged once the cost changes by a smaller proportion
    min_cluster_size: float = 0.0  # at least `min_nonempty_size`
    min_nonempty_size: float = 0.0  # a smaller size is the rounding error of adding and removing fractional weights
    max_excluded_weight: float = 0.0  # the total weight of the rows that may be excluded from the centers


class StartDraws(NamedTuple):
    """The uniform random numbers of several starts of k-means."""

    seeding: Floats  # (starts, seeds, trials)
    reseeding: Floats  # (starts, reseedings)


class StartArrays(NamedTuple):
    """The state of several starts of k-means on the same rows. The first axis of each array is the start."""

    seed_rows: Ints  # -1 for the seeds that exceed the number of distinct rows
    coordinates: Floats  # of `CenterArrays.points`
    tables: Floats  # the entries of `CenterArrays.codebook`
    category_proportions: Floats
    totals: ClusterTotals
    labels: Ints  # -1 for a row that is not included in the totals
    weights: Floats  # 0 for a trimmed row, and padded with 0 to a multiple of `TILE_WIDTH`
    costs: Floats  # the distance to the row's center, squared for p = 2; as long as `weights`
    is_stationary: Bools  # whether no row changed its cluster in the last assignment
