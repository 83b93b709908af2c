"""On seeded random frames, every way of grouping rows equals a loop over the groups with scikit-learn."""

from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_samples

import frameclust.dask  # noqa: F401
from tests.frames_for_tests import assert_close, to_column_dict

FEATURES = ["x", "y"]
EUCLIDEAN_OPTIONS = {"metric": "euclidean", "columns": FEATURES}
ARGUMENT_FORMS = ["name", "array", "derived"]
COLUMN_NAME_BY_ROLE = {"label": "k", "key": "g"}

# These use only operators that pandas, polars and Dask share.
DERIVATION_BY_ROLE = {
    "label": lambda get_column: get_column("k") * 2 + 1,
    "key": lambda get_column: get_column("x") // 100 + 2 * get_column("g"),
}


class ExpectedScores(NamedTuple):
    silhouette_samples: np.ndarray
    silhouette_by_key: dict
    adjusted_rand_by_key: dict


class GroupingCase(NamedTuple):
    frame: pd.DataFrame  # its column `row` has the row positions; its index is shuffled
    form_by_role: dict  # one of `ARGUMENT_FORMS` for "label" and for "key"

    def get_values(self, role):
        """Return the value of `role` in each row, as a NumPy array."""
        if self.form_by_role[role] == "derived":
            return DERIVATION_BY_ROLE[role](self.frame.get).to_numpy()
        return self.frame[COLUMN_NAME_BY_ROLE[role]].to_numpy()

    def build_argument(self, role, get_column, convert_array):
        """Return the argument for `role` in the form that this case specifies."""
        if self.form_by_role[role] == "name":
            return COLUMN_NAME_BY_ROLE[role]
        if self.form_by_role[role] == "array":
            return convert_array(self.get_values(role))
        return DERIVATION_BY_ROLE[role](get_column)

    def build_arguments(self, get_column, convert_array=np.asarray):
        """Return the label and the key as a user would pass them. `get_column` returns a native column by name."""
        return [self.build_argument(role, get_column, convert_array) for role in ("label", "key")]

    def compute_expected_scores(self):
        """Score each group separately with scikit-learn."""
        labels = self.get_values("label")
        keys = self.get_values("key")
        expected = ExpectedScores(np.empty(len(keys)), {}, {})
        for key in np.unique(keys).tolist():
            in_group = keys == key
            samples = silhouette_samples(self.frame[FEATURES][in_group], labels[in_group])
            expected.silhouette_samples[in_group] = samples
            expected.silhouette_by_key[key] = samples.mean()
            expected.adjusted_rand_by_key[key] = adjusted_rand_score(self.frame["truth"][in_group], labels[in_group])
        return expected


