"""BLAS thread limits are restored after concurrent calls."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_info, threadpool_limits

import frameclust  # noqa: F401 (registers the `clust` accessor)
from frameclust.support import blas

TIMEOUT_SECONDS = 5


class ThreadLocalBlasController(threading.local):
    """A fake controller whose limit is thread-local, as in MKL or in OpenBLAS built with OpenMP."""

    num_threads = 8

    @property
    def lib_controllers(self):
        return [self]

    @contextmanager
    def limit(self, limits):
        original_count = self.num_threads
        self.num_threads = limits
        yield
        self.num_threads = original_count


def get_native_thread_counts():
    return [library["num_threads"] for library in threadpool_info()]


def test_thread_local_limit_is_restored_on_each_thread(monkeypatch):
    controller = ThreadLocalBlasController()
    monkeypatch.setattr(blas, "_get_blas_controllers", lambda: [controller])
    worker_entered = threading.Event()
    main_thread_exited = threading.Event()

    def hold_limit_until_main_thread_exits():
        with blas.limit_blas_threads():
            worker_entered.set()
            main_thread_exited.wait(TIMEOUT_SECONDS)
            count_inside_block = controller.num_threads
        return count_inside_block, controller.num_threads

    with ThreadPoolExecutor(1) as executor:
        with blas.limit_blas_threads():
            future = executor.submit(hold_limit_until_main_thread_exits)
            worker_entered.wait(TIMEOUT_SECONDS)
        main_thread_exited.set()
    worker_count_inside_block, worker_count_after_block = future.result()
    assert controller.num_threads == 8
    assert worker_count_inside_block == 1
    assert worker_count_after_block == 8


def test_concurrent_calls_restore_blas_thread_counts():
    wide_frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2500, 100)))
    labels = wide_frame.index % 3
    with threadpool_limits(2):
        original_counts = get_native_thread_counts()
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(lambda _: wide_frame.clust.silhouette(labels), range(8)))
        final_counts = get_native_thread_counts()
    assert final_counts[: len(original_counts)] == original_counts  # the calls may have loaded more libraries
