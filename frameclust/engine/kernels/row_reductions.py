"""Single-pass loops over rows, for which NumPy would need several passes or would hold the GIL."""

import numpy as np

from frameclust.engine.kernels.jit import compile_inline, compile_kernel
from frameclust.engine.kernels.simd import optimize_for_size, prefetch
from frameclust.support.typing import Array, Floats, Ints

# Relative to the sum of squares about the anchor. A sum of squared deviations above it keeps 13 of its 16 digits.
_CANCELLATION_THRESHOLD = 1e-3
_PREFETCH_ROWS = 16  # processing this many rows takes as long as one fetch from memory
_CACHE_BLOCK_ROWS = 2048  # the codes of this many rows stay in the CPU cache
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_INFINITY_BITS = np.float64(np.inf).view(np.uint64)
_SIGN_BIT = np.uint64(1 << 63)


@compile_kernel
def count_code_pairs(left: Ints, right: Ints, weights: Floats | None, out: Floats) -> None:
    """Add each row's weight to `out[left[row], right[row]]`, skipping rows with a negative code."""
    for row in range(len(left)):
        if (left[row] | right[row]) >= 0:
            out[np.uint64(left[row]), np.uint64(right[row])] += 1.0 if weights is None else weights[row]


@compile_kernel
def count_context_classes(codes: Ints, classes: Ints, class_bounds: Ints, weights: Floats | None, out: Floats) -> None:
    """Count the pairs of `codes` with the (contexts, rows) `classes`, skipping negative values.

    The counts of each context go into the columns of `out` that start at `class_bounds[context]`.
    """
    for start in range(0, len(codes), _CACHE_BLOCK_ROWS):
        for context in range(len(classes)):
            context_classes = classes[context]
            counts = out[:, class_bounds[context] :]
            for row in range(np.uint64(start), np.uint64(min(start + _CACHE_BLOCK_ROWS, len(codes)))):
                if (codes[row] | context_classes[row]) >= 0:
                    weight = 1.0 if weights is None else weights[row]
                    counts[np.uint64(codes[row]), np.uint64(context_classes[row])] += weight


@compile_inline
def _sum_anchor_offsets(
    values: Floats, cluster_ids: Ints, weights: Floats | None, anchors: Floats, sums: Floats
) -> None:
    """Fill the (clusters, 3) `sums` with the weighted sums of value - anchor, of its square, and of missing values.

    An anchor that is NaN is set to the first value of its cluster.
    """
    for index in range(len(sums)):
        sums[index, 0] = sums[index, 1] = sums[index, 2] = 0.0
    for row in range(len(cluster_ids)):
        if cluster_ids[row] >= 0:
            cluster = np.uint64(cluster_ids[row])
            weight = 1.0 if weights is None else weights[row]
            offset = values[row] - anchors[cluster]
            if not np.isnan(offset):
                sums[cluster, 0] += weight * offset
                sums[cluster, 1] += weight * offset * offset
            elif np.isnan(values[row]):
                sums[cluster, 2] += weight
            else:
                anchors[cluster] = values[row]


@compile_kernel
def compute_cluster_moments(
    coordinates: Floats,
    first_axis: int,
    cluster_ids: Ints,
    weights: Floats | None,
    cluster_sizes: Array,
    out: Floats,
    sums: Floats,
) -> None:
    """Write the fields of `ClusterMoments` to the (4, axes, clusters) array `out`, from the axis `first_axis` on.

    Rows in cluster -1 are skipped. `sums` is (clusters, 3) scratch space.
    """
    optimize_for_size()
    cluster_count = len(cluster_sizes)
    for axis in range(len(coordinates)):
        values = coordinates[axis]
        anchors = out[0, first_axis + axis]
        shifts = out[1, first_axis + axis]
        counts = out[2, first_axis + axis]
        squared_deviation_sums = out[3, first_axis + axis]
        for cluster in range(cluster_count):
            anchors[cluster] = np.nan
        # Setting most anchors in advance avoids branch mispredictions in the main loop.
        for row in range(min(len(cluster_ids), 4 * cluster_count)):
            if cluster_ids[row] >= 0:
                anchors[cluster_ids[row]] = values[row]
        for attempt in range(2):
            _sum_anchor_offsets(values, cluster_ids, weights, anchors, sums)
            has_cancellation = False
            for cluster in range(cluster_count):
                counts[cluster] = cluster_sizes[cluster] - sums[cluster, 2]
                shifts[cluster] = sums[cluster, 0] / counts[cluster] if counts[cluster] > 0 else 0.0
                squared_deviation_sums[cluster] = sums[cluster, 1] - sums[cluster, 0] * shifts[cluster]
                has_cancellation |= squared_deviation_sums[cluster] < _CANCELLATION_THRESHOLD * sums[cluster, 1]
            if attempt == 1 or not has_cancellation:
                break
            for cluster in range(cluster_count):  # an anchor was an outlier, so retry with the means as anchors
                anchors[cluster] += shifts[cluster]


