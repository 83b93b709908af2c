"""Paths are read as jobs write them, and a bad file is named."""

import gzip
import io
from unittest.mock import Mock, create_autospec

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import frameclust as fc
from frameclust.execution.streaming.files import _CsvStream, open_files
from frameclust.execution.streaming.frame import StreamedFrame
from tests.frames_for_tests import assert_close, assert_tables_equal, make_mixed_frame


@pytest.fixture(params=["collected", "streamed"])
def frame(request):
    if request.param == "streamed":
        request.getfixturevalue("small_buffer")
    return make_mixed_frame(600).drop(columns="size")


def write_halves(frame, directory):
    frame[:300].to_parquet(directory / "a.parquet")
    frame[300:].to_parquet(directory / "b.parquet")


def test_job_artifacts_and_the_pandas_index_are_skipped(tmp_path, frame):
    write_halves(frame.set_axis(frame.index**2 % 7), tmp_path)
    (tmp_path / "_temporary").mkdir()
    for name in ("_SUCCESS", ".a.parquet.crc", "_temporary/c.parquet"):
        (tmp_path / name).write_text("incomplete")
    for source in (tmp_path, str(tmp_path), ds.dataset(tmp_path)):
        assert_tables_equal(fc.clust(source).centroids("label"), frame.clust.centroids("label"))


def test_hive_directories_are_columns(tmp_path, frame):
    frame.to_parquet(tmp_path, partition_cols=["label", "truth"])
    assert_close(fc.clust(tmp_path).calinski_harabasz("label"), frame.clust.calinski_harabasz("label"))
    assert_close(fc.clust(tmp_path).adjusted_rand("label", "truth"), frame.clust.adjusted_rand("label", "truth"))


def test_schemas_of_files_are_unified(tmp_path, frame):
    parts = [frame[:300].drop(columns="y").assign(colour=None).astype({"z": int}), frame[300:]]
    for index, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{index}.parquet")
    assert_tables_equal(fc.clust(tmp_path).centroids("label"), pd.concat(parts).clust.centroids("label"))


@pytest.mark.parametrize(
    "corrupt_content",
    [lambda content: content[:-20], lambda content: content[:4] + bytes(3000) + content[3004:]],
    ids=["footer", "pages"],
)
def test_corrupt_file_is_named(tmp_path, frame, corrupt_content):
    write_halves(frame, tmp_path)
    (tmp_path / "b.parquet").write_bytes(corrupt_content((tmp_path / "b.parquet").read_bytes()))
    for source in (tmp_path, ds.dataset(tmp_path), pl.scan_parquet(tmp_path).filter(pl.col("x") < 9)):
        with pytest.raises(fc.FrameclustError, match=r"Cannot read the file .*b\.parquet"):
            fc.clust(source).calinski_harabasz("label")


@pytest.mark.usefixtures("small_buffer")
@pytest.mark.parametrize("open_source", [str, ds.dataset, pl.scan_parquet])
def test_file_that_changes_between_passes_is_named(tmp_path, monkeypatch, open_source):
    frame = make_mixed_frame(600)
    write_halves(frame, tmp_path)
    build_source = StreamedFrame.build_source

    def rewrite_file_and_build_source(*arguments):
        frame[300:].assign(x=0.5).to_parquet(tmp_path / "b.parquet")
        return build_source(*arguments)

    monkeypatch.setattr(StreamedFrame, "build_source", rewrite_file_and_build_source)
    with pytest.raises(fc.FrameclustError, match=r"b\.parquet' changed"):
        fc.clust(open_source(tmp_path)).calinski_harabasz("label")


def test_lazy_csv_scan_that_fails_names_its_file(tmp_path):
    (tmp_path / "rows.csv").write_text("x,label\n" + "1,a\n" * 200 + "broken,b\n")
    with pytest.raises(fc.FrameclustError, match=r"rows\.csv.*broken"):
        pl.scan_csv(tmp_path / "rows.csv", infer_schema_length=10).clust.centroids("label")


def test_column_that_is_categorical_in_some_files_is_text(tmp_path, frame):
    frame[:300].astype({"colour": "category"}).to_parquet(tmp_path / "a.parquet")
    frame[300:].astype({"shape": "category"}).to_parquet(tmp_path / "b.parquet")
    assert_tables_equal(fc.clust(tmp_path).centroids("label"), frame.clust.centroids("label"))


@pytest.mark.parametrize("open_source", [str, ds.dataset])
def test_string_view_column_is_text(tmp_path, frame, open_source):
    views = pa.array(frame["colour"].tolist(), pa.string_view())
    table = pa.table(frame.drop(columns="colour")).append_column("colour", views)
    pq.write_table(table, tmp_path / "rows.parquet")
    assert_close(fc.clust(open_source(tmp_path)).calinski_harabasz("label"), frame.clust.calinski_harabasz("label"))


def test_missing_path_and_empty_directory_raise(tmp_path):
    with pytest.raises(fc.FrameclustError, match=r"no file or directory .*absent\.csv"):
        fc.clust(tmp_path / "absent.csv").schema()
    with pytest.raises(fc.FrameclustError, match="no data file"):
        fc.clust(tmp_path).schema()


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_csv_files_match_memory(tmp_path, frame, separator):
    frame = frame.assign(z=frame["z"].where(frame.index < 599, 0.5), flag=frame["x"] > 1, y=frame["y"].shift(200))
    options = {"sep": separator, "index": False, "na_rep": "NA", "float_format": "%.17g"}
    (tmp_path / "0.csv").write_text(frame[:300].to_csv(**options) + "\n\n", "utf-8-sig")
    (tmp_path / "1.csv.gz").write_bytes(gzip.compress(frame[300:].to_csv(**options).encode()))
    actual = fc.clust(tmp_path).centroids("label")
    assert isinstance(actual, pl.DataFrame)
    assert_tables_equal(actual, frame.clust.centroids("label"))


