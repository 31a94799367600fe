"""Runs the manual's examples on the labs."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from docs.pages import BLOCKS, ROOT, example, with_names
from kubernetes_backend.sites import Site
from lab import Registry, machine
from lab.mpi import mpi_image, rank_files
from lab.token_login import token_login
from lab.waiting import wait_until

from job_controller import Session

IMAGE = "docker.io/library/bash:5"
RUNNABLE = ("sh", "yaml", "python", "ssh-config")
NOT_RUN = {
    ("performance.md", ""): "benchmarks, which test_benchmarks.py and the chaos test run at a small scale",
    ("reana.md", "docker build"): "it needs Docker, Helm and a REANA",
    ("serve.md", "def follow"): "watching/test_serve.py runs it",
}
RUN = set()
MODULE = """
module() {{ [[ $1 == load ]] && export LOADED="${{*:2}}" PATH={folder}:$PATH; }}
export -f module
"""


def to_run(page, words):
    RUN.add(text := example(page, words))
    return text


def runs(*places):
    """Gives the test each example as `text`."""
    return pytest.mark.parametrize("text", [to_run(*place) for place in places], ids=[p for p, _ in places])


class Reader:
    """Somebody in a checkout, whose config names the lab."""

    def __init__(self, lab, folder, config):
        self.lab, self.folder, self.config = lab, folder, config
        (folder / "workflows").symlink_to(ROOT / "workflows")
        config.parent.mkdir(parents=True)
        self.configure()

    def configure(self, text="{}", **others):
        """`text` is a whole config, or keys of the Slurm backend."""
        keys = yaml.safe_load(text)
        keys = keys["backends"]["slurm"] | {"host": "lab"} if "backends" in keys else keys
        backends = {"slurm": self.lab.backend_config(**keys), "local": {"type": "local", "runtime": "none"}}
        config = {"workspace_roots": [str(self.folder)], "backends": backends | others}
        self.config.write_text(json.dumps(config))

    def types(self, script):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        # A server that the script leaves behind would hold the pipe.
        tidy = "trap 'kill $(jobs -p) 2>/dev/null || :; wait' EXIT\n"
        done = subprocess.run(
            ["bash", "-ec", tidy + script],
            env=os.environ | {"PATH": path, "no_proxy": "*"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def step(self, command, image=IMAGE, **fields):
        """The first line of its output."""
        with Session(self.folder / "steps") as session:
            step = session.submit(command, image=image, **fields)
            step.wait(timeout=120)
            return step.log().partition("\n")[0]


@pytest.fixture
def reader(lab, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    return Reader(lab, workspace, Path(os.environ["XDG_CONFIG_HOME"], "job-controller/config.yaml"))


def test_each_example_is_run_or_is_known_not_to_be():
    left = [block for block in BLOCKS if block.language in RUNNABLE and block.text not in RUN]
    excuses = [[key for key in NOT_RUN if key[0] == block.page and key[1] in block.text] for block in left]
    assert [block for block, keys in zip(left, excuses, strict=True) if not keys] == []
    assert {key for keys in excuses for key in keys} == set(NOT_RUN)


@pytest.fixture
def newcomer(reader, lab):
    """Types an example that begins with `pip install` and `init`. runs/test_on_slurm.py tries the first."""

    def connect(text):
        install, _, script = text.partition("\n")
        assert "pip install" in install
        reader.config.unlink()
        lab_host = f"lab --ssh-config {lab.ssh_config}"
        return reader.types(re.sub(r"\w+@login.example.org", lab_host, script))

    yield connect
    lab.run("rm -rf ~/.job-controller")


@runs(("README.md", "job-controller init"))
def test_the_quick_start(newcomer, lab, text):
    assert newcomer(text).endswith(lab.run("hostname").stdout)


TUTORIAL = [
    to_run("tutorial.md", words)
    for words in ("init", "default_backend", "workflow:", "printf", "--resume", "job-controller why")
]


def test_the_tutorial(reader, newcomer, lab):
    connect, config, workflow, run, resume, look_back = TUTORIAL
    assert "0 failed, 0 skipped" in newcomer(connect)
    written, shown = (
        yaml.safe_load(text)["backends"]["slurm"] for text in (reader.config.read_text(), config)
    )
    assert written.items() >= (shown | {"host": "lab"}).items()
    with reader.config.open("a") as file:
        file.write(f"    image_map: {json.dumps({IMAGE: str(lab.image)})}\n")
    Path("reana.yaml").write_text(workflow)
    assert reader.types(run).endswith(" 3 muon\n")
    assert example("tutorial.md", "count kept") in reader.types(resume)
    assert "words.txt" in reader.types(look_back) and "rank" in Path("report.html").read_text()


@runs(("workflows.md", "--dry-run"))
def test_a_reana_yaml(reader, text):
    assert reader.types(text).endswith("\n91\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    ["".join(to_run("one-command.md", words) for words in ("seq 100", "--detach", "--like"))],
    ids=[""],
)
def test_one_command(reader, text):
    said = reader.types(text)
    assert said.startswith("100\n") and said.endswith(" sorted\n")
    assert Path("copy-1").read_text() == Path("copy-2").read_text() == Path("numbers").read_text()


@pytest.mark.slow
@runs(("watching.md", "job-controller conflicts"))
def test_watching(reader, text):
    assert "8 finished" in reader.types(text)
    assert "8 finished" in Path("squares.html").read_text()


AWAY = [to_run("watching.md", words) for words in ("--detach", "--follow", "--run")]
AWAY.append(to_run("big-data.md", "gc --workspace squares"))


@pytest.mark.slow
def test_walking_away_and_a_logout_that_ends_the_run(reader, lab):
    detach, follow, cancel, clear_up = AWAY
    process = int(re.search(r"in the background, as process (\d+)", reader.types(detach))[1])
    wait_until(lab.completed_jobs, "the first job's end", 120)
    # As systemd ends a login's processes.
    os.kill(process, signal.SIGTERM)
    os.kill(process, signal.SIGHUP)
    assert reader.types(f"{follow.strip()} || echo $?").endswith("takes them up again.\n143\n")
    assert "in the background" in reader.types(f"{detach.strip()} --resume")
    assert "The workflow finished" in reader.types(follow)
    assert Path("squares/sum/total.txt").read_text() == "91\n"
    wait_until(lambda: not lab.run("squeue --noheader").stdout, "an empty queue")
    assert len(lab.completed_jobs()) == 8
    assert "Nothing is under way" in reader.types(cancel)
    assert "squares" in reader.types(clear_up)


CWL = [to_run("cwl.md", words) for words in ("logs square_3", "count=7", "--outdir", "cwlVersion")]


@pytest.mark.slow
def test_running_cwl(reader):
    first, resumed, runner, tool = CWL
    assert "\n91\n" in reader.types(first)
    assert re.findall(r"(\w+) runs: ", reader.types(resumed)) == ["numbers", "square_6", "sum"]
    assert Path(json.loads(reader.types(runner))["total"]["path"]).read_text() == "91\n"
    Path("tool.cwl").write_text(tool)
    reader.types("job-controller cwl tool.cwl")
    assert Path("cpus.txt").read_text() == "4\n"


DAY = [to_run("resuming.md", words) for words in ("cp -R", "s/cta/cat/", "-p unit=muons")]
DAY += [to_run("big-data.md", words) for words in ("job-controller status", "job-controller get")]
EVENTS_BYTES = 200_000_000


@pytest.mark.slow
def test_a_day_of_development(reader, lab):
    jobs, crossed, said = [], [], []
    lab.relay.reset_counts()
    pages = ("resuming.md", "big-data.md")
    shown = [each.text for page in pages for each in BLOCKS if (each.page, each.language) == (page, "text")]
    for script, expected in zip(DAY, ["It failed, as expected.", *shown], strict=True):
        said.append(reader.types(script))
        assert expected in said[-1]
        wait_until(lambda: not lab.run("squeue --noheader").stdout, "an empty queue")
        jobs.append(len(lab.completed_jobs()) - sum(jobs))
        crossed.append(lab.relay.bytes_up + lab.relay.bytes_down)
    assert jobs == [3, 1, 1, 0, 0]
    assert re.fullmatch(r"\d{7} muons passed\n", Path("day/report.txt").read_text())
    print("Bytes over the link, up to the end of each example:", crossed)
    assert crossed[-2] < EVENTS_BYTES / 100 and crossed[-1] > EVENTS_BYTES
    events = Path("day/data/events.bin").read_bytes()
    assert Path("day/report.txt").read_text().split()[0] == str(
        len(events) - len(events.translate(None, b"0123456789"))
    )


@runs(("python.md", "reuse=True"))
def test_a_sweep(reader, text):
    reader.config.write_text("backends: {local: {type: local, runtime: none}}")
    exec(text, {})
    exec(text, {})
    with Session("sweep") as session:
        assert len(session.steps()) == 3
    assert Path("sweep/all").read_text() == "1\n2\n"


@pytest.mark.slow
@runs(("workflows.md", "--report"))
def test_comparing(reader, text):
    assert "The runs agree" in reader.types(text)
    assert "The backends agree" in Path("compare.html").read_text()


@runs(("serve.md", "curl"))
def test_the_http_api(reader, text):
    names = {"/var/reana": reader.folder, "5000": machine.free_port()}
    assert reader.types(with_names(text, names)).endswith("hello\n")


@pytest.mark.parametrize("text", [to_run("python.md", "square_") + to_run("python.md", "except")], ids=[""])
def test_the_python_api(reader, text, capsys):
    exec(text, {})
    assert "no data\n" in capsys.readouterr().out
    assert "slurm    failed" in reader.types("job-controller status")


@runs(("recipes.md", "ProxyJump"))
def test_a_jump_host(reader, lab, text, tmp_path):
    direct = re.search(r"Host lab-direct\n((?: .*\n)+)", lab.ssh_config.read_text())[1]
    names = {"login.example.org": "127.0.0.1", "me@gate.example.org": "lab", "User me": f"User {lab.user}"}
    (tmp_path / "ssh_config").write_text(with_names(text, names) + direct + lab.ssh_config.read_text())
    reader.configure(f"{{host: cluster, ssh_config: {tmp_path / 'ssh_config'}}}")
    assert reader.step("echo in") == "in" and lab.relay.bytes_up


@pytest.mark.slow
@runs(("recipes.md", "job-controller login"))
def test_one_login(reader, lab, text):
    try:
        assert "The workflow finished" in reader.types(text)
    finally:
        assert "There is no login" in reader.types("job-controller login --end")
    assert lab.logins() == 1


@pytest.mark.slow
@runs(("recipes.md", "kerberos:"))
def test_kerberos(reader, lab, text):
    with lab.kerberos() as kdc:
        keytab = f"{kdc.keytab(lab.user)}, config: {kdc.config}"
        reader.configure(
            with_names(text, {"me@EXAMPLE.ORG": f"{lab.user}@{kdc.realm}", "~/me.keytab": keytab})
        )
        assert "0 failed" in reader.types("job-controller doctor --backend slurm")


@pytest.mark.slow
@runs(("recipes.md", "mytoken:"))
def test_an_oidc_token(reader, lab, text, tmp_path, monkeypatch):
    with token_login(lab, tmp_path / "site") as site:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(site.authority))
        (tmp_path / "mytoken").write_text(site.mytoken)
        names = {"~/.config/mytoken": tmp_path / "mytoken", "https://login.example.org": site.service}
        reader.configure(with_names(text, names))
        assert "nothing to answer" in reader.types("job-controller login --backend slurm")
        assert "0 failed" in reader.types("job-controller doctor --backend slurm")


@runs(("recipes.md", "module load slurm"))
def test_modules(reader, lab, text):
    with lab.hidden("sbatch", "squeue", "apptainer", "singularity") as folder:
        (lab.home / ".bashrc").write_text(MODULE.format(folder=folder))
        reader.configure(text)
        assert reader.step("echo $IMAGE_VARIABLE") == "from-image"


@runs(("recipes.md", "container: none"))
def test_no_container(reader, lab, text):
    (lab.home / ".bashrc").write_text(MODULE.format(folder="/absent"))
    reader.configure(text)
    with lab.hidden("apptainer", "singularity"):
        assert reader.step("echo $LOADED") == "python"


@pytest.mark.parametrize(
    "text",
    ["".join(to_run("recipes.md", key) for key in ("image_map:", "max_jobs:", "remote_root:"))],
    ids=[""],
)
def test_images_as_files_a_limit_and_scratch(reader, lab, text):
    scratch = lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip()
    (lab.home / ".bashrc").write_text(f"export SCRATCH={scratch}")
    reader.configure(with_names(text, {"/project/images/bash.sif": lab.sif}))
    assert reader.step("echo $IMAGE_VARIABLE") == "from-image"
    assert Path(scratch, "job-controller/layout").exists()


@runs(("slurm.md", "rules:"))
def test_rules_and_binds(reader, lab, text):
    data = lab.run('cd "$(mktemp -d -p ~)" && echo bound >file && pwd').stdout.strip()
    reader.configure(with_names(text, {"/project/data": data}))
    assert reader.step("echo $SLURM_CPUS_PER_TASK $(cat /data/file)", name="fit_1") == "8 bound"
    wait_until(lab.completed_jobs, "Slurm's record", 120)
    assert [(job["partition"], job["time_limit"]) for job in lab.completed_jobs()] == [("long", "240")]


@pytest.mark.slow
@runs(("slurm.md", "slurm_cpus"))
def test_a_steps_own_resources(reader, text):
    Path("reana.yaml").write_text(text)
    assert "--mem=2048M" in reader.types("job-controller run reana.yaml --dry-run")
    reader.types("job-controller run reana.yaml --workspace own")
    assert Path("own/cpus.txt").read_text() == "4\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "result"),
    [
        (to_run("big-data.md", "type: serial"), "w/lines.txt"),
        (to_run("big-data.md", "type: yadage"), "w/count_0/lines.txt"),
        (to_run("big-data.md", "session.glob"), "counts/lines-0.txt"),
    ],
    ids=["serial", "yadage", "python"],
)
def test_data_on_the_cluster(reader, lab, text, result):
    folder = lab.run(f"cd $(mktemp -d -p {lab.scratch}) && seq 3 >a.txt && pwd").stdout.strip()
    Path("example").write_text(text.replace("/project/data", folder))
    reader.types("python example" if "Session" in text else "job-controller run example --workspace w")
    assert Path(result).read_text() == "3\n"


@pytest.mark.slow
@runs(("slurm.md", "mpi:"))
def test_mpi(reader, lab, text):
    reader.configure(json.dumps({"image_map": {"ghcr.io/example/solver:1": str(mpi_image())}}))
    Path("reana.yaml").write_text(text.replace('"solver"', "ring-openmpi"))
    reader.types("job-controller run reana.yaml --workspace w")
    assert {path.name: path.read_text() for path in Path("w").glob("rank-*")} == rank_files([lab.node] * 4)


@runs(("steps.md", "secrets:"))
def test_a_step_with_a_setup_and_a_secret(reader, lab, text, monkeypatch):
    (lab.home / ".bashrc").write_text(MODULE.format(folder="/absent"))
    monkeypatch.setenv("API_KEY", "made-up-key")
    Path("reana.yaml").write_text(text)
    reader.types("job-controller run reana.yaml --workspace w")
    assert Path("w/state.txt").read_text() == "ready\n"


CONDA_FILE = to_run("conda.md", "channels:")


@runs(("conda.md", "conda:"))
def test_a_step_in_a_conda_environment(reader, text, channel):
    """batch/cache/test_environments.py takes pigz from conda-forge itself."""
    channel.add("pigz", "1", {"bin/pigz": "#!/bin/sh\nexec tr a-z A-Z\n"})
    Path("envs").mkdir()
    Path("envs/pigz.yaml").write_text(with_names(CONDA_FILE, {"conda-forge": channel.url}))
    Path("reana.yaml").write_text(text)
    reader.types("job-controller run reana.yaml --workspace w --backend local")
    assert Path("w/hello.gz").read_text() == "HELLO\n"


@pytest.mark.slow
@runs(("steps.md", "continue_from"))
def test_a_step_that_continues(reader, text):
    """tests/slurm has it run for its full time."""
    shutil.copytree(ROOT / "workflows/training/code", "code")
    Path("reana.yaml").write_text("inputs: {directories: [code]}\n" + text.replace("120 1", "120 0"))
    reader.types("job-controller run reana.yaml --workspace trained")
    assert abs(int(Path("trained/model.txt").read_text()) - 3_000_000) < 5000


@pytest.mark.slow
@runs(("slurm.md", "packing: {allocations"))
def test_packing(reader, text):
    reader.configure(text)
    reader.types("job-controller run workflows/multistep/reana.yaml --workspace packed")
    jobs = json.loads(reader.types("job-controller status --json"))["jobs"]
    assert Path("packed/sum/total.txt").read_text() == "91\n"
    assert any(job["details"]["packed"] for job in jobs)


@pytest.mark.slow
@runs(("slurm.md", "linger:"))
def test_waiting_in_the_queue_once(reader, text):
    reader.configure(text)
    reader.types("job-controller run workflows/multistep/reana.yaml --workspace once")
    jobs = json.loads(reader.types("job-controller status --json"))["jobs"]
    assert Path("once/sum/total.txt").read_text() == "91\n"
    assert len({job["details"]["allocation"] for job in jobs}) <= 2 < len(jobs)


@pytest.mark.slow
@runs(("slurm.md", "retries:"))
def test_retries(reader, lab, text):
    reader.configure(text)
    with Session("retried") as session:
        step = session.submit("[ -e mended ] || { echo first; sleep 300; }", image=IMAGE)
        wait_until(lambda: step.log().startswith("first"), "the first try", 120)
        (session.workspace / "mended").touch()
        lab.run(f"scontrol update NodeName={lab.node} State=DOWN Reason=test")
        wait_until(lambda: "NODE_FAIL" in step.log(), "the retry", 120)
        lab.run(f"scontrol update NodeName={lab.node} State=RESUME", check=False)  # it may be back
        step.wait(timeout=120)
    assert "earlier tries" in reader.types(f"job-controller status {step.id}")


@pytest.mark.slow
@runs(("big-data.md", "registries:"))
def test_a_private_registry(reader, text, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    with Registry(auth=("reader", "secret")) as registry:
        registry.push("tools/bash:5", marker="private\n")
        names = {
            "registry.example.org:5000": registry.address,
            "~/.config/registry-token": tmp_path / "token",
        }
        reader.configure(with_names(text, names))
        assert reader.step("cat /marker", image=f"{registry.address}/tools/bash:5") == "private"


@runs(("local.md", "type: local"))
def test_the_local_backend(reader, lab, text, monkeypatch):
    monkeypatch.setenv("PATH", str(machine.apptainer_folder()), prepend=os.pathsep)
    reader.config.write_text(with_names(text, {"/images/ubuntu.sif": lab.sif}))
    assert reader.step("echo $IMAGE_VARIABLE", image="ubuntu:24.04") == "from-image"


@pytest.mark.kubernetes
@runs(("kubernetes.md", "{type: kubernetes}"), ("kubernetes.md", "workspace_volumes:"))
def test_kubernetes(text, kubernetes_lab, monkeypatch, tmp_path):
    with Site(kubernetes_lab) as site:
        if "kubeconfig" in text:
            names = {"~/.kube/analysis": site.kubeconfig, "analysis\n": f"{site.namespace}\n"}
            text = with_names(text, names | dict.fromkeys(("/home/me/work", "/mnt/work"), site.workspace))
        else:
            monkeypatch.setenv("KUBECONFIG", str(site.kubeconfig))
        (tmp_path / "config.yaml").write_text(text)
        with Session(site.workspace, config=tmp_path / "config.yaml") as session:
            session.submit("echo pod > where", image=site.cluster.image, backend="kubernetes").wait(
                timeout=300
            )
        assert (site.workspace / "where").read_text() == "pod\n"


@pytest.mark.lab
@runs(("testing.md", "import SlurmLab"))
def test_the_lab(text, capsys):
    exec(text, {})
    assert "short*" in capsys.readouterr().out


@pytest.fixture
def snakemake_reader(reader, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("XDG_CACHE_HOME", str(reader.config.parent / "cache"))
    (reader.folder / "Snakefile").write_text((ROOT / "workflows/multistep-snakemake/Snakefile").read_text())
    return reader


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "profile"),
    [(to_run("snakemake.md", "--jobs 100"), to_run("snakemake.md", "executor:"))],
    ids=["guide"],
)
def test_the_snakemake_plugin_with_a_profile(snakemake_reader, lab, monkeypatch, text, profile):
    Path("profile.yaml").write_text(profile)
    monkeypatch.setenv("SNAKEMAKE_PROFILE", os.path.abspath("profile.yaml"))
    assert snakemake_reader.types(text).endswith("91\n")
    wait_until(lambda: "long" in [job["partition"] for job in lab.completed_jobs()], "Slurm's records")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "reana_yaml"),
    [(to_run("snakemake.md", "--dry-run"), to_run("snakemake.md", "type:"))],
    ids=["guide"],
)
def test_snakemake_with_a_reana_yaml(snakemake_reader, text, reana_yaml):
    Path("reana.yaml").write_text(reana_yaml)
    assert "The runs agree" in snakemake_reader.types(text)
    assert [path.read_text() for path in Path().glob("*-run-*/sum/total.txt")] == ["140\n"]


POOL = [to_run("htcondor.md", words) for words in ("init", "accounting_group", "htcondor_inputs", "/cvmfs")]


@pytest.mark.slow
def test_running_on_htcondor(htcondor_lab, monkeypatch):
    lab, folder = htcondor_lab, Path(tempfile.mkdtemp(dir=htcondor_lab.workspaces))
    start, resources, named_inputs, image_on_nodes = POOL
    monkeypatch.chdir(folder)
    reader = Reader(lab, folder, Path(os.environ["XDG_CONFIG_HOME"], "job-controller/config.yaml"))
    reader.config.unlink()
    init, *rest = with_names(
        start, {"you@submit.example.org": f"lab --ssh-config {lab.ssh_config}"}
    ).splitlines()
    no_pull = f"echo '    image_map: {json.dumps({IMAGE: str(lab.image)})}' >> {reader.config}"
    said = reader.types("\n".join([init, no_pull, *rest]))
    assert "0 failed" in said and "finished on htcondor" in said

    # The lab's machines are small, and its images have no Python.
    names = {"submit.example.org": "lab", "cpus: 8, memory: 8G, disk: 20G": "cpus: 2, memory: 80M, disk: 20M"}
    keys = yaml.safe_load(with_names(resources, names))["backends"]["htcondor"]
    on_nodes = {"/cvmfs/images.example.org/python:3.12": lab.far_image}
    keys |= yaml.safe_load(with_names(image_on_nodes, on_nodes)) | {"container": "pool"}
    reader.config.write_text(json.dumps({"backends": {"htcondor": lab.backend_config(**keys)}}))
    steps = yaml.safe_load(with_names(named_inputs, {"python code": "bash code"}))
    workflow = {"type": "serial", "specification": {"steps": steps}}
    Path("reana.yaml").write_text(
        json.dumps({"inputs": {"directories": ["code", "data"]}, "workflow": workflow})
    )
    for name, text in {
        "code/fit.py": "cat data/*.root > fitted",
        "data/a.root": "a",
        "data/b.txt": "b",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    assert "of the image" not in reader.types("job-controller run reana.yaml --workspace fit")
    assert Path("fit/fitted").read_text() == "a"
    wait_until(lambda: ["group_physics.all"] in lab.history("AcctGroup"), "the job's record")
    lab.reset()