@compile_kernel
def compute_sparse_distances(
    row_bounds: Ints, axes: Ints, values: Floats, left: Ints, right: Ints, p: float, out: Floats
) -> None:
    """Set `out[i]` to the `p`-norm of the difference of the sparse rows `left[i]` and `right[i]`.

    `row_bounds`, `axes` and `values` form a CSR matrix with sorted indices. The result is NaN if either row is empty.
    """
    for pair in range(len(out)):
        left_index = row_bounds[left[pair]]
        left_stop = row_bounds[left[pair] + 1]
        right_index = row_bounds[right[pair]]
        right_stop = row_bounds[right[pair] + 1]
        scale = 0.0  # the maximum difference so far; `total` is in units of scale ** p, so that it cannot overflow
        total = np.nan if left_index == left_stop or right_index == right_stop else 0.0
        while left_index < left_stop or right_index < right_stop:
            in_left = right_index == right_stop or (left_index < left_stop and axes[left_index] <= axes[right_index])
            in_right = left_index == left_stop or (right_index < right_stop and axes[right_index] <= axes[left_index])
            left_value = right_value = 0.0
            if in_left:
                left_value = values[left_index]
                left_index += 1
            if in_right:
                right_value = values[right_index]
                right_index += 1
            difference = abs(left_value - right_value)
            if p == 2:
                total += difference * difference
                scale = 1.0
            elif difference > scale:
                total = total * (scale / difference) ** p + 1
                scale = difference
            elif difference > 0:
                total += (difference / scale) ** p
        if np.isnan(total):
            out[pair] = total
        elif p == 2:
            out[pair] = scale * np.sqrt(total)
        else:
            out[pair] = scale * total ** (1 / p)


@compile_kernel
def subtract_cluster_means(
    coordinates: Floats, cluster_ids: Ints, anchors: Floats, shifts: Floats, out: Floats
) -> None:
    """Set `out` to (coordinate - anchor) - shift, taking the (axes, clusters) `anchors` and `shifts` by cluster."""
    for axis in range(len(coordinates)):
        values = coordinates[axis]
        axis_anchors = anchors[axis]
        axis_shifts = shifts[axis]
        offsets = out[axis]
        for row in range(len(cluster_ids)):
            cluster = np.uint64(max(cluster_ids[row], 0))
            offsets[row] = (values[row] - axis_anchors[cluster]) - axis_shifts[cluster]


@compile_kernel
def scatter_columns(source: Array, indices: Ints, out: Array) -> None:
    """Assign `out[:, indices] = source`, skipping negative indices."""
    for axis in range(len(source)):
        for row in range(len(indices)):
            if indices[row] >= 0:
                out[axis, np.uint64(indices[row])] = source[axis, row]


@compile_kernel
def add_table_rows(table: Floats, indices: Ints, out: Floats) -> None:
    """Add `table[indices]` to `out`, skipping negative indices."""
    for row in range(len(indices)):
        if indices[row] >= 0:
            for column in range(out.shape[1]):
                out[row, column] += table[indices[row], column]


@compile_kernel
def add_code_hashes(codes: Ints, hash_by_code: Ints, out: Ints) -> None:
    """Add `hash_by_code[codes]` to `out`."""
    for row in range(len(codes)):
        out[row] += hash_by_code[codes[row]]


