"""A step's own secrets and the user's umask on the Slurm lab."""

import os
from pathlib import Path

import pytest
from batch.bench import processes_with
from runs.projects import serial
from runs.test_secrets import MARKER, MEASURE, files_with


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("KEY", MARKER)


def copies(bench):
    """Once the ended jobs are cleaned up after."""
    bench.until(lambda: all(job.released for job in bench.controller.jobs() if job.state.is_final))
    lab = bench.lab
    return files_with("hush-", bench.remote_root, lab.node_tmp, lab.logs, bench.config.state_dir)


def test_a_run_leaves_no_value_and_nothing_that_others_can_read(project, lab, workspace, call, request):
    settings = lab.backend_config()
    project.configure(slurm=settings)
    project.workspace = workspace / "run"
    commands = [
        f"mkdir made; cat data/input > made/out; {MEASURE} > size",
        "echo key is $KEY; touch late; false",
    ]
    steps = serial(*(each.replace("$", "$$") for each in commands), secrets=["KEY"])
    usual = os.umask(0o077)
    request.addfinalizer(lambda: os.umask(usual))
    project.add("data/input", "private")
    project.write(steps, inputs={"directories": ["data"]})

    failed = project.run(status=1)
    call("report", "-o", project.root / "report.html")
    assert project.result("size").strip() == str(len(MARKER))
    assert "key is ***" in failed.stdout + failed.stderr
    assert list(Path(settings["remote_root"]).glob("*/workspaces/*/jobs/*/try-*")), "the failed job's is kept"
    assert files_with("hush-", settings["remote_root"], lab.node_tmp, project.root, workspace) == []
    made = [project.workspace, project.state_dir, project.root / "report.html"]
    made += [path for top in made[:2] for path in top.rglob("*")]
    assert project.workspace / "late" in made
    assert [path for path in made if path.lstat().st_mode & 0o077] == []


def test_values_leave_with_a_job_that_is_refused_or_cancelled_in_the_queue(slurm, lab):
    # `setup` stands in for a controller on the login node, whose variables sbatch inherits.
    bench = slurm(setup="export KEY=inherited")
    bench.run("true", "failed", secrets=["KEY"], slurm_partition="none-such")
    assert copies(bench) == []
    with lab.shim("sbatch", '[[ -z ${KEY-} ]] && exec "$REAL" --hold "$@"'):
        job = bench.submit("true", secrets=["KEY"])
        bench.slurm_id(job)
    assert {path.parent for path in copies(bench)} == {bench.folder(job) / "secrets"}
    bench.controller.cancel([job])
    bench.wait(job, "stopped")
    assert copies(bench) == []


@pytest.mark.slow
def test_a_requeued_step_is_submitted_again_with_its_values(slurm, lab, workspace, monkeypatch):
    # Other tests run beside this one, and some have the usual value in a command line.
    monkeypatch.setenv("KEY", value := f"hush-{os.urandom(8).hex()}")
    bench = slurm()
    job = bench.submit_gated(after=f"{MEASURE} >> size", secrets=["KEY"])
    assert copies(bench) == processes_with(value) == []
    first = bench.slurm_id(job)
    lab.run(["scontrol", "requeue", first])
    bench.until(lambda: bench.job(job).state == "pending")
    bench.open_gate(job)
    assert "submitted again with its secrets" in bench.wait(job)
    assert bench.slurm_id(job) != first and not bench.job(job).details.get("retries")
    assert (workspace / "size").read_text().split() == [str(len(value))]
    assert copies(bench) == []


def test_in_an_allocation_that_stays_only_the_step_that_asks_has_them(slurm):
    bench = slurm(packing={"allocations": 1, "steps_at_once": 1, "linger": 60})
    assert "is ***" in bench.run("echo is $KEY", secrets=["KEY"])
    assert "is unset" in bench.run("echo is ${KEY-unset}")
    busy = bench.submit_gated()
    offered = bench.submit("true", secrets=["KEY"])
    bench.until(lambda: bench.job(offered).state == "pending")
    bench.controller.cancel([offered])
    bench.wait(offered, "stopped")
    assert copies(bench) == []
    bench.open_gate(busy)
    bench.wait(busy)


def test_a_controller_that_lacks_a_value_fails_only_that_job(slurm, monkeypatch):
    bench = slurm()
    first = bench.submit_gated()
    specs = [bench.spec("true", secrets=["KEY"]), bench.spec("true")]
    needy, plain = bench.controller.submit_all(specs, after=[first])
    bench.controller.close()
    monkeypatch.delenv("KEY")
    bench.open()
    bench.open_gate(first)
    assert "has no variable KEY" in bench.wait(needy.id, "failed")
    bench.wait(plain.id)
