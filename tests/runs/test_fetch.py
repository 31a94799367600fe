"""`fetch`, with a backend whose way back fails while a file named `full` exists."""

import re

import pytest
from runs.projects import serial, stage, until_exists, yadage

BACKEND = """
from dataclasses import replace
from pathlib import Path

from job_controller.backend import ControllerError
from job_controller_local import LocalBackend


class FullDisk(LocalBackend):
    def collect(self, jobs):
        if Path("full").exists():
            raise ControllerError("The disk is full.")
        for each in super().collect(jobs):
            yield replace(each, progress=each.progress.model_copy(update={"unfetched": False}))

    def release(self, jobs):
        super().release([job for job in jobs if not job.details.get("unfetched")])
"""


@pytest.fixture
def full(project):
    """Installed in the folder where the commands start, which is on their path."""
    project.add("../full_disk.py", BACKEND)
    project.add("../full_disk-1.dist-info/METADATA", "Name: full-disk\nVersion: 1\n")
    project.add(
        "../full_disk-1.dist-info/entry_points.txt", "[job_controller.backends]\nfull = full_disk:FullDisk\n"
    )
    project.configure(remote={"type": "full", "runtime": "none"})
    (project.root / "full").touch()
    return project.root / "full"


def test_fetch_after_the_run(project, full):
    project.write(serial("true"))
    message = project.run(status=1).stderr
    (job,) = project.jobs()
    assert f"job-controller fetch {job.id}" in message
    assert "still cannot be fetched: The disk is full." in project.call("fetch", "s1", status=1).stderr
    full.unlink()
    assert "finished" in project.call("fetch", job.id[:6]).stdout
    assert "nothing left to fetch" in project.call("fetch", job.id, status=1).stderr


def test_fetch_of_a_whole_workspace(project, full):
    project.write(yadage(stage("a", "true"), stage("b", "true")))
    project.run("--keep-going", status=1)
    fetch = ("fetch", "--workspace", project.workspace)
    assert project.call(*fetch, status=1).stderr.count("still cannot be fetched") == 2
    full.unlink()
    project.call(*fetch)
    assert sorted(project.states()) == [("a", "finished"), ("b", "finished")]
    assert "No job of the last run" in project.call(*fetch).stdout
    assert "There are no jobs in" in project.call("fetch", "--workspace", "typo", status=1).stderr


def test_fetch_beside_the_run(project, full):
    project.write(yadage(stage("a", "true"), stage("b", until_exists(project.root / "go"))))
    process = project.start_run()
    assert any("a: failed" in line for line in process.stdout)
    full.unlink()
    project.call("fetch", "a")
    assert project.states() == [("a", "finished"), ("b", "running")]
    (project.root / "go").touch()
    project.finish(process, 1)


def test_resume_fetches_rather_than_repeats(project, full):
    project.write(serial("echo ran >> starts"))
    project.run(status=1)
    full.unlink()
    project.run("--resume")
    assert project.result("starts") == "ran\n"


def test_a_name_that_fits_several_jobs_or_none_is_refused(project, call):
    project.write(serial("true", "true", name="same"))
    project.run()
    first, second = project.jobs()
    assert re.search(f"(?s)fits 2 jobs.*{second.id}.*{first.id}", call("fetch", "same", status=1).stderr)
    assert "No job" in call("fetch", "other", status=1).stderr
