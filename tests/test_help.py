"""The help text of each accessor method has every parameter, the return value and an example."""

import inspect
import re

import pandas as pd
import pytest

import frameclust as fc
from tests.frames_for_tests import make_mixed_frame

ACCESSOR = pd.DataFrame().clust
PUBLIC_METHODS = {
    prefix + name: method
    for prefix, namespace in (("", ACCESSOR), ("plot.", ACCESSOR.plot))
    for name, method in inspect.getmembers(namespace, inspect.ismethod)
    if not name.startswith("_")
}


@pytest.mark.parametrize("name", PUBLIC_METHODS)
def test_docstring_describes_every_parameter_and_the_return_value(name):
    method = PUBLIC_METHODS[name]
    parameter_names = list(inspect.signature(method).parameters)
    headings = re.findall(r"^(\w+)\n-+$", method.__doc__, re.MULTILINE)
    text_before_returns, _, _ = method.__doc__.partition("\nReturns")
    documented_names = re.findall(r"^(\w+)\n ", text_before_returns, re.MULTILINE)
    assert headings == ["Parameters", "Returns", "Examples"]
    assert documented_names == parameter_names
    assert {"metric", "columns", "by"} <= set(parameter_names)


@pytest.mark.parametrize("name", PUBLIC_METHODS)
def test_accessor_repr_lists_the_method(name):
    assert name.removeprefix("plot.") in repr(ACCESSOR)


def test_signature_defaults_match_the_actual_defaults():
    frame = make_mixed_frame(cluster_count=4)
    frame["label"] -= 1  # -1 is the default noise label
    arguments = inspect.signature(frame.clust.silhouette).bind("label")
    arguments.apply_defaults()
    with pytest.warns(fc.FrameclustWarning, match="noise"):
        assert frame.clust.silhouette(*arguments.args, **arguments.kwargs) == frame.clust.silhouette("label")
