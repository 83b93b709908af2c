"""The descriptions of shared parameters, and the decorator that adds them to the help text of each method."""

import re
from inspect import Parameter, Signature, cleandoc, isfunction, signature
from typing import Any

from frameclust.frames.options import Options

_SHARED_PARAMETERS = """
    label
        The cluster labels: a column name, or one value per row. A row with a missing label is excluded.
    truth
        The reference classes to compare with: a column name, or one value per row.
    indices
        Index names from `fc.indices()`. By default, the indices that have an accessor method.
    method
        A center-based method (`"kmeans"`, `"kprototypes"`, `"kmodes"` or `"kmedoids"`), a linkage (`"single"`,
        `"complete"`, `"average"`, `"centroid"` or `"ward"`), `"genie"`, `"mixture"`, `"hdbscan"`, which takes no `k`,
        or `"auto"`, which chooses the method and, without `k`, the number of clusters.
    k
        The number of clusters.
    seed
        The random seed. The same seed gives the same result on pandas and on polars.
    threshold
        For a linkage, the height at which to cut the hierarchy, instead of `k`.
    min_size
        The minimum number of rows in a cluster (default 5). k-means avoids smaller clusters if it can, and HDBSCAN
        labels them as noise.
    min_samples
        For HDBSCAN, the number of nearest rows that determine the density at a row, including that row (default
        `min_size`).
    gamma
        For k-prototypes, the cost of one mismatch in a nominal column (default 1/32).
    n_init
        The number of initializations, of which the best is kept (default 10, or 2 for k-medoids).
    ax
        The matplotlib Axes to draw on. By default, a new figure is created.
"""
_OPTION_DEFAULTS = {"metric": "minkowski_vdm", "noise": ...}  # every other option defaults to None
_SECTION_HEADING = re.compile(r"^(\w+)\n-+\n", re.MULTILINE)
_SECTION_ENTRY = re.compile(r"^(\S.*)\n((?: +.*\n?)+)", re.MULTILINE)  # a name, then its indented description


def _parse_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Split a numpydoc `docstring` into the text before its first heading, and the section bodies by heading."""
    summary, *headings_and_bodies = _SECTION_HEADING.split(cleandoc(docstring or ""))
    headings = headings_and_bodies[::2]
    bodies = headings_and_bodies[1::2]
    return summary, dict(zip(headings, bodies, strict=True))


def _parse_entries(section_body: str) -> dict[str, str]:
    """Return the indented descriptions in `section_body` by parameter or attribute name."""
    return dict(_SECTION_ENTRY.findall(section_body))


def _collect_shared_descriptions() -> dict[str, str]:
    """Return the descriptions of the shared parameters and of the `Options`, by name."""
    _, option_sections = _parse_docstring(Options.__doc__)
    option_descriptions = _parse_entries(option_sections.get("Attributes", ""))  # python -OO removes docstrings
    return _parse_entries(cleandoc(_SHARED_PARAMETERS)) | option_descriptions


_SHARED_DESCRIPTIONS = _collect_shared_descriptions()


def document_options[ClassT: type](cls: ClassT) -> ClassT:
    """List the `Options` in the signature of each public method of `cls`, and every parameter in its docstring."""
    methods: list[Any] = [value for name, value in vars(cls).items() if isfunction(value) and not name.startswith("_")]
    for method in methods:
        expanded_signature = _expand_options(signature(method))
        method.__signature__ = expanded_signature
        method.__doc__ = _complete_docstring(method.__doc__, list(expanded_signature.parameters))
    return cls


def _expand_options(method_signature: Signature) -> Signature:
    """Return `method_signature` with `**options` replaced by one keyword-only parameter per option."""
    named_parameters = [
        parameter for parameter in method_signature.parameters.values() if parameter.kind != Parameter.VAR_KEYWORD
    ]
    option_parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=_OPTION_DEFAULTS.get(name)) for name in Options.__annotations__
    ]
    return method_signature.replace(parameters=named_parameters + option_parameters)


def _complete_docstring(docstring: str | None, parameter_names: list[str]) -> str:
    """Return `docstring` with a Parameters section that describes `parameter_names`, in that order.

    A description in `docstring` overrides the shared description of the same parameter.
    """
    summary, sections = _parse_docstring(docstring)
    descriptions = _SHARED_DESCRIPTIONS | _parse_entries(sections.pop("Parameters", ""))
    entries = [f"{name}\n{descriptions[name].rstrip()}" for name in parameter_names if name in descriptions]
    sections = {"Parameters": "\n".join(entries), **sections}
    formatted_sections = [f"{heading}\n{'-' * len(heading)}\n{body.rstrip()}" for heading, body in sections.items()]
    return "\n\n".join([summary.rstrip(), *formatted_sections])
