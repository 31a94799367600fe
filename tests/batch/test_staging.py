"""What steps see and what comes back, on the real lab."""

import base64
import dataclasses
import os
import random
import shutil
import subprocess
import threading
from dataclasses import replace
from functools import partial

import pytest
from batch.bench import MIB, tree_of

from job_controller_agent.login.small_files import store_small_files
from job_controller_batch.link.rsync import Rsync
from job_controller_batch.staging import local_copies

WRITABLE_MODES = [pytest.param("overlay", marks=pytest.mark.slow), "copy"]


@pytest.mark.parametrize("isolation", ["overlay", "readonly", "copy"])
def test_a_step_reads_the_workspace_and_writes_its_workdir(slurm, workspace, isolation):
    (workspace / "input").write_text("7\n")
    (workspace / "own").mkdir()
    (workspace / "own/seed").write_text("1\n")
    (workspace / "own/doomed").write_text("x")
    bench = slurm(isolation=isolation)
    job = bench.submit("cat input >> own/seed; rm own/doomed; echo said", workdir="own")
    assert bench.wait(job) == "said\n"
    assert bench.job(job).details["isolation"] == isolation
    assert tree_of(workspace).keys() == {b"input", b"own", b"own/seed"}
    assert (workspace / "own/seed").read_text() == "1\n7\n"
    assert not (workspace / ".job-controller").exists()
    assert tree_of(bench.mirror) == tree_of(workspace)


@pytest.mark.parametrize("isolation", WRITABLE_MODES)
def test_every_kind_of_write_comes_back(slurm, workspace, tmp_path, isolation):
    before = "mkdir -p old/deep replaced/deep moved/deep; for f in keep gone grow old/deep/x replaced/deep/x moved/deep/x; do echo $f > $f; done"  # noqa: E501
    step = """set -e; echo more >> grow; rm gone; rm -r old; mv moved elsewhere; mv keep renamed
        rm -r replaced; mkdir -p replaced/deep empty; echo new > replaced/new
        ln -s renamed link; ln -s nowhere dangling; ln -s /etc outside
        echo '#!/bin/sh' > tool; chmod +x tool"""
    (plain := tmp_path / "plain").mkdir()
    for root, command in ((workspace, before), (plain, before), (plain, step)):
        subprocess.run(["bash", "-c", command], cwd=root, check=True, umask=0o022)
    slurm(isolation=isolation).run(step)
    assert tree_of(workspace) == tree_of(plain)


@pytest.mark.parametrize("isolation", WRITABLE_MODES)
def test_odd_names_and_modes_travel_both_ways(slurm, workspace, isolation):
    names = [
        b"it's",
        b'"q"',
        b"a b",
        b"new\nline",
        b"-rf",
        b"*?[x]",
        b"\xff\xfe",
        b".dot",
        b"#c",
        b";c",
        b"b\\s",
        b"x ./y"[:3],
    ]
    given = workspace / "given"
    for folder in ("empty", "locked", "$(odd) ./in"):
        (given / folder).mkdir(parents=True)
    for name in names:
        (given / os.fsdecode(name)).write_bytes(name)
    (given / "locked/inside").write_text("x")
    (given / "locked").chmod(0o555)
    (given / "dangling").symlink_to("nowhere")
    (given / "out").symlink_to("/etc")
    (given / "tool").touch(0o755)
    with (given / "sparse").open("wb") as sparse:
        sparse.truncate(4 * MIB)
    bench = slurm(isolation=isolation)
    bench.run(
        "cp -a given copy; echo s > secret; chmod 0 secret; truncate -s 9M holes; cp -a given/-rf ./#top"
    )
    assert tree_of(workspace / "copy") == tree_of(given)
    assert (workspace / "secret").stat().st_mode & 0o777 == 0
    assert (workspace / "holes").stat().st_blocks * 512 < MIB
    assert (bench.mirror / "given/sparse").stat().st_blocks * 512 < MIB
    bench.run(
        "chmod u+w copy/locked; echo y > copy/locked/more; chmod u-w copy/locked; "
        "chmod u+w given/locked; rm -r given"
    )
    assert tree_of(bench.mirror / "copy") == tree_of(workspace / "copy")
    assert (workspace / "copy/locked/more").exists() and not given.exists()


