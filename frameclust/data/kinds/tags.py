"""The kind for lists of tags, in which order and duplicates are ignored."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from frameclust.data.column import Column, Kind
from frameclust.data.kinds.nominal import NOMINAL
from frameclust.data.table import to_object_array
from frameclust.support.errors import FrameclustError
from frameclust.support.memory import require_memory
from frameclust.support.privacy import MIN_DISCLOSURE_ROWS, restore_hashed_values
from frameclust.support.typing import Array, Floats, Ints

MAX_TAG_COUNT = 2000  # each tag is an axis, so 100,000 rows then take 1.6 GB
_MAX_MONITORED_TAGS = 32  # the gate monitors this many individually, as it does the categories of a nominal column
_MAX_FORMATTED_TAGS = 5  # more do not fit in a table cell
_EMPTY_SET_AXIS = 0  # the tags follow it, from axis 1


@dataclass(frozen=True)
class Set(Kind):
    """A kind with an indicator axis for the empty set and one for each tag. The centroid is the most frequent tags."""

    tags: tuple[Any, ...] = field(default=(), compare=False)  # in axis order
    common: tuple[Any, ...] = field(default=(), compare=False)  # in a fit: the non-rare tags, by descending frequency

    name = "set"
    storage_kind = NOMINAL
    is_mixture = True

    @classmethod
    def infer_from_column(cls, column: Column) -> Kind | None:
        """Return this kind if `column` contains lists of text."""
        return cls() if column.value_type == "lists of text" else None

    def resolve(self, inputs: list[Column]) -> Kind:
        """Return the kind with the tags of the single column in `inputs`. New tags are appended to the fitted ones."""
        (column,) = inputs
        all_codes = np.arange(len(column.categories))
        list_counts = Counter(tag for tag_list in _get_tag_lists(column, all_codes) for tag in tag_list)
        fitted_tags = restore_hashed_values(self.tags, list_counts)
        # Of the spellings of a tag, keep the fitted one or else the most frequent.
        tag_by_key = {_get_tag_key(column, tag): tag for tag in fitted_tags}
        for tag in sorted(list_counts, key=lambda tag: (-list_counts[tag], str(tag))):
            tag_by_key.setdefault(_get_tag_key(column, tag), tag)
        new_tags = sorted(set(tag_by_key.values()).difference(fitted_tags), key=str)
        tags = (*fitted_tags, *new_tags)
        if len(tags) > MAX_TAG_COUNT and not self.tags:  # a fit must accept any batch whose rows it accepts
            raise FrameclustError(
                f"Column {column.name!r} holds {len(tags):,} different tags, but the limit for a set column is "
                f"{MAX_TAG_COUNT:,}. Keep only the most frequent tags, or pass it in exclude=."
            )
        return Set(tags, self.common)

    def build_feature(self, name: Hashable, inputs: list[Column]) -> Column:
        """Encode the single column in `inputs` as a (rows, 1 + tags) indicator matrix, with NaN for missing rows."""
        (column,) = inputs
        row_count = len(column.values)
        subject = f"Column {name!r}, with {len(self.tags):,} tags on {row_count:,} rows,"
        require_memory(16 * row_count * len(self.tags), subject, "Keep only the most frequent tags.")

        # Encode each distinct list once.
        unique_codes, inverse_indices = np.unique(column.values, return_inverse=True)
        is_valid = unique_codes >= 0
        axis_by_key = {_get_tag_key(column, tag): axis for axis, tag in enumerate(self.tags, 1)}
        indicators = np.zeros((len(unique_codes), len(self.tags) + 1), np.float32)
        indicators[~is_valid] = np.nan
        tag_lists = _get_tag_lists(column, unique_codes[is_valid])
        for index, tag_list in zip(np.flatnonzero(is_valid), tag_lists, strict=True):
            axes = [axis_by_key[_get_tag_key(column, tag)] for tag in tag_list] if tag_list else [_EMPTY_SET_AXIS]
            indicators[index, axes] = 1
        return Column(name, self, indicators[inverse_indices], "other")

    def to_argument(self, categories: list[Any] | None) -> Any:
        """Return the kind's name, since the tags are read from the data and not declared."""
        return self.name

    def get_stored_values(self) -> tuple[Any, ...]:
        """Return all tags, in axis order."""
        return self.tags

    def count_value_rows(self, column: Column, weights: Floats) -> Floats:
        """Return, for each tag, the sum of the `weights` of the rows of `column` that have it."""
        return np.einsum("i,ij->j", weights, column.values[:, 1:] > 0)

    def with_value_counts(self, value_row_counts: Floats) -> Kind:
        """Return the kind with `common` set to the tags whose `value_row_counts` reach `MIN_DISCLOSURE_ROWS`."""
        frequency_order = np.argsort(-value_row_counts, kind="stable")
        common_tags = [self.tags[index] for index in frequency_order if value_row_counts[index] >= MIN_DISCLOSURE_ROWS]
        return Set(self.tags, tuple(common_tags))

    def with_stored_values(self, stored_values: list[Any]) -> Kind:
        """Return the kind with `stored_values` as its tags."""
        return Set(tuple(stored_values), self.common)

    def count_axes(self, column: Column) -> int:
        """Return the number of tags, plus one for the empty set."""
        return len(self.tags) + 1

    def compute_coordinates(self, column: Column) -> Floats:
        """Return the indicators of `column` as an (axes, rows) view."""
        return column.values.T

    def decode_means(self, column: Column, means: Floats) -> Column:
        """Return `means` as a (clusters, axes) column: the proportion of each cluster's rows that have each tag."""
        return column.with_values(means.T)

    def to_output_columns(self, centroids: Column) -> list[tuple[Hashable, Column | Array]]:
        """Return one column with the list of the most frequent tags of each of `centroids`."""
        tag_lists = to_object_array(
            [self.tags[index] for index in _find_centroid_tags(proportions[1:])] for proportions in centroids.values
        )
        codes = np.where(centroids.get_valid_mask(), np.arange(len(tag_lists)), -1)
        return [(centroids.name, Column(centroids.name, NOMINAL, codes, "other", categories=tag_lists))]

    def format_centroids(self, centroids: Column) -> list[str | None]:
        """Format each of `centroids` as its most frequent tags with their percentages, or None if it is missing."""
        return [
            None if np.isnan(proportions[_EMPTY_SET_AXIS]) else self._format_tags(proportions[1:])
            for proportions in centroids.values
        ]

    def _format_tags(self, tag_proportions: Floats) -> str:
        """Format one centroid, given the proportion of its rows that have each tag, as in "red (80%), new (55%)"."""
        tag_indices = _find_centroid_tags(tag_proportions)[:_MAX_FORMATTED_TAGS]
        texts = [f"{self.tags[index]} ({tag_proportions[index]:.0%})" for index in tag_indices]
        return ", ".join(texts) or "no tag"

    def extract_monitored_series(self, column: Column) -> dict[str, Array]:
        """Return each row's tag count, whether it has a tag outside `common`, and a flag for each frequent tag."""
        indicators = column.values[:, 1:]
        index_by_tag = {tag: index for index, tag in enumerate(self.tags)}
        common_indices = [index_by_tag[tag] for tag in self.common]
        tag_counts = indicators.sum(axis=1, dtype=float)
        common_tag_counts = indicators[:, common_indices].sum(axis=1)
        series: dict[str, Array] = {"number of tags": tag_counts, "a rare or new tag": tag_counts > common_tag_counts}
        for index in common_indices[:_MAX_MONITORED_TAGS]:
            series[f"the tag {self.tags[index]!r}"] = indicators[:, index] > 0
        return series


