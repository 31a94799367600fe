"""Kubernetes and Slurm in one workflow, and side by side. The Slurm lab cannot see these workspaces."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from lab.waiting import wait_until

from job_controller.config.file import load_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import JobSpec

pytestmark = pytest.mark.kubernetes

EXAMPLES = Path(__file__).parents[2] / "workflows"
PATIENCE = 280


@pytest.fixture
def config(site, lab, tmp_path):
    assert lab.run(["test", "-e", site.workspace], check=False).returncode
    backends = {"kubernetes": site.target().settings, "slurm": lab.backend_config()}
    path = tmp_path / "config.yaml"
    path.write_text(json.dumps({"state_dir": str(tmp_path / "state"), "backends": backends}))
    return path


def job_controller(*arguments):
    ran = subprocess.run([sys.executable, "-m", "job_controller", *arguments], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "total"),
    [
        ("multistep", "91\n"),
        pytest.param("multistep-snakemake", "91\n", marks=pytest.mark.slow),
        pytest.param("nested", "180\n", marks=pytest.mark.slow),
    ],
)
def test_compare_finds_the_same_files(config, site, example, total):
    options = [
        "--config",
        config,
        "--backends",
        "kubernetes,slurm",
        "--workspace",
        site.workspace / "compare",
    ]
    print(job_controller("compare", EXAMPLES / example / "reana.yaml", *options))
    assert [path.read_text() for path in site.workspace.glob("compare/*/sum/total.txt")] == [total, total]


@pytest.mark.slow
def test_compare_finds_the_same_files_for_cwl(config, site, tmp_path):
    """One of its tools also writes under its dockerOutputDirectory, by a path that it builds itself."""
    example = shutil.copytree(EXAMPLES / "multistep-cwl", tmp_path / "example")
    docker = "{dockerPull: docker.io/library/bash:5, dockerOutputDirectory: /results}"
    text = (example / "numbers.cwl").read_text().replace("for n in", 'cd /res""ults || exit; for n in')
    (example / "numbers.cwl").write_text(f"{text}requirements:\n  DockerRequirement: {docker}\n")
    options = ["--backends", "kubernetes,slurm", "--workspace", site.workspace / "compare"]
    assert "The runs agree" in job_controller("compare", example, "--config", config, *options)
    assert [path.read_text() for path in site.workspace.glob("compare/*/outputs/total.txt")] == ["91\n"] * 2


def test_a_mixed_workflow_gives_91(config, site, lab):
    job_controller(
        "run", EXAMPLES / "mixed/reana.yaml", "--config", config, "--workspace", site.workspace / "run"
    )
    assert (site.workspace / "run/sum/total.txt").read_text() == "91\n"
    wait_until(lambda: len(lab.completed_jobs()) == 6, "Slurm's records")
    assert site.pods_ever_created() == 2


def test_steps_that_overlap_keep_their_results_and_see_one_environment(config, site):
    settings, workspace = load_config(config), site.workspace

    def submit(backend, command, workdir=None):
        spec = JobSpec(
            name=backend,
            workspace=str(workspace),
            image=site.cluster.image,
            command=f"cd {workspace} && {command}",
            backend=backend,
            workdir=workdir,
            env={"OWN": "a, $(b)"},
        )
        return controller.submit(spec).id

    def output(job_id):
        assert controller.wait([job_id], PATIENCE)
        assert controller.job(job_id).state == "finished", controller.log_text(job_id)
        return controller.home.log_path(job_id).read_text()

    with Controller(settings, Home.of_serve(settings.state_dir)) as controller:
        # The pod ends only once the Slurm step's result has reached it.
        wait = "echo half > pod/result; until [ -e from-slurm ]; do sleep 0.2; done; echo whole > pod/result"
        pod = submit("kubernetes", wait, workdir="pod")
        wait_until(lambda: (workspace / "pod/result").exists(), "the pod", PATIENCE)
        assert output(submit("slurm", "ls pod; echo x > from-slurm; echo done")) == "done\n"
        assert controller.wait([pod], PATIENCE)
        show = 'cat pod/result from-slurm; umask; echo "$OWN $IMAGE_VARIABLE $REANA_WORKSPACE"'
        outputs = [output(job_id) for job_id in [submit("slurm", show), submit("kubernetes", show)]]
    assert outputs == [f"whole\nx\n0022\na, $(b) from-image {workspace}\n"] * 2
