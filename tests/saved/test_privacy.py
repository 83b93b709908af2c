"""No kind of saved file reveals a row's vector or location, a rare value, or the values of a small group."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import frameclust as fc
from frameclust.clustering.registry import CLUSTERING_METHODS
from frameclust.data.kinds.geo import to_unit_vectors
from frameclust.support.privacy import round_small_centers
from tests.frames_for_tests import assert_close, to_column_dict

pytestmark = pytest.mark.usefixtures("all_warnings_filter")

ROW_COUNT = 151  # odd, so that a median is a row's value
RARE_COLUMNS = ["phone", "code", "price", "birthday", "street"]
KINDS = {"place": fc.Geo("lat", "lon")} | dict.fromkeys(RARE_COLUMNS, "nominal")
FEATURES = ["salary", "account", "vector", "lat", "lon", "tags", *RARE_COLUMNS]


def make_people(has_outlier):
    """Return rows of values that are too precise to occur by chance. Row 0 is the only one of its team.

    If `has_outlier`, row 0 is also far from all other rows, and forms a cluster of its own.
    """
    rng = np.random.default_rng(0)
    segments = np.arange(ROW_COUNT) % 2
    shifts = 5.0 * segments
    if has_outlier:
        shifts[0] = 400
    people = np.arange(ROW_COUNT) // 3
    vectors = rng.normal(size=(ROW_COUNT, 6)) + shifts[:, None]
    vectors[7] = np.nan
    return pd.DataFrame(
        {
            "salary": 1000 * (30 + shifts + rng.normal(size=ROW_COUNT)),
            "account": rng.integers(10**18, 2 * 10**18, ROW_COUNT),
            "vector": list(vectors),
            "lat": 40 + (shifts + rng.normal(size=ROW_COUNT)) / 10,
            "lon": 10 + (shifts + rng.normal(size=ROW_COUNT)) / 10,
            "tags": [["member", f"alias {person}"] for person in people],
            "phone": 4_155_550_000 + 37 * people,
            "code": 1234.5625 + people,
            "price": [Decimal(f"7{person}.03125") for person in people],
            "birthday": pd.Timestamp("1961-02-03") + pd.to_timedelta(101 * people, "D"),
            "street": [f"{person} Quiet Lane" for person in people],
            "team": ["board", *np.array(["east", "west"])[segments[1:]]],
            "day": np.arange(ROW_COUNT) % 5,
        }
    )


class SavedFile:
    """The text and the numbers of the file that `saveable` writes, and the object that loads from it."""

    def __init__(self, saveable, directory):
        path = directory / "saved.json"
        saveable.save(path)
        self.text = path.read_text()
        self.loaded = fc.load(path)
        self.metric = self.loaded if isinstance(self.loaded, fc.FittedMetric) else self.loaded.metric
        self.scalars = []
        json.loads(
            self.text,
            parse_float=lambda text: self.scalars.append(float(text)),
            parse_int=lambda text: self.scalars.append(int(text)),
        )

    def contains(self, values):
        """Return a mask of the `values` that equal a number in the file, up to rounding error."""
        numbers = np.unique(np.array(self.scalars, float))
        tolerances = 1e-12 * np.abs(values) + 1e-14
        return numbers.searchsorted(values - tolerances) < numbers.searchsorted(values + tolerances, "right")

    def find_rows(self, feature_name, axes):
        """Return the indices of the (rows, width) `axes` that the file has, as they are or in the metric's encoding."""
        feature = self.metric.get_feature(feature_name)
        forms = [axes, axes / np.linalg.norm(axes, axis=1, keepdims=True)]
        if feature.spread is not None and feature.spread.all():
            encoded = (axes - feature.center) / feature.spread
            forms += [encoded, encoded * feature.weight ** (1 / self.metric.metric.p)]
        return [int(row) for form in forms for row in np.flatnonzero(self.contains(form).all(axis=1))]


