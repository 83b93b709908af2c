"""The mixture method and its model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import frameclust as fc
from frameclust.clustering.mixture_density import MixtureDensity, MixtureInput
from tests.clustering.test_kmeans import make_blob_frame
from tests.dask.partitions import to_dask_frame
from tests.frames_for_tests import FEATURE_COLUMNS, assert_close, make_mixed_frame


@pytest.mark.parametrize("has_full_covariances", [False, True])
def test_log_density_marginalizes_missing_values(has_full_covariances):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(2, 3, 5))
    covariances = factors @ factors.mT * (1 if has_full_covariances else np.eye(3))
    density = MixtureDensity(
        proportions=np.array([0.3, 0.7]),
        means=rng.normal(size=(2, 3)),
        covariances=covariances if has_full_covariances else covariances.diagonal(axis1=1, axis2=2),
        category_probabilities=np.array([[0.1, 0.9], [0.6, 0.4]]),
        axis_exponents=np.ones(3),
        category_exponents=np.full(2, 0.5),
    )
    values = np.array([[1, 2, 3], [np.nan, 0, 1], [np.nan, -1, np.nan], [np.nan] * 3])
    codes = np.array([0, -1, 1, 1])
    expected = np.zeros((2, 4))
    for component, row in np.ndindex(expected.shape):
        axes = np.flatnonzero(~np.isnan(values[row]))
        likelihood = density.proportions[component]
        if len(axes):
            covariance = covariances[component][np.ix_(axes, axes)]
            likelihood *= multivariate_normal.pdf(values[row, axes], density.means[component, axes], covariance)
        if codes[row] >= 0:
            likelihood *= density.category_probabilities[component, codes[row]] ** 0.5
        expected[component, row] = np.log(likelihood)
    assert_close(density.compute_log_densities(MixtureInput(values.T, codes[None], 2)), expected)


def test_probabilities_match_scikit_learn(library):
    rng = np.random.default_rng(0)
    values = np.vstack([rng.normal(size=(4000, 2)) @ [[1, 0.8], [0, 0.6]], rng.normal([3, 0], [0.5, 1], (2000, 2))])
    frame = library(pd.DataFrame(values, columns=["x", "y"]))
    peer = GaussianMixture(2, tol=1e-6, random_state=0).fit(values)
    expected = peer.predict_proba(values)[:, np.argsort(-peer.weights_)]
    assert np.abs(frame.clust.model(2, "mixture").predict_proba(frame).to_numpy() - expected).mean() < 0.003


def test_parallel_elongated_clusters_are_separated():
    truth = np.arange(400) % 2
    along, across = np.random.default_rng(0).normal(size=(2, 400)) * [[8], [0.3]] + [0 * truth, 3 * truth]
    frame = pd.DataFrame({"x": along + across, "y": along - across})
    assert adjusted_rand_score(truth, frame.clust.cluster(2)) < 0.1
    assert adjusted_rand_score(truth, frame.clust.cluster(2, "mixture")) == 1


def test_saved_and_pickled_models_predict_alike(library, tmp_path):
    frame = library(make_mixed_frame(200, missing_rate=0.1)[FEATURE_COLUMNS])
    model = frame.clust.model(3, "mixture")
    probabilities = model.predict_proba(frame).to_numpy()
    assert probabilities.argmax(axis=1).tolist() == list(model.labels) == list(frame.clust.cluster(3, "mixture"))
    assert_close(probabilities.sum(axis=1), np.ones(200))
    model.save(tmp_path / "model.json")
    for restored in (fc.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_close(restored.predict_proba(frame).to_numpy(), probabilities)


def test_saved_file_omits_the_mean_of_a_single_row(tmp_path):
    frame = pd.DataFrame({"x": [0.1, 0.2, 0.3, 0.4, 9.87]})
    model = frame.clust.model(2, "mixture")
    model.save(tmp_path / "model.json")
    fitted_means, saved_means = (
        each._predictor.model.density.means for each in (model, fc.load(tmp_path / "model.json"))
    )
    assert abs(fitted_means.max() - saved_means.max()) > 1e-4


def test_unseen_category_counts_as_missing():
    frame, truth = make_blob_frame(100, 1, 2, center_sd=1)
    model = frame.assign(plan=np.array(["basic", "pro"])[truth]).clust.model(2, "mixture")
    probabilities = model.predict_proba(pd.DataFrame({"x0": 0.5, "plan": ["trial", None, "pro"]})).to_numpy()
    assert_close(probabilities[0], probabilities[1])
    assert np.abs(probabilities[0] - probabilities[2]).max() > 0.1


def test_row_weights_equal_repeated_rows():
    frame, _ = make_blob_frame(90, 2, 2, seed=1, center_sd=3)
    weights = np.arange(90) % 4
    expected = frame.loc[frame.index.repeat(weights)].clust.model(2, "mixture").predict_proba(frame)
    assert_close(frame.clust.model(2, "mixture", row_weights=weights).predict_proba(frame), expected)


def test_dask_equals_pandas():
    import frameclust.dask  # noqa: F401

    frame = make_mixed_frame(120, missing_rate=0.05)[FEATURE_COLUMNS]
    labels = to_dask_frame(frame, [0, 30, 70]).clust.cluster(3, "mixture").compute()
    assert labels.tolist() == frame.clust.cluster(3, "mixture").tolist()


def test_metric_without_coordinates_is_rejected():
    with pytest.raises(fc.FrameclustError, match="method='mixture' models the columns themselves"):
        make_blob_frame(20, 2, 2)[0].clust.cluster(2, "mixture", metric="canberra")