@pytest.mark.parametrize(("isolation", "workdir"), [("overlay", None), ("overlay", "own"), ("copy", None)])
@pytest.mark.slow
def test_many_files_travel_both_ways_and_no_input_comes_back(
    slurm, lab, workspace, tmp_path, isolation, workdir
):
    before = "mkdir -p own/given/deep && for n in $(seq 500); do echo $n > own/given/deep/$n; done"
    step = """cd own && mkdir -p new/empty piped && cat given/deep/* > sum
        for n in $(seq 1600); do echo $n > new/$n; done; chmod 444 new/1
        for n in $(seq 450); do echo $n > piped/$n; echo $n > $n; done"""
    (plain := tmp_path / "plain").mkdir()
    for root, command in ((workspace, before), (plain, before), (plain, step)):
        subprocess.run(["bash", "-c", command], cwd=root, check=True, umask=0o022)
    for root in (workspace, plain):
        (root / "own/input").write_bytes(random.Random(0).randbytes(4 * MIB))
    bench = slurm(isolation=isolation)
    bench.run(step + "; mkfifo piped/pipe" * bool(workdir), workdir=workdir)
    assert tree_of(workspace) == tree_of(bench.mirror) == tree_of(plain)
    assert lab.relay.bytes_down < 2 * MIB
    with lab.shim("rsync", "exit 1"):  # the mirror needs no upload
        bench.run("test -s own/new/1600")


