import pytest


@pytest.fixture
def small_buffer(monkeypatch):
    """A buffer for about 80 rows, so that small sources are streamed and some of their groups are too."""
    monkeypatch.setattr("frameclust.support.settings._MAX_BUFFER_BYTES", 8000)