@compile_kernel
def add_float_hashes(float_bits: Ints, salts: Ints, out: Ints) -> None:
    """Add to `out` a hash of each of the (axes, rows) `float_bits`, a uint64 view, under the salt of its axis."""
    for axis in range(len(float_bits)):
        for row in range(len(out)):
            bits = float_bits[axis, row]
            if bits & ~_SIGN_BIT > _INFINITY_BITS:  # NaN has many bit patterns, so it is hashed as -inf
                bits = _SIGN_BIT | _INFINITY_BITS
            bits ^= salts[axis]
            bits = (bits ^ bits >> np.uint64(32)) * _HASH_MULTIPLIER
            out[row] += bits ^ bits >> np.uint64(32)


@compile_kernel
def sweep_axis(
    values: Floats,
    cluster_ids: Ints,
    weights: Floats | None,
    patterns: Ints | None,
    pattern_factors: Floats,
    origins: Floats,
    signed_sums: Floats,
    output_rows: Ints,
    out: Floats,
) -> None:
    """For each x of the ascending `values`, add the sum of |x - y| over each cluster's values y to a row of `out`.

    `out` is (rows, clusters), and `output_rows` contains the row of each value. A pair is weighted by the entry of
    `pattern_factors` for the missing-value `patterns` of its two rows.

    `signed_sums` is (2, patterns, clusters). It contains the weight, and the weighted sum of y - `origins[cluster]`, of
    the values below x minus those of the values above x. Each processed value moves from above to below. If
    `output_rows` is empty, only `signed_sums` is updated.
    """
    cluster_count = len(origins)
    for row in range(len(values)):
        value = values[row]
        row_cluster = cluster_ids[row]
        pattern = 0 if patterns is None else patterns[row]
        if len(output_rows):
            if row + _PREFETCH_ROWS < len(output_rows):
                upcoming_row = output_rows[row + _PREFETCH_ROWS]
                prefetch(out, upcoming_row * cluster_count)
                prefetch(out, (upcoming_row + 1) * cluster_count - 1)
            signed_weights = signed_sums[0, pattern]
            signed_offsets = signed_sums[1, pattern]
            distance_sums = out[output_rows[row]]
            for cluster in range(cluster_count):
                distance_sums[cluster] += signed_weights[cluster] * (value - origins[cluster]) - signed_offsets[cluster]
        if 0 <= row_cluster < cluster_count:
            for other_pattern in range(len(pattern_factors)):
                weight = 1.0 if weights is None else weights[row]
                weight_change = 2 * pattern_factors[pattern, other_pattern] * weight
                signed_sums[0, other_pattern, row_cluster] += weight_change
                signed_sums[1, other_pattern, row_cluster] += weight_change * (value - origins[row_cluster])


@compile_kernel
def compute_expected_information(row_sums: Floats, column_sums: Floats, table_sums: Floats, out: Floats) -> None:
    """Set `out` to the expected mutual information term of contingency table cells with these marginal sums.

    The count of a cell is hypergeometric. Its probabilities are computed by recurrence, outward from the mode.
    """
    for cell in range(len(out)):
        row_sum = row_sums[cell]
        column_sum = column_sums[cell]
        table_sum = table_sums[cell]
        mode = np.floor((row_sum + 1) * (column_sum + 1) / (table_sum + 2))
        total_probability = expectation = 0.0
        for step in (1.0, -1.0):
            count = mode
            probability = 1.0  # relative to that of the mode
            while probability > 1e-20:
                if step > 0 or count < mode:
                    total_probability += probability
                    count_ratio = table_sum * count / (row_sum * column_sum)
                    expectation += probability * count * np.log(count_ratio) if count else 0.0
                complement = table_sum - row_sum - column_sum + count  # the count in neither the row nor the column
                if step > 0:
                    probability *= (row_sum - count) * (column_sum - count) / ((count + 1) * (complement + 1))
                else:
                    probability *= count * complement / ((row_sum - count + 1) * (column_sum - count + 1))
                count += step
        out[cell] = expectation / (total_probability * table_sum)
