import signal
from contextlib import closing
from pathlib import Path

import pytest
from batch.bench import Bench
from lab import Registry
from lab.waiting import wait_until
from slurm.site_scripts import FEW_OPTIONS


def queue(lab):
    return lab.run("squeue -h -o %j").stdout.split()


@pytest.mark.each_slurm
def test_a_sound_cluster_passes_with_one_job_and_keeps_nothing(user, lab, temporary):
    user.configure(slurm=lab.backend_config(remote_root=f"{lab.scratch}/new/with space"))
    before = set(lab.node_tmp.iterdir())
    found = user.doctor()
    assert all(text.startswith("ok") for text in found.values()), found
    assert {"host key", "login", "Slurm", "partition", "rsync", "remote_root", "runtime"} < set(found)
    assert "squeue showed the job" in found["queue"]
    assert lab.node in found["compute node"] and "apptainer version" in found["node runtime"]
    assert "Steps get copy, which works" in found["isolation"]
    wait_until(lab.completed_jobs, "Slurm's record")
    assert len(lab.completed_jobs()) == 1
    assert not (lab.scratch / "new").exists() and set(lab.node_tmp.iterdir()) <= before
    assert list(user.folder.iterdir()) == [user.config]
    assert [path for path in temporary.rglob("*") if "-ssh-" not in path.name] == []


def test_beside_a_running_controller_and_with_no_image(user, lab, workspace, tmp_path):
    bench = Bench(lab, workspace, tmp_path / "state", {})
    try:
        job = bench.submit_gated(after="echo x > x")
        user.configure({"state_dir": str(tmp_path / "state")}, slurm=bench.settings | {"image_map": {}})
        said = user.run("doctor")
        assert "Steps get copy, which works with an image made of the node's bash" in said
        assert "0 failed, 0 skipped" in said
        assert not list(bench.remote_root.glob("*/doctor*"))
        bench.open_gate(job)
        bench.wait(job)
    finally:
        bench.controller.close()


def test_a_node_where_an_overlay_does_not_work(user, lab):
    with lab.small_disk(8, "ramfs") as disk:
        user.configure(slurm=lab.backend_config(image_map={}, isolation="overlay", node_scratch=str(disk)))
        said = user.doctor(code=1)["isolation"]
    assert "takes no user attributes" in said and "to auto" in said


def test_a_site_with_no_runtime(user, lab):
    user.configure(slurm=lab.backend_config(container="none", image_map={}))
    with lab.hidden("apptainer", "singularity"):
        assert user.doctor()["isolation"].startswith("ok")


def test_an_image_that_is_not_there(user, lab):
    user.configure(slurm=lab.backend_config())
    assert "/absent.sif is not on" in user.doctor("--image", "/absent.sif", code=1)["isolation"]


@pytest.mark.slow
def test_a_named_image_is_pulled_and_run(user, lab):
    user.configure({"workspace_roots": [str(lab.workspaces)]}, slurm=lab.backend_config())
    with Registry() as registry:
        registry.push("tools/bash:5")
        name = f"{registry.address}/tools/bash"
        assert "with isolation: copy" in user.doctor("--image", f"{name}:5")["image"]
        assert f"Cannot pull {name}:6" in user.doctor("--image", f"{name}:6", code=1)["image"]


def test_a_node_whose_bash_makes_no_image(user, lab):
    user.configure(slurm=lab.backend_config(image_map={}))
    with lab.shim("ldd", "echo 'ldd: out of order' >&2; exit 1"):
        assert "out of order. Give --image" in user.doctor(code=1)["isolation"]


@pytest.mark.each_slurm
def test_a_folder_that_the_node_does_not_see(user, lab):
    user.configure(slurm=lab.backend_config(sync_timeout=1))
    # The lab has one disk, so the job is sent to a place that has nothing.
    with lab.shim(
        "sbatch", '[[ $* == *job-name* ]] && set -- "${@:1:$#-2}" /absent "${@: -1}"; "$REAL" "$@"'
    ):
        assert "does not see remote_root" in user.doctor(code=1)["compute node"]


