"""The plots of `df.clust.plot`."""

import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgb

import frameclust as fc
from tests.frames_for_tests import make_mixed_frame

LABEL_PLOT_NAMES = ["silhouette", "map", "heatmap", "profile"]  # the plots that take a label column


@pytest.fixture(autouse=True)
def _figure_cleanup():
    yield
    pyplot.close("all")


def draw_plot(frame, plot_name, label="label", **options):
    """Call the plot method `plot_name` of `frame`, and return its Axes."""
    return getattr(frame.clust.plot, plot_name)(label, **options)


def render_texts(ax):
    """Render the figure of `ax`, and return its title followed by its annotations, legend entries and tick labels."""
    ax.figure.canvas.draw()
    legend_texts = ax.get_legend().get_texts() if ax.get_legend() else ()
    artists = (ax.title, *ax.texts, *legend_texts, *ax.get_xticklabels(), *ax.get_yticklabels())
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize("plot_name", LABEL_PLOT_NAMES)
def test_dollar_signs_in_names_are_escaped(library, plot_name):
    invalid_mathtext = r"$\oops{$"
    frame = make_mixed_frame(missing_rate=0.1).rename(columns={"x": invalid_mathtext, "label": "$k$"})
    frame["$k$"] = invalid_mathtext + frame["$k$"].astype(str)
    _, ax = pyplot.subplots()
    assert draw_plot(library(frame), plot_name, "$k$", ax=ax) is ax
    assert any(r"\$\oops{\$0" in text for text in render_texts(ax))


@pytest.mark.parametrize("plot_name", ["map", "heatmap"])
def test_sampling_is_noted_in_title_and_keeps_small_clusters(plot_name):
    frame = make_mixed_frame(20_000).assign(label=lambda rows: rows["label"].mask(rows.index < 2, 77))
    title, *other_texts = render_texts(draw_plot(frame, plot_name))
    assert "of 20,000 rows" in title
    assert any(text.startswith("77") for text in other_texts)


@pytest.mark.parametrize("plot_name", LABEL_PLOT_NAMES)
def test_omitted_clusters_are_noted_in_title(plot_name):
    title, *_ = render_texts(draw_plot(make_mixed_frame(2000, cluster_count=100), plot_name))
    assert "40 largest of 100 clusters" in title


def test_map_preserves_distances_of_planar_data():
    frame = make_mixed_frame()[["x", "y", "label"]].assign(constant=1.5).sort_values("label", kind="stable")
    ax = frame.clust.plot.map("label", metric="euclidean")
    cluster_collections = ax.collections[::2]  # each cluster is followed by its medoid marker
    points = np.vstack([collection.get_offsets() for collection in cluster_collections])
    plotted_distances = np.linalg.norm(points[:, None] - points, axis=2)
    np.testing.assert_allclose(plotted_distances, frame.clust.distances(exclude="label", metric="l2"), atol=1e-9)


def test_sweep_plot_matches_sweep_table(library):
    accessor = library(make_mixed_frame(200).drop(columns="label")).clust
    plotted_silhouettes = accessor.plot.sweep(range(2, 6)).lines[0].get_ydata()
    assert plotted_silhouettes.max() == max(accessor.sweep(range(2, 6))["silhouette"])


def test_dendrogram_is_truncated_to_40_leaves(library):
    ax = library(make_mixed_frame(200).drop(columns="label")).clust.plot.dendrogram("complete")
    assert len(ax.get_xticklabels()) == 40


def test_grouped_plot_returns_axes_by_group_key():
    assert list(make_mixed_frame().clust.plot.map("label", by="colour")) == ["blue", "green", "red"]


def test_missing_matplotlib_raises_with_installation_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(fc.FrameclustError, match="'plot' extra"):
        make_mixed_frame().clust.plot.map("label")


def test_map_plots_two_numeric_columns_directly_with_gray_noise():
    frame = make_mixed_frame(cluster_count=4)[["x", "y", "label"]].assign(label=lambda rows: rows["label"] - 1)
    with pytest.warns(fc.FrameclustWarning, match="noise"):
        ax = frame.clust.plot.map("label")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y")
    noise_collection = ax.collections[-1]
    np.testing.assert_array_equal(noise_collection.get_offsets(), frame[frame.label == -1][["x", "y"]])
    red, green, blue, _ = noise_collection.get_facecolor()[0]
    assert red == green == blue
    assert "noise, or no label" in render_texts(ax)


def test_map_axis_label_names_most_correlated_column():
    frame = make_mixed_frame(200)[["x", "y", "z", "label"]]
    ax = frame.clust.plot.map("label", metric="euclidean")
    correlated_columns = ax.get_xlabel().splitlines()[1].split(", ")
    assert correlated_columns[0] in ("higher y", "lower y")


