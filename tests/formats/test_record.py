"""Records of real runs of workflows/serial with `-p top=1`. Never edit the files."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from job_controller.core.homes import Home
from job_controller.runs.record import Record


@pytest.mark.parametrize("version", ["v2", "v3", "v4"])
def test_it_opens_whole(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "runs.sqlite")) as connection:
        connection.executescript((Path(__file__).with_name(version) / "runs.sql").read_text())
    with closing(Record(Home(tmp_path))) as record:
        (run,), history = record.runs(), record.history()
        counts = history.tries["3"].visible.files["results/counts.txt"]
        assert b"3 muon\n" in history.copy(counts)
    assert run.overrides == {"top": "1"}
    assert history.tries["2"].visible.files["data/particles.txt"] == run.inputs["data/particles.txt"]
    assert history.tries["2"].is_adopted == (version != "v4")
    assert [each.wrote for each in history.effects_of("2")] == [{"results/counts.txt": counts}]
    assert history.content("results/counts.txt") == counts
