"""`ModelBuilder`: convert the result of a fit to a `Model` in the caller's library, and apply `align_to`."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from operator import add
from typing import Any

import numpy as np

from frameclust.api.base import BaseAccessor
from frameclust.api.model import FittedLabels, Model
from frameclust.api.model_serialization import serialize_centers
from frameclust.clustering.model_fit import ModelFitResult
from frameclust.clustering.predictor import Predictor
from frameclust.clustering.time_ranges import mask_times_outside
from frameclust.data.segments import combine_codes, count_codes
from frameclust.data.table import RowValues
from frameclust.execution.streaming.inputs import is_streamable
from frameclust.frames.adapters.base import Frame
from frameclust.frames.adapters.inputs import FrameInput
from frameclust.frames.options import Options
from frameclust.frames.resolver import InputRequirement, ResolvedInput, resolve_input
from frameclust.reductions.dataset import Dataset
from frameclust.support.errors import FrameclustError, format_list
from frameclust.support.typing import Floats, Ints


class ModelBuilder:
    """A builder of the models of one call. `align_to` is the user's argument, which the constructor validates."""

    def __init__(
        self, accessor: BaseAccessor[Any, Any, Any], resolved_input: ResolvedInput, method_name: str, align_to: Any
    ) -> None:
        self.accessor = accessor
        self.frame = resolved_input.frame
        self.is_grouped = resolved_input.groups is not None
        weight_name = resolved_input.role_column_names.get("row_weights")
        self.weight_name = weight_name if self.frame.has_column(weight_name) else None
        self.method_name = method_name
        self.align_to = align_to
        self.codes_by_predictor: dict[Predictor, Ints] = {}

        is_by_key = isinstance(align_to, Mapping) and self.is_grouped
        previous_models = [] if align_to is None else align_to.values() if is_by_key else [align_to]
        for previous in previous_models:
            if not isinstance(previous, Model):
                raise FrameclustError(
                    "align_to takes a Model, as from model() or fc.load(), or with by= a dict of them by key; "
                    f"got a {type(previous).__name__}."
                )
            if missing_names := [name for name in previous.metric.columns if not self.frame.has_column(name)]:
                raise FrameclustError(
                    f"The frame lacks {format_list(missing_names)}, which the model in align_to needs to label its "
                    "rows. Add it; exclude= keeps it out of the new model."
                )

    def _select_columns(self, names: Collection[Hashable]) -> Frame:
        """Return the caller's frame, prepared for reading `names`, which the fit may not have used."""
        return self.accessor._create_input(self.accessor._native_frame).frame.select_columns(names, [])

    def build_model(self, fit_result: ModelFitResult, group_key: Hashable = None) -> Model:
        """Return the `Model` of the group `group_key`. A group without a model in `align_to` is not aligned."""
        predictor = fit_result.predictor
        previous = self.align_to.get(group_key) if isinstance(self.align_to, Mapping) else self.align_to
        if previous is not None:
            predictor = self._align_predictor(fit_result, previous._predictor)
        names = predictor.names
        center_columns = fit_result.centers.take(names.sorted_codes).columns
        centers = self.frame.build_table([("cluster", names.build_column(names.sorted_codes))], center_columns)
        if fit_result.codes is None:
            labels = FittedLabels(None, self.accessor._native_frame)
        else:
            positions, [(_, codes)] = fit_result.codes
            row_values = RowValues(positions, [("cluster", names.build_column(np.asarray(codes)))])
            labels = FittedLabels(self.frame.build_row_subset_table(row_values)["cluster"])
        row_counts = fit_result.observation_counts[names.sorted_codes]
        serialized_centers = serialize_centers(center_columns, row_counts, centers, has_medoids=fit_result.has_medoids)
        return Model(self.method_name, centers, predictor, serialized_centers, labels)

    def _align_predictor(self, fit_result: ModelFitResult, previous: Predictor) -> Predictor:
        """Return the predictor of `fit_result` with the ids and names of `previous`, matched on the fitted rows."""
        predictor = fit_result.predictor
        if fit_result.codes is None or (is_streamable(self.accessor._native_frame) and not self.is_grouped):
            overlaps = self._count_overlaps_by_partition(predictor, previous)
        else:
            if previous not in self.codes_by_predictor:
                frame = self._select_columns(previous.model.metric.columns)
                code_parts = frame.reduce_partitions(lambda partition: [_predict_codes(previous, partition)], add)
                self.codes_by_predictor[previous] = np.concatenate(code_parts)
            positions, [(_, codes)] = fit_result.codes
            previous_codes = self.codes_by_predictor[previous][positions]
            overlaps = _count_overlaps(predictor, np.asarray(codes), previous, previous_codes, fit_result.row_weights)
        return replace(predictor, names=predictor.names.align_to(previous.names, overlaps))

    def _count_overlaps_by_partition(self, predictor: Predictor, previous: Predictor) -> Floats:
        """Apply both predictors in one pass, because a second pass may order the rows differently."""
        weight_names = [self.weight_name] if self.weight_name is not None else []

        def count_partition(partition: Frame) -> Floats:
            weights = partition.read_column(weight_names[0]).to_floats() if weight_names else None
            codes = _predict_codes(predictor, partition)
            return _count_overlaps(predictor, codes, previous, _predict_codes(previous, partition), weights)

        names = {*predictor.model.metric.columns, *previous.model.metric.columns, *weight_names}
        return self._select_columns(names).reduce_partitions(count_partition, np.add)


@np.errstate(all="ignore")
def _predict_codes(predictor: Predictor, frame: Frame) -> Ints:
    """Return the cluster code of each row of the in-memory `frame`, without warnings."""
    options: Options = {"metric": predictor.model.metric}
    resolved_input = resolve_input(FrameInput(frame), options, {}, InputRequirement.FITTED_METRIC)
    source, _ = mask_times_outside(resolved_input.source, predictor.time_ranges)
    return predictor.assign_codes(Dataset(source, resolved_input.metric_spec))


def _count_overlaps(
    predictor: Predictor, codes: Ints, previous: Predictor, previous_codes: Ints, weights: Floats | None
) -> Floats:
    """Return the total row weight of each pair of a cluster of `predictor` and a cluster of `previous`."""
    shape = predictor.model.cluster_count, previous.model.cluster_count
    pair_codes = combine_codes(codes, previous_codes, shape[1])
    return count_codes(pair_codes, shape[0] * shape[1], weights).reshape(shape)
