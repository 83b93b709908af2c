"""Helpers shared by all plots: Axes setup, colors and markers, and label formatting."""

import re
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from frameclust.support.errors import FrameclustError

NOISE_COLOR = "0.55"  # a gray that is visible on light and dark backgrounds
_MARKERS = "os^DvP"  # distinguish clusters after the style's color cycle repeats
_SEPARATORS = re.compile(r"[\s\x00-\x1f]+")  # control characters are invalid in SVG
_RETAINED_PREFIX_LENGTH = 10  # characters that remain of an elided common prefix
_MIN_ELIDED_PREFIX_LENGTH = 20  # characters; a common prefix of this length leaves too few for the distinct part


def import_pyplot() -> Any:
    """Import and return `matplotlib.pyplot`. Raise `FrameclustError` if matplotlib is not installed."""
    try:
        from matplotlib import pyplot
    except ImportError:
        raise FrameclustError(
            "Plots need matplotlib. Install it, or install frameclust with its 'plot' extra."
        ) from None
    return pyplot


def get_foreground_color() -> Any:
    """Return the text color of the current matplotlib style."""
    return import_pyplot().rcParams["text.color"]


def get_cluster_color(cluster_index: int) -> str:
    """Return the color at `cluster_index` in the color cycle of the current matplotlib style."""
    return f"C{cluster_index}"


def get_cluster_marker(cluster_index: int) -> str:
    """Return the marker for `cluster_index`. It changes each time that the color cycle repeats."""
    color_count = len(import_pyplot().rcParams["axes.prop_cycle"])
    cycle_index = cluster_index // color_count
    return _MARKERS[cycle_index % len(_MARKERS)]


def format_plot_label(value: Any, max_length: int = 32) -> str:
    """Return `value` as one line of at most `max_length` characters, escaped so that it is not parsed as mathtext."""
    return format_plot_labels([value], max_length)[0]


def format_plot_labels(values: Iterable[Any], max_length: int = 32) -> list[str]:
    """Format `values` like `format_plot_label`, but exceed `max_length` if necessary to keep the labels distinct."""
    single_line_labels = [_SEPARATORS.sub(" ", str(value)).strip() for value in values]
    return [label.replace("$", r"\$") for label in _shorten_labels(single_line_labels, max_length)]


def _find_common_prefix(labels: Iterable[str]) -> str:
    """Return the longest string that all `labels` start with."""
    characters_by_index = zip(*labels, strict=False)
    matching_characters = takewhile(lambda characters: len(set(characters)) == 1, characters_by_index)
    return "".join(characters[0] for characters in matching_characters)


def _shorten_labels(labels: list[str], max_length: int) -> list[str]:
    """Truncate `labels` to `max_length`, eliding a long common prefix instead of the distinct part.

    Return `labels` unchanged if shortening would make distinct labels equal.
    """
    shortened_labels = list(labels)
    prefix_length = min(max_length - 1, _MIN_ELIDED_PREFIX_LENGTH)
    indices_by_prefix: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        if len(label) > max_length:
            shortened_labels[index] = label[: max_length - 1] + "…"
            indices_by_prefix.setdefault(label[:prefix_length], []).append(index)

    for indices in indices_by_prefix.values():
        similar_labels = [labels[index] for index in indices]
        if len(set(similar_labels)) > 1:
            for index, label in zip(indices, _elide_common_prefix(similar_labels, max_length), strict=True):
                shortened_labels[index] = label
    are_distinct = len(set(shortened_labels)) == len(set(labels))
    return shortened_labels if are_distinct else labels


def _elide_common_prefix(labels: list[str], max_length: int) -> list[str]:
    """Replace the middle of the common prefix of `labels` by an ellipsis, and shorten them to about `max_length`."""
    prefix = _find_common_prefix(labels)
    last_word_start = max(prefix.rfind(" "), prefix.rfind("_")) + 1
    suffix_start = max(last_word_start, len(prefix) - _RETAINED_PREFIX_LENGTH)
    max_suffix_length = max(max_length - _RETAINED_PREFIX_LENGTH, 2 * _RETAINED_PREFIX_LENGTH)
    suffixes = _shorten_labels([label[suffix_start:] for label in labels], max_suffix_length)
    return [f"{prefix[:_RETAINED_PREFIX_LENGTH]}…{suffix}" for suffix in suffixes]


def prepare_axes(
    ax: Any, group_key: Any, title: str, notes: list[str], figure_size: tuple[float, float] = (7, 5)
) -> Any:
    """Set the title of `ax` and return it. If `ax` is None, create a figure of `figure_size` inches first.

    `group_key` is () for an ungrouped frame. `notes`, such as what the plot omits, form a second title line.
    """
    if ax is None:
        _, ax = import_pyplot().subplots(figsize=figure_size, layout="constrained")
    is_ungrouped = group_key == ()
    if not is_ungrouped:
        title += f" in group {format_plot_label(group_key)}"
    if notes:
        title += "\n" + "; ".join(notes)
    ax.set_title(title, fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