@pytest.mark.parametrize("ending", ["deadline", "interrupt"])
@pytest.mark.each_slurm
def test_a_job_that_waits_is_cancelled(user, lab, ending):
    lab.run("sbatch -J busy -n 16 -o /dev/null --wrap 'sleep 600'")
    user.configure(slurm=(settings := lab.backend_config()))
    if ending == "deadline":
        said = user.doctor("--timeout", "3", code=1)["compute node"]
        assert "still pending" in said and "--timeout" in said
    else:
        process = user.start("doctor")
        wait_until(lambda: len(queue(lab)) == 2, "the job")
        process.send_signal(signal.SIGTERM)
        assert "Interrupted" in process.communicate()[0]
    assert queue(lab) == ["busy"] and not Path(settings["remote_root"]).exists()


@pytest.mark.parametrize(
    ("settings", "check", "words"),
    [
        ({"partition": "huge"}, "partition", "long (up"),
        ({"time": "2:00:00"}, "partition", "time limit is invalid"),
        ({"remote_root": "/var/job-controller"}, "remote_root", "Permission denied"),
        ({"remote_root": "$NOWHERE/x"}, "remote_root", "$NOWHERE, which is not set"),
        ({"setup": "echo no such module; false"}, "setup", "no such module"),
        ({"known_hosts": "/dev/null"}, "host key", "not in known_hosts"),
        ({"host": "stranger@lab"}, "login", "job-controller login"),
    ],
)
def test_a_wrong_setting_is_named(user, lab, settings, check, words):
    user.configure(slurm=lab.backend_config(transport="openssh", **settings))
    found = user.doctor(code=1)
    assert [name for name, text in found.items() if text.startswith("failed")] == [check]
    assert words in found[check] and found["the rest"].startswith("skipped")


@pytest.mark.each_slurm
def test_a_site_whose_commands_allow_few_options(user, lab):
    user.configure(slurm=lab.backend_config(container="none"))
    with lab.shim("sbatch", FEW_OPTIONS["sbatch"]), lab.shim("squeue", FEW_OPTIONS["squeue"]):
        found = user.doctor()
    assert found["queue"].startswith("ok") and "no dry run" in found["partition"]
    with lab.shim("squeue", "echo 'Only -u is allowed here.' >&2; exit 1"):
        said = user.doctor(code=1)["Slurm"]
    assert "Only -u is allowed" in said and "real one first" in said and "down" not in said


@pytest.mark.each_slurm
@pytest.mark.parametrize(
    ("squeue", "words"), [("true", "never showed it"), ('"$REAL" "$@" | tr "|" ";"', ";doctor.")]
)
def test_a_queue_in_which_the_job_cannot_be_seen(user, lab, squeue, words):
    user.configure(slurm=lab.backend_config(container="none", sync_timeout=1))
    with lab.shim("squeue", squeue):
        said = user.doctor(code=1)["queue"]
    assert said.startswith("failed") and words in said


def test_an_rsync_that_is_too_old_here(user, lab, workspace, tmp_path, monkeypatch):
    (tmp_path / "rsync").write_text("#!/bin/sh\necho 'openrsync: protocol version 29'\n")
    (tmp_path / "rsync").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    bench = Bench(lab, workspace, tmp_path / "state", {})
    with closing(bench.controller):
        assert "brew install rsync" in bench.run("true", "failed")
    user.configure(slurm=bench.settings)
    assert "is openrsync" in user.doctor(code=1)["rsync"]


def test_missing_programs_are_all_named(user, lab):
    user.configure(slurm=lab.backend_config(image_map={}))
    with lab.hidden("sbatch", "rsync", "apptainer", "singularity"):
        found = user.doctor(code=1)
    for check in ("Slurm", "rsync"):
        assert found[check].startswith("failed") and "`setup`" in found[check]
    assert "a job will pull each image" in found["runtime"]


def test_a_disk_with_no_room(user, lab):
    user.configure(slurm=(settings := lab.backend_config()))
    with lab.shim("df", "printf 'Avail\\n 2048\\n'"):
        assert "only 2.0 MiB free" in user.doctor(code=1)["remote_root"]
    assert not Path(settings["remote_root"]).exists()


def test_a_limit_that_df_does_not_show(user, lab):
    user.configure(slurm=(settings := lab.backend_config()))
    (lab.home / ".bashrc").write_text("ulimit -f 1024")
    assert "does not take 16 MiB: File too large. Check your quota" in user.doctor(code=1)["remote_root"]
    assert not Path(settings["remote_root"]).exists()


def test_a_login_script_that_never_returns(user, lab):
    user.configure(slurm=lab.backend_config())
    (lab.home / ".bashrc").write_text("exec zsh")
    assert "never returns: it starts another shell" in user.doctor(code=1)["login"]
