"""The thread pool. Results are returned in task order, so they do not depend on the thread count."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
lazy from tqdm import tqdm

from frameclust.support import settings
from frameclust.support.blas import limit_blas_threads

MAX_TASK_NANOSECONDS = 3e8  # Ctrl-C waits for the running tasks, so this bounds its latency
_PROGRESS_DELAY_SECONDS = 2.0  # the delay before the progress bar appears; a short-lived bar only flickers
_PENDING_TASKS_PER_THREAD = 3  # enough to keep every thread busy, while few results are buffered
_MAX_STREAM_THREADS = 8  # each holds a batch in memory, and one reader cannot supply more
_MMAP_THRESHOLD_BYTES = 1 << 24  # freeing a block raises glibc's threshold to its size


@cache
def _get_executor(thread_count: int) -> ThreadPoolExecutor:
    """Return the shared executor with `thread_count` threads."""
    # glibc keeps free heap memory up to twice the size of the largest block freed so far. Without this block, each
    # task would return its temporary arrays to the system under the GIL, and the next would page them in again.
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
    return ThreadPoolExecutor(thread_count, "frameclust")


if hasattr(os, "register_at_fork"):  # a forked child inherits the executors but not their threads
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


@np.errstate(all="ignore")
def run_as_worker[Result](caller_settings: settings.Settings, function: Callable[..., Result], *args: Any) -> Result:
    """Return `function(*args)`, run under `caller_settings` but with one thread and no progress bar.

    A worker starts no threads, because the other workers already occupy the remaining cores.
    """
    with settings.inherit_settings({**caller_settings, "threads": 1, "progress": False}):
        return function(*args)


def map_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], *, threaded: bool = True, progress_hint: str = ""
) -> Iterator[Result]:
    """Return an iterator of `function(task)` for each of `tasks`, in order, computed on the thread pool.

    With `threaded=False` the tasks run on the calling thread. `progress_hint` is text to show beside the progress bar.
    Keep each task under `MAX_TASK_NANOSECONDS`.
    """
    if len(tasks) < 2:
        return map(function, tasks)
    thread_count = settings.get_thread_count() if threaded else 1
    results = _map_in_order(function, tasks, thread_count, _PENDING_TASKS_PER_THREAD * thread_count)
    return _report_progress(results, len(tasks), progress_hint) if _shows_progress() else results


def map_stream[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], task_count: int | None = None, read_ahead: int = 0
) -> Iterator[Result]:
    """Return `map_tasks` of `tasks` that are large, and are read only as needed.

    `task_count` is None if it is unknown. Up to `read_ahead` more tasks are read than the threads can process.
    """
    thread_count = settings.get_thread_count()
    results = _map_in_order(function, tasks, thread_count, min(thread_count, _MAX_STREAM_THREADS) + read_ahead)
    return track_progress(results, task_count)


def track_progress[Item](items: Iterator[Item], item_count: int | None = None) -> Iterator[Item]:
    """Return an iterator of `items` that shows a progress bar if it takes long. `item_count` is None if unknown."""
    return _report_progress(items, item_count, "") if _shows_progress() else items


def _shows_progress() -> bool:
    return bool(settings.get_setting("progress") and sys.stderr)


def _map_in_order[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], thread_count: int, max_pending: int
) -> Iterator[Result]:
    """Return an iterator of `function(task)` for each of `tasks`, on the calling thread if `thread_count` is 1."""
    if thread_count == 1:
        return map(function, tasks)
    worker_function = partial(run_as_worker, settings.get_current_settings(), function)
    return _map_on_threads(worker_function, tasks, thread_count, max_pending)


def run_tasks[Task](function: Callable[[Task], object], tasks: Sequence[Task], *, threaded: bool = True) -> None:
    """Call `function` on each of `tasks` for its side effects, as `map_tasks` does, and wait for all to finish."""
    for _ in map_tasks(function, tasks, threaded=threaded):
        pass


def _map_on_threads[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], thread_count: int, max_pending: int
) -> Iterator[Result]:
    """Yield `function(task)` for each of `tasks` in order, with up to `max_pending` tasks submitted in advance."""
    pending: deque[Future[Result]] = deque()
    try:
        with limit_blas_threads():
            for task in tasks:
                pending.append(_submit_task(function, task, thread_count))
                if len(pending) > max_pending:
                    yield pending.popleft().result()
            while len(pending) > 1:
                yield pending.popleft().result()
            last_results = [future.result() for future in pending]
        yield from last_results  # after the BLAS limit is restored, since the caller may never resume the generator
    finally:
        for future in pending:
            future.cancel()


def _submit_task[Task, Result](function: Callable[[Task], Result], task: Task, thread_count: int) -> Future[Result]:
    """Submit `function(task)` to the executor, or run it on the calling thread if the executor has shut down."""
    try:
        return _get_executor(thread_count).submit(function, task)
    except RuntimeError:  # Python shuts executors down when the main thread exits, although other threads may continue
        future = Future[Result]()
        future.set_result(function(task))
        return future


def _report_progress[Result](results: Iterator[Result], task_count: int | None, hint: str) -> Iterator[Result]:
    """Yield `results`, and show a progress bar with the text `hint` once `_PROGRESS_DELAY_SECONDS` have elapsed."""
    start_time = time.monotonic()
    for completed_count, result in enumerate(results, 1):
        yield result
        elapsed_seconds = time.monotonic() - start_time
        if elapsed_seconds > _PROGRESS_DELAY_SECONDS and completed_count != task_count:
            yield from _create_progress_bar(results, completed_count, task_count, hint)


def _create_progress_bar[Result](
    remaining_results: Iterator[Result], completed_count: int, task_count: int | None, hint: str
) -> Iterable[Result]:
    """Wrap `remaining_results` in a tqdm progress bar that starts at `completed_count` of `task_count`."""
    is_notebook = "ipykernel" in sys.modules
    progress_format = "{percentage:3.0f}%|{bar}| {remaining} left" if task_count else "{n} batches read"
    return tqdm(
        remaining_results,
        initial=completed_count,
        total=task_count,
        postfix=hint or None,
        leave=False,
        disable=False if is_notebook else None,  # None disables the bar unless stderr is a terminal
        bar_format=f"frameclust {progress_format}{{postfix}}",
    )
