"""Select the accessor for a frame of any supported library."""

from collections.abc import Callable
from typing import Any

from frameclust.execution.streaming.inputs import is_streamable
from frameclust.frames.adapters.inputs import to_frame_input


def get_accessor(frame: Any, default_accessor_class: Callable[[Any], Any]) -> Any:
    """Return `frame.clust` if the class of `frame` has that property, or else a `default_accessor_class` for it."""
    if isinstance(getattr(type(frame), "clust", None), property):
        return frame.clust
    if is_streamable(frame):
        return default_accessor_class(frame)
    table = to_frame_input(frame).frame.native  # an Arrow stream can be read only once
    return default_accessor_class(table)
