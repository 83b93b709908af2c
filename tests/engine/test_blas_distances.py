"""Distances from matrix products keep 6 digits for float32 input, and 9 for float64 input."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

import frameclust as fc
from frameclust.engine.blas_distances import BlasDistances
from tests import oracle
from tests.engine.embeddings import DISTRIBUTIONS, ROW_COUNT, make_embeddings
from tests.engine.spies import record_calls
from tests.frames_for_tests import assert_close, to_column_dict


@pytest.fixture
def product_calls(monkeypatch):
    """The recorded calls of the matrix product."""
    return record_calls(monkeypatch, BlasDistances, "multiply_factors")


def get_output_dtypes(product_calls):
    return {call.arguments[-1].dtype.name for call in product_calls}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_float32_distances_keep_six_digits(product_calls, distribution):
    values = make_embeddings(distribution).astype(np.float32)
    frame = pd.DataFrame({"embedding": list(values)})
    expected = cdist(values, values)

    distances = frame.clust.distances(metric="euclidean", dtype="float32")
    assert_close(distances, expected, rtol=1e-6, atol=0)
    assert np.array_equal(distances, distances.T)

    cross_distances = frame[:530].clust.distances(frame[500:], metric="euclidean", dtype="float32")
    assert_close(cross_distances, expected[:530, 500:], rtol=1e-6, atol=0)

    labels = np.arange(ROW_COUNT) % 7 // 2
    silhouettes = frame.clust.silhouette_samples(labels, metric="euclidean")["silhouette"]
    assert_close(silhouettes, silhouette_samples(expected, labels, metric="precomputed"), atol=1e-6)

    expected_dtype = "float64" if distribution in ("huge scale", "tiny scale") else "float32"
    assert get_output_dtypes(product_calls) == {expected_dtype}


@pytest.mark.parametrize(
    ("input_dtype", "output_dtype"), [("float64", "float64"), ("float64", "float32"), ("float32", "float64")]
)
def test_float64_input_or_output_uses_float64_products(library, product_calls, input_dtype, output_dtype):
    values = make_embeddings("few tight clusters").astype(input_dtype)
    frame = library(pd.DataFrame(values).add_prefix("x"))
    distances = frame.clust.distances(metric="euclidean", dtype=output_dtype)
    assert_close(distances, cdist(values, values), rtol=1e-9 if output_dtype == "float64" else 1e-7, atol=0)
    assert get_output_dtypes(product_calls) == {"float64"}


def test_float32_products_are_used_with_a_nominal_column(library, product_calls):
    numeric_frame = pd.DataFrame(make_embeddings("gaussian", 90)[:600].astype(np.float32)).add_prefix("x")
    nominal_column = pd.Series(np.array(list("abc"))[np.arange(600) % 3], name="kind")
    frame = pd.concat([numeric_frame, nominal_column], axis=1)
    labels = np.arange(600) % 5
    float64_frame = frame.astype(dict.fromkeys(numeric_frame.columns, float))
    distances = oracle.compute_distances(float64_frame, fc.MinkowskiVDM(), list(frame))
    expected_scores = oracle.compute_pair_statistics(distances, labels)["scores"]

    index_names = ["silhouette", "dunn", "mcclain_rao"]
    scores = to_column_dict(library(frame).clust.evaluate(labels, indices=index_names))
    for index_name in index_names:
        assert_close(scores[index_name], expected_scores[index_name], rtol=1e-6, atol=1e-8)
    assert get_output_dtypes(product_calls) == {"float32"}
