"""The estimators and scorers, in scikit-learn's own checks, pipelines and searches."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, davies_bouldin_score, silhouette_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import frameclust as fc
from frameclust.sklearn import Clusterer, Encoder, scorer
from tests.frames_for_tests import FEATURE_COLUMNS, assert_close, make_mixed_frame, to_polars


@parametrize_with_checks([Encoder(), Clusterer(3), Clusterer(3, "ward")])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_encoder_feeds_a_raw_frame_to_a_classifier(library, penguins):
    features = library(penguins.drop(columns=["species", "year"]))
    pipeline = make_pipeline(Encoder(), KNeighborsClassifier())
    accuracies = cross_val_score(pipeline, features, penguins["species"], error_score="raise")
    assert accuracies.min() > 0.9


def test_encoder_preserves_distances_to_rows_with_unseen_and_missing_values(library):
    train_rows = make_mixed_frame(100)[FEATURE_COLUMNS]
    new_rows = make_mixed_frame(20, missing_rate=0.2, seed=1)[FEATURE_COLUMNS].assign(shape="unseen")
    encoder = clone(Encoder(weights={"x": 2})).fit(library(train_rows))
    encoder = pickle.loads(pickle.dumps(encoder))
    expected = train_rows.clust.distances(new_rows, metric=train_rows.clust.fit(weights={"x": 2}))
    train_points = encoder.transform(library(train_rows))
    new_points = encoder.transform(library(new_rows[FEATURE_COLUMNS[::-1]]))
    assert_close(cdist(train_points, new_points), expected)


def test_pandas_output_keeps_the_index():
    rows = make_mixed_frame()[FEATURE_COLUMNS].set_axis(range(100, 160))
    encoder = Encoder().set_output(transform="pandas")
    encoded = encoder.fit_transform(rows)
    assert encoded.index.equals(rows.index)
    assert encoded.columns.tolist() == encoder.get_feature_names_out().tolist()


@pytest.mark.parametrize("settings", [{"k": 3}, {"k": 3, "method": "kmedoids"}, {"method": "hdbscan", "min_size": 8}])
def test_clusterer_labels_equal_those_of_cluster(library, settings):
    frame = make_mixed_frame(200, missing_rate=0.05)[FEATURE_COLUMNS]
    clusterer = pickle.loads(pickle.dumps(Clusterer(**settings).fit(library(frame))))
    assert clusterer.labels_.tolist() == frame.clust.cluster(**settings).fillna(-1).tolist()
    predictions = clusterer.predict(library(frame))
    assert predictions.tolist() == frame.clust.model(**settings).predict(frame).fillna(-1).tolist()
    if "k" in settings:
        assert np.array_equal(predictions, clusterer.labels_)


def test_clusterer_with_precomputed_distances_has_labels_but_no_predict():
    frame = make_mixed_frame()[FEATURE_COLUMNS]
    clusterer = Clusterer(3, "average", metric=fc.Precomputed(frame.clust.distances()))
    assert adjusted_rand_score(clusterer.fit_predict(frame), frame.clust.cluster(3, "average")) == 1
    assert not hasattr(clusterer, "predict")


@pytest.mark.parametrize("index", ["silhouette", "davies_bouldin", "adjusted_rand"])
def test_grid_search_selects_k_on_a_raw_frame(library, index):
    values, truth = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    frame = pd.DataFrame(values, columns=["x", "y"]).assign(kind=np.array(["a", "b", "c"])[truth])
    frame.loc[::40, "x"] = None
    search = GridSearchCV(Clusterer(), {"k": [2, 3, 6]}, scoring=scorer(index), cv=3, error_score="raise")
    assert search.fit(library(frame), truth).best_params_ == {"k": 3}
    assert pickle.loads(pickle.dumps(search)).score(library(frame), truth) == search.score(library(frame), truth)


def test_grid_search_scores_an_estimator_without_predict():
    values, truth = make_moons(600, noise=0.05, random_state=0)
    frame = pd.DataFrame(values, columns=["x", "y"])
    pipeline = make_pipeline(Encoder(), DBSCAN())
    search = GridSearchCV(pipeline, {"dbscan__eps": [0.02, 0.08]}, scoring=scorer("dbcv"), cv=2, error_score="raise")
    assert adjusted_rand_score(truth, search.fit(frame).best_estimator_[-1].labels_) > 0.95


def test_scorer_matches_scikit_learn_and_negates_minimized_indices():
    values = make_blobs(100, random_state=0)[0]
    model = KMeans(4, random_state=0).fit(values)
    assert scorer(metric="euclidean")(model, values) == pytest.approx(silhouette_score(values, model.labels_))
    negated_scorer = scorer("davies_bouldin", metric="euclidean")
    assert negated_scorer(model, values) == pytest.approx(-davies_bouldin_score(values, model.labels_))
    assert np.isnan(scorer()(DBSCAN(1e-9), values))


def test_scorer_uses_the_estimator_columns():
    frame = make_mixed_frame(100)
    model = Clusterer(3, columns=["x", "y"]).fit(frame)
    assert scorer()(model, frame) == pytest.approx(frame.clust.silhouette(model.labels_, columns=["x", "y"]))


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check_name",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
    ],
)
def test_encoder_passes_the_output_and_feature_name_checks(check_name):
    getattr(estimator_checks, check_name)("Encoder", Encoder())


def test_array_is_matched_by_position_to_integer_column_names():
    frame = make_mixed_frame()[["x", "y"]].set_axis([1, 0], axis="columns")
    encoder = Encoder().fit(frame)
    assert_close(encoder.transform(frame.to_numpy()), encoder.transform(frame[[0, 1]]))


@pytest.mark.parametrize("convert", [lambda frame: to_polars(frame).lazy(), pa.table], ids=["lazy", "arrow"])
def test_estimators_and_scorer_take_other_frame_types(convert):
    frame = make_mixed_frame()[FEATURE_COLUMNS]
    clusterer = Clusterer(3).fit(convert(frame))
    assert np.array_equal(clusterer.predict(convert(frame)), Clusterer(3).fit_predict(frame))
    assert scorer()(clusterer, convert(frame)) == pytest.approx(scorer()(clusterer, frame))
    assert_close(Encoder().fit_transform(convert(frame)), Encoder().fit_transform(frame))


@pytest.mark.usefixtures("all_warnings_filter")
@pytest.mark.parametrize("estimator", [Clusterer(3), make_pipeline(Encoder(), KMeans(3, random_state=0))])
def test_scorer_omits_an_identifier_that_a_small_fold_would_not_reveal(library, estimator):
    frame = make_mixed_frame(100)[["x", "y"]].assign(name=[f"person {index}" for index in range(100)])
    fitted = clone(estimator).fit(library(frame[:85]))
    fold = library(frame[85:])
    assert scorer()(fitted, fold) == pytest.approx(fold.clust.silhouette(fitted.predict(fold), columns=["x", "y"]))


def test_scorer_reads_a_fold_as_the_estimator_read_its_rows():
    """The dates of the fold alone could be day-first or month-first, and only the estimator knows the sentinel."""
    clean = make_mixed_frame()[["x"]].assign(day=pd.date_range("2024-03-01", periods=60))
    clean.loc[3, "x"] = np.nan
    raw = clean.fillna({"x": -999}).assign(day=clean["day"].dt.strftime("%d/%m/%Y"))
    clusterer = Clusterer(3, null_values=[-999]).fit(raw)
    expected = clean[:12].clust.silhouette(clusterer.labels_[:12])
    assert scorer()(clusterer, raw[:12]) == pytest.approx(expected)


@pytest.mark.parametrize("has_routing", [False, True])
@pytest.mark.parametrize("scoring", [scorer(), {"score": scorer()}], ids=["single", "dict"])
def test_search_scores_with_sample_weight(scoring, has_routing):
    frame = make_mixed_frame()[["x", "y"]]
    weights = 1 + np.arange(60) % 4
    rows = np.arange(60)
    with config_context(enable_metadata_routing=has_routing):
        estimator = Clusterer(3).set_fit_request(sample_weight=True) if has_routing else Clusterer(3)
        search = GridSearchCV(estimator, {}, scoring=scoring, refit="score", cv=[(rows, rows)], error_score="raise")
        search.fit(frame, sample_weight=weights)
    expected = frame.clust.silhouette(search.best_estimator_.labels_, row_weights=weights)
    assert search.best_score_ == pytest.approx(expected)


def test_errors_name_the_invalid_input():
    with pytest.raises(fc.FrameclustError, match="silhouette"):
        scorer("silhuette")
    with pytest.raises(fc.FrameclustError, match="as y"):
        scorer("nmi")(Clusterer(2).fit(make_mixed_frame()), make_mixed_frame())
    with pytest.raises(fc.FrameclustError, match="'x'"):
        Encoder().fit(make_mixed_frame()).transform(make_mixed_frame().drop(columns="x"))
