"""The `.clust` accessor, composed of one mixin per topic."""

from textwrap import wrap
from typing import Any

from frameclust.api.clustering import ClusteringMixin
from frameclust.api.delivery import DeliveryMixin
from frameclust.api.descriptions import DescriptionMixin
from frameclust.api.distances import DistanceMixin
from frameclust.api.gate import GateMixin
from frameclust.api.plots import Plots
from frameclust.api.scores import ScoreMixin
from frameclust.support.display import TableDisplayMixin

_METHOD_LIST_WIDTH = 58  # in characters, so that a row of the repr fits in 80 columns
_CLASS_BY_TOPIC: dict[str, type] = {
    "scores": ScoreMixin,
    "descriptions": DescriptionMixin,
    "clustering": ClusteringMixin,
    "delivery": DeliveryMixin,
    "distances": DistanceMixin,
    "quality gate": GateMixin,
    "plots, under .plot": Plots,
}


class Accessor[TableT, SeriesT, ScoreT](
    DistanceMixin[TableT, SeriesT, ScoreT],
    ScoreMixin[TableT, SeriesT, ScoreT],
    DescriptionMixin[TableT, SeriesT, ScoreT],
    GateMixin[TableT, SeriesT, ScoreT],
    ClusteringMixin[TableT, SeriesT, ScoreT],
    DeliveryMixin[TableT, SeriesT, ScoreT],
    TableDisplayMixin,
):
    """The `df.clust` accessor. Every method accepts the `Options`, and returns tables in the library of the frame."""

    @property
    def plot(self) -> Plots:
        """The plot methods, which require matplotlib: `df.clust.plot.map("segment")`."""
        return Plots(self)

    def _get_display_table(self) -> tuple[str, list[str], list[list[Any]]]:
        """Return the title, the header and the rows of the repr, which lists the public methods by topic."""
        rows = []
        for topic, topic_class in _CLASS_BY_TOPIC.items():
            member_names = [*vars(base) for base in topic_class.__mro__]
            method_names = [name for name in member_names if not name.startswith("_")]
            first_line, *continuation_lines = wrap(", ".join(method_names), _METHOD_LIST_WIDTH)
            rows.append([topic, first_line])
            rows.extend(["", line] for line in continuation_lines)
        return "frameclust: help(df.clust.silhouette) explains a method", ["topic", "methods"], rows
