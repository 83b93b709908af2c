"""The map as an SVG image for a web page."""

import io
import warnings

lazy from matplotlib.figure import Figure

from frameclust.plots.axes import import_pyplot
from frameclust.plots.projection import plot_map
from frameclust.reductions.dataset import Dataset

_STYLE = {"font.size": 11, "svg.fonttype": "none", "svg.hashsalt": "frameclust"}  # text stays text; IDs are stable
_FIGURE_INCHES = 5.6  # its text remains legible when it is scaled to the width of a phone
_MAX_LEGEND_LINE_LENGTH = 54  # characters


def render_map_svg(dataset: Dataset) -> tuple[bytes, str]:
    """Return the map of `dataset` in the default style with its legend below it, and the notes of its subtitle."""
    buffer = io.BytesIO()
    with import_pyplot().style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        ax = plot_map(dataset, Figure((_FIGURE_INCHES, _FIGURE_INCHES * 0.9), layout="constrained").subplots())
        _, _, notes = ax.get_title().partition("\n")
        ax.set_title("")
        legend = ax.get_legend()
        legend.remove()
        labels = [text.get_text() for text in legend.get_texts()]
        column_count = max(1, _MAX_LEGEND_LINE_LENGTH // (max(map(len, labels)) + 2))
        style = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "frameon": False, "columnspacing": 1}
        ax.figure.legend(legend.legend_handles, labels, ncols=column_count, fontsize="small", **style)
        ax.figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None})
    return buffer.getvalue(), notes
