"""The location of the disk cache of compiled kernels."""

import os
from pathlib import Path

from frameclust.support.errors import FrameclustError
lazy from frameclust.engine.kernels.cache import find_writable_directory


def require_cache_directory() -> str:
    """Return the directory in which kernels are saved. Raise an error if the configured one is not writable."""
    directory = find_writable_directory()
    configured_directory = os.environ.get("NUMBA_CACHE_DIR")
    if configured_directory and not (directory and Path(directory).is_relative_to(configured_directory)):
        raise FrameclustError(
            f"Kernels cannot be saved, because NUMBA_CACHE_DIR={configured_directory!r} is not a writable directory. "
            "Set it to one that is, or unset it."
        )
    if directory is None:
        raise FrameclustError(
            "Kernels cannot be saved, because neither the package's directory nor the user's cache directory is "
            "writable. Set NUMBA_CACHE_DIR to a writable directory, both now and when frameclust is used."
        )
    return directory
