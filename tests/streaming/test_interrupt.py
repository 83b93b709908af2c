"""A long scan shows its progress, and Ctrl-C stops it and its query."""

import _thread
import sys
import threading
import time
from itertools import count

import polars as pl
import pytest
from polars.io.plugins import register_io_source

import frameclust as fc

BATCH_COUNT = 2000
BATCH = pl.DataFrame({"x": [index / 7 for index in range(300)], "label": [0, 1, 2] * 100})


@pytest.mark.parametrize("is_streamed", [False, True])
def test_long_scan_shows_progress(request, monkeypatch, capsys, is_streamed):
    if is_streamed:
        request.getfixturevalue("small_buffer")
    monkeypatch.setattr("frameclust.support.pool._PROGRESS_DELAY_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    lazy_frame = register_io_source(lambda *_: iter([BATCH] * 4), schema=BATCH.schema)
    with fc.config(progress=False):
        lazy_frame.clust.centroids("label")
    assert not capsys.readouterr().err
    with fc.config(progress=True):
        lazy_frame.clust.centroids("label")
    output = capsys.readouterr().err
    assert "batches read" in output
    assert "%|" in output or not is_streamed  # the first pass has counted the batches


@pytest.mark.usefixtures("small_buffer")
@pytest.mark.parametrize("interrupted_pass", [0, 1])
def test_ctrl_c_stops_the_query(interrupted_pass):
    pass_counter = count()
    read_indices = []
    query_closed = threading.Event()

    def read_batches(*_):
        if next(pass_counter) < interrupted_pass:
            yield from [BATCH] * 4
            return
        try:
            for index in range(BATCH_COUNT):
                read_indices.append(index)
                if index == 20:
                    _thread.interrupt_main()  # polars also handles a real SIGINT, which can raise a second interrupt
                yield BATCH
        finally:
            query_closed.set()

    with pytest.raises(KeyboardInterrupt) as retained_error:
        register_io_source(read_batches, schema=BATCH.schema).clust.centroids("label")
    deadline = time.monotonic() + 10
    while not query_closed.wait(0.01):
        assert time.monotonic() < deadline, retained_error
        BATCH.sum()  # polars releases the Python objects of a stopped query during its next call
    assert len(read_indices) < BATCH_COUNT // 10
