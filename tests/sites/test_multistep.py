"""The multistep example on every site, from an installed wheel."""

import shutil
import subprocess

import pytest
from lab.nfs import NfsLab
from runs.projects import EXAMPLES, Project
from runs.wheel import install_wheel

SYNC_TIMEOUT = 5
# Long enough for a controller that cannot see the job in the queue to give it up.
LONG_STEP = 20
# Each stage reads what another node wrote. The six squares do not fit on one node.
ACROSS_NODES = [
    {"match": "numbers*", "partition": "only-node1"},
    {"match": "sum*", "partition": "only-node2"},
]


@pytest.fixture(scope="session")
def installed_program(tmp_path_factory):
    return install_wheel(tmp_path_factory.mktemp("installed"))


def copy_with_a_long_first_step(folder):
    shutil.copytree(EXAMPLES / "multistep", folder, dirs_exist_ok=True)
    steps = folder / "steps.yaml"
    steps.write_text(steps.read_text().replace("cmd: ", f"cmd: sleep {LONG_STEP}; ", 1))


def test_the_installed_package_gives_91(site, workspace, installed_program, tmp_path):
    is_nfs = isinstance(site.lab, NfsLab)
    project = Project(tmp_path)
    project.workspace = workspace / "run"
    project.configure(
        slurm=site.backend_config(sync_timeout=SYNC_TIMEOUT, rules=ACROSS_NODES if is_nfs else [])
    )
    copy_with_a_long_first_step(project.folder)

    options = ["--config", project.config, "--workspace", project.workspace]
    subprocess.run([installed_program, "run", "reana.yaml", *options], cwd=project.folder, check=True)

    assert project.result("sum/total.txt") == "91\n"
    numbers, *squares, total = steps = [job.details for job in project.jobs()]
    assert len(squares) == 6
    assert numbers["run_seconds"] >= LONG_STEP
    assert {step["isolation"] for step in steps} == {site.settings.get("isolation", "copy")}
    if is_nfs:
        assert (numbers["node"], total["node"]) == ("node1", "node2")
        assert {square["node"] for square in squares} == {"node1", "node2"}
        accounted = {job["JobID"]: job["NodeList"] for job in site.lab.accounted_jobs("JobID", "NodeList")}
        assert [accounted[step["backend_job_id"]] for step in steps] == [step["node"] for step in steps]
