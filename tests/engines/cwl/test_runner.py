"""`job-controller cwl`"""

import hashlib
import json

import pytest
from engines.cwl.documents import file, globbed, tool


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.root)


def test_it_prints_the_output_object_and_leaves_only_the_outputs(project):
    project.add("data", "beside the document")
    project.add("jobs/data", "beside the job")
    job = project.add("jobs/job", json.dumps({"input": file("data")}))
    project.describe(tool('mkdir d; cp "$1" d/copy', {"out": globbed("d", "Directory")}, input="File"))
    mine = project.add("results/d/mine", "stays")
    result = project.here("cwl", "--quiet", "--outdir", mine.parents[1], "analysis/main.cwl", job)
    (copy,) = json.loads(result.stdout)["out"]["listing"]
    assert copy == {
        "class": "File",
        "location": mine.with_name("copy").as_uri(),
        "path": str(mine.with_name("copy")),
        "basename": "copy",
        "size": 14,
        "checksum": f"sha1${hashlib.sha1(b'beside the job').hexdigest()}",
    }
    assert (mine.with_name("copy").read_text(), mine.read_text()) == ("beside the job", "stays")
    assert not list(project.root.glob("main-run-*"))


def test_a_failure_prints_no_object_and_can_be_resumed(project):
    project.describe(tool('sh "$1"', code="File"))
    arguments = ["cwl", "analysis/main.cwl", "-p", "code=script.sh"]
    (project.root / "script.sh").write_text("false")
    assert project.here(*arguments, status=1).stdout == ""
    (project.root / "script.sh").write_text("true")
    result = project.here(*arguments, "--resume")
    assert json.loads(result.stdout)["out"]["path"] == str(project.root / "out.stdout")


def test_an_unsupported_feature_has_the_standards_exit_code(project):
    project.describe(tool("true", None, {"requirements": {"DockerRequirement": {"dockerFile": "FROM x"}}}))
    assert "dockerPull" in project.here("cwl", "analysis/main.cwl", status=33).stderr
