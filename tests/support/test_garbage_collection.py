"""Pausing the garbage collector leaves the application's settings as they were."""

import gc

import pytest

from frameclust.support.garbage_collection import pause_garbage_collection


def test_collector_is_enabled_after_an_error():
    with pytest.raises(ZeroDivisionError), pause_garbage_collection():
        _ = 1 / gc.isenabled()
    assert gc.isenabled()


def test_disabled_collector_stays_disabled():
    with pause_garbage_collection():
        with pause_garbage_collection():
            pass
        assert not gc.isenabled()


def test_frozen_objects_stay_frozen():
    frozen_list = []
    gc.freeze()
    try:
        with pause_garbage_collection():
            pass
        assert not any(tracked is frozen_list for tracked in gc.get_objects())
    finally:
        gc.unfreeze()
