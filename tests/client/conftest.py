import pytest

from hushfed.task.data import reader


@pytest.fixture
def quick_reading(monkeypatch):
    """A site reads its table in this process, and does not wait out the tick for that."""
    monkeypatch.setattr("hushfed.client.site.reading_tick", lambda *_: 0)
    monkeypatch.setattr("hushfed.client.source.read_apart", reader._read)
