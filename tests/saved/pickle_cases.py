"""The objects in `pickles/`, and the results that each must give.

To add the pickles of a release, run this file with that release installed, and pass the output directory. It uses only
the public API, and skips the cases that the release lacks.
"""

import datetime as dt
import json
import pickle
import sys
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist, cityblock

import frameclust as fc

NUMERIC_COLUMNS = ["amount", "lat"]
SCALAR_COLUMNS = ["amount", "size", "plan", "when"]


def make_frame(row_count=72, offset=0):
    """Return a frame with every kind of column, missing values and rare text. It uses no random numbers."""
    index = np.arange(row_count) + offset
    label = index % 3
    jitter = np.sin(index * 12.9898)
    return pd.DataFrame(
        {
            "amount": np.where(index % 17 == 5, np.nan, 10 * label + 4 * jitter),
            "size": pd.Categorical.from_codes((label + index // 7 % 2) % 3, ["s", "m", "l"], ordered=True),
            "plan": np.where(index % 19 == 4, None, np.array(["basic", "pro", "team"])[(label + (index % 5 == 0)) % 3]),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(index * 7 % 40, "D"),
            "street": [f"{value % 24} Secret Lane" for value in index],
            "hour": (8 * label + jitter) % 24,
            "at": [dt.time(value * 5 % 24) for value in index],
            "lat": 20.0 * label + np.cos(index),
            "lon": 170 + 5 * label + jitter,
            "vector": [[float(code), float(value)] for code, value in zip(label, jitter, strict=True)],
            "tags": [[f"tag {value % 3}", f"secret {value % 22}"] for value in index],
            "label": label,
            "region": np.where(index % 2, "north", "south"),
        }
    )


def build_metric_cases():
    """Return the fitted metrics and metric values, which every release has, by name."""
    frame = make_frame()
    return {
        "fitted_metric": frame.clust.fit(columns=SCALAR_COLUMNS),
        "fitted_function": frame.dropna().clust.fit(columns=NUMERIC_COLUMNS, metric=cityblock),
        "metric_minkowski_vdm": fc.MinkowskiVDM(p=1),
        "metric_gower": fc.Gower(),
        "metric_mahalanobis": fc.Mahalanobis([[4, 1], [1, 9]]),
        "metric_precomputed": fc.Precomputed(cdist(frame[["lat"]][:4], frame[["lat"]][:4])),
    }


def build_cases():
    """Return the objects that the installed release can pickle, by name."""
    cases = build_metric_cases()
    if not hasattr(fc, "Model"):
        return cases
    from frameclust.sklearn import Clusterer, Encoder, scorer

    frame = make_frame()
    features = frame.drop(columns=["label", "region"])
    kinds = {"hour": fc.Cyclic(24), "place": fc.Geo("lat", "lon"), "street": "nominal"}
    return cases | {
        "kind_cyclic": fc.Cyclic(dt.timedelta(days=7)),
        "kind_geo": fc.Geo("lat", "lon"),
        "model": features.clust.model(3, kinds=kinds),
        "baseline": frame[[*SCALAR_COLUMNS, "label", "region"]].clust.baseline("label", by="region"),
        "encoder": Encoder(kinds=kinds).fit(features),
        "clusterer_kmeans": Clusterer(3, kinds=kinds).fit(features),
        "clusterer_kmedoids": Clusterer(3, "kmedoids", kinds=kinds).fit(features),
        "clusterer_kprototypes": Clusterer(3, "kprototypes", kinds=kinds).fit(features),
        "clusterer_kmodes": Clusterer(3, "kmodes", columns=["size", "plan"]).fit(features),
        "scorer": scorer("davies_bouldin", metric=cases["fitted_metric"]),
    }


def compute_file_digest(saved_object):
    """Return the SHA-256 digest of the file that `saved_object.save` writes."""
    with TemporaryDirectory() as directory:
        path = Path(directory) / "saved.json"
        saved_object.save(path)
        return sha256(path.read_bytes()).hexdigest()


def compute_results(name, instance):
    """Apply the case `name` to new rows. The key "numbers" has floats; the other values must match exactly."""
    new_rows = make_frame(12, offset=100)
    complete_rows = new_rows.dropna()[:4]
    match name.split("_"):
        case ["fitted", _] | ["metric", "precomputed"]:
            return {"numbers": complete_rows.clust.distances(metric=instance).tolist()}
        case ["metric", *_]:
            return {"numbers": complete_rows[NUMERIC_COLUMNS].clust.distances(metric=instance).tolist()}
        case ["kind", kind_name]:
            columns = {"cyclic": ["when"], "geo": ["lat", "lon"]}[kind_name]
            return {"numbers": complete_rows[columns].clust.distances(kinds={"when": instance}).tolist()}
        case ["model"]:
            return {
                "numbers": instance.centers[["amount", "hour", "lat", "lon"]].to_numpy().tolist(),
                "streets": instance.centers["street"].tolist(),
                "labels": instance.labels.tolist(),
                "predictions": instance.predict(new_rows).tolist(),
            }
        case ["baseline"]:
            batch = make_frame()[[*SCALAR_COLUMNS, "label", "region"]]
            failures = batch.assign(amount=batch["amount"] * 1000).clust.check("label", instance, by="region").failures
            return {
                "passed": batch.clust.check("label", instance, by="region").passed,
                "detects_scaled_amount": "amount" in set(failures["column"]),
            }
        case ["encoder"]:
            return {
                "numbers": instance.transform(new_rows[:2]).tolist(),
                "axis_count": len(instance.get_feature_names_out()),
            }
        case ["clusterer", _]:
            return {
                "labels": instance.labels_.tolist(),
                "predictions": instance.predict(new_rows).tolist(),
            }
        case ["scorer"]:
            from frameclust.sklearn import Clusterer

            return {"numbers": instance(Clusterer(3, columns="lat").fit(new_rows), new_rows)}
    raise KeyError(name)


class PortablePickler(pickle.Pickler):
    """A pickler that stores pandas objects as constructor calls, so that no pickle depends on pandas internals."""

    def reducer_override(self, instance):
        if isinstance(instance, pd.Series):
            return partial(pd.Series, dtype=str(instance.dtype), name=instance.name), (instance.tolist(),)
        if isinstance(instance, pd.DataFrame):
            return pd.DataFrame, (dict(instance.items()),)
        if isinstance(instance, pd.Timestamp):
            return pd.Timestamp, (instance.isoformat(),)
        return NotImplemented


def write_pickles(output_directory):
    """Write the pickle of each case, and all their results as `expected.json`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    expected = {}
    for name, instance in build_cases().items():
        with (output_directory / f"{name}.pickle").open("wb") as file:
            PortablePickler(file).dump(instance)
        expected[name] = compute_results(name, instance)
    (output_directory / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_pickles(Path(sys.argv[1]))
