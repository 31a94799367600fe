"""What is the local backend's own. The conformance suite has the rest."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from conformance.harness import BACKEND, Harness, Target
from lab import machine, write_image_archive
from lab.images import cached_images
from lab.waiting import wait_until

from job_controller import Session
from job_controller.backend import ControllerError, Secrets
from job_controller_agent.files.disks import read_file
from job_controller_local import LocalBackend
from job_controller_local.runtimes import Host
from job_controller_local.step_folder import StepFolder

TOOLS = ("bash", "sh", "tee", "rm", "mv", "sleep")
# Stands in for Docker: it runs the step on the host, with the mounted input folder's real path.
FAKE_ENGINE = """
echo "$*" >> "${0%/*}/calls"
case $1 in
image) echo /usr ;;
run)
    for word; do
        [[ $word == *,destination=/.job-controller-step,* ]] && input=${word#*source=} input=${input%%,*}
    done
    exec bash "$input/step.sh" "$input" "${@: -2}" ;;
esac
"""


@pytest.fixture
def local(tmp_path, monkeypatch):
    with ExitStack() as stack:

        def make(workspace="workspace", **settings):
            (tmp_path / workspace).mkdir()
            target = Target({"type": "local", "runtime": "none"} | settings, tmp_path / workspace)
            return stack.enter_context(Harness(target, tmp_path / "state", monkeypatch))

        yield make


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Leaves no real runtime on the PATH. Gives a function that puts a made-up one there."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in TOOLS:
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))

    def add(name, text):
        (folder / name).write_text(f"#!{folder}/bash\n{text}\n")
        (folder / name).chmod(0o755)
        return folder

    return add


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until_gone(harness):
    pids = (harness.workspace / "pids").read_text().split()
    assert pids
    wait_until(lambda: not any(map(is_running, pids)), "the step's processes to end", 10)


def test_a_step_on_the_host_says_so_and_starts_in_its_workdir(local):
    harness = local()
    harness.secrets = Secrets(env={"no.name": "hush"}, files={"key": b"hush"})
    job = harness.run(
        "pwd", workdir="own", options={"kerberos": True, "rucio": False, "cvmfs_mounts": "false"}
    )
    assert harness.output(job).decode() == f"{harness.workspace}/own\n"
    assert harness.output(harness.run("pwd")).decode() == f"{harness.workspace}\n"
    log = harness.log(job)
    assert f"runs on the host, not in the image {Target.image}" in log
    assert "secret files are not at" in log
    assert "'no.name' is left out" in log
    assert "hush" not in log
    assert (log.count("ignores"), "ignores kerberos" in log) == (1, True)


def test_no_value_is_on_a_command_line(local):
    harness = local()
    harness.secrets = Secrets(env={"TOKEN": "hush-hush"})
    job = harness.run("cat /proc/$$/cmdline /proc/$PPID/cmdline", env={"PLAIN": "hush-hush"})
    assert b"supervise.py" in harness.output(job)
    assert b"hush-hush" not in harness.output(job)


@pytest.mark.parametrize("runtime", ["none", "apptainer"])
def test_a_step_gets_the_users_umask_and_secrets_that_reach_no_file(
    apptainer, tmp_path, monkeypatch, runtime
):
    monkeypatch.setenv("KEY", secret := "hush-hush $(x)\n" + "long" * 20_000)
    backend = {"type": "local", "runtime": runtime, "image_map": {"lab": str(cached_images()[0])}}
    config = {"state_dir": str(tmp_path / "state"), "backends": {"local": backend}}
    command = 'printf %s "$KEY" | tee got; cat; echo " up"; until [ -e go ]; do sleep 0.05; done'

    def leaks():
        places = [*(tmp_path / "state").rglob("*"), *Path("/proc").glob("[0-9]*/cmdline")]
        return [path for path in places if path.is_file() and b"hush-hush $" in read_file(path)]

    usual = os.umask(0o027)
    try:
        with Session(tmp_path / "workspace", config=config) as session:
            step = session.submit(command, image="lab", options={"secrets": ["KEY"]})
            try:
                wait_until(lambda: " up" in step.log() or step.exit_code is not None, "the step", 120)
                assert (step.log().splitlines()[0], leaks()) == ("*** up", [])
            finally:
                (session.workspace / "go").touch()
            step.wait()
    finally:
        os.umask(usual)
    got = tmp_path / "workspace/got"
    assert (got.read_text(), got.stat().st_mode & 0o777, leaks()) == (secret, 0o640, [])


def test_a_step_that_a_shutdown_ends_has_not_finished(local):
    harness = local()
    job = harness.submit("trap 'exit 0' TERM; echo $PPID up; sleep 600 & wait")
    harness.wait_for_log(job, "up\n")
    os.kill(int(harness.output(job).split()[0]), signal.SIGTERM)
    job = harness.ended(job)
    assert (job.state, job.progress.exit_code) == ("failed", None)


def test_without_a_subreaper_the_commands_process_group_ends(local, tmp_path, monkeypatch):
    # As on macOS.
    python = tmp_path / "python"
    python.write_text(
        f"#!{sys.executable}\nimport runpy, subprocess, sys\n"
        "sys.platform, sys.argv = 'darwin', sys.argv[3:]\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    harness = local()
    job = harness.run("sleep 600 & echo $! > pids; echo done")
    assert harness.output(job) == b"done\n" and "killed: unnamed" in harness.log(job)
    wait_until_gone(harness)


def test_background_processes_end_with_the_step(local):
    harness = local()
    harness.run("sleep 600 & echo $! > pids; set -m; sleep 600 & echo $! >> pids")
    wait_until_gone(harness)
    harness.close()
    assert list(harness.state_dir.glob("serve/backends/*/steps/*")) == []


def test_the_end_of_a_step_is_noticed_without_polling(local, monkeypatch):
    monkeypatch.setattr("job_controller.core.manager.OBSERVE_INTERVAL", 3600)
    harness = local()
    job = harness.submit("echo up; until [ -e go ]; do sleep 0.02; done")
    harness.wait_for_log(job, "up\n")
    (harness.workspace / "go").touch()
    harness.finished(job)


def test_a_step_is_watched_again_after_an_unexpected_exception(local, monkeypatch, caplog):
    wait, calls = StepFolder.wait, []

    def fail_once(folder):
        calls.append(folder)
        if len(calls) == 1:
            raise RuntimeError("a surprise")
        (harness.workspace / "go").touch()
        wait(folder)

    monkeypatch.setattr(StepFolder, "wait", fail_once)
    # As after a restart, when the step's supervisor is not a child of this process.
    watch = LocalBackend._watch
    monkeypatch.setattr(LocalBackend, "_watch", lambda backend, job, supervisor=None: watch(backend, job))
    harness = local()
    harness.finished(harness.submit("until [ -e go ]; do sleep 0.02; done"))
    assert "a surprise" in caplog.text


def test_a_cancel_asks_first_and_then_kills(local, monkeypatch):
    monkeypatch.setattr("job_controller_local.step_folder.GRACE_SECONDS", 1)
    harness = local()
    job = harness.submit(
        "echo $$ > pids; trap 'echo asked' TERM; echo up; while :; do sleep 600 & wait; done"
    )
    harness.wait_for_log(job, "up\n")
    harness.controller.cancel([job.id])
    job = harness.ended(job)
    assert (job.state, job.details["exit_code"]) == ("stopped", 137)
    assert harness.output(job) == b"up\nasked\n"
    wait_until_gone(harness)


def test_a_killed_supervisor_is_noticed_and_its_step_ends(local):
    harness = local()
    job = harness.submit("sleep 600 & echo $$ $! > pids; echo $PPID up; wait")
    harness.wait_for_log(job, "up\n")
    os.kill(int(harness.output(job).split()[0]), signal.SIGKILL)
    job = harness.ended(job)
    assert job.state == "failed"
    assert "supervisor ended without an exit code" in job.reason
    wait_until_gone(harness)


@pytest.mark.parametrize(("cancel_first", "output"), [(False, "ran\n"), (True, "")])
def test_a_supervisor_refuses_a_second_or_cancelled_start(tmp_path, cancel_first, output):
    folder, log = StepFolder(tmp_path / "step"), tmp_path / "log"
    log.touch()
    if cancel_first:
        folder.cancel()
    for _ in range(2):
        folder.write_input("echo ran", {}, {})
        folder.start(Host(program="bash").launch(folder, "/", "/", {}), log).wait()
    assert log.read_text() == output


def test_a_start_that_was_cut_off_leaves_no_draft_among_the_secrets(tmp_path):
    folder = StepFolder(tmp_path / "step")
    folder.write_input("true", {}, {"key": b"1"})
    (folder.secrets / "draft-0").write_bytes(b"1")
    folder.write_input("true", {}, {"key": b"2"})
    assert {path.name: path.read_bytes() for path in folder.secrets.iterdir()} == {"key": b"2"}


def test_auto_never_falls_back_to_the_host_and_says_what_failed(local, programs, monkeypatch):
    harness = local(runtime="auto")
    job = harness.ended(harness.submit(": > ran"))
    assert job.state == "failed"
    assert "needs Apptainer, Singularity, Podman or Docker" in job.reason and "`runtime: none`" in job.reason
    monkeypatch.setattr("job_controller_local.probing.QUESTION_SECONDS", 3)
    programs("podman", "sleep 600")
    programs("docker", 'echo "No engine." >&2; exit 1')
    job = harness.ended(harness.submit(": > ran"))
    assert "podman: it gave no answer within 3 s; docker: No engine" in job.reason
    assert "`runtime: none`" in job.reason
    assert not (harness.workspace / "ran").exists()


def test_a_named_runtime_never_falls_back(local, programs):
    harness = local(runtime="docker")
    with pytest.raises(ControllerError, match="docker is not on the PATH"):
        harness.controller.backend(BACKEND).check()
    programs("docker", 'echo "No engine." >&2; exit 1')
    job = harness.ended(harness.submit(": > ran"))
    assert job.state == "failed"
    assert "No engine" in job.reason
    assert not (harness.workspace / "ran").exists()


def test_a_cancel_interrupts_a_pull(local, programs):
    folder = programs("apptainer", ': > "${0%/*}/pulling"; sleep 600')
    harness = local(runtime="apptainer")
    job = harness.submit("true")
    wait_until((folder / "pulling").exists, "the pull")
    assert harness.controller.job(job.id).reason == f"Preparing {Target.image}."
    harness.controller.cancel([job.id])
    assert harness.ended(job).state == "stopped"


def test_an_engine_gets_the_workspace_and_its_container_is_removed(local, programs):
    folder = programs("docker", FAKE_ENGINE)
    harness = local(runtime="auto", image_map={f"docker://{Target.image}": "other:1"})
    job = harness.run("pwd")
    assert harness.output(job) == b"/usr\n"
    run, removal = (folder / "calls").read_text().splitlines()[-2:]
    assert f"--mount type=bind,source={harness.workspace},destination={harness.workspace} " in run
    assert "--entrypoint bash other:1 " in run
    assert removal == f"rm --force job-controller-{job.id}"


def test_apptainer_runs_a_sif_from_its_workdir_in_an_oddly_named_workspace(local, apptainer, tmp_path):
    archive = write_image_archive(tmp_path / "image.tar", workdir="/opt/start")
    build = [
        apptainer,
        "--quiet",
        "build",
        "--disable-cache",
        tmp_path / "image.sif",
        f"docker-archive:{archive}",
    ]
    subprocess.run(
        build, check=True, capture_output=True, env={"PATH": machine.SYSTEM_PATH, "HOME": tmp_path}
    )
    harness = local("a b,c:d'e", runtime="apptainer", image_map={Target.image: str(tmp_path / "image.sif")})
    job = harness.run('pwd; echo "$IMAGE_VARIABLE"; : > "$REANA_WORKSPACE/made"', workdir="own")
    assert harness.output(job) == b"/opt/start\nfrom-image\n"
    assert (harness.workspace / "made").exists()


def test_a_sif_that_cannot_be_mounted_is_unpacked(local, apptainer, programs):
    # The wrapper refuses to mount, whoever runs the test, and has an unpacked copy at hand.
    unpacked, sif = cached_images()
    programs("apptainer", f'[[ $* =~ --unsquash|--help ]] && exec {apptainer} "${{@/"{sif}"/{unpacked}}}"')
    harness = local(runtime="apptainer", image_map={Target.image: str(sif)})
    assert harness.output(harness.run('echo "$IMAGE_VARIABLE"')) == b"from-image\n"


@pytest.mark.parametrize("runtime", ["none", "apptainer"])
def test_cpu_time_and_peak_memory_are_measured(local, apptainer, runtime):
    harness = local(runtime=runtime, image_map={"lab": str(cached_images()[0])})
    hold = "printf -v held %030000000d 0; sleep 5; :"  # longer than the first pauses between samples
    job = harness.submit(f"for ((n = 0; n < 100000; n++)); do :; done; {hold}", image="lab")
    details = harness.finished(job).details
    assert 30e6 < details["peak_memory"] < 400e6
    assert 0.05 < details["cpu_seconds"] < 2 * details["run_seconds"]
