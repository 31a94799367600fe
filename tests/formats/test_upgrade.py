"""The last release, from git, is killed with jobs at each point of their way. Today's code takes over."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from batch.bench import IMAGE, MIB, PATIENCE, Bench
from lab import machine
from lab.waiting import wait_until
from runs.projects import CHECKOUT, LOCAL, serial, until_exists

pytestmark = pytest.mark.slow

RELEASE = "f329e3f"
PACKING = {"allocations": 1, "steps_at_once": 3}
# The lab's fixture, the settings, and how to make the scheduler hold a new job and let it go.
SLURM = (
    "lab",
    "sbatch",
    'exec "$REAL" --hold "$@"',
    "squeue -h -t PD -o %F | sort -u | xargs -r scontrol release",
)
HTCONDOR = ("htcondor_lab", "condor_submit", 'exec "$REAL" hold=true "$@"', "condor_release -all")
SITES = {
    "default": (SLURM, {}),
    "copy": (SLURM, {"isolation": "copy"}),
    "packed": (SLURM, {"packing": PACKING}),
    "lingering": (SLURM, {"packing": PACKING | {"linger": 600}}),
    "carried": (HTCONDOR, {}),
}
INPUTS = {"plain": random.Random(1).randbytes(MIB), "cached": random.Random(2).randbytes(2 * MIB)}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The variables with which Python imports the release."""
    folder = tmp_path_factory.mktemp("release")
    packages = ("job_controller", "backends", "snakemake_executor_plugin_job_controller")
    machine.run(["git", "-C", CHECKOUT, "archive", "--output", folder / "source.tar", RELEASE, *packages])
    machine.run(["tar", "-xf", "source.tar"], cwd=folder)
    machine.run([sys.executable, "-m", "compileall", "-q", folder])
    variables = {"PYTHONPATH": f"{folder}:{folder}/backends"}
    where = "import job_controller as c, job_controller_batch as b; print(c, b)"
    assert machine.run([sys.executable, "-Pc", where], env=variables).stdout.count(str(folder)) == 2
    return variables


