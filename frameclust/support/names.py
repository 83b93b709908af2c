"""Column names that are missing values, as `pivot` and `crosstab` produce in pandas."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd


class _MissingName(float):
    """A NaN that equals every NaN, so that it can be compared and looked up like any other name.

    `!=` is inherited and always true, because that is how pandas recognizes it as missing in a result.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, float) and bool(np.isnan(other))

    def __hash__(self) -> int:
        return hash(np.nan)

    def __reduce__(self) -> tuple[Any, ...]:
        return float, ("nan",)  # a pickle must not refer to this class


MISSING_NAME = _MissingName("nan")


def normalize_name(name: Any) -> Hashable:
    """Return `name` with NaN, `pd.NA` and `pd.NaT` replaced by `MISSING_NAME`, also within a tuple."""
    if type(name) is tuple:
        return tuple(map(normalize_name, name))
    is_missing = name is pd.NA or name is pd.NaT or MISSING_NAME.__eq__(name)
    return MISSING_NAME if is_missing else name
