"""A workspace on a disk that takes several spellings for one name, as a Mac's does."""

import os

import pytest
from lab.folding_disk import folding_disk
from runs.projects import serial

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def contents(folder):
    return sorted(path.read_text().strip() for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def folding(workspace, tmp_path):
    with folding_disk(workspace, tmp_path / "store"):
        yield workspace


def test_no_spelling_of_a_result_replaces_another(folding, slurm):
    bench = slurm()

    def kept(job):
        return contents(folding / ".job-controller" / job)

    job = bench.submit(
        "echo 1 > Z.txt; echo 2 > z.txt; echo 3 > z.TXT; echo 4 > other; echo 5 > Same; echo 5 > same\n"
        f"echo 6 > {DECOMPOSED}; echo 7 > {COMPOSED}; mkdir Dir dir; echo 8 > Dir/a; echo 9 > dir/b"
    )
    log = bench.wait(job, "failed")
    for pair in (
        "Z.txt and z.txt",
        "Z.txt and z.TXT",
        "Same and same",
        "Dir and dir",
        r"u0301' and 'caf\xe9",
    ):
        assert pair in log
    assert kept(job) == ["2", "3", "5", "7", "9"]
    assert sorted(set(os.listdir(folding)) - {".job-controller"}) == [
        "Dir",
        "Same",
        "Z.txt",
        DECOMPOSED,
        "other",
    ]

    slow = bench.submit_gated(after="echo slow > NEW; echo 4 > OTHER; mkdir DIR; echo deep > DIR/c")
    bench.run("echo quick > new; mv Z.txt z.txt; mv Same Same2")
    bench.open_gate(slow)
    log = bench.wait(slow, "failed")
    assert all(pair in log for pair in ("new and NEW", "other and OTHER", "Dir and DIR"))
    assert kept(slow) == ["4", "deep", "slow"] and (folding / "new").read_text() == "quick\n"
    assert os.listdir(folding / "Dir") == ["a"]

    bench.run("mv Dir dir && test $(cat z.txt) = 1")
    assert {"dir", "z.txt"} <= set(os.listdir(folding)) and (folding / "dir/a").read_text() == "8\n"


def test_no_spelling_of_an_input_replaces_another(project):
    project.add("in/Z.txt", "upper")
    twin = project.add("in/z.txt", "lower")
    project.write(serial("ls in > listed"), inputs={"directories": ["in"]})
    with folding_disk(project.workspace, project.root / "store"):
        assert "takes the inputs in/Z.txt and in/z.txt for one name" in project.run(status=1).stderr
        twin.unlink()
        project.run()
        (project.folder / "in/Z.txt").rename(twin)
        project.run()
        assert project.result("listed") == "z.txt\n"
