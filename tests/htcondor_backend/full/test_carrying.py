"""The promises where the node cannot see remote_root."""

import os
import subprocess

import pytest
from batch.bench import IMAGE, MIB, tree_of

from job_controller.backend import ControllerError, Secrets

EDITS = r"""
    echo more >> text; chmod 755 mode; mv folder renamed; rm gone; ln -s text link; ln -sfn /nowhere old-link
    mkdir -p empty/inner closed; echo x > closed/file; chmod 555 closed; rm -r kind; echo file > kind
    echo odd > $'new\nline'; echo dash > ./-C; echo wide > 'π ü\'; printf '\377' > $'\xff'
    touch -d '2001-02-03 04:05:06' dated; stat -c %y kept > seen-time
"""


def fill(root):
    for name in ("text", "mode", "gone", "kept", "folder/inner/file", "kind/file", "odd\n[name]"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    (root / "old-link").symlink_to("text")
    os.utime(root / "kept", ns=(10**18 + 123, 10**18 + 123))


@pytest.mark.parametrize("mode", ["carried", "pool"])
def test_edits_give_the_same_files_as_on_one_disk(condor, workspace, tmp_path, mode):
    for root in (workspace, plain := tmp_path / "plain"):
        fill(root)
    subprocess.run(
        ["bash", "-ec", EDITS], cwd=plain, check=True, umask=0o022, env={"TZ": "UTC", "PATH": "/bin"}
    )
    pool, kept = condor(mode), (workspace / "kept").stat()
    pool.run(EDITS, env={"TZ": "UTC"})
    assert tree_of(workspace) == tree_of(plain) == tree_of(pool.mirror)
    assert (workspace / "dated").stat().st_mtime_ns == (plain / "dated").stat().st_mtime_ns
    assert (workspace / "kept").stat().st_ino == kept.st_ino


@pytest.mark.parametrize("mode", ["shared", "carried"])
def test_parallel_steps_see_nothing_unfinished_and_overwrite_nothing(condor, workspace, mode):
    pool = condor(mode)
    (workspace / "input").write_text("old\n")
    slow = pool.submit_gated("echo half > unfinished", "echo slow > both")
    pool.run("test ! -e unfinished && echo new > input && echo fast > both")
    pool.open_gate(slow)
    assert "Clash: somebody else changed" in pool.wait(slow, "failed")
    assert [(workspace / name).read_text() for name in ("input", "both")] == ["new\n", "fast\n"]
    assert [path.read_text() for path in workspace.glob(".job-controller/**/both")] == ["slow\n"]


def test_results_cross_the_link_once(condor, lab):
    pool = condor()
    pool.run(f"head -c {4 * MIB} /dev/urandom > large")
    lab.relay.reset_counts()
    assert pool.run("wc -c < large").startswith(f"{4 * MIB}\n")
    assert lab.relay.bytes_up + lab.relay.bytes_down < MIB


def test_only_named_inputs_and_the_workdir_are_carried(condor, workspace):
    pool = condor(rules=[{"match": "fit", "inputs": ["code/*.py", "table"]}], container="none")
    for name in ("code/a.py", "table/deep/row", "own[1]/state"):
        (workspace / name).parent.mkdir(parents=True)
        (workspace / name).write_text("1")
    (workspace / "large").write_bytes(b"x" * MIB)
    before = tree_of(workspace)
    log = pool.run("cat code/a.py table/deep/row own?1?/state > sum", name="fit", workdir="own[1]")
    assert "KiB of the workspace" in log and float(pool.history("BytesRecvd")[0][0]) < MIB / 2
    assert tree_of(workspace) == before | {b"sum": ("-rw-r--r--", b"111")}


def test_a_file_that_was_not_carried_comes_to_no_harm(condor, workspace):
    pool = condor()
    (workspace / "data").mkdir()
    for name in ("named", "data/other"):
        (workspace / name).write_text(name)
    before = tree_of(workspace)
    expected = {
        "cat data/other": "would have read data/other, which is not among its inputs",
        "find . -type f | xargs cat >/dev/null; true": "would have read data/other",
        "echo more >> data/other": "would have read data/other",
        "mv data/other moved": "moved or changed data/other",
        "mv data moved": "moved or changed data/other",
    }
    specs = [pool.spec(command, htcondor_inputs=["named"]) for command in expected]
    for job, words in zip(pool.controller.submit_all(specs), expected.values(), strict=True):
        assert words in pool.wait(job.id, "failed")
    assert tree_of(workspace) == before


def test_images_reach_the_node(condor, lab, workspace):
    (workspace / "own.sif").write_bytes(lab.sif.read_bytes())
    pool = condor(image_map={"file": str(lab.sif), "folder": str(lab.image)})
    specs = [pool.spec("echo $IMAGE_VARIABLE", image=image) for image in ("file", "folder", "own.sif")]
    for job in pool.controller.submit_all(specs):
        log = pool.wait(job.id)
        assert log.startswith("from-image\n") and "MiB of the image" in log
    assert "The image /cvmfs/none/image is not on" in pool.run("true", "failed", image="/cvmfs/none/image")


@pytest.mark.parametrize("way", ["file", "attribute"])
def test_the_pool_starts_the_container(condor, lab, way):
    settings = {
        "file": {"image_map": {IMAGE: str(lab.sif)}},
        "attribute": {"image_attribute": "SINGULARITY_JOB_CONTAINER"},
    }
    pool = condor("pool", **settings[way])
    pool.secrets = Secrets(files={"key": b"hush"})
    log = pool.run(
        'echo "$IMAGE_VARIABLE $(cat "$JOB_CONTROLLER_SECRETS/key")"; find --version 2>&1 | grep -c GNU; :'
    )
    assert log.startswith("from-image hush\n0\n") and "secret files are in $JOB_CONTROLLER_SECRETS" in log


def test_where_the_usual_path_cannot_be_had_the_log_says_what_that_costs(condor, lab, workspace):
    pool = condor()
    with lab.refusing():
        log = pool.run(f"pwd; echo 1 > {workspace}/result", image="")
    assert not log.startswith(str(workspace)) and (workspace / "result").read_text() == "1\n"
    assert "Operation not permitted" in log and "but not within files" in log
    assert not list(lab.node_tmp.glob("job-controller-job.*"))


def test_results_that_arrive_cut_short_are_not_published(condor, workspace):
    pool = condor()
    job = pool.submit_gated(after=f"head -c {MIB} /dev/urandom > result")
    pool.controller.close()
    pool.open_gate(job)
    pool.history("ClusterId")
    os.truncate(pool.folder(job) / "results.tar", MIB // 2)
    pool.config = pool.config.model_copy(
        update={
            "backends": {n: b.model_copy(update={"sync_timeout": 1}) for n, b in pool.config.backends.items()}
        }
    )
    pool.open()
    assert "its results arrived cut short" in pool.wait(job, "failed")
    assert not (workspace / "result").exists()


def test_of_a_cancelled_step_what_fits_comes_back_and_the_rest_is_named(condor, workspace):
    pool = condor(container="none")
    (workspace / "renamed").write_text("only copy")
    job = pool.submit_gated("echo small > small; mv renamed large; truncate -s 300M large")
    pool.controller.cancel([job])
    assert "these files are lost: large (300 MiB)" in pool.wait(job, "stopped")
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        "small": "small\n",
        "renamed": "only copy",
    }


def test_a_submit_host_with_no_room_for_the_view_says_so(condor, lab, workspace):
    (workspace / "large").write_bytes(os.urandom(3 * MIB))
    with lab.small_disk(5) as disk:
        pool = condor(remote_root=str(disk / "root"), container="none")
        assert "No space left" in pool.run("true", "failed")
        pool.controller.close()


def test_nothing_of_a_finished_step_stays_on_the_submit_host(condor):
    pool = condor()
    pool.secrets = Secrets(env={"TOKEN": "hush-hush"})
    pool.run("echo 1 > result")
    pool.until(lambda: not pool.lab.run(["find", pool.remote_root, "-name", "*.tar"], check=False).stdout)
    assert not pool.lab.run(["grep", "-rl", "hush-hush", pool.remote_root], check=False).stdout


def test_a_result_that_is_left_on_the_submit_host_reaches_the_next_step(condor, workspace):
    pool = condor(leave_on_cluster=["large"])
    pool.run(f"head -c {MIB} /dev/urandom > large")
    assert (workspace / "large").is_symlink()
    assert pool.run("wc -c < large").startswith(f"{MIB}\n")


def test_a_step_gets_a_folder_of_the_node_or_is_refused(condor, lab):
    folders = {"cluster_folders": [str(lab.far_image)]}
    condor().run(f"test -d {lab.far_image}/bin", **folders)
    pool = condor("pool")
    with pytest.raises(ControllerError, match="Leave out cluster_folders"):
        pool.submit("true", **folders)
    with pytest.raises(ControllerError, match="mpi"):
        pool.submit("true", mpi="pmi2")
