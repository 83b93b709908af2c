"""A classification tree that is grown best-first on histograms, and pruned to the fewest errors for its size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from frameclust.delivery.features import CategoricalFeature, Feature, NumericFeature
from frameclust.delivery.splits import (
    Split,
    ThresholdSplit,
    compute_threshold_gains,
    find_category_split,
    round_threshold,
)
from frameclust.support.typing import Array, Floats, Ints

_BIN_COUNT = 64  # a threshold is first located to one bin, and then refined on the rows near it
_GROWTH_FACTOR = 3  # pruning chooses from a tree with this many times the requested leaves
_MIN_CORRECTED_WEIGHT = 1.5  # a leaf must correct more rows than this, or than 1% of a small table
_FOLD_COUNT = 5
_MAX_TEST_ROWS = 20_000  # further folds would change the agreement by less than 0.005


@dataclass
class Node:
    """A leaf that predicts `class_id` or, if it has a `split`, a branch."""

    class_id: int
    error: float  # the weight of its training rows that are in other classes
    split: Split | None = None
    children: tuple[Node, ...] = ()  # for the rows that match `split`, and for the others

    def iter_splits(self) -> Iterator[Split]:
        """Yield the split of every branch."""
        if self.split is not None:
            yield self.split
        for child in self.children:
            yield from child.iter_splits()


class Leaf(NamedTuple):
    """The rows that reach one leaf, and the splits that lead to it, each with whether the rows match it."""

    class_id: int
    row_indices: Ints
    path: tuple[tuple[Split, bool], ...]


type FeatureValues = Sequence[Array] | dict[int, Array]  # by feature index, one value per row


def iter_leaves(
    node: Node, values: FeatureValues, row_indices: Ints, path: tuple[tuple[Split, bool], ...] = ()
) -> Iterator[Leaf]:
    """Distribute the rows at `row_indices` of `values` over the leaves below `node`, which `path` leads to."""
    if node.split is None:
        yield Leaf(node.class_id, row_indices, path)
        return
    is_match = node.split.match_values(values[node.split.feature_index][row_indices])
    for child, outcome in zip(node.children, (True, False), strict=True):
        yield from iter_leaves(child, values, row_indices[is_match == outcome], (*path, (node.split, outcome)))


class TreeLearner:
    """Fits trees of at most `max_leaves` leaves to subsets of the rows. `values` has one array per feature."""

    def __init__(
        self,
        features: list[Feature],
        values: list[Array],
        class_ids: Ints,
        weights: Floats,
        max_leaves: int,
        min_improvement: float,
    ) -> None:
        self.features = features
        self.values = values
        self.class_ids = class_ids
        self.class_count = int(class_ids.max()) + 1
        self.weights = weights
        self.max_leaves = max_leaves
        self.min_improvement = min_improvement  # the proportion of the rows that each further leaf must correct
        self.bins_by_feature = {
            index: _assign_quantile_bins(values[index], weights)
            for index, feature in enumerate(features)
            if isinstance(feature, NumericFeature)
        }

    def fit_tree(self, row_indices: Ints) -> Node:
        """Return the pruned tree of the rows at `row_indices`."""
        candidates: list[tuple[float, Split, Node, Ints]] = []

        def create_leaf(leaf_rows: Ints) -> Node:
            class_weights = np.bincount(self.class_ids[leaf_rows], self.weights[leaf_rows])
            leaf = Node(int(class_weights.argmax()), class_weights.sum() - class_weights.max())
            if leaf.error > leaf_cost and (best := self._find_split(leaf_rows)):
                candidates.append((*best, leaf, leaf_rows))
            return leaf

        total_weight = float(self.weights[row_indices].sum())
        leaf_cost = max(min(_MIN_CORRECTED_WEIGHT, total_weight / 100), self.min_improvement * total_weight)
        root = create_leaf(row_indices)
        for _ in range(_GROWTH_FACTOR * self.max_leaves - 1):
            if not candidates:
                break
            best_index = max(range(len(candidates)), key=lambda index: candidates[index][0])
            _, split, node, node_rows = candidates.pop(best_index)
            is_match = split.match_values(self.values[split.feature_index][node_rows])
            node.split = split
            node.children = (create_leaf(node_rows[is_match]), create_leaf(node_rows[~is_match]))
        subtrees = _find_best_subtrees(root, self.max_leaves)
        leaf_count = min(subtrees, key=lambda count: subtrees[count][0] + leaf_cost * count)
        return subtrees[leaf_count][1]

    def cross_validate(self) -> float:
        """Return the weighted proportion of held-out rows whose class a tree of the other rows predicts."""
        row_count = len(self.class_ids)
        if row_count < 2:
            return np.nan
        # Stratified folds: the rows are dealt out class by class, in a fixed random order.
        shuffled_rows = np.random.default_rng(0).permutation(row_count)
        dealing_order = shuffled_rows[self.class_ids[shuffled_rows].argsort(kind="stable")]
        folds = dealing_order.argsort() % _FOLD_COUNT
        predictions = np.full(row_count, -1)
        for fold in range(min(_FOLD_COUNT, row_count)):
            tree = self.fit_tree(np.flatnonzero(folds != fold))
            for leaf in iter_leaves(tree, self.values, np.flatnonzero(folds == fold)):
                predictions[leaf.row_indices] = leaf.class_id
            if np.count_nonzero(predictions >= 0) >= _MAX_TEST_ROWS:
                break
        return float(np.average(predictions == self.class_ids, weights=self.weights * (predictions >= 0)))

    def _find_split(self, row_indices: Ints) -> tuple[float, Split] | None:
        """Return the gain and the best split of the rows at `row_indices`, or None if no split has a gain."""
        class_ids = self.class_ids[row_indices]
        weights = self.weights[row_indices]

        def compute_histogram(codes: Ints, code_count: int) -> Floats:
            keys = codes.astype(np.intp) * self.class_count + class_ids
            return np.bincount(keys, weights, code_count * self.class_count).reshape(code_count, -1).T

        candidates: list[tuple[float, Split]] = []
        if self.bins_by_feature:
            histograms = [
                compute_histogram(bins[row_indices], _BIN_COUNT + 1) for bins in self.bins_by_feature.values()
            ]
            gains = compute_threshold_gains(np.stack(histograms, axis=1)).max(axis=0)  # (features, bins)
            position, last_bin = np.unravel_index(gains.argmax(), gains.shape)
            feature_index = list(self.bins_by_feature)[position]
            if gains.max() > 0:
                codes, lows, highs = self._refine_bins(feature_index, row_indices, int(last_bin))
                histogram = compute_histogram(codes, len(lows) + 1)
                candidates.append(self._find_threshold_split(feature_index, histogram, lows, highs))
        for index, feature in enumerate(self.features):
            if isinstance(feature, CategoricalFeature):
                code_count = len(feature.categories) + 2
                codes = self.values[index][row_indices]
                histogram = compute_histogram(np.where(codes < 0, code_count - 1, codes), code_count)
                candidates.append(find_category_split(index, histogram, feature.is_ordered))
        best = max(candidates, key=lambda candidate: candidate[0], default=None)
        return best if best and best[0] > 0 else None

    def _refine_bins(self, feature_index: int, row_indices: Ints, last_bin: int) -> tuple[Ints, Floats, Floats]:
        """Bin the rows at `row_indices` again, with one bin for each value in `last_bin` and the next occupied bin.

        Return the bin of each row, and the minimum and the maximum of each bin. The missing values follow the last bin.
        """
        values = self.values[feature_index][row_indices]
        bins = self.bins_by_feature[feature_index][row_indices]
        next_bin = bins[bins > last_bin].min(initial=_BIN_COUNT)
        is_valid = bins < _BIN_COUNT
        nearby_values = np.unique(values[is_valid & (bins >= last_bin) & (bins <= next_bin)])
        outer_values = [values[bins < last_bin], values[is_valid & (bins > next_bin)]]
        lower, upper = ([[part.min(), part.max()]] if len(part) else [] for part in outer_values)
        lows, highs = np.vstack([*lower, np.c_[nearby_values, nearby_values], *upper]).T
        return highs.searchsorted(values), lows, highs

    def _find_threshold_split(
        self, feature_index: int, histogram: Floats, lows: Floats, highs: Floats
    ) -> tuple[float, Split]:
        """Return the gain and the best split from the `histogram` of bins that range from `lows` to `highs`."""
        gains = compute_threshold_gains(histogram)
        missing_side, last_bin = np.unravel_index(gains.argmax(), gains.shape)
        if last_bin == len(lows) - 1:
            return float(gains.max()), ThresholdSplit(feature_index, -np.inf, matches_below=False)
        template = self.features[feature_index].template
        threshold = round_threshold(highs.item(last_bin), lows.item(last_bin + 1), template.value_type, template.origin)
        if histogram[:, -1].any():
            matches_below = missing_side == 0
        else:  # missing values in new rows follow the larger side
            matches_below = histogram[:, : last_bin + 1].sum() <= histogram.sum() / 2
        return float(gains.max()), ThresholdSplit(feature_index, threshold, bool(matches_below))


def _assign_quantile_bins(values: Floats, weights: Floats) -> Array:
    """Return the equal-frequency bin of each of `values`, or `_BIN_COUNT` for NaN. Few values get one bin each."""
    is_missing = np.isnan(values)
    edges = np.unique(values[~is_missing])
    if len(edges) > _BIN_COUNT:
        probabilities = np.arange(1, _BIN_COUNT) / _BIN_COUNT
        edges = np.quantile(values[~is_missing], probabilities, weights=weights[~is_missing], method="inverted_cdf")
    return np.where(is_missing, _BIN_COUNT, edges.searchsorted(values)).astype(np.uint8)


def _find_best_subtrees(node: Node, max_leaves: int) -> dict[int, tuple[float, Node]]:
    """Return, for each leaf count up to `max_leaves`, the least error of a pruning of `node`, and that pruning."""
    subtrees = {1: (node.error, Node(node.class_id, node.error))}
    if node.split is None:
        return subtrees
    left, right = (_find_best_subtrees(child, max_leaves - 1) if max_leaves > 1 else {} for child in node.children)
    for left_count, right_count in product(left, right):
        leaf_count = left_count + right_count
        error = left[left_count][0] + right[right_count][0]
        if leaf_count <= max_leaves and (leaf_count not in subtrees or error < subtrees[leaf_count][0]):
            subtrees[leaf_count] = (error, replace(node, children=(left[left_count][1], right[right_count][1])))
    return subtrees
