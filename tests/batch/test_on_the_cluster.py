"""`transport: local`: the commands run inside the lab, as its account, with no SSH."""

import json
import os
import shlex
import uuid

import pytest
from lab.waiting import wait_until
from pydantic import ValidationError

from job_controller_slurm.backend import SlurmSettings

IMAGE = "docker.io/library/bash:5"
PARALLEL = """
import json, sys
from job_controller import Session

with Session(sys.argv[2], config=sys.argv[1]) as session:
    steps = [session.submit(command, image="docker.io/library/bash:5") for command in sys.argv[3:]]
    session.wait(steps, check=False)
    print(json.dumps([[step.status, step.log()] for step in steps]))
"""


class OnCluster:
    def __init__(self, lab):
        self.lab = lab
        self.folder = lab.scratch / f"local-{uuid.uuid4().hex[:8]}"
        self.config, self.workspace = self.folder / "config.yaml", self.folder / "workspace"
        lab.run(["mkdir", self.folder])

    def configure(self, **settings):
        backend = self.lab.backend_config(transport="local", remote_root=str(self.folder / "root")) | settings
        del backend["host"], backend["ssh_config"]
        self.config.write_text(
            json.dumps(
                {
                    "state_dir": str(self.folder / "state"),
                    "default_backend": "slurm",
                    "backends": {"slurm": backend},
                }
            )
        )

    def line(self, *arguments):
        words = ["-m", "job_controller", *map(str, arguments), "--config", str(self.config)]
        return f"{self.lab.python} {shlex.join(words)}"

    def command(self, *arguments, code=0):
        done = self.lab.run(self.line(*arguments), check=False)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def steps(self, *commands):
        """Runs them at once, and gives each one's state and log."""
        self.lab.run(["mkdir", "-p", self.workspace])
        words = ["-c", PARALLEL, str(self.config), str(self.workspace), *commands]
        return json.loads(self.lab.run(f"{self.lab.python} {shlex.join(words)}").stdout)


@pytest.fixture
def cluster(lab):
    yield OnCluster(lab)
    assert lab.logins() == 0


def test_from_init_to_91(cluster, lab):
    assert "This machine has sbatch" in cluster.command("init")
    text = cluster.config.read_text()
    assert 'transport: "local"' in text and "host" not in text
    cluster.config.write_text(
        f"{text}    image_map: {{'{IMAGE}': '{lab.image}'}}\nstate_dir: {cluster.folder}/state\n"
    )
    report = cluster.command("doctor")
    assert "commands run on node1 itself" in report and "host key" not in report and "0 failed" in report
    assert "no login" in cluster.command("login")
    lab.run(["cp", "-r", lab.checkout / "workflows/multistep", cluster.folder])
    cluster.command("run", cluster.folder / "multistep/reana.yaml", "--workspace", cluster.workspace)
    assert (cluster.workspace / "sum/total.txt").read_text() == "91\n"
    lab.run("rm -r ~/.job-controller")


def test_steps_are_isolated_and_clash_as_over_ssh(cluster):
    cluster.configure(binds=[f"{cluster.folder}:/meeting"])
    step = "echo {0} > same; touch {0}; touch /meeting/{0}; until [ -e /meeting/{1} ]; do sleep .1; done; ls"
    (first, a_log), (second, b_log) = cluster.steps(step.format("a", "b"), step.format("b", "a"))
    assert a_log.startswith("a\nsame\n") and b_log.startswith("b\nsame\n")
    assert sorted([first, second]) == ["failed", "finished"] and "Clash" in a_log + b_log
    assert (cluster.workspace / "same").read_text() == ("a\n" if first == "finished" else "b\n")


def test_a_large_result_is_moved_and_an_input_is_copied_once(cluster, lab):
    cluster.configure(isolation="copy")
    [(state, log)] = cluster.steps("head -c 9000000 /dev/urandom > large; stat -c %i large")
    result = (cluster.workspace / "large").stat()
    assert (state, log, result.st_nlink) == ("finished", f"{result.st_ino}\n", 1)

    content = (cluster.workspace / "large").read_bytes()
    [(state, log)] = cluster.steps("wc -c < large; echo spoilt > large; rm large; exit 0 # only a view")
    assert (state, log) == ("finished", "9000000\n")
    copies = [path for path in (cluster.folder / "root").rglob("*") if path.is_file()]
    assert len({path.stat().st_ino for path in copies if path.stat().st_size == len(content)}) == 1


@pytest.mark.each_slurm
def test_a_controller_inside_a_job_passes_nothing_of_that_job_on(cluster, lab):
    cluster.configure(container="none", disposable=["environment"])  # it holds $PWD
    lab.run(["mkdir", cluster.workspace])
    words = ["-c", PARALLEL, str(cluster.config), str(cluster.workspace), "env > environment"]
    script = f"export CUDA_VISIBLE_DEVICES=3 JOB_CONTROLLER_TOKEN=secret; {lab.python} {shlex.join(words)}"
    outer = [
        "-J",
        "outer",
        "-a",
        "7",
        "-n",
        "3",
        "--mem-per-cpu=10",
        "-p",
        "long",
        "-o",
        cluster.folder / "out",
    ]
    outer_id = lab.run(["sbatch", "--parsable", *outer, "--wrap", script]).stdout.strip()
    wait_until(lambda: any(run["name"] == "outer" for run in lab.completed_jobs()), "the outer job")
    assert '"finished"' in (cluster.folder / "out").read_text()
    seen = dict(
        line.partition("=")[::2] for line in (cluster.workspace / "environment").read_text().splitlines()
    )
    assert seen["SLURM_JOB_ID"] != outer_id and seen["SLURM_JOB_PARTITION"] == "short"
    inherited = ("SLURM_NTASKS", "SLURM_MEM_PER_CPU", "SLURM_ARRAY_TASK_ID", "CUDA_VISIBLE_DEVICES")
    assert [name for name in (*inherited, "JOB_CONTROLLER_TOKEN") if name in seen] == []


def test_a_remote_root_within_the_workspace_is_refused(cluster):
    cluster.configure(remote_root=str(cluster.workspace / "root"))
    [(state, log)] = cluster.steps("true")
    assert state == "failed" and "is within the workspace" in log


def test_init_with_no_host_and_no_sbatch(cluster, lab):
    with lab.hidden("sbatch"):
        assert "Name the cluster's login node" in cluster.command("init", code=1)
    assert not os.path.exists(cluster.config)


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "or set `transport: local`"), ({"transport": "local", "host": "a"}, "leave out host")],
)
def test_a_host_and_the_transport_must_agree(settings, words):
    with pytest.raises(ValidationError, match=words):
        SlurmSettings(type="slurm", **settings)


@pytest.mark.slow
def test_a_left_result_feeds_a_step_and_is_got(cluster):
    cluster.configure(leave_on_cluster=["big"])
    cluster.steps("head -c 3000000 /dev/zero > big")
    assert cluster.steps("wc -c < big") == [["finished", "3000000\n"]]
    assert not (cluster.workspace / "big").exists()
    cluster.command("get", "big", "--workspace", cluster.workspace)
    assert (cluster.workspace / "big").read_bytes() == bytes(3000000)