def get_location_vectors(frame):
    return to_unit_vectors(np.radians(frame["lat"]), np.radians(frame["lon"])).T


def assert_reveals_no_row(saved_file, frame):
    assert saved_file.find_rows("vector", np.stack(frame["vector"])) == []
    assert saved_file.find_rows("place", get_location_vectors(frame)) == []
    assert not saved_file.contains(frame[["lat", "lon"]].to_numpy()).all(axis=1).any()
    assert not saved_file.contains(frame[["phone", "code", "price"]].to_numpy(float)).any()
    assert not saved_file.contains(frame["salary"].to_numpy()[:1]).any() or frame["salary"][0] < 1e5
    assert set(frame["account"]).isdisjoint(saved_file.scalars)
    rare_texts = ["alias", "Quiet", *frame["phone"].astype(str), *frame["birthday"].dt.strftime("%Y-%m-%d")]
    assert [text for text in rare_texts if text in saved_file.text] == []


@pytest.mark.parametrize("has_outlier", [False, True])
@pytest.mark.parametrize("scale", ["robust", "sd", "range", None])
def test_metric_reveals_no_row_and_keeps_its_results(library, scale, has_outlier, tmp_path):
    frame = make_people(has_outlier)
    fitted = library(frame).clust.fit(metric=fc.MinkowskiVDM(scale=scale), columns=FEATURES, kinds=KINDS)
    saved_file = SavedFile(fitted, tmp_path)
    assert_reveals_no_row(saved_file, frame)
    batch = library(frame[4:20])
    assert_close(batch.clust.embed(metric=saved_file.loaded), batch.clust.embed(metric=fitted))
    assert SavedFile(saved_file.loaded, tmp_path).text == saved_file.text


@pytest.mark.parametrize("method", sorted(CLUSTERING_METHODS.keys() - {"kmedoids", "kmodes"}))
def test_model_reveals_no_row(method, tmp_path):
    frame = make_people(has_outlier=True)
    k = None if method == "hdbscan" else 3
    weights = {"vector": 50, "place": 50}
    model = frame.clust.model(k, method, columns=FEATURES, kinds=KINDS, weights=weights)
    saved_file = SavedFile(model, tmp_path)
    assert_reveals_no_row(saved_file, frame)
    assert saved_file.loaded.predict(frame).equals(model.predict(frame))


def test_model_of_integers_as_categories_reveals_no_rare_value(tmp_path):
    frame = make_people(has_outlier=False)[["phone", "team"]]
    model = frame.clust.model(2, "kmodes", columns=["phone", "team"])
    saved_file = SavedFile(model, tmp_path)
    assert set(frame["phone"]).isdisjoint(saved_file.scalars)
    assert saved_file.loaded.predict(frame).equals(model.predict(frame))


@pytest.mark.parametrize("arguments", [{}, {"by": "team"}, {"label": "team"}, {"batches": "day"}, {"by": "phone"}])
def test_baseline_reveals_no_row(arguments, tmp_path):
    frame = make_people(has_outlier=True)
    kinds = {name: kind for name, kind in KINDS.items() if name != arguments.get("by")}
    assert_reveals_no_row(SavedFile(frame.clust.baseline(kinds=kinds, **arguments), tmp_path), frame)


@pytest.mark.parametrize("row_count", [1, 3, 9])
def test_baseline_reveals_no_value_of_a_small_group(row_count, tmp_path):
    frame = make_people(has_outlier=False)[["salary", "lat", "team"]]
    frame.loc[: row_count - 1, "team"] = "board"
    saved_file = SavedFile(frame.clust.baseline(by="team"), tmp_path)
    assert not saved_file.contains(frame[["salary", "lat"]][:row_count].to_numpy()).any()