def test_csv_keeps_leading_zeros_and_distinct_labels(tmp_path):
    (tmp_path / "rows.csv").write_text("area,x,class\n" + "01234,1,1.1\n01234,2,1.1\n94107,8,1.10\n" * 2)
    centroids = fc.clust(tmp_path / "rows.csv").centroids("class")
    assert centroids.rows() == [("1.1", "01234", 1.5), ("1.10", "94107", 8)]


def count_csv_parses(monkeypatch):
    """Return a mock that is called each time that the rows of a CSV file are parsed."""
    spy = create_autospec(_CsvStream._read_file, side_effect=_CsvStream._read_file)
    monkeypatch.setattr(_CsvStream, "_read_file", spy)
    return spy


@pytest.mark.usefixtures("small_buffer")
@pytest.mark.parametrize(("last_value", "is_cached"), [("7", True), ("7.5", True), ("seven", False)])
def test_csv_is_parsed_once_unless_numbers_turn_out_to_be_text(tmp_path, monkeypatch, last_value, is_cached):
    lines = [f"{index % 2},{index % 5},{index / 7}" for index in range(900)]
    path = tmp_path / "rows.csv"
    path.write_text("\n".join(["label,late,x", *lines, f"1,{last_value},0.5"]))
    spy = count_csv_parses(monkeypatch)
    options = {"kinds": {"late": "continuous" if is_cached else "nominal"}}
    expected = pl.read_csv(path, infer_schema_length=None).clust.calinski_harabasz("label", **options)
    assert_close(fc.clust(path).calinski_harabasz("label", **options), expected)
    assert (spy.call_count == 1) == is_cached


@pytest.mark.parametrize("failing_function", ["tempfile.TemporaryFile", "pickle.dump"])
def test_csv_is_read_without_a_writable_temporary_directory(tmp_path, monkeypatch, frame, failing_function):
    frame.to_csv(tmp_path / "rows.csv", index=False, float_format="%.17g")
    monkeypatch.setattr(failing_function, Mock(side_effect=OSError))
    assert_tables_equal(fc.clust(tmp_path / "rows.csv").centroids("label"), frame.clust.centroids("label"))


@pytest.mark.usefixtures("small_buffer")
def test_cached_csv_that_changes_is_named(tmp_path, monkeypatch):
    path = tmp_path / "rows.csv"
    make_mixed_frame(600).to_csv(path, index=False)
    build_source = StreamedFrame.build_source

    def truncate_file_and_build_source(*arguments):
        path.write_text("")
        return build_source(*arguments)

    monkeypatch.setattr(StreamedFrame, "build_source", truncate_file_and_build_source)
    with pytest.raises(fc.FrameclustError, match=r"rows\.csv' changed"):
        fc.clust(path).centroids("label")


def test_csv_without_rows_has_a_schema(tmp_path):
    (tmp_path / "rows.csv").write_text("x,label\n")
    assert fc.clust(tmp_path / "rows.csv").schema()["column"].to_list() == ["x", "label"]


def test_csv_schema_shows_fractional_weights_as_continuous(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("x,weight\n1,0.5\n2,1.5\n4,0.25\n")
    assert fc.clust(path).schema(row_weights="weight")["kind"].to_list() == ["continuous", "continuous"]


def test_dataset_of_selected_row_groups_is_read_and_not_modified(tmp_path, frame):
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=200)
    whole = ds.dataset(tmp_path)
    fragments = [next(whole.get_fragments()).subset(row_group_ids=ids) for ids in ([], [1, 2])]
    dataset = ds.FileSystemDataset(fragments, whole.schema, whole.format, whole.filesystem)
    assert_tables_equal(fc.clust(dataset).centroids("label"), frame[200:].clust.centroids("label"))
    assert not dataset.format.read_options.dictionary_columns


def test_csv_options_are_applied(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("code:città\n1:Forlì\n2:Cantù\n", "latin-1")
    source = open_files(path, column_types={"code": pa.string()}, encoding="latin-1", separator=":")
    assert fc.clust(source).schema().select("column", "kind").rows() == [("code", "nominal"), ("città", "nominal")]
    with pytest.raises(fc.FrameclustError, match=r"rows\.csv.*'città'.*int64"):
        fc.clust(source._replace(column_types={"città": pa.int64()})).schema()
    with pytest.raises(fc.FrameclustError, match=r"rows\.csv"):
        fc.clust(path).schema()


def test_csv_line_that_is_cut_short_raises(tmp_path):
    (tmp_path / "rows.csv").write_text("x,y,label\n1,2,a\n3,4,b\n5,")
    with pytest.raises(fc.FrameclustError, match=r"rows\.csv.*Expected 3 columns"):
        fc.clust(tmp_path / "rows.csv").schema()


def test_error_of_a_one_shot_stream_is_reported():
    content = io.BytesIO(b"x\n" + b"1\n" * 100 + b"broken\n")
    with pytest.raises(fc.FrameclustError, match="broken"):
        fc.clust(pyarrow.csv.open_csv(content, pyarrow.csv.ReadOptions(block_size=64)))
