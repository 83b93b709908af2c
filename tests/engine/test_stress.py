"""Threads, forks, signals, memory limits and unusual installations."""

import os
import pty
import shutil
import signal
import subprocess
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import frameclust as fc
from tests.frames_for_tests import make_mixed_frame
from tests.processes import PROJECT_ROOT, linux_only, run_python, start_python


def test_import_does_not_load_slow_dependencies():
    assert run_python("print(sorted({'numba', 'scipy', 'matplotlib', 'dask', 'tqdm'} & set(sys.modules)))") == ["[]"]


@pytest.mark.parametrize("metric", ["minkowski_vdm", "gower"])
def test_results_do_not_depend_on_thread_count(metric):
    frame = make_mixed_frame(12_000)
    results = []
    for thread_count in (1, 2, 5, 5):
        with fc.config(threads=thread_count):
            results.append(frame.clust.evaluate("label", metric=metric).iloc[0].tolist())
    assert results == [results[0]] * 4


def test_concurrent_calls_match_serial_calls():
    frames = [make_mixed_frame(3000, seed=seed) for seed in range(4)] * 4
    wide_frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 100)))

    def compute_silhouettes(frame):
        return frame.clust.silhouette("label"), wide_frame.clust.silhouette(frame["label"][:1500].to_numpy())

    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(compute_silhouettes, frames)) == list(map(compute_silhouettes, frames))


@linux_only
def test_forked_child_can_use_thread_pool():
    code = """
import multiprocessing
frame = make_mixed_frame(5000)
def compute_silhouette(_):
    return frame.clust.silhouette('label')
expected = compute_silhouette(0)
with multiprocessing.get_context('fork').Pool(2) as pool:
    print(pool.map(compute_silhouette, range(2)) == [expected] * 2)
"""
    assert run_python(code) == ["True"]


@linux_only
@pytest.mark.parametrize(
    "method_call", ["silhouette('label')", "neighbors(3, metric='gower')", "silhouette('label', by='colour')"]
)
def test_sigint_interrupts_long_computation(method_call):
    code = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
import numpy as np
frame = make_mixed_frame(400_000).assign(**{{f'noise{{index}}': np.random.rand(400_000) for index in range(12)}})
frame[:9000].clust.{method_call}
print('running', flush=True)
try:
    frame.clust.{method_call}
except KeyboardInterrupt:
    print('stopped', flush=True)
"""
    with start_python(code) as process:
        assert process.stdout.readline() == "running\n"
        time.sleep(1.5)
        process.send_signal(signal.SIGINT)
        # The uninterrupted call takes about 30 s. The timeout includes joining the worker threads at exit.
        assert process.communicate(timeout=5)[0] == "stopped\n"


@linux_only
def test_progress_bar_is_shown_only_on_a_tty():
    code = """
