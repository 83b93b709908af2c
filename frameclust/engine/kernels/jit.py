"""The decorators that compile the kernels and the functions that they call."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast
from zlib import crc32

from frameclust.engine.kernel_types import TILE_WIDTH
from frameclust.support.errors import FrameclustError
from frameclust.support.garbage_collection import pause_garbage_collection

with pause_garbage_collection():
    from numba import config, njit, types
    from numba.extending import overload_method

    from frameclust.engine.kernels.cache import KernelCache
    from frameclust.engine.kernels.compiler import InlineCompiler, KernelCompiler

# Kernels allocate nothing, so they need no reference counts (`_nrt`). Never add the fastmath flags `nnan` or `ninf`:
# missing values are NaN.
_COMMON_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}, "_nrt": False}
_INLINE_OPTIONS: dict[str, Any] = {
    **_COMMON_OPTIONS,
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "pipeline_class": InlineCompiler,
}

# numba validates its cache only against the file that defines a kernel, and would miss a change in an inlined function.
_SOURCE_CHECKSUM = crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


if config.DISABLE_JIT:
    raise FrameclustError(
        "NUMBA_DISABLE_JIT is set, but frameclust's kernels use vector instructions and only run compiled. Unset it."
    )


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` to be called from Python. It releases the GIL and is cached on disk."""
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:x}_{TILE_WIDTH}"
    options = {**_COMMON_OPTIONS, "nogil": True, "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}
    dispatcher = njit(**options)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` to be inlined into the kernels that call it. Python cannot call it."""
    return cast(Function, njit(**_INLINE_OPTIONS)(function))


def compile_inline_sum[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` like `compile_inline`, but let LLVM reorder its additions in order to vectorize them."""
    options = {**_INLINE_OPTIONS, "fastmath": {"contract", "nsz", "reassoc"}}
    return cast(Function, njit(**options)(function))


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` to be called by kernels without forced inlining.

    Use it for a long function that is rarely called: a kernel then contains one copy, and compiles faster.
    """
    options = {**_INLINE_OPTIONS, "forceinline": False}
    return cast(Function, njit(**options)(function))


def overload_tuple_method(name: str) -> Callable[[Any], Any]:
    """Return a decorator for a function from argument types to the code to inline for a named tuple's method `name`."""
    return overload_method(types.BaseNamedTuple, name, jit_options=_INLINE_OPTIONS, strict=False)
