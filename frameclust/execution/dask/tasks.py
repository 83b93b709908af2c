"""The two building blocks of the task graphs: a single delayed call, and a tree reduction."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import batched
from typing import Any
from uuid import uuid4

from dask.delayed import delayed

from frameclust.support import pool, settings

_FAN_IN = 16  # inputs per merge task, which keeps both the tree depth and the peak memory low


def create_delayed_task(function: Callable[..., Any], *inputs: Any) -> Any:
    """Return `function(*inputs)` as a Dask `Delayed` that runs with the current settings.

    Bind constant arguments to `function` with `partial`, so that Dask does not traverse them.
    """
    key = f"{_get_task_prefix(function)}-{uuid4().hex}"
    return delayed(bind_settings(function), name=key, traverse=False)(*inputs, dask_key_name=key)


def bind_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` as a worker must run it: on one thread, with the current settings."""
    return partial(pool.run_as_worker, settings.get_current_settings(), function)


def _get_task_prefix(function: Callable[..., Any]) -> str:
    """Return the name of `function`, by which the Dask dashboard groups its tasks."""
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__name__", "select")  # an itemgetter or attrgetter has no name
    return name.strip("_<>")


def _merge_parts(merge: Callable[[Any, Any], Any], *parts: Any) -> Any:
    """Combine `parts` from left to right with `merge`."""
    return reduce(merge, parts)


def compute_tree_reduction(
    parts: list[Any], merge: Callable[[Any, Any], Any], finalizer: Callable[[Any], Any] | None = None
) -> Any:
    """Combine the delayed `parts` in order with `merge`, apply any `finalizer` on a worker, and compute the result."""
    merge_parts = partial(_merge_parts, merge)
    while len(parts) > 1:
        parts = [create_delayed_task(merge_parts, *batch) for batch in batched(parts, _FAN_IN, strict=False)]
    result = parts[0] if finalizer is None else create_delayed_task(finalizer, parts[0])
    return result.compute()
