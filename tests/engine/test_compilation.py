"""Compiling the kernels ahead of their use, and loading them from the disk cache."""

import os
import subprocess
from pathlib import Path

from frameclust.api.cli import EXIT_ERROR, main
from frameclust.engine import kernel_cache
from frameclust.engine.kernels.cache import find_writable_directory
from tests.processes import run_python, start_python

# numba looks in the disk cache once for each kernel signature that the process has not used.
COUNT_NEW_SIGNATURES = """
import warnings
import polars as pl
from frameclust.api.compilation import compile_kernels
from frameclust.engine.kernels.cache import KernelCache
from tests.engine.spies import record_calls
from pytest import MonkeyPatch

cache_lookups = record_calls(MonkeyPatch(), KernelCache, "load_overload")
compile_kernels()
print(len(cache_lookups), sum(lookup.result is None for lookup in cache_lookups), "numba.np.linalg" in sys.modules)
cache_lookups.clear()
warnings.simplefilter("ignore")
for frame in make_mixed_frame(400), pl.from_pandas(make_mixed_frame(2500, missing_rate=0.1)):
    frame.clust.silhouette("label")
    frame.clust.silhouette("label", metric="gower")
    frame.clust.summary("label")
    frame.clust.explain("label")
    frame.clust.sweep([2, 3], exclude="label")
    frame.clust.model(3, exclude="label").predict(frame)
    frame.clust.cluster(3, "ward")
    frame.clust.cluster(method="hdbscan")
    frame.clust.outliers()
    frame.clust.check("label", frame.clust.baseline("label"))
frame = frame.with_columns(key=pl.row_index() % 3 + 1)
for options in {"row_weights": "key"}, {"by": "key"}:
    frame.clust.summary("label", **options)
    frame.clust.cluster(3, exclude="label", **options)
with fc.config(memory="100kB"):
    frame.lazy().clust.calinski_harabasz("label")
print(*(lookup.arguments[0].function.__name__ for lookup in cache_lookups))
"""
# numba tests a directory by creating a temporary file. Permissions would not stop root.
RUN_WITH_READ_ONLY_CACHE = """
import tempfile
from unittest.mock import Mock

tempfile.TemporaryFile = Mock(side_effect=PermissionError)
accessor = make_mixed_frame().clust
for method in accessor.silhouette, accessor.summary, accessor.explain:
    method("label")
accessor.sweep([2, 3], exclude="label")
accessor.model(3, exclude="label")
accessor.outliers()
print(tempfile.TemporaryFile.called, *{"numba.np.linalg", "scipy.linalg", "scipy.special"} & set(sys.modules))
"""


def test_common_calls_need_only_the_kernels_that_compile_kernels_caches(capsys):
    assert main(["compile"]) == 0
    assert find_writable_directory() in capsys.readouterr().out
    assert any(Path(find_writable_directory()).glob("*.nbc"))
    lookup_count, miss_count, imports_compiler, *other_kernels = run_python(COUNT_NEW_SIGNATURES)
    assert int(lookup_count) > 0
    assert miss_count == "0"
    assert imports_compiler == "False"
    assert other_kernels == []

    tested_directory, *slow_imports = run_python(RUN_WITH_READ_ONLY_CACHE)
    assert tested_directory == "True"
    assert slow_imports == []


def test_compile_rejects_unwritable_configured_directory(tmp_path):
    cache_path = tmp_path / "file"
    cache_path.touch()
    code = "from frameclust.api.cli import main\nsys.exit(main(['compile']))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_path)}
    with start_python(code, env=environment, stderr=subprocess.PIPE) as process:
        _, stderr = process.communicate()
    assert process.returncode == EXIT_ERROR
    assert f"NUMBA_CACHE_DIR={str(cache_path)!r} is not a writable directory" in stderr


def test_compile_fails_without_any_writable_directory(monkeypatch, capsys):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(kernel_cache, "find_writable_directory", lambda: None)
    assert main(["compile"]) == EXIT_ERROR
    assert "Set NUMBA_CACHE_DIR" in capsys.readouterr().err
