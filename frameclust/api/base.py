"""The base class of the accessor mixins, and the input handling that they share."""

from collections.abc import Hashable
from typing import Any

from frameclust.execution import runner
from frameclust.execution.streaming.frame import StreamedFrame
from frameclust.execution.streaming.inputs import is_streamable, open_streamed_frame
from frameclust.frames.adapters.inputs import FrameInput, to_frame_input
from frameclust.frames.options import HasFittedMetric, Options
from frameclust.frames.resolver import ResolvedInput, resolve_input
from frameclust.metrics.custom import Precomputed
from frameclust.reports.query import Query
from frameclust.support.errors import FrameclustError, emit_warning

type LabelsByRole = dict[Hashable, Any]  # a role, such as "label" or "truth", to a column name or one value per row


class BaseAccessor[TableT, SeriesT, ScoreT]:
    """A wrapper of a frame or a groupby. It caches nothing, so it cannot become stale when the frame is modified.

    `TableT` and `SeriesT` are the frame and series types of the results. `ScoreT` is `float` on a frame, and the
    container of one score per group on a groupby.
    """

    def __init__(self, frame: Any) -> None:
        self._native_frame = frame

    def _create_input(self, native_frame: Any) -> FrameInput:
        """Wrap `native_frame` in the adapter for its library."""
        if is_streamable(native_frame):
            return FrameInput(open_streamed_frame(native_frame))
        return to_frame_input(native_frame)

    def _resolve_input(
        self, query: Query, options: Options, labels: LabelsByRole, other: Any = None, *, allow_empty: bool = False
    ) -> ResolvedInput:
        """Resolve the features, labels and groups that `query` requires, and emit the resulting warnings.

        `other` is the second native frame of a method that compares two frames. An empty frame raises an error unless
        `allow_empty` is true or the frame is grouped, in which case it has zero groups.
        """
        other_frame = None if other is None else self._create_input(other).frame
        frame_input = self._create_input(self._native_frame)
        is_grouped = options.get("by") is not None
        is_precomputed = isinstance(options.get("metric"), Precomputed)
        if other is not None or is_precomputed or (query.requires_all_rows and not is_grouped):
            for frame in (frame_input.frame, other_frame):
                if isinstance(frame, StreamedFrame):
                    frame.always_collects = True
        resolved_input = resolve_input(frame_input, options, labels, query.input_requirement, other_frame)
        emit_input_warnings(resolved_input, query)
        if not allow_empty and resolved_input.groups is None and resolved_input.frame.row_count == 0:
            raise create_empty_frame_error()
        return resolved_input

    def _run_table_query(self, query: Query, options: Options, labels: LabelsByRole) -> TableT:
        """Resolve the input, run `query` on it, and return the result as a native table."""
        resolved_input = self._resolve_input(query, options, labels)
        return runner.run_table_query(resolved_input, query)


def emit_input_warnings(resolved_input: ResolvedInput, query: Query) -> ResolvedInput:
    """Emit the warnings that were collected in `resolved_input`, and return it.

    Warnings about noise labels are omitted if the result of `query` reports the coverage itself.
    """
    messages = resolved_input.warnings
    if not query.reports_coverage:
        messages += resolved_input.noise_warnings
    for message in messages:
        emit_warning(message)
    return resolved_input


def create_empty_frame_error() -> FrameclustError:
    """Create the error for a frame with zero rows."""
    return FrameclustError(
        "The frame has no rows. Check the filter or the query that produced it. "
        "An Arrow stream has none once it has been read."
    )


def build_label_roles(label: Any, truth: Any = None) -> LabelsByRole:
    """Map the role "label" to `label`, and the role "truth" to `truth` unless it is None."""
    if isinstance(label, HasFittedMetric):
        raise FrameclustError("label must be a column name or one value per row, but got a Model. Pass model.labels.")
    return {"label": label} if truth is None else {"label": label, "truth": truth}
