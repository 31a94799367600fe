import pytest
from core.scripted import Script


@pytest.fixture
def script(tmp_path, monkeypatch):
    made = Script(tmp_path, monkeypatch)
    with made.opened:
        yield made
