"""Ordinary programs that write the same files from parallel steps, on the real lab."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from batch.bench import MODES, in_every_mode
from workspace.random_steps import START, could_be_shared, random_steps

from job_controller.core.controller import Controller
from job_controller.core.homes import Home


@in_every_mode("copy", "packed-overlay")
def test_tails_add_up_modes_are_kept_and_other_appends_clash(slurm, workspace, mode):
    (own := workspace / "own").mkdir()
    for name in ("old", "t.sh"):
        (own / name).write_text("start\n")
    settings, workdir = MODES[mode]
    bench = slurm(append=["own/old", "own/new", "own/logs/new"], **settings)
    add = "cd own; mkdir -p logs; for f in old new logs/new; do echo done >> $f; done"
    chmod = bench.submit_gated(after=f"{add}; chmod +x t.sh", workdir=workdir)
    unlisted = bench.submit_gated("echo done >> own/unlisted", add, workdir=workdir)
    bench.run(f"{add}; touch t.sh; echo done >> unlisted", workdir=workdir)
    # The first tails are in the mirror before the waiting steps open the files.
    assert (bench.mirror / "own/logs/new").read_text() == "done\n"
    for job in (chmod, unlisted):
        bench.open_gate(job)
    bench.wait(chmod)
    assert "name it in the `append` setting" in bench.wait(unlisted, "failed")
    assert bench.job(unlisted).progress.conflicts == ("own/unlisted",)
    seen = bench.run("cd own; test -x t.sh && cat old new logs/new", workdir=workdir)
    seen = seen.partition("[job-controller]")[0]
    assert seen == "".join((own / name).read_text() for name in ("old", "new", "logs/new"))
    assert seen == "start\n" + "done\n" * 9


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_tail_is_added_once_across_a_kill(slurm, workspace, when):
    bench = slurm(append=["progress"])
    bench.controller.close()
    unstarted = Controller(bench.config, Home.of_serve(bench.config.state_dir))
    jobs = unstarted.submit_all([bench.spec("echo done >> progress")] * 4)
    unstarted.close()
    point = f"{when} job_controller.workspace.publish Publication _append"
    dying = [sys.executable, Path(__file__).with_name("dying.py"), bench.write_config(), point]
    returncode = subprocess.run(dying).returncode
    bench.open()
    for job in jobs:
        bench.wait(job.id)
    assert returncode == -signal.SIGKILL
    assert bench.run("cat progress") == (workspace / "progress").read_text() == "done\n" * 4


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["copy", "packed-copy"])
def test_random_parallel_steps_give_what_a_shared_disk_could_or_clash(slurm, workspace, tmp_path, mode):
    rounds = {workspace / str(seed): random_steps(random.Random(seed)) for seed in range(8)}
    for folder in rounds:
        folder.mkdir()
        subprocess.run(["bash", "-ec", START], cwd=folder, check=True)
    bench = slurm(**MODES[mode][0])
    ids = {
        folder: bench.submit_all([f"cd {folder.name}; {command}" for command in commands])
        for folder, commands in rounds.items()
    }
    compared = 0
    for folder, commands in rounds.items():
        assert bench.controller.wait(ids[folder], 600)
        failed = [job for job in map(bench.job, ids[folder]) if job.state != "finished"]
        assert all(job.progress.only_clashed for job in failed), failed
        assert failed or could_be_shared(folder, commands, tmp_path), commands
        compared += not failed
    assert compared


def carry_git_to(folder):
    """The image has no git, so this machine's goes along with its libraries. Returns the command for it."""
    folder.mkdir()
    git = shutil.which("git")
    for path in (git, *re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", git], text=True))):
        shutil.copy(path, folder)
    return f"{next(folder.glob('ld-*'))} --library-path {folder} {folder}/git"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["copy", "packed-copy", "overlay", "readonly"])
def test_parallel_git_describes_finish(slurm, workspace, mode):
    make = "git init -q own; cd own; echo a > a; git add a; git -c user.name=n -c user.email=n commit -qm m"
    subprocess.run(["bash", "-ec", f"{make}; git tag v1"], cwd=workspace, check=True)
    settings, workdir = MODES[mode]
    bench = slurm(**settings)
    git = carry_git_to(workspace / "tools")
    index = "stat -c %i .git/index"
    command = f'cd own; i=$({index}); {git} describe --tags --dirty && [ "$i" != "$({index})" ]'
    for job in bench.controller.submit_all([bench.spec(command, workdir=workdir)] * 3):
        assert bench.wait(job.id).splitlines()[0] == "v1"


def test_results_are_synced_around_their_renames_and_before_the_journal(slurm, workspace, monkeypatch):
    bench, events = slurm(), []
    fsync, rename = os.fsync, os.rename

    def syncing(descriptor):
        events.append(os.readlink(f"/proc/self/fd/{descriptor}"))
        fsync(descriptor)

    def renaming(source, target, **folders):
        events.append(f"rename {os.fsdecode(target)}")
        rename(source, target, **folders)

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "rename", renaming)
    job = bench.submit_gated(after="mkdir d; echo 1 > d/r")
    update = bench.controller._journal.update
    monkeypatch.setattr(
        bench.controller._journal, "update", lambda jobs: (events.append(jobs[0].state), update(jobs))
    )
    bench.open_gate(job)
    bench.wait(job)
    renamed, finished = events.index("rename r"), events.index("finished")
    assert any(event.endswith("/out/d/r") for event in events[:renamed])
    assert {str(workspace), f"{workspace}/d"} <= set(events[renamed:finished])
