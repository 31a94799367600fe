"""The command line on a pool."""

from contextlib import closing
from pathlib import Path

import pytest
from htcondor_backend.pool import MODES, settings_of
from kubernetes_backend.sites import Site
from lab import Registry, releases
from lab.waiting import wait_until
from runs.projects import Project
from set_up.user import User

WORKFLOWS = Path(__file__).parents[3] / "workflows"


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def test_from_init_to_a_report_and_gc(user, lab, workspace):
    said = user.run("init", "lab", "--ssh-config", lab.ssh_config)
    assert "type: htcondor" in said and "Not all machines share" in said
    own = f'    poll_interval: 1\n    image_map: {{"docker.io/library/bash:5": {lab.image}}}\n'
    user.config.write_text(user.config.read_text() + own)
    assert "condor_submit" in user.run("run", WORKFLOWS / "serial/reana.yaml", "--dry-run")
    user.run("run", WORKFLOWS / "serial/reana.yaml", "--workspace", workspace)
    assert (workspace / "results/top.txt").read_text()
    user.run("report", "--output", user.folder / "report.html")
    assert "HTCondor carried back" in (user.folder / "report.html").read_text()
    user.run("gc", "--older-than", "0s")
    assert not list(lab.home.glob(".job-controller/*/workspaces/*"))


@pytest.mark.parametrize("mode", MODES)
def test_doctor_runs_a_job_and_leaves_nothing(user, lab, mode):
    settings = lab.backend_config(**settings_of(lab, mode))
    user.configure({"workspace_roots": [str(lab.workspaces)]}, pool=settings)
    found = user.doctor()
    assert found["HTCondor"].startswith("ok: HTCondor 2") and found["pool"].startswith("ok")
    assert found["compute node"].startswith("ok")
    assert not Path(settings["remote_root"]).exists()


def test_doctor_finds_that_the_nodes_do_not_share_the_disk(user, lab):
    user.configure(pool=lab.backend_config(shared_disk=True, requirements='LabNode == "far"'))
    assert "no machine matches" in user.doctor("--timeout", "8", code=1)["compute node"]


def test_status_and_logs_while_no_controller_runs(user, condor):
    pool = condor()
    job = pool.submit_gated("echo so far", "echo end")
    pool.until(lambda: pool.job(job).state == "running")
    pool.controller.close()
    user.config = pool.write_config()
    wait_until(lambda: "so far" in user.run("logs", job), "the live log")
    assert "running" in user.run("status", job)
    pool.open_gate(job)
    assert "end\n" in user.run("logs", "--follow", job, code=1)
    assert "It succeeded" in user.run("status", "--json", job)


@pytest.mark.parametrize("mode", ["shared", "carried"])
def test_exec_and_peek(condor, lab, workspace, tmp_path, mode):
    pool = condor(mode)
    with closing(Project(tmp_path)) as project:
        project.root, project.config = workspace, pool.write_config()
        (workspace / "input").write_text("in\n")
        ran = project.call("exec", "bash", "-c", "cat input; echo made > out; exit 3", status=3)
        assert (ran.stdout, (workspace / "out").read_text()) == ("in\n", "made\n")
        job = pool.submit_gated("echo 1 > loss")
        pool.until(lambda: pool.job(job).state == "running")
        if mode == "shared":
            assert project.call("peek", job, "loss").stdout == "1\n"
        else:
            assert "only when it ends" in project.call("peek", job, "loss", status=1).stderr
        pool.open_gate(job)
        pool.wait(job)


def test_a_pulled_image_is_cached_and_carried(user, condor, lab):
    with Registry() as registry:
        pool = condor()
        registry.push("tool:1", "first")
        log = pool.run("echo $IMAGE_VARIABLE", image=f"{registry.address}/tool:1")
    assert log.startswith("from-image\n") and "of the image" in log
    user.config = pool.write_config()
    assert "tool:1" in user.run("cache", "ls")


def test_compare_finds_the_same_files_on_all_three(user, lab, lab_of, kubernetes_lab):
    with Site(kubernetes_lab) as site:
        user.configure(
            slurm=lab_of(releases.DEFAULT).backend_config(),
            htcondor=lab.backend_config(),
            kubernetes=site.target().settings,
        )
        options = ["--backends", "slurm,htcondor,kubernetes", "--workspace", site.workspace / "compare"]
        user.run("compare", WORKFLOWS / "multistep/reana.yaml", *options)
        assert [path.read_text() for path in site.workspace.glob("compare/*/sum/total.txt")] == ["91\n"] * 3


SNAKEFILE = """
rule one:
    output: "result"
    threads: 2
    resources: mem_mb=300, disk_mb=500, runtime=3
    container: "docker://docker.io/library/bash:5"
    shell: "echo 1 > {output}"
"""
TOOL = """
cwlVersion: v1.2
class: CommandLineTool
requirements:
  DockerRequirement: {dockerPull: "docker.io/library/bash:5"}
  ResourceRequirement: {coresMin: 2, ramMin: 300, tmpdirMin: 500}
  ToolTimeLimit: {timelimit: 120}
baseCommand: [echo, "1"]
inputs: []
outputs: {result: stdout}
"""


@pytest.mark.parametrize(
    ("kind", "name", "text"),
    [("snakemake", "Snakefile", SNAKEFILE), ("cwl", "tool.cwl", TOOL)],
    ids=["snakemake", "cwl"],
)
def test_a_workflow_languages_needs_reach_the_pool(user, lab, workspace, kind, name, text):
    user.configure(pool=lab.backend_config())
    (user.folder / name).write_text(text)
    (user.folder / "reana.yaml").write_text(f"workflow: {{type: {kind}, file: {name}}}")
    user.run("run", "reana.yaml", "--workspace", workspace)
    asked = ("RequestCpus", "RequestMemory", "RequestDisk", "MaxRuntime")
    wait_until(lambda: lab.history(*asked), "the job's record")
    assert lab.history(*asked) == [["2", "300", str(500 << 10), "180"]]
