"""`config`: settings for the whole process, or for a `with` block in one thread or asyncio task."""

import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral, Real
from typing import Any, Self

lazy import joblib

from frameclust.support.errors import FrameclustError

type Settings = Mapping[str, Any]

_UNCHANGED: Any = sentinel("_UNCHANGED")
_DEFAULTS: Settings = {"threads": None, "memory": None, "progress": True, "exact_fit": False}
_MAX_BUFFER_BYTES = 128e6
_BUFFERS_PER_MEMORY_LIMIT = 4  # a query makes several copies of the rows that it holds
_THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")  # joblib sets both in workers that share the CPUs
_SIZE_PATTERN = re.compile(r"(?P<number>\d+(?:\.\d+)?) ?(?P<prefix>[kmgt])(?P<binary>i?)b")
# The time allowed between `config(...)` and its `__enter__`: ten of Python's default thread switch intervals.
_ENTER_TIMEOUT_SECONDS = 0.05

_process_configs: list[config] = []  # oldest first
_context_settings: ContextVar[Settings] = ContextVar("frameclust.config")


class config:  # noqa: N801
    """Set defaults for the whole process or, in a `with` block, for the current thread or asyncio task alone.

    Parameters
    ----------
    threads
        How many threads a call may use. `None`: the CPUs that the process may use, and no more than
        `OMP_NUM_THREADS` or `NUMBA_NUM_THREADS`.
    memory
        The largest array that a call may build, in bytes or as text such as `"2GB"`.
        `None`: the memory that is free at the time.
    progress
        Whether work that takes over two seconds shows a bar in a terminal or notebook.
    exact_fit
        Whether the default metric is fitted on all rows of a frame that has over a million. Otherwise a sample is used.

    Examples
    --------
    >>> with fc.config(threads=1, memory="500MB"):
    ...     round(df.clust.silhouette("segment"), 3)
    0.675
    """

    def __init__(
        self,
        *,
        threads: int | None = _UNCHANGED,
        memory: float | str | None = _UNCHANGED,
        progress: bool = _UNCHANGED,
        exact_fit: bool = _UNCHANGED,
    ) -> None:
        if threads not in (_UNCHANGED, None) and not (isinstance(threads, Integral) and threads >= 1):
            raise FrameclustError(f"threads must be a positive integer, or None for all CPUs; got {threads!r}.")
        if memory not in (_UNCHANGED, None):
            memory = _parse_memory_size(memory)
        arguments = {"threads": threads, "memory": memory, "progress": progress, "exact_fit": exact_fit}
        self._overrides = {name: value for name, value in arguments.items() if value is not _UNCHANGED}
        self._creator_thread_id = threading.get_ident()
        self._creation_time = time.monotonic()
        self._entered_event = threading.Event()
        if self._overrides:
            _process_configs.append(self)  # until `__enter__` shows that it is meant for one block only

    def __enter__(self) -> Self:
        if self in _process_configs:
            _process_configs.remove(self)
        self._entered_event.set()
        self._context_token = _context_settings.set({**get_context_settings(), **self._overrides})
        return self

    def __exit__(self, *_: object) -> None:
        _context_settings.reset(self._context_token)

    def __repr__(self) -> str:
        arguments = [f"{name}={value!r}" for name, value in get_current_settings().items()]
        return f"config({', '.join(arguments)})"

    def _is_block_scoped(self) -> bool:
        """Return whether this object is used as a context manager, and so is not process-wide.

        If another thread has just created it, wait up to `_ENTER_TIMEOUT_SECONDS` for that thread to enter it.
        """
        if self._creator_thread_id != threading.get_ident():
            timeout = self._creation_time + _ENTER_TIMEOUT_SECONDS - time.monotonic()
            if timeout > 0:
                return self._entered_event.wait(timeout)
        return self._entered_event.is_set()


def _parse_memory_size(size: Any) -> float:
    """Return `size` in bytes. It is a positive number, or text such as "2GB" or "1.5 GiB"."""
    if isinstance(size, Real) and float(size) > 0:
        return float(size)
    match = _SIZE_PATTERN.fullmatch(str(size).lower())
    if match is None:
        raise FrameclustError(f"memory must be a positive number of bytes or text such as '2GB'; got {size!r}.")
    base = 1024 if match["binary"] else 1000
    exponent = "kmgt".index(match["prefix"]) + 1
    return float(match["number"]) * base**exponent


def get_setting(name: str) -> Any:
    """Return the setting `name` from the innermost `with` block, the latest process-wide `config`, or the defaults."""
    context_settings = get_context_settings()
    if name in context_settings:
        return context_settings[name]
    for process_config in _process_configs[::-1]:  # a copy, because other threads may modify the list
        if name in process_config._overrides and not process_config._is_block_scoped():
            return process_config._overrides[name]
    return _DEFAULTS[name]


def get_buffer_bytes() -> float:
    """Return the size up to which the rows of a partitioned frame are kept in memory rather than read again."""
    memory_limit = get_setting("memory")
    if memory_limit is None:
        return _MAX_BUFFER_BYTES
    return min(_MAX_BUFFER_BYTES, memory_limit / _BUFFERS_PER_MEMORY_LIMIT)


def get_context_settings() -> Settings:
    """Return the settings that the open `with` blocks of the current thread or asyncio task override."""
    return _context_settings.get({})


def get_current_settings() -> Settings:
    """Return the current value of every setting, for a worker to inherit."""
    return {name: get_setting(name) for name in _DEFAULTS}


@contextmanager
def inherit_settings(settings: Settings) -> Iterator[None]:
    """Apply `settings`, captured from the thread that submitted a task, inside the `with` block."""
    token = _context_settings.set({**get_context_settings(), **settings})
    try:
        yield
    finally:
        _context_settings.reset(token)


@cache
def _get_cpu_count() -> int:
    """Return the number of CPUs that the process may use, given its affinity mask and cgroup quota."""
    return int(joblib.cpu_count())


def get_thread_count() -> int:
    """Return the `threads` setting or, if it is None, the CPU count capped by `_THREAD_LIMIT_VARIABLES`."""
    if configured_count := get_setting("threads"):
        return int(configured_count)
    thread_count = _get_cpu_count()
    for variable in _THREAD_LIMIT_VARIABLES:
        limit = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP allows one value per nesting level
        if limit.isdecimal() and int(limit) > 0:
            thread_count = min(thread_count, int(limit))
    return thread_count
