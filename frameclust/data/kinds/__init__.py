"""The column kinds, one per module. Register a new kind in `KINDS`; the docstring of `Kind` describes its hooks."""

from collections.abc import Hashable, Iterable
from typing import Any

from frameclust.data.column import Kind
from frameclust.data.kinds.base import UNREADABLE
from frameclust.data.kinds.continuous import CONTINUOUS, Continuous
from frameclust.data.kinds.cyclic import Cyclic
from frameclust.data.kinds.geo import Geo
from frameclust.data.kinds.nominal import NOMINAL, Nominal
from frameclust.data.kinds.ordinal import ORDINAL, Ordinal
from frameclust.data.kinds.tags import Set
from frameclust.data.kinds.vector import VECTOR, Vector
from frameclust.support.errors import FrameclustError, format_list, require_choice

__all__ = ["CONTINUOUS", "KINDS", "NOMINAL", "ORDINAL", "UNREADABLE", "VECTOR", "Kind", "Ordinal", "parse_kind"]

KINDS: dict[str, type[Kind]] = {kind.name: kind for kind in (Continuous, Ordinal, Nominal, Vector, Cyclic, Geo, Set)}


def parse_kind(column_name: Hashable, declaration: Any) -> Kind:
    """Return the kind that `declaration`, the `kinds=` entry for `column_name`, selects.

    `declaration` is a `Kind`, the name of one, or the ordered categories of an ordinal column.
    """
    if isinstance(declaration, Kind):
        return declaration
    if isinstance(declaration, str):
        require_choice("kind", declaration, KINDS)
        return KINDS[declaration].from_defaults()
    if isinstance(declaration, set | frozenset | dict) or not isinstance(declaration, Iterable):
        raise FrameclustError(
            f"The kind of {column_name!r} must be one of {format_list(KINDS)} or a list of levels; got {declaration!r}."
        )
    return Ordinal(tuple(declaration))
