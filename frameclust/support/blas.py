"""Limit BLAS to one thread while the package's own thread pool occupies every core."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController


@cache
def _get_blas_controllers() -> list[Any]:
    """Return one `ThreadpoolController` for each loaded BLAS library."""
    blas = ThreadpoolController().select(user_api="blas")
    return [blas.select(filepath=library.filepath) for library in blas.lib_controllers]


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit every BLAS library to one thread inside the `with` block.

    The limit is process-wide in some builds and thread-local in others, so each thread restores only the limits that
    it set itself.
    """
    with ExitStack() as active_limits:
        for controller in _get_blas_controllers():
            if controller.lib_controllers[0].num_threads > 1:
                active_limits.enter_context(controller.limit(limits=1))
        yield