@pytest.fixture(params=range(9))
def case(request):
    """A random frame for each combination of a label form and a key form."""
    rng = np.random.default_rng(request.param)
    row_count = int(rng.integers(150, 300))
    labels = rng.integers(0, rng.integers(2, 5), row_count)
    columns = {
        "unused": rng.choice(["a", "b"], row_count),
        "x": rng.normal(size=row_count),
        "y": rng.normal(size=row_count) + 2 * labels,
        "k": labels,
        "g": rng.integers(0, rng.integers(1, 4), row_count),
        "truth": rng.choice(["yes", "no"], row_count),
        "row": np.arange(row_count),
    }
    frame = pd.DataFrame(columns, index=rng.permutation(row_count) * 3)
    return GroupingCase(frame, {"label": ARGUMENT_FORMS[request.param // 3], "key": ARGUMENT_FORMS[request.param % 3]})


def assert_scores_by_key(table, expected_by_key):
    keys, scores = to_column_dict(table).values()
    assert sorted(keys) == list(expected_by_key)
    assert_close(scores, [expected_by_key[key] for key in keys])


def assert_matches_scikit_learn(case, accessor, label, **options):
    expected = case.compute_expected_scores()
    samples = accessor.silhouette_samples(label, **EUCLIDEAN_OPTIONS, **options)
    assert_close(samples["silhouette"], expected.silhouette_samples, atol=1e-9)
    assert_scores_by_key(accessor.silhouette(label, **EUCLIDEAN_OPTIONS, **options), expected.silhouette_by_key)
    assert_scores_by_key(accessor.adjusted_rand(label, "truth", **options), expected.adjusted_rand_by_key)


def test_pandas_grouping_matches_scikit_learn(case):
    label, key = case.build_arguments(case.frame.get)
    assert_matches_scikit_learn(case, case.frame.clust, label, by=key)
    assert_matches_scikit_learn(case, case.frame.groupby(key, sort=False).clust, label)


def test_pandas_grouping_aligns_reordered_series(case):
    label, key = case.build_arguments(case.frame.sort_values("y").get)
    assert_matches_scikit_learn(case, case.frame.clust, label, by=key)
    assert_matches_scikit_learn(case, case.frame.groupby(key).clust, label)


@pytest.mark.parametrize("as_expressions", [False, True])
def test_polars_grouping_matches_scikit_learn(case, as_expressions):
    frame = pl.from_pandas(case.frame)
    label, key = case.build_arguments(pl.col if as_expressions else frame.get_column, pl.Series)
    assert_matches_scikit_learn(case, frame.clust, label, by=key)
    assert_matches_scikit_learn(case, frame.lazy().clust, label, by=key)
    assert_matches_scikit_learn(case, frame.group_by(key).clust, label)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_polars_expressions_match_scikit_learn(case, engine):
    arguments = case.build_arguments(pl.col, lambda values: pl.lit(pl.Series(values)))
    label, key = (pl.col(argument) if isinstance(argument, str) else argument for argument in arguments)
    lazy_frame = pl.from_pandas(case.frame).lazy()
    if case.form_by_role["label"] == "array":  # polars does not split a literal among groups
        lazy_frame = lazy_frame.with_columns(label=label)
        label = pl.col("label")
    expected = case.compute_expected_scores()
    samples = lazy_frame.select(label.clust.silhouette_samples(*FEATURES, metric="euclidean").over(key))
    assert_close(samples.collect(engine=engine)["silhouette"], expected.silhouette_samples, atol=1e-9)
    groupby = lazy_frame.group_by(key.alias("key"))
    silhouettes = groupby.agg(label.clust.silhouette(*FEATURES, metric="euclidean"))
    assert_scores_by_key(silhouettes.collect(engine=engine), expected.silhouette_by_key)
    rand_indices = groupby.agg(label.clust.adjusted_rand("truth"))
    assert_scores_by_key(rand_indices.collect(engine=engine), expected.adjusted_rand_by_key)


@pytest.mark.parametrize("source", ["parquet", "shuffled"])
def test_dask_grouping_matches_scikit_learn(case, source, tmp_path):
    pandas_frame = case.frame.assign(label=case.get_values("label"), key=case.get_values("key")).set_index("row")
    expected = case.compute_expected_scores()
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "tasks"}):
        frame = dd.from_pandas(pandas_frame, 5)
        if source == "parquet":
            frame.to_parquet(tmp_path)
            frame = dd.read_parquet(tmp_path)
        else:
            frame = frame.shuffle("truth")
        label, key = case.build_arguments(frame.__getitem__)
        # A Dask frame takes a Dask Series instead of an array.
        if case.form_by_role["label"] == "array":
            label = frame["label"]
        if case.form_by_role["key"] == "array":
            key = frame["key"]
        samples = frame.clust.silhouette_samples(label, by=key, **EUCLIDEAN_OPTIONS).compute()
        assert_close(samples["silhouette"].sort_index(), expected.silhouette_samples, atol=1e-9)
        assert_scores_by_key(frame.clust.silhouette(label, by=key, **EUCLIDEAN_OPTIONS), expected.silhouette_by_key)
        assert_scores_by_key(frame.clust.adjusted_rand(label, "truth", by=key), expected.adjusted_rand_by_key)