class ReleasedController:
    def __init__(self, config, variables):
        self._process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name(RELEASE) / "controller.py", config],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def submit(self, *specs):
        print(json.dumps(specs), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def wait_for(self, state, *names):
        wait_until(
            lambda: {self.submit()[name][1] for name in names} == {state}, f"{names} {state}", PATIENCE
        )

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()


@pytest.mark.parametrize("site", SITES)
def test_each_job_runs_once_and_nothing_is_uploaded_again(site, released, request, tmp_path):
    (fixture, submit_command, holding, letting_go), settings = SITES[site]
    lab = request.getfixturevalue(fixture)
    request.addfinalizer(lab.reset)
    workspace = Path(tempfile.mkdtemp(dir=lab.workspaces))
    for name, data in INPUTS.items():
        (workspace / name).write_bytes(data)
    # Outside every view, so it shows each start of a step, whatever became of that try.
    shared = Path(lab.run(["mktemp", "-d", "-p", lab.logs]).stdout.strip())
    settings = settings | {
        "remote_root": lab.backend_config()["remote_root"],
        "binds": [f"{shared}:/shared"],
        "cache": {"min_input_size": 2 * MIB},
    }
    config = tmp_path / "config.yaml"
    backends = {"slurm": lab.backend_config(**settings)}
    config.write_text(json.dumps({"state_dir": str(tmp_path / "state"), "backends": backends}))

    def step(name, work="cat plain cached | wc -c"):
        gate = f"until [ -e /shared/{name}.go ]; do sleep 0.1; done"
        command = f"cd {workspace}; echo {name} >>/shared/starts; {gate}; {work} >{name}; echo {name} ended"
        return {"name": name, "workspace": str(workspace), "image": IMAGE, "command": command}

    def open_gates(*names):
        for name in names:
            (shared / f"{name}.go").touch()

    def starts():
        return sorted((shared / "starts").read_text().split())

    def output(job_id):
        return [line for line in bench.wait(job_id).splitlines() if "] HTCondor carrie" not in line]

    with closing(ReleasedController(config, released)) as old:
        open_gates("finished")
        old.submit(step("finished"))
        old.wait_for("finished", "finished")
        old.submit(step("running"), step("unattended"), step("fetching", f"head -c {4 * MIB} /dev/urandom"))
        wait_until(lambda: len(starts()) == 4, "three more starts", PATIENCE)
        with lab.shim(submit_command, holding):
            jobs = old.submit(*(step(f"queued-{number}") for number in range(3)))
            old.wait_for("pending", "queued-0", "queued-1", "queued-2")
        lab.relay.rate = MIB / 2
        lab.relay.reset_counts()
        open_gates("fetching")
        wait_until(lambda: lab.relay.bytes_down > MIB, "a part of the result", PATIENCE)
    assert (
        not (workspace / "fetching").exists() and len(starts()) <= 5
    )  # a lingering allocation has had room for one
    lab.relay.clear_faults()
    lab.relay.reset_counts()
    open_gates("unattended")

    bench = Bench(lab, workspace, tmp_path / "state", settings)
    with closing(bench.controller):
        for name in ("fetching", "unattended"):
            assert output(jobs[name][0]) == [f"{name} ended"]
        assert bench.job(jobs["running"][0]).state == "running"
        later = bench.submit(step("later", "cat plain cached fetching | wc -c")["command"])
        open_gates("later", *jobs)
        lab.run(letting_go)
        for name, (job_id, _) in jobs.items():
            assert output(job_id) == [f"{name} ended"]
        assert output(later) == ["later ended"]

    assert starts() == sorted([*jobs, "later"])
    results = {path.name: path.read_bytes() for path in workspace.iterdir() if path.is_file()}
    assert len(results.pop("fetching")) == 4 * MIB
    sums = {name: b"%d\n" % (3 * MIB) for name in jobs if name != "fetching"}
    assert results == INPUTS | sums | {"later": b"%d\n" % (7 * MIB)}
    assert lab.relay.bytes_up < min(map(len, INPUTS.values()))
    if fixture == "lab":
        assert {run["state"] for run in bench.slurm_runs()} <= {"COMPLETED", "CANCELLED"}


@pytest.mark.parametrize("backend", ["local", "slurm"])
@pytest.mark.parametrize("engine", ["serial", "snakemake"])
def test_a_killed_run_is_resumed_and_no_step_runs_twice(project, released, engine, backend, lab, workspace):
    shared = Path(lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip())
    project.configure(only=LOCAL if backend == "local" else lab.backend_config(binds=[f"{shared}:{shared}"]))
    project.workspace = workspace / "run"
    commands = [
        f"echo 1 >>{shared}/starts; echo one >a",
        f"echo 2 >>{shared}/starts; cat a >b; {until_exists(shared / 'go')}; echo two >>b",
        f"echo 3 >>{shared}/starts; cat b >c",
    ]
    if engine == "serial":
        project.write(serial(*commands))
    else:
        rules = [
            f"rule s{made}:\n  input: {list(needed)}\n  output: {made!r}\n  shell: {command!r}\n"
            for needed, made, command in zip(("", "a", "b"), "abc", commands, strict=True)
        ]
        project.add("Snakefile", f'container: "docker://{IMAGE}"\n' + "".join(reversed(rules)))
        project.write({"type": "snakemake", "file": "Snakefile"})
    (starts := shared / "starts").touch()
    starts.chmod(0o666)

    project.environment = {"XDG_CACHE_HOME": str(project.root / "cache"), **released}
    old = project.start_run()
    wait_until(lambda: old.poll() is not None or "2" in starts.read_text(), "the second step", PATIENCE)
    assert old.poll() is None, old.communicate()
    project.kill(old)

    del project.environment["PYTHONPATH"]
    new = project.start_run("--resume")
    assert any("taken up" in line for line in iter(new.stdout.readline, "")), new.communicate()
    (shared / "go").touch()
    project.finish(new)
    assert (starts.read_text(), project.result("c")) == ("1\n2\n3\n", "one\ntwo\n")