def test_many_small_files_arrive_whole_in_both_directions(slurm, workspace, monkeypatch):
    for number in range(1100):
        file = workspace / os.fsdecode(b"in/%d/ odd\n\xff %d" % (number % 3, number))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(random.Random(number).randbytes(number * 4))
        file.chmod((0o444, 0o755, 0o640)[number % 3])
        os.utime(file, ns=(0, number * 10**15 + number))
    bench = slurm()
    monkeypatch.setattr(local_copies, "WORTH_COPYING", 10**9)
    by_rsync, run = [], Rsync._run
    monkeypatch.setattr(Rsync, "_run", lambda *given: by_rsync.extend(given[2]) or run(*given))
    bench.run("cp -a in out")
    assert sum(b"odd" in path for path in by_rsync) == 2 * 75  # those over 4 KiB

    def times(folder, tick=1):
        return {file.name: file.stat().st_mtime_ns // tick for file in folder.glob("*/*")}

    assert tree_of(workspace / "in") == tree_of(bench.mirror / "in") == tree_of(workspace / "out")
    assert times(workspace / "in") == times(bench.mirror / "in")
    assert times(workspace / "in", 10**9) == times(workspace / "out", 10**9)  # the image's cp keeps seconds


def test_small_files_are_not_stored_behind_a_link_that_a_cut_upload_has_left(tmp_path):
    for name in ("incoming", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "incoming/folder").symlink_to(tmp_path / "outside")
    (tmp_path / "incoming/file").symlink_to(tmp_path / "outside/file")
    store = partial(store_small_files, str(tmp_path / "incoming"))
    assert not store([b"folder"], b"420 0 eA== folder/file\0")
    assert store([], b"420 0 eA== file\0")
    assert (tmp_path / "incoming/file").read_text() == "x" and not os.listdir(tmp_path / "outside")


def test_sockets_and_fifos_are_skipped_with_a_note(slurm, workspace):
    os.mkfifo(workspace / "given-pipe")
    log = slurm().run("test ! -e given-pipe && mkfifo made-pipe && echo x > file")
    assert "given-pipe" in log and "made-pipe" in log
    assert tree_of(workspace).keys() == {b"given-pipe", b"file"}


def test_publishing_never_follows_a_link_out_of_the_workspace(slurm, workspace, tmp_path):
    (workspace / "results").mkdir()
    (outside := tmp_path / "outside").mkdir()
    bench = slurm()
    job = bench.submit_gated(after="echo x > results/file")
    (workspace / "results").rmdir()
    (workspace / "results").symlink_to(outside)
    bench.open_gate(job)
    assert "results/file" in bench.wait(job, "failed")
    assert not list(outside.iterdir())
    assert (workspace / ".job-controller" / job / "kept/results/file").read_text() == "x\n"


@pytest.mark.parametrize("isolation", WRITABLE_MODES)
def test_siblings_and_the_engine_undo_nothing(slurm, workspace, isolation):
    (workspace / "engine").write_text("old")
    bench = slurm(isolation=isolation)
    slow = bench.submit_gated("echo half > result", "echo whole > result")
    for sibling in bench.submit_all([f"test ! -e result && echo {n} > sibling-{n}" for n in range(3)]):
        bench.wait(sibling)
    late = bench.submit_gated("test ! -e result || exit 1", "echo late > late")
    (workspace / "engine").write_text("new")
    bench.open_gate(slow)
    bench.wait(slow)
    bench.open_gate(late)
    bench.wait(late)
    contents = {path.name: path.read_text().strip() for path in workspace.iterdir()}
    assert contents == {"engine": "new", "result": "whole", "late": "late"} | {
        f"sibling-{n}": str(n) for n in range(3)
    }


@pytest.mark.parametrize(("on_conflict", "state"), [("fail", "failed"), ("keep-both", "finished")])
def test_a_clash_keeps_both_versions_also_of_equal_bytes(slurm, workspace, on_conflict, state):
    bench = slurm(on_conflict=on_conflict)
    common = "mkdir -p shared __pycache__; touch shared/same; echo $RANDOM$$ > __pycache__/x"
    loser = bench.submit_gated(f"{common}; echo second > shared/result; echo own > own", name="loser")
    equal = bench.submit_gated(f"{common}; echo first > shared/result")
    bench.run(f"{common}; echo first > shared/result", name="winner")
    bench.open_gate(loser)
    bench.open_gate(equal)
    log, kept = bench.wait(loser, state), workspace / ".job-controller" / loser / "kept/shared/result"
    assert "Clash on shared/result" in bench.wait(equal, state)
    assert "shared/result" in log and "winner" in log and str(kept) in log and "on shared/same" not in log
    assert ((workspace / "shared/result").read_text(), kept.read_text()) == ("first\n", "second\n")
    assert bench.run("cat shared/result own") == "first\nown\n"


def test_bytes_cross_the_link_once(slurm, lab, workspace):
    (workspace / "input").write_bytes(random.Random(0).randbytes(32 * MIB))
    bench = slurm()
    step = "md5sum input > sum-{0} && head -c 4194304 /dev/urandom > part-{0}"
    for job in bench.submit_all([step.format(n) for n in range(4)]):
        bench.wait(job)
    assert bench.run("cat input part-* | wc -c") == f"{48 * MIB}\n"
    assert 32 * MIB < lab.relay.bytes_up < 1.05 * 32 * MIB
    assert 16 * MIB < lab.relay.bytes_down < 1.05 * 16 * MIB

    lab.relay.reset_counts()
    with (workspace / "input").open("ab") as file:
        file.write(b"by the engine")
    bench.run("echo ' and by the step' >> input")
    assert (workspace / "input").read_bytes().endswith(b"by the engine and by the step\n")
    assert lab.relay.bytes_up + lab.relay.bytes_down < 0.02 * 32 * MIB


def test_an_edit_that_keeps_size_and_mtime_is_sent(slurm, workspace):
    file = workspace / "input"
    file.write_text("one")
    bench, times = slurm(), (file.stat().st_atime_ns, file.stat().st_mtime_ns)
    assert bench.run("cat input") == "one"
    file.write_text("two")
    os.utime(file, ns=times)
    assert bench.run("cat input") == "two"


def test_a_stray_write_under_readonly_fails_and_the_log_explains(slurm, workspace):
    bench = slurm(isolation="readonly")
    log = bench.run("echo x > stray", "failed", workdir="own")
    assert "Read-only file system" in log and "isolation" in log
    bench.run("echo x > anywhere")
    assert tree_of(workspace).keys() == {b"own", b"anywhere"}


def test_without_user_namespaces_only_an_overlay_fails(slurm, lab):
    with lab.refusing():
        slurm().run("echo x > x", image="")
        log = slurm(isolation="overlay").run("true", "failed")
    assert "overlay does not work" in log and "Operation not permitted" in log


def test_stage_out_workdir_lists_the_other_writes(slurm, workspace):
    (workspace / "input").touch()
    log = slurm(stage_out="workdir").run("echo x > own/x; echo y > stray; rm input", workdir="own")
    assert "input, stray" in log
    assert tree_of(workspace).keys() == {b"input", b"own", b"own/x"}


def test_the_workdir_of_a_subworkflow_step_is_found_in_its_script(slurm, workspace):
    for item in range(2):
        (workspace / f"scatter_{item}/inner/_packtivity").mkdir(parents=True)
    bench = slurm(isolation="readonly")
    script = base64.b64encode(f"pwd > {workspace}/scatter_1/inner/out".encode()).decode()
    spec = dataclasses.replace(bench.spec("", name="inner"), command=f"echo {script}|base64 -d|sh")
    job = bench.controller.submit(spec).id
    bench.wait(job)
    assert bench.job(job).details["isolation"] == "readonly"
    assert (workspace / "scatter_1/inner/out").read_text() == f"{workspace}/scatter_1/inner\n"


def test_a_workspace_with_commas_and_colons_in_its_path(slurm, workspace):
    bench = slurm()
    bench.workspace = workspace / "a,b:c d"
    bench.workspace.mkdir()
    bench.run("echo x > 'o,w:n/x'; echo y > y", workdir="o,w:n")
    assert tree_of(bench.workspace).keys() == {b"o,w:n", b"o,w:n/x", b"y"}


def test_a_sif_file_runs_and_a_missing_or_broken_image_is_named(slurm, lab, workspace):
    (workspace / "broken.sif").write_text("no image")
    bench = slurm()
    sif, missing, broken = (
        bench.submit("echo $IMAGE_VARIABLE", image=str(image))
        for image in (lab.sif, "/no/such.sif", "broken.sif")
    )
    assert bench.wait(sif) == "from-image\n"
    assert "/no/such.sif is not on" in bench.wait(missing, "failed")
    assert "The container does not start" in bench.wait(broken, "failed")


def test_image_map_fits_every_spelling_and_knows_the_home_folder(slurm, lab):
    lab.run(["ln", "-sfT", lab.image, lab.home / "image"])
    bench = slurm(image_map={"127.0.0.1:1/tool": "~/image"})
    assert bench.run("echo $IMAGE_VARIABLE", image="docker://127.0.0.1:1/tool:latest") == "from-image\n"


def test_no_torn_input_reaches_a_step(slurm, lab, workspace):
    file, size = workspace / "input", 2 * MIB
    file.write_bytes(b"a" * size)
    (workspace / "vanishing").write_bytes(b"v" * size)
    bench = slurm()
    lab.relay.rate = MIB

    def rewrite():
        bench.until(lambda: lab.relay.bytes_up > MIB // 2)
        with file.open("r+b") as opened:
            opened.write(b"b" * size)
        (workspace / "vanishing").unlink()
        lab.relay.rate = None

    (writer := threading.Thread(target=rewrite)).start()
    assert bench.run("ls; tr -d b < input | wc -c; wc -c < input") == f"input\n0\n{size}\n"
    writer.join()


def test_what_the_site_purges_is_sent_again(slurm, lab, workspace):
    (workspace / "data/deep").mkdir(parents=True)
    for name in ("top", "data/deep/file"):
        (workspace / name).write_text("x")
    bench, read = slurm(), "cat top data/deep/file"
    assert bench.run(read) == "xx"
    (bench.mirror / "data/deep/file").unlink()
    assert bench.run(read) == "xx"

    with lab.shim("sbatch", '"$REAL" --hold "$@"'):
        slurm_id = bench.slurm_id(queued := bench.submit(read))
    shutil.rmtree(bench.mirror / "data")
    lab.run(f"scontrol release {slurm_id}")
    assert bench.wait(queued) == "xx"

    bench.until(lambda: bench.job(queued).released)
    bench.remote_root.rename(f"{bench.remote_root}-purged")
    assert bench.run(read) == "xx"


def test_two_backends_share_the_workspaces_index_so_their_steps_clash(slurm, lab, workspace):
    bench = slurm()
    bench.add_backend("other", lab.backend_config())
    (workspace / "own").mkdir()
    late = bench.submit_gated(after="echo late > result", workdir="own")
    # A staged step's folder holds no unfinished files, so the other backend is sent what is in it.
    (workspace / "own/input").write_text("early\n")
    early = bench.controller.submit(replace(bench.spec("cp own/input result", name="early"), backend="other"))
    bench.wait(early.id)
    bench.open_gate(late)
    assert "Clash on result: the step 'early'" in bench.wait(late, "failed")
    assert (workspace / "result").read_text() == "early\n"
    assert (workspace / f".job-controller/{late}/kept/result").read_text() == "late\n"