def test_outlier_does_not_determine_map_range_or_heatmap_color_limit():
    clean_frame = make_mixed_frame(200)[["x", "y", "z", "label"]]
    outlier_frame = clean_frame.assign(z=clean_frame.z.mask(clean_frame.index == 0, 1e6))

    def measure_map_width(frame):
        return np.ptp(frame.clust.plot.map("label", metric="euclidean").dataLim.intervalx)

    def measure_color_limit(frame):
        return frame.clust.plot.heatmap("label", metric="euclidean").images[0].get_clim()[1]

    assert measure_map_width(outlier_frame) < 1.3 * measure_map_width(clean_frame)
    assert measure_color_limit(outlier_frame) < 1.1 * measure_color_limit(clean_frame)


def get_profile_cells(ax):
    """Return, by row name, the text and the RGBA color of each cell of the profile plot on `ax`."""
    colors = ax.images[0].get_array()
    texts = np.reshape([text.get_text() for text in ax.texts], colors.shape[:2])
    return {
        tick.get_text().replace("\n", " "): (list(row_texts), row_colors)
        for tick, row_texts, row_colors in zip(ax.get_yticklabels(), texts, colors, strict=True)
    }


def test_profile_shows_cluster_sizes_proportions_and_overall_column():
    frame = pd.DataFrame({"k": ["few"] * 100 + ["many"] * 300, "paid": ["yes"] * 21 + ["no"] * 379, "x": range(400)})
    ax = frame.clust.plot.profile("k", top=1, columns="paid")
    assert {"few (100)", "all (400)"} <= set(render_texts(ax))
    assert {name: texts for name, (texts, _) in get_profile_cells(ax).items()} == {"paid: yes": ["21%", "0%", "5%"]}


@pytest.mark.parametrize(("values", "row_name"), [(["Yes", "No", "n.v.t"], "x: Yes"), ([None, 1.5, 1.5], "x: missing")])
def test_profile_gives_opposite_clusters_opposite_colors(library, values, row_name):
    frame = pd.DataFrame({"x": np.repeat(np.array(values * 2, object), [79, 16, 5, 21, 74, 5]).tolist()})
    texts, colors = get_profile_cells(library(frame).clust.plot.profile(np.arange(200) // 100))[row_name]
    assert texts == ["79%", "21%", "50%"]
    assert list(colors[:2, 0] > colors[:2, 2]) == [True, False]  # more red than blue


def test_profile_shows_two_valued_number_as_proportion_and_vector_in_gray():
    labels = np.arange(40) // 20
    frame = pd.DataFrame(
        {"flag": np.repeat([1, 0, 1, 0], [8, 12, 2, 18]), "vector": list(np.c_[-labels, labels] * 1.0)}
    )
    cells = get_profile_cells(frame.clust.plot.profile(labels))
    assert cells["flag"][0] == ["1 (40%)", "1 (10%)", "1 (25%)"]
    texts, colors = cells["vector"]
    assert texts[:2] == ["row 0", "row 20"]
    assert np.ptp(colors[:, :3], axis=1).max() == 0


def test_profile_omits_repeated_category_unless_it_is_the_only_strong_row():
    frame = pd.DataFrame({"tv": ["no line", "yes", "no"] * 10, "fax": ["no line", "yes", "yes"] * 10})
    frame["fee"] = frame["tax"] = [None, 1.5, 1.5] * 10
    row_names = get_profile_cells(frame.clust.plot.profile(np.arange(30) % 3))
    assert set(row_names) == {"tv: no line", "tv: yes", "tv: no", "fax: yes", "fee: missing", "tax: missing"}


def test_profile_keeps_long_column_and_category_names_whole():
    question = "How likely are you to recommend our service to a friend or colleague?"
    answers = ["Bank transfer (automatic)", "Bank transfer (manual)"]
    ax = pd.DataFrame({question: answers * 10}).clust.plot.profile(np.arange(20) % 2)
    assert list(get_profile_cells(ax)) == [f"{question}: {answers[1]}"]


def test_silhouette_axis_fits_the_values():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 20))).assign(label=np.arange(100) % 2)
    silhouettes = frame.clust.silhouette_samples("label")["silhouette"]
    low, high = frame.clust.plot.silhouette("label").get_xlim()
    assert low < silhouettes.min() < silhouettes.max() < high < 0.1


@pytest.mark.parametrize(("is_real", "verdict"), [(True, "clusters found; best k = 3"), (False, "no clusters found")])
def test_sweep_plot_marks_best_k_only_if_clusters_are_real(is_real, verdict):
    table = pd.DataFrame({"k": [3, 2], "silhouette": [0.4, 0.3], "expected": 0.2, "real": is_real, "smallest": 9})
    ax = make_mixed_frame().clust.plot.sweep(table)
    assert ax.get_title().splitlines()[1].startswith(verdict)
    assert [points.get_offsets().tolist() for points in ax.collections] == [[[3, 0.4]]] * is_real


