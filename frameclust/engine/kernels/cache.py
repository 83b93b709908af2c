"""The disk cache of compiled kernels."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from numba import config
from numba.core import caching

from frameclust.support.errors import FrameclustError


def _make_read_only_cache_class(locator_class: type) -> type:
    """Return a `FunctionCache` class for the directory of `locator_class`, which need not be writable."""

    class ReadOnlyLocator(locator_class):
        def ensure_cache_path(self) -> None:
            """Neither create the directory, nor test it."""

    class ReadOnlyImplementation(caching.CompileResultCacheImpl):
        _locator_classes = (ReadOnlyLocator,)

    class ReadOnlyCache(caching.FunctionCache):
        _impl_class = ReadOnlyImplementation

    return ReadOnlyCache


_READ_ONLY_CACHE_CLASSES = [
    _make_read_only_cache_class(locator_class)
    for locator_class in (
        [caching.UserProvidedCacheLocator]
        if config.CACHE_DIR
        else [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    )
]


class KernelCache(caching.NullCache):
    """The cache of one kernel. Unlike numba's own, it also reads a directory that the process cannot write.

    An image is often built as root, and run as another user or with a read-only file system.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def writable_cache(self) -> Any:
        """numba's own cache, or None if none of its directories is writable."""
        try:
            return caching.FunctionCache(self.function)
        except RuntimeError:
            return None

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the kernel for `signature` from the first directory that has it, or None."""
        caches = [cache_class(self.function) for cache_class in _READ_ONLY_CACHE_CLASSES]
        for cache in filter(None, [self.writable_cache, *caches]):
            try:
                # The public method first imports numba's implementations of NumPy and Python. That takes longer than
                # importing numba, and compiled kernels call none of them.
                kernel = cache._load_overload(signature, target_context)
            except OSError:  # the directory is not readable
                continue
            except Exception as error:
                raise FrameclustError(
                    f"numba's cache of compiled kernels is corrupt. Delete the directory {cache.cache_path!r}."
                ) from error
            if kernel is not None:
                return kernel
        return None

    def save_overload(self, signature: Any, kernel: Any) -> None:
        """Save `kernel`, if a directory is writable."""
        if self.writable_cache is not None:
            self.writable_cache.save_overload(signature, kernel)


def find_writable_directory() -> str | None:
    """Return the directory in which kernels are saved, or None if there is no writable one."""
    cache = KernelCache(find_writable_directory).writable_cache  # it depends only on the directory of the source file
    return None if cache is None else str(cache.cache_path)