@pytest.mark.parametrize(("method", "arguments"), [("fit", ()), ("model", (2,)), ("baseline", ())])
def test_features_that_only_one_row_has_are_not_revealed(method, arguments, tmp_path):
    people = make_people(has_outlier=False)
    frame = people[["salary", "vector", "lat", "lon"]].assign(bonus=1234.56789)
    frame.loc[1:, ["vector", "lat", "lon", "bonus"]] = None
    options = {"columns": list(frame), "kinds": {"place": KINDS["place"]}}
    saved_file = SavedFile(getattr(frame.clust, method)(*arguments, **options), tmp_path)
    values = [*frame["vector"][0], *get_location_vectors(people)[0], *frame.loc[0, ["lat", "lon", "bonus"]]]
    assert not saved_file.contains(np.array(values, float)).any()


def test_sampling_weight_does_not_make_a_rare_value_frequent(tmp_path):
    frame = make_people(has_outlier=False)[["salary", "phone", "tags"]]
    row_weights = np.where(np.arange(ROW_COUNT) == 0, 500.5, 0.5)
    saved_file = SavedFile(frame.clust.fit(kinds={"phone": "nominal"}, row_weights=row_weights), tmp_path)
    assert set(frame["phone"]).isdisjoint(saved_file.scalars)
    assert "alias" not in saved_file.text


def test_digest_matches_other_spellings_of_its_value(tmp_path):
    frame = make_people(has_outlier=False)[["salary", "street"]]
    frame["street"] = frame["street"].str.replace("Lane", "Straße")
    fitted = frame.clust.fit()
    respelled = frame.assign(street=frame["street"].str.upper())
    saved_file = SavedFile(fitted, tmp_path)
    assert "Quiet" not in saved_file.text
    assert_close(respelled.clust.distances(metric=saved_file.loaded), frame.clust.distances(metric=fitted))


def test_results_name_the_hashed_values_that_a_frame_has(library, tmp_path):
    frame = make_people(has_outlier=False)[["salary", "phone", "birthday"]]
    loaded = SavedFile(frame.clust.fit(kinds={"phone": "nominal", "birthday": "nominal"}), tmp_path).loaded
    centroids = to_column_dict(library(frame[:6]).clust.centroids([0, 0, 0, 1, 1, 1], metric=loaded))
    assert centroids["phone"] == frame["phone"][[0, 3]].tolist()
    assert centroids["birthday"] == frame["birthday"][[0, 3]].tolist()
    as_floats = library(frame.astype({"phone": float}))
    assert_close(as_floats.clust.distances(metric=loaded), frame.clust.distances(metric=loaded))


@pytest.mark.parametrize("name", ["metric", "model", "baseline"])
def test_format_2_file_reveals_no_row_once_it_is_saved_again(name, tmp_path):
    """The files were written by release 0.3.0 from these columns of `make_people`."""
    frame = make_people(has_outlier=False)[["vector", "lat", "lon", "phone"]]
    path = Path(__file__).parent / f"{name}-2-people.json"
    assert str(frame["phone"][0]) in path.read_text()
    original = fc.load(path)
    saved_file = SavedFile(original, tmp_path)
    assert saved_file.find_rows("vector", np.stack(frame["vector"])) == []
    assert saved_file.find_rows("place", get_location_vectors(frame)) == []
    assert set(frame["phone"]).isdisjoint(saved_file.scalars)
    assert_close(frame.clust.distances(metric=saved_file.loaded), frame.clust.distances(metric=original))
    if name == "model":
        assert saved_file.loaded.predict(frame).equals(original.predict(frame))


def test_rounding_moves_only_small_centers_and_keeps_them_nearest_to_their_position():
    coordinates = np.random.default_rng(0).integers(0, 50, (5, 20)).astype(float)
    row_counts = np.arange(20.0)
    rounded = round_small_centers(coordinates, row_counts)
    assert (rounded[:, :10] != coordinates[:, :10]).all()
    assert np.array_equal(rounded[:, 10:], coordinates[:, 10:])
    distances = np.linalg.norm(coordinates[:, :, None] - rounded[:, None], axis=0)
    assert distances.argmin(axis=1).tolist() == list(range(20))
