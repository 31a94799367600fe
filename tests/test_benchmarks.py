import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_row_of_the_speed_table_is_measured(tmp_path):
    report = tmp_path / "report.json"
    arguments = ["--rows", "steps", "--repeats", "1", "--scale", "0.02", "--json", report]
    ended = subprocess.run(
        [sys.executable, "-m", "benchmarks.speed", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": "tests"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    assert "| steps | 2 trivial steps" in ended.stdout
    loop, array, commands, logins = json.loads(report.read_text())["rows"]["steps"]["lines"]
    assert len(loop["floor"]) == len(loop["measured"]) == len(array["floor"]) == 1
    assert commands["measured"][0] >= 1
    assert logins["measured"][0] >= 1