from frameclust.support import pool
pool._PROGRESS_DELAY_SECONDS = 0
make_mixed_frame(9000).clust.silhouette("label")
"""
    with start_python(code, stderr=subprocess.PIPE) as process:
        assert process.communicate()[1] == ""
    master_fd, slave_fd = pty.openpty()
    run_python("import termios; termios.tcsetwinsize(2, (24, 120))\n" + code, stderr=slave_fd)
    assert "estimate_silhouette" in os.read(master_fd, 10_000).decode()
    os.close(master_fd)
    os.close(slave_fd)


@linux_only
def test_kernels_compile_without_writable_cache_directory(tmp_path):
    package_directory = shutil.copytree(
        PROJECT_ROOT / "frameclust", tmp_path / "frameclust", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package_directory / "engine/kernels/__pycache__").touch()  # unlike permissions, this also stops root
    environment = os.environ | {
        "PYTHONPATH": str(PROJECT_ROOT),
        "HOME": os.devnull,
        "XDG_CACHE_HOME": os.devnull,
        "NUMBA_CACHE_DIR": "",
    }
    silhouette, module_path = run_python(
        "print(make_mixed_frame().clust.silhouette('label'), fc.__file__)", cwd=tmp_path, env=environment
    )
    assert module_path.startswith(str(tmp_path))
    assert float(silhouette) == pytest.approx(make_mixed_frame().clust.silhouette("label"))


@pytest.mark.parametrize("cluster_count", [3, 4000])
def test_peak_memory_does_not_grow_with_cluster_count(cluster_count):
    frame = make_mixed_frame(30_000, cluster_count)
    frame[:3000].clust.evaluate("label", indices=["silhouette", "dunn"])  # compiles the kernels
    tracemalloc.start()
    with fc.config(threads=2):
        frame.clust.evaluate("label", indices=["silhouette", "dunn"])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 60e6  # a matrix of rows by clusters would take 960 MB


@pytest.mark.parametrize(
    "run_method",
    [
        lambda clust: clust.distances(),
        lambda clust: clust.distances(form="condensed", by="colour"),
        lambda clust: clust.similarities(kind="rbf"),
        lambda clust: clust.neighbors(500),
        lambda clust: clust.linkage(np.arange(2000) // 2),
        lambda clust: clust.contingency(np.arange(2000), np.arange(2000)),
        lambda clust: clust.embed(kinds={"x": "nominal"}),
        lambda clust: clust.vdm("x", kinds={"x": "nominal"}),
        lambda clust: clust.explain(np.arange(2000)),
    ],
)
def test_result_above_memory_limit_raises(library, run_method):
    with (
        fc.config(memory="5MB"),
        pytest.raises(fc.FrameclustError, match=r"needs [\d,.]+ MB of memory, but 5.0 MB is available\. \w+"),
    ):
        run_method(library(make_mixed_frame(2000)).clust)


def test_explain_memory_estimate_includes_each_vector_axis():
    frame = pd.DataFrame({"embedding": list(np.random.default_rng(0).random((1000, 200)))})
    with fc.config(memory="5MB"), pytest.raises(fc.FrameclustError, match="500 clusters"):
        frame.clust.explain(np.arange(1000) // 2)


@linux_only
def test_memory_check_respects_address_space_limit():
    code = """
import resource, psutil
frame = make_mixed_frame(20_000)
limit = psutil.Process().memory_info().vms + 10**9
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    frame.clust.distances()
except fc.FrameclustError as error:
    print(error)
"""
    assert "3.2" in run_python(code)  # the size of the matrix in GB


def test_corrupt_kernel_cache_and_disabled_jit_raise_clear_errors(tmp_path):
    code = """
try:
    make_mixed_frame().clust.distances(columns="x")
except fc.FrameclustError as error:
    print(error)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, env=environment) == []
    for cache_file in tmp_path.rglob("*.nbc"):
        cache_file.write_bytes(cache_file.read_bytes()[:99])
    message = " ".join(run_python(code, env=environment))
    assert "cache" in message
    assert str(tmp_path) in message
    assert run_python(code, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})[0] == "NUMBA_DISABLE_JIT"


def test_progress_bar_tolerates_missing_stderr():
    code = """
from frameclust.support import pool
pool._PROGRESS_DELAY_SECONDS = 0
sys.stderr = None
sys.modules["ipykernel"] = sys
print(make_mixed_frame(9000).clust.silhouette("label"))
"""
    assert float(run_python(code)[0]) == pytest.approx(make_mixed_frame(9000).clust.silhouette("label"))


def test_call_succeeds_after_main_thread_exits():
    code = """
import threading
fc.config(threads=2)
def print_silhouette():
    threading.main_thread().join()
    print(make_mixed_frame(5000).clust.silhouette("label"))
threading.Thread(target=print_silhouette).start()
"""
    assert float(run_python(code)[0]) == pytest.approx(make_mixed_frame(5000).clust.silhouette("label"))
