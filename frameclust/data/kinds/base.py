"""`CodedKind`, the base class of categorical kinds, and `Unreadable`, the placeholder for unsupported dtypes."""

from abc import ABC, abstractmethod

from frameclust.data.column import Column, Kind
from frameclust.support.typing import Floats, Ints


class CodedKind(Kind, ABC):
    """A kind whose columns are coded. A centroid is one of the categories, and the gate monitors their proportions.

    Subclasses implement `find_centroid_indices` instead of `decode_means`.
    """

    @abstractmethod
    def find_centroid_indices(self, counts: Floats, bounds: Ints) -> Ints:
        """Return the index into `counts` of each cluster's centroid, or -1 for a cluster without values.

        `counts[bounds[i]:bounds[i + 1]]` are the weights of the categories that occur in cluster `i`, in code order.
        """

    def format_centroids(self, centroids: Column) -> list[str | None]:
        """Return the category of each of `centroids` as text, or None where it is missing."""
        categories = centroids.get_category_values(centroids.values)
        return [None if category is None else str(category) for category in categories]


class Unreadable(Kind):
    """The placeholder kind for a column that cannot be a feature, such as one with a struct dtype."""

    name = "unreadable"


UNREADABLE = Unreadable()
