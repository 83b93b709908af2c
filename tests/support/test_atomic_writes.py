"""Saving through a temporary file is invisible to the user."""

import os
import stat

import pytest

from frameclust.support.files import write_text_atomically
from tests.frames_for_tests import make_mixed_frame


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_save_preserves_permissions_of_existing_file(tmp_path, mode):
    path = tmp_path / "fit.json"
    path.touch()
    path.chmod(mode)
    make_mixed_frame().clust.fit("label").save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize("relative_path", ["missing directory/fit.json", "existing directory"])
def test_failed_save_reports_target_path_and_removes_temporary_file(tmp_path, relative_path):
    (tmp_path / "existing directory").mkdir()
    fitted_metric = make_mixed_frame().clust.fit("label")
    with pytest.raises(OSError, match=relative_path) as exception_info:
        fitted_metric.save(tmp_path / relative_path)
    assert ".tmp" not in str(exception_info.value)
    assert [path.name for path in tmp_path.iterdir()] == ["existing directory"]


def test_fifo_receives_the_text_and_is_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_text_atomically(path, "café")
        assert reader.read() == "café".encode()
    assert path.is_fifo()


def test_path_of_an_open_descriptor_appends_to_its_file(tmp_path):
    with (tmp_path / "log").open("a") as log:
        print("first", file=log, flush=True)
        write_text_atomically(f"/dev/fd/{log.fileno()}", "second\n")
        print("third", file=log)
    assert (tmp_path / "log").read_text() == "first\nsecond\nthird\n"


def test_symbolic_link_is_followed_and_lone_surrogates_are_escaped(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_text_atomically(tmp_path / "link", "\udc80")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text() == r"\udc80"
