"""The command line."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import frameclust as fc
from frameclust.api.cli import main
from tests.gate.orders import make_orders, make_parcels


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, order_baseline):
    monkeypatch.chdir(tmp_path)
    order_baseline.save("b.json")
    make_orders(1000, 1).to_csv("valid[1].csv", index=False)
    make_orders(1000, 1).eval("age = age * 12").to_parquet("faulty.parquet")


def run_command(text):
    return main(text.split())


def test_exit_status_tells_whether_the_batch_passed(history, capsys):
    history.to_parquet("history.parquet")
    assert run_command("baseline history.parquet -o b.json --label status --batches night") == 0
    assert run_command("check valid[1].csv b.json --range age 0 none") == 0
    assert run_command("check valid[1].csv b.json --range age -1 50") == 1
    assert run_command("check faulty.parquet b.json --warn age silhouette") == 0
    assert run_command("check faulty.parquet b.json --json r.json --html r.html --junit r.xml") == 1
    assert {row["column"] for row in json.loads(Path("r.json").read_text())["failures"]} - {None} == {"age"}
    assert "Source: faulty.parquet" in Path("r.html").read_text()
    assert "<failure" in Path("r.xml").read_text()
    assert "values run from" in capsys.readouterr().out
    assert subprocess.run([sys.executable, "-m", "frameclust"], capture_output=True, check=False).returncode == 2


def test_add_batch_updates_the_file():
    assert run_command("add-batch valid[1].csv b.json --window 7") == 0
    assert "7 batches" in repr(fc.load("b.json"))
    assert run_command("check valid[1].csv b.json") == 1


def test_audit_prints_each_verdict(capsys):
    assert run_command("audit valid[1].csv --label status") == 0
    lines = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert ["order_id", "identifier"] in lines
    assert ["price", "ok"] in lines


@pytest.mark.usefixtures("all_warnings_filter")
def test_csv_is_read_with_the_types_of_the_baseline():
    def make_batch(day):
        parcels = make_parcels(day)
        return parcels.assign(tracking_id=parcels["tracking_id"].str[2:-1], service=parcels["service"] + "é")

    pd.concat(map(make_batch, range(6))).clust.baseline(batches="day").save("b.json")
    Path("batch.csv").write_text(make_batch(6).to_csv(index=False, sep=";") + "\n\n", encoding="latin-1")
    assert run_command("check batch.csv b.json --encoding latin-1") == 0
    assert run_command("check batch.csv b.json") == 2


def test_column_that_one_part_file_lacks_is_a_failed_check(capsys):
    Path("parts").mkdir()
    make_orders(999, 1).to_parquet("parts/0.parquet")
    make_orders(1, 2).drop(columns="age").to_parquet("parts/1.parquet")
    assert run_command("check parts b.json") == 1
    assert "1.parquet" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check absent.csv b.json", "absent.csv: No such file"),
        ("check faulty.parquet absent.json", "absent.json: No such file"),
        ("check truncated.parquet b.json", "Cannot read the file 'truncated.parquet'"),
        ("check truncated.csv b.json", "Cannot read the file 'truncated.csv'"),
        ("check b.json faulty.parquet", "corrupt"),
        ("check b.json b.json", "Cannot read the file 'b.json'"),
        ("check faulty.parquet metric.json", "not a baseline"),
        ("check faulty.parquet b.json --exclude agee", "Did you mean 'age'"),
        ("check faulty.parquet b.json --json r --html r", "two reports"),
        ("add-batch faulty.parquet b.json --window 2", "at least 5"),
        ("baseline faulty.parquet -o faulty.parquet", "would be overwritten"),
        ("baseline faulty.parquet -o nowhere/b.json", "nowhere/b.json: No such file"),
    ],
)
def test_error_has_a_message_and_no_traceback(capsys, arguments, message):
    Path("truncated.parquet").write_bytes(Path("faulty.parquet").read_bytes()[:500])
    Path("truncated.csv").write_text(Path("valid[1].csv").read_text() + "o1-1000,4")
    pd.DataFrame({"x": [1.0, 2.0]}).clust.fit().save("metric.json")
    assert run_command(arguments) == 2
    error_output = capsys.readouterr().err
    assert message in error_output
    assert "Traceback" not in error_output