def test_map_axis_label_omits_correlated_column_with_little_spread():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=200)
    frame = pd.DataFrame({"copy": factor, "vector": list(factor[:, None] + rng.normal(size=(200, 30)))})
    ax = frame.clust.plot.map(factor > 0, weights={"copy": 0.02})
    assert ax.get_xlabel().splitlines()[1] == "vector"


@pytest.mark.parametrize("form", ["array", "frame", "names"])
def test_map_draws_given_coordinates_without_features(library, form):
    points = np.random.default_rng(0).normal(size=(60, 2))
    points[0] = np.nan
    frame = library(pd.DataFrame({"u": points[:, 0], "v": points[:, 1], "label": np.arange(60) // 15 - 1}))
    coordinates = {"array": points, "frame": frame[["u", "v"]], "names": ["u", "v"]}[form]
    ax = frame.clust.plot.map("label", coordinates=coordinates)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), points[15:30])
    np.testing.assert_array_equal(ax.collections[-1].get_offsets(), points[1:15])
    assert "1 row without coordinates" in ax.get_title()
    assert "noise, or no label" in render_texts(ax)


def test_map_aligns_pandas_coordinates_by_index_and_splits_them_by_group():
    frame = make_mixed_frame()
    ax = frame.clust.plot.map("label", coordinates=frame[["x", "y"]][::-1], by="colour")["red"]
    expected = frame.query("colour == 'red' and label == 0")[["x", "y"]]
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), expected)


@pytest.mark.parametrize(
    "coordinates", [np.zeros((60, 3)), np.zeros((9, 2)), np.full((60, 2), np.nan), "x", ["x", "colour"]]
)
def test_map_rejects_invalid_coordinates(coordinates):
    with pytest.raises(fc.FrameclustError, match="coordinates"):
        make_mixed_frame().clust.plot.map("label", coordinates=coordinates)


@pytest.mark.parametrize("plot_name", LABEL_PLOT_NAMES)
def test_shortened_cluster_names_remain_distinct(plot_name):
    prefix = "Customers who came through the spring campaign and live in the "
    frame = make_mixed_frame().assign(label=lambda rows: prefix + rows["colour"] + " district, by the river")
    labels = [text for text in render_texts(draw_plot(frame, plot_name)) if text.startswith("Customers")]
    for distinct_word in ("red", "green", "blue"):
        assert any(distinct_word in label for label in labels)
    assert max(map(len, labels)) < 45


def test_colors_come_from_matplotlib_style():
    with pyplot.style.context("dark_background"):
        ax = make_mixed_frame().clust.plot.silhouette("label")
        assert to_rgb(ax.lines[0].get_color()) == (1, 1, 1)
        assert tuple(ax.collections[0].get_facecolor()[0][:3]) == to_rgb("C0")


def test_sweep_plot_accepts_precomputed_table_with_required_columns(library):
    table = library(make_mixed_frame(100).drop(columns="label")).clust.sweep([2, 3, 4])
    ax = make_mixed_frame().clust.plot.sweep(table)
    assert sorted(ax.lines[0].get_ydata()) == sorted(table["silhouette"])
    incomplete_table = table[[name for name in table.columns if name != "expected"]]
    with pytest.raises(fc.FrameclustError, match="lacks 'expected'"):
        make_mixed_frame().clust.plot.sweep(incomplete_table)


def test_dendrogram_has_one_color_per_cluster_and_one_above_cut():
    ax = make_mixed_frame(100).drop(columns="label").clust.plot.dendrogram("ward", k=4)
    link_colors = {tuple(collection.get_color()[0]) for collection in ax.collections}
    assert len(link_colors) == 4 + 1


def test_long_common_prefix_of_column_names_is_elided():
    prefix = "Answer to the yearly survey of members: " * 3
    long_names = {"x": prefix + "hours online", "y": prefix + "money spent"}
    ax = make_mixed_frame()[["x", "y", "label"]].rename(columns=long_names).clust.plot.profile("label")
    labels = {tick.get_text().replace("\n", " ") for tick in ax.get_yticklabels()}
    assert {label.partition("…")[2] for label in labels} == {"hours online", "money spent"}


def test_map_labels_medoid_marker_and_timestamp_direction():
    days = np.arange(60)
    frame = pd.DataFrame({"joined": pd.Timestamp("2020") + pd.to_timedelta(days, "D"), "k": days // 30})
    ax = frame.clust.plot.map("k")
    assert "most central row" in render_texts(ax)
    assert ax.get_xlabel().endswith("later joined")


def test_profile_text_fits_cell_width():
    timestamps = pd.Timestamp("2020-03-04 05:06:07") + pd.to_timedelta(np.arange(60), "h")
    frame = make_mixed_frame(60).assign(seen=timestamps, note="Wrote to say that all went well")
    ax = frame.clust.plot.profile("label")
    ax.figure.canvas.draw()
    cell_width = ax.get_window_extent().width / len(ax.get_xticks())
    assert max(text.get_window_extent().width for text in ax.texts) < cell_width
