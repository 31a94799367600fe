import os
import signal
from contextlib import suppress

import pytest
from batch.bench import MIB
from runs.projects import IMAGE, LOCAL, until_exists

from job_controller import Session
from job_controller.core.homes import Home
from job_controller.runs.one_off.spec import read_resources


def holder_of(project):
    return int((Home.of_run(project.state_dir, project.root).folder / "lock").read_text().split()[0])


@pytest.fixture
def here(project):
    """Commands are given in `project.root`, which here holds neither the config nor the state."""
    project.root = project.folder
    yield project
    if Home.of_run(project.state_dir, project.root).is_claimed():
        with suppress(ProcessLookupError):
            os.kill(holder_of(project), signal.SIGKILL)


def start_gated(project, then, *options):
    process = project.start("exec", *options, "--", "bash", "-c", f"echo up; {until_exists('../go')}; {then}")
    assert process.stdout.readline() == "up\n", process.communicate()
    return process


def test_arguments_output_files_and_exit_codes(here):
    words = ["", "a b", "$(touch x); '\"", "--cpus", "*", "é\n", "\udcff", "key: hidden-value"]
    here.environment["KEY"] = "hidden-value"
    script = 'printf "%s\\0" "$@" > words; echo out; exit 3'
    ran = here.call("exec", "--secret", "KEY", "bash", "-c", script, "-", *words, status=3)
    assert ran.stdout == "out\n" and "exit code 3" in ran.stderr
    assert (here.root / "words").read_bytes().split(b"\0")[:-1] == list(map(os.fsencode, words))
    assert not any(
        b"hidden-value" in path.read_bytes() for path in here.state_dir.rglob("*") if path.is_file()
    )
    here.call("exec", "--", "A=b", status=127)
    with Session(here.root, config=here.config):  # the folder is free at once
        assert "already using" in here.call("exec", "true", status=125).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give a command"),
        (["--cpu", "2", "true"], "No such option"),
        (["--time", "1:30", "true"], "Write it like 90m"),
        (["--memory", "0", "true"], "Write it like 500M"),
        (["-o", "slurm_partiton=x", "true"], "slurm_partition"),
        (["-o", "setup", "true"], "KEY=VALUE"),
        (["--secret", "NOT_SET_ANYWHERE", "true"], "no variable NOT_SET_ANYWHERE"),
        (["--backend", "absent", "true"], "no backend 'absent'"),
        (["--like", "absent", "true"], "No job"),
        (["--resume"], "No `exec` has run"),
    ],
)
def test_our_failures_have_a_code_of_their_own(call, here, monkeypatch, arguments, words):
    monkeypatch.chdir(here.root)
    assert words in call("exec", *arguments, status=125).stderr


def test_a_home_folder_is_not_sent(call, here, monkeypatch):
    monkeypatch.chdir(here.root)
    monkeypatch.setenv("HOME", str(here.root))
    assert "project's folder" in call("exec", "true", status=125).stderr


def test_times():
    seconds = {"90": 5400, "45s": 45, "1.5H": 5400, "2d": 172800, "1:30:00": 5400, "1-00:00:01": 86401}
    assert {text: read_resources(None, "", "", text)["seconds"] for text in seconds} == seconds


def test_a_dry_run(call, here, monkeypatch):
    monkeypatch.chdir(here.root)
    here.configure(slurm={"type": "slurm", "transport": "local"})
    for name, text in {"train.py": "", ".gitignore": ".env\n", ".env": ""}.items():
        here.add(name, text)
    flags = "--cpus 2 --memory 4G --gpus a100:1 --time 4h --continue-from ckpt/* -o slurm_partition=long"
    flags += " -o slurm_options=--nice=1 -o slurm_options=[--comment=a] --image python:3"
    said = call("exec", "--dry-run", *flags.split(), "python", "train.py").stdout
    wanted = "task=2 4096M a100:1 time=240 =long nice=1 comment=a python:3 train.py"
    assert [word for word in wanted.split() if word not in said] == [] and "at home: .env" in said
    assert not here.state_dir.exists() and not (here.root / ".job-controller").exists()


def test_ctrl_c_and_a_closed_pipe_cancel_only_their_own_job(here):
    first, second = start_gated(here, "echo never"), start_gated(here, "echo second")
    os.killpg(first.pid, signal.SIGINT)
    here.finish(first, status=130)
    endless = here.start("exec", "bash", "-c", "for _ in `seq 1200`; do echo y; sleep 0.1; done")
    endless.stdout.close()
    assert endless.wait() == 141
    here.configure(local=LOCAL | {"max_jobs": 9})
    assert "other settings" in here.call("exec", "true", status=125).stderr
    (here.root / "../go").touch()
    assert here.finish(second).stdout == "second\n"
    assert [state for _, state in here.states()] == ["stopped", "finished", "stopped"]


def test_jobs_outlive_their_commands_and_their_controller(here):
    job_id = here.call("exec", "--detach", "bash", "-c", f"{until_exists('../later')}; exit 4").stdout.strip()
    attached = start_gated(here, "echo down")
    os.kill(holder_of(here), signal.SIGKILL)
    (here.root / "../go").touch()
    assert here.finish(attached).stdout == "down\n"
    os.kill(holder_of(here), signal.SIGTERM)
    resumed = here.start("exec", "--resume")
    assert job_id[:8] in resumed.stderr.readline()
    (here.root / "../later").touch()
    here.finish(resumed, status=4)


def test_like_an_earlier_job(here):
    with Session(here.workspace, config=here.config) as session:
        options = {"slurm_cpus": 4, "slurm_memory": "1G", "setup": "export SET=up"}
        fields = {"name": "fit", "workdir": "own", "env": {"A": "b"}, "options": options}
        session.submit("echo half > part; false", image=IMAGE, **fields).wait(check=False)
    ran = here.call("exec", "--like", "fit", "--cpus", "2", "bash", "-c", "echo $A $SET; cat part")
    assert ran.stdout == "b up\nhalf\n"
    spec = here.jobs()[-1].spec
    assert spec.image == IMAGE
    assert spec.options == {"slurm_memory": "1G", "setup": "export SET=up", "resources": {"cpus": 2}}


def test_several_at_once_on_slurm_share_one_upload_and_clash(project, lab, workspace):
    project.root = workspace
    project.configure(slurm=lab.backend_config())
    (workspace / "input").write_bytes(os.urandom(MIB))
    gate = lab.run(["mktemp", "-u", "-p", lab.scratch]).stdout.strip()
    script = f"echo up; {until_exists(gate)}; echo $0 > own-$0; echo $0 > shared"
    processes = [project.start("exec", "bash", "-c", script, name) for name in "ab"]
    assert [process.stdout.readline() for process in processes] == ["up\n"] * 2
    lab.run(["touch", gate])
    errors = "".join(process.communicate()[1] for process in processes)
    assert sorted(process.returncode for process in processes) == [0, 125] and "Clash on shared" in errors
    versions = [workspace / "shared", *workspace.glob(".job-controller/*/kept/shared")]
    assert sorted(path.read_text() for path in versions) == ["a\n", "b\n"]

    ran = project.call(
        "exec", "--image", IMAGE, "bash", "-c", "echo $IMAGE_VARIABLE; wc -c < input; exit 7", status=7
    )
    assert ran.stdout == f"from-image\n{MIB}\n"
    assert MIB <= sum(job.progress.bytes_in for job in project.jobs()) < 1.1 * MIB
