"""Metrics for frames with nominal columns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from frameclust.data.source import Source
from frameclust.metrics import vdm
from frameclust.metrics.base import MISMATCH_DISTANCE, SCALAR_KINDS, Metric, MetricParameters, OrdinalCoding, Scale
from frameclust.support.errors import FrameclustError
from frameclust.support.typing import Floats


@dataclass(frozen=True)
class MinkowskiVDM(Metric):
    """The default metric: Minkowski distance on numeric columns plus VDM on nominal columns (Zhou, 2016).

    VDM, the value difference metric, compares two categories by their class proportions.

    Parameters
    ----------
    p
        The exponent, from 1 to `inf`.
    scale
        The divisor of each numeric column: `"4sd"`, `"sd"`, `"range"`, `"iqr"` or `None`. `"robust"` is
        `"4sd"` after outliers are log-compressed, and limits the range of a 0/1 column to the distance of a mismatch.
    target
        The column that provides the classes, as in the textbook VDM. Without one, the other features provide
        the classes, and the distance between two different categories is at least 0.5.
    ordinal
        The numeric coding of ordinal categories: `"level"` (1..M), `"hastie"` ((i - 1/2) / M) or `"rank"`.
    min_present
        Scores and summaries exclude rows whose non-missing columns have at most this proportion of the total weight.
    missing
        `"value"`: a missing value is encoded as a separate value near the center of its column. `"skip"`: a distance
        is computed on the columns that are present in both rows, and scaled up to the total weight.

    Examples
    --------
    >>> round(df.clust.silhouette("segment", metric=fc.MinkowskiVDM(p=1, target="plan")), 3)
    0.85
    """

    p: float = 2.0
    scale: Scale = "robust"
    target: Hashable | None = None
    ordinal: OrdinalCoding = "level"
    min_present: float = 0.0
    missing: Literal["value", "skip"] = "value"

    supported_kinds = None
    missing_policy = "rescale"

    @property
    def mismatch_distance(self) -> float:
        return MISMATCH_DISTANCE if self.target is None else 0.0

    def fit_parameters(self, source: Source, parameters: MetricParameters, quartiles: Floats | None) -> None:
        if not source.nominal_features:
            return
        if self.target is None:
            parameters.profiles = vdm.compute_context_profiles(source, parameters, quartiles, self.p)
        else:
            parameters.profiles = vdm.compute_target_profiles(source)


@dataclass(frozen=True)
class KPrototypesCost(Metric):
    """The square root of the k-prototypes cost: squared scaled differences plus `gamma` for each mismatch."""

    gamma: float
    scale: Scale = "robust"
    ordinal: OrdinalCoding = "level"
    missing: Literal["value", "skip"] = "value"

    supported_kinds = None
    missing_policy = "rescale"

    @property
    def mismatch_distance(self) -> float:
        return float(self.gamma**0.5)


@dataclass(frozen=True)
class Gower(Metric):
    """The mean, over the columns that are present in both rows, of |x - y| / range or a mismatch (Gower, 1971).

    Equals R's `cluster::daisy`, with booleans treated as symmetric.
    """

    p = 1.0
    scale = "range"
    supported_kinds = SCALAR_KINDS
    missing_policy = "rescale"
    is_averaged = True


@dataclass(frozen=True)
class HEOM(Metric):
    """Euclidean distance over |x - y| / range and mismatches (Wilson and Martinez, 1997). A missing value adds 1."""

    scale = "range"
    supported_kinds = SCALAR_KINDS
    missing_policy = "add"


@dataclass(frozen=True)
class HVDM(Metric):
    """Euclidean distance over |x - y| / 4 sd and VDM against `target` (Wilson and Martinez, 1997).

    A missing value adds 1.
    """

    target: Hashable

    scale = "4sd"
    supported_kinds = SCALAR_KINDS
    missing_policy = "add"

    def __post_init__(self) -> None:
        if self.target is None:
            raise FrameclustError("HVDM needs the name of a target column. Without one, use the default metric.")

    @property
    def mismatch_distance(self) -> float:
        return 0.0

    def fit_parameters(self, source: Source, parameters: MetricParameters, quartiles: Floats | None) -> None:
        if source.nominal_features:
            parameters.profiles = vdm.compute_target_profiles(source)


@dataclass(frozen=True)
class Hamming(Metric):
    """The proportion of columns in which two rows differ, among those that are present in both."""

    p = 1.0
    supported_kinds = SCALAR_KINDS
    missing_policy = "rescale"
    is_averaged = True
    treats_all_as_nominal = True
    has_centroids = False
