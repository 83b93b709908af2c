"""What a user would write with pandas, SciPy and scikit-learn in place of each feature. Each takes a pandas frame."""

import io

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import mutual_info_classif
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, export_text

from tests.benchmarks.data import select_features, to_feature_matrix
from tests.benchmarks.input_shapes import cluster_with_scipy, preprocess_features

CLUSTER_COUNT = 4
AGREEMENT_SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
_MAX_SAMPLE_ROWS = 5000  # for a silhouette or a scatter plot


def compute_text_centroids(frame):
    """Parse the columns of `make_text_frame`, whose formats are known, and average them by label."""
    columns = {
        "price": pd.to_numeric(frame["price"].str.replace("$", "").str.replace(",", "")),
        "day": pd.to_datetime(frame["day"], format="%d/%m/%Y"),
        "answer": frame["answer"].map({level: rank for rank, level in enumerate(AGREEMENT_SCALE)}),
    }
    return frame["transport"].str.get_dummies(";").assign(**columns).groupby(frame["label"]).mean()


def compute_derived_silhouette(frame):
    """Encode the hour on a circle, the location on a sphere and the tags as indicators, and compute the silhouette."""
    hour_angle = frame["hour"] * np.pi / 12
    latitude = np.radians(frame["lat"])
    longitude = np.radians(frame["lon"])
    circle_coordinates = [np.cos(hour_angle), np.sin(hour_angle)]
    sphere_coordinates = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    tag_indicators = MultiLabelBinarizer().fit_transform(frame["tags"])
    other_features = preprocess_features(frame.drop(columns=["hour", "lat", "lon", "tags"]))
    values = np.column_stack([other_features, *circle_coordinates, *sphere_coordinates, tag_indicators])
    return metrics.silhouette_score(values, frame["label"])


def sweep_kmeans(frame, cluster_counts):
    """Return the KMeans silhouette at each k. Unlike `sweep`, this has no null reference samples and no verdict."""
    values = preprocess_features(frame)
    labelings = [KMeans(k, n_init=10).fit_predict(values) for k in cluster_counts]
    return [metrics.silhouette_score(values, labels, sample_size=_MAX_SAMPLE_ROWS) for labels in labelings]


def compare_labelings(frame, names):
    """Return three indices for each of the columns `names`. Unlike `compare`, this scores no shuffled labels."""
    values = preprocess_features(frame.drop(columns=names))
    scorers = metrics.silhouette_score, metrics.calinski_harabasz_score, metrics.davies_bouldin_score
    return [scorer(values, frame[name]) for name in names for scorer in scorers]


def fit_pipeline(frame, estimator, labels=None):
    """Return `estimator` behind one-hot encoding and standardization, fitted on the features of `frame`."""
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), make_column_selector("^c")), remainder=StandardScaler()
    )
    return make_pipeline(encoder, estimator).fit(select_features(frame), labels)


def fit_aligned_kmeans(frame, previous_pipeline):
    """Return a KMeans pipeline, and the matching of its clusters with those of `previous_pipeline`."""
    pipeline = fit_pipeline(frame, KMeans(CLUSTER_COUNT, n_init=10))
    overlaps = metrics.confusion_matrix(pipeline[-1].labels_, previous_pipeline.predict(select_features(frame)))
    return pipeline, linear_sum_assignment(overlaps, maximize=True)


def fit_ward_classifier(frame):
    """Return a nearest-neighbor classifier of Ward's clusters. Unlike a model, it stores all rows."""
    return fit_pipeline(frame, KNeighborsClassifier(), cluster_with_scipy(frame, method="ward", k=CLUSTER_COUNT))


def export_tree_rules(frame):
    """Return a decision tree of 8 leaves as text, and its cross-validated accuracy."""
    values = to_feature_matrix(frame)
    tree = DecisionTreeClassifier(max_leaf_nodes=8)
    return export_text(tree.fit(values, frame["label"])), cross_val_score(tree, values, frame["label"]).mean()


def render_cluster_page(frame):
    """Return HTML with the cluster sizes, a heatmap of their means, a PCA scatter plot and a decision tree."""
    values = preprocess_features(frame)
    labels = frame["label"].to_numpy()
    profile_figure = Figure(layout="constrained")
    profile_figure.add_subplot().imshow(pd.DataFrame(values).groupby(labels).mean())
    map_figure = Figure(layout="constrained")
    coordinates = PCA(2).fit_transform(values)[:_MAX_SAMPLE_ROWS]
    map_figure.add_subplot().scatter(*coordinates.T, c=labels[:_MAX_SAMPLE_ROWS])
    page = io.StringIO()
    frame["label"].value_counts().to_frame().to_html(page)
    for figure in (profile_figure, map_figure):
        figure.savefig(page, format="svg")
    print(*export_tree_rules(frame), file=page)
    return page.getvalue()


def audit_columns(frame):
    """Return the missing rates, distinct counts, rank correlations and mutual information with the label."""
    codes = select_features(frame).apply(lambda column: column if column.dtype == float else column.factorize()[0])
    return frame.isna().mean(), frame.nunique(), codes.corr("spearman"), mutual_info_classif(codes, frame["label"])


def compare_columns(frame, baseline_frame):
    """Return a table with each column's missing rate and two-sample p-value, and the proportion of duplicate rows."""
    p_values = {}
    for name, baseline_column in baseline_frame.items():
        if baseline_column.dtype == float:
            p_values[name] = stats.ks_2samp(frame[name].dropna(), baseline_column, method="asymp").pvalue
        else:
            counts = pd.concat([frame[name].value_counts(), baseline_column.value_counts()], axis=1).fillna(0)
            p_values[name] = stats.chi2_contingency(counts).pvalue
    return pd.DataFrame({"nulls": frame.isna().mean(), "p_value": p_values}), frame.duplicated().mean()


def compute_sample_silhouette(frame):
    return metrics.silhouette_score(preprocess_features(frame), frame["label"], sample_size=_MAX_SAMPLE_ROWS)


def report_failures(frame, baseline_frame):
    """Return the table of `compare_columns` as HTML, and the rows that have a null."""
    table, _ = compare_columns(frame, baseline_frame)
    return table.to_html(), frame[frame.isna().any(axis=1)]


def describe_batch(frame):
    """Return the quantiles, category counts, rank correlations and duplicate rate of one batch."""
    category_counts = [column.value_counts() for _, column in frame.select_dtypes("str").items()]
    return frame.describe(), category_counts, frame.corr("spearman", numeric_only=True), frame.duplicated().mean()
