"""The scope of `config` settings, and the default thread count."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import frameclust as fc
from frameclust.support import pool, settings


def call_on_another_thread(function):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def test_with_block_is_thread_local_and_plain_call_is_process_wide(monkeypatch):
    monkeypatch.setattr(settings, "_process_configs", [])
    fc.config(threads=3)
    with fc.config(threads=7):
        assert settings.get_thread_count() == 7
        assert call_on_another_thread(settings.get_thread_count) == 3
    assert settings.get_thread_count() == 3


def test_with_block_settings_never_leak_to_another_thread():
    stop_event = threading.Event()

    def enter_blocks_until_stopped():
        while not stop_event.is_set():
            with fc.config(memory="1kB"):
                pass

    thread = threading.Thread(target=enter_blocks_until_stopped)
    original_switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # provokes thread switches between `config(...)` and its `__enter__`
    thread.start()
    try:
        observed_limits = {settings.get_setting("memory") for _ in range(20_000)}
    finally:
        stop_event.set()
        thread.join()
        sys.setswitchinterval(original_switch_interval)
    assert observed_limits == {None}


def test_with_block_settings_are_local_to_each_asyncio_task():
    async def read_thread_count_in_block(thread_count):
        with fc.config(threads=thread_count):
            await asyncio.sleep(0)
            return settings.get_thread_count()

    async def run_concurrent_tasks():
        return await asyncio.gather(read_thread_count_in_block(5), read_thread_count_in_block(9))

    assert asyncio.run(run_concurrent_tasks()) == [5, 9]


def test_pool_workers_inherit_caller_settings():
    with fc.config(threads=2, memory=1234):
        worker_limits = list(pool.map_tasks(lambda _: settings.get_setting("memory"), range(9)))
    assert worker_limits == [1234] * 9


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
@pytest.mark.parametrize(("value", "expected_count"), [("3", 3), ("2,1", 2), ("99", 8), ("", 8), ("0", 8), ("many", 8)])
def test_environment_variables_limit_only_the_default_thread_count(monkeypatch, variable, value, expected_count):
    monkeypatch.setattr(settings, "_get_cpu_count", lambda: 8)
    monkeypatch.setattr("os.environ", {variable: value})
    assert settings.get_thread_count() == expected_count
    with fc.config(threads=12):
        assert settings.get_thread_count() == 12