def _get_tag_key(column: Column, tag: Any) -> Any:
    """Return the value that all spellings of `tag` share, if the reading of `column` merges them."""
    normalizer = column.reading.normalizer
    return normalizer(str(tag)) if normalizer else tag


def _get_tag_lists(column: Column, codes: Ints) -> list[list[Any]]:
    """Return the non-null tags in the category of each of `codes`. Raise `FrameclustError` if one is not a list."""
    categories = column.get_canonical_values(codes)
    for category in categories:
        if not isinstance(category, tuple):
            raise FrameclustError(
                f"Column {column.name!r} holds {category!r}, but a set column must hold lists. "
                "Split it into lists first, as with .str.split(',')."
            )
    return [[tag for tag in category if tag is not None] for category in categories]


def _find_centroid_tags(tag_proportions: Floats) -> Ints:
    """Return the indices of the tags whose `tag_proportions` are at least 0.5, most frequent first.

    If there are none, return the tags with the highest nonzero proportion.
    """
    rounded = tag_proportions.round(12)  # so that rounding error does not break ties
    threshold = min(0.5, float(rounded.max(initial=0)))
    frequency_order = np.argsort(-rounded, kind="stable")
    sorted_proportions = rounded[frequency_order]
    return frequency_order[(sorted_proportions >= threshold) & (sorted_proportions > 0)]
