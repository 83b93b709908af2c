"""Builders and probes for the tests of reading."""

import numpy as np
import pandas as pd

from tests.frames_for_tests import assert_close, to_column_dict

ROWS = np.arange(48)


def make_frame(values, replacements=None):
    """Return the column `c` of `values`, repeated to 48 rows, beside a number `x` and a label `k`.

    `replacements` maps row positions to the values that `c` has there instead.
    """
    values = list(values)
    values = [(replacements or {}).get(row, values[row % len(values)]) for row in ROWS]
    return pd.DataFrame({"x": np.sin(ROWS), "c": values, "k": np.array(["left", "right"])[ROWS // 5 % 2]})


def get_schema_row(frame, name="c", **options):
    """Return the fields of the column `name` in the schema of `frame`, as a dict."""
    schema = to_column_dict(frame.clust.schema(**options))
    return {field: values[schema["column"].index(name)] for field, values in schema.items()}


def assert_same_distances(actual_frame, expected_frame, **options):
    """Assert that both frames have the same distances, if `expected_frame` is read with `options`."""
    assert_close(actual_frame.clust.distances(), expected_frame.clust.distances(**options))
