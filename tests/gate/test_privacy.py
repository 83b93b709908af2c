"""Saved files hold no rare value of a high-cardinality column, and give the same results when loaded."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import frameclust as fc
import frameclust.dask


@pytest.fixture
def people():
    """Fifty names with 4 rows each, and one with 100."""
    names = [f"Secret {n % 50:02}" for n in range(200)] + ["Common"] * 100
    return pd.DataFrame({"x": np.random.default_rng(0).normal(size=300), "k": np.arange(300) % 2, "who": names})


FORMS = {
    "text": lambda who: who,
    "categorical": lambda who: who.astype("category"),
    "ordinal": lambda who: pd.Categorical(who, ordered=True),
    "set": lambda who: [[name, "Common"] for name in who],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("all_warnings_filter")
def test_loaded_metric_gives_the_same_distances(tmp_path, library, people, form):
    people = people.assign(who=FORMS[form](people["who"]))
    fitted, path = library(people).clust.fit("k"), tmp_path / "fit.json"
    fitted.save(path)
    fc.load(path).save(path)
    assert "secret" not in path.read_text().lower()
    assert "Common" in path.read_text()
    later = people[170:230]
    later = library(later.assign(who=later["who"].str.upper() + ". ") if form == "text" else later)
    for method in ("distances", "embed"):
        before, after = (getattr(later.clust, method)(metric=metric) for metric in (fitted, fc.load(path)))
        np.testing.assert_array_equal(after, before)


def test_loaded_metric_works_on_dask(tmp_path, people):
    people.clust.fit("k").save(tmp_path / "fit.json")
    score = dd.from_pandas(people, 3).clust.silhouette("k", metric=fc.load(tmp_path / "fit.json"))
    assert score == pytest.approx(people.clust.silhouette("k"))


@pytest.mark.parametrize("options", [{}, {"label": "who"}, {"by": "who"}, {"by": ["who", "k"]}, {"batches": "who"}])
@pytest.mark.parametrize("form", ["text", "ordinal"])
def test_baseline_recognizes_rare_values_without_saving_them(tmp_path, people, options, form):
    people = people.assign(who=FORMS[form](people["who"]))
    people.clust.baseline(**options).save(tmp_path / "baseline.json")
    assert "secret" not in (tmp_path / "baseline.json").read_text().lower()
    checks = people.clust.check(fc.load(tmp_path / "baseline.json"), warn="rows").checks
    assert checks["passed"][checks["check"].isin(["unseen", "group", "type"])].all()


def test_add_batch_saves_no_rare_value_or_exact_extreme(tmp_path, people):
    batch = people.assign(who=people["who"].str.replace("Secret", "Private"), x=people["x"] + 0.1)
    people.clust.baseline().add_batch(batch).save(tmp_path / "baseline.json")
    assert "private" not in (tmp_path / "baseline.json").read_text().lower()
    measurements = fc.load(tmp_path / "baseline.json").groups[()].reference.history.measurements
    assert not np.isin(batch["x"], measurements).any()


def test_small_group_has_only_counts_and_rates(people):
    baseline = people.assign(team=np.where(people.index < 9, "board", "staff")).clust.baseline(by="team")
    names = {key.name for key in baseline.groups["board"].reference.history.keys}
    assert "nulls" in names
    assert names.isdisjoint({"landmarks", "location", "median", "scale", "share"})


@pytest.mark.parametrize("options", [{}, {"label": "k"}, {"batches": "day"}])
def test_sampling_weight_does_not_make_a_rare_value_disclosable(tmp_path, people, options):
    people = people.assign(day=people.index % 5, bonus=np.nan, weight=0.5)
    people.loc[[0, 5], ["bonus", "weight"]] = [[1234, 90.5], [5678, 90.5]]
    baseline = people.clust.baseline(row_weights="weight", **options).add_batch(people, row_weights="weight")
    baseline.save(tmp_path / "baseline.json")
    text = (tmp_path / "baseline.json").read_text()
    assert "secret" not in text.lower()
    assert "Common" in text
    names = {key.name for key in baseline.groups[()].reference.history.keys if key.series.column == "bonus"}
    assert "nulls" in names
    assert names.isdisjoint({"landmarks", "location", "median", "scale", "share", "association"})
