"""Suspend the cyclic garbage collector during imports and compilation, which create many objects and free few."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable automatic collection inside the `with` block, and enable it afterward if it was enabled before."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # objects that the application froze must stay frozen
            # Together these move the new objects to the oldest generation, which saves two traversals of them.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
