"""The stored run of version 1 is resumed: s1 had finished, and s2 had failed."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from runs.projects import LOCAL, Project, serial

from job_controller.core.homes import Home

STORED = Path(__file__).with_name("v1")
INPUT_DIGEST = "06e9d52c1720fca412803e3b07c4b228ff113e303f4c7ab94665319d832bbfb7"
FIRST = "mkdir out && cp input out/copy"


@pytest.fixture
def stored(tmp_path):
    with closing(Project(tmp_path)) as project:
        project.configure(slurm=LOCAL)
        home = Home.of_run(project.state_dir, project.workspace).folder
        places = {"/lab/workspaces/run": project.workspace, "/home/user/state/runs/run-b596c6023cc3": home}

        places[INPUT_DIGEST] = hashlib.sha256(b"i\n").hexdigest()

        def text_of(name):
            text = (STORED / name).read_text()
            for old, new in places.items():
                text = text.replace(old, str(new))
            return text

        home.mkdir(parents=True)
        for name in ("journal", "runs"):
            with closing(sqlite3.connect(home / f"{name}.sqlite")) as connection:
                connection.executescript(text_of(f"{name}.sql"))
        files = {".job-controller/run.json": text_of("run.json"), "input": "i\n", "out/copy": "i\n"}
        for name, text in files.items():
            (project.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (project.workspace / name).write_text(text)
        project.add("input", "i\n")
        project.add("doomed", "x\n")
        inputs = {"files": ["input", "doomed"], "parameters": {"x": 2}}
        project.write(serial(FIRST, "rm doomed; cp out/copy last"), inputs=inputs)
        yield project


def test_it_keeps_what_finished_and_later_takes_an_edit_in(stored):
    assert "did not remember -p" in stored.run("--resume", status=1).stderr
    stored.run("--resume", "-p", "x=1")
    assert stored.states()[2:] == [("s2", "finished")]
    stored.add("input", "new\n")
    stored.run("--resume")
    assert stored.states()[3:] == [("s1", "finished"), ("s2", "finished")]
    assert stored.result("last") == "new\n"
