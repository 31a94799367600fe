"""Private copies between steps, through the controller. tests/agent has the views on their own."""

import os
import random
import subprocess

import pytest
from batch.bench import MIB, PACKED, tree_of

LARGE = random.Random(0).randbytes(16 * MIB)


def kept_copies(bench):
    return sorted(bench.mirror.parent.glob("views/idle/*/tree"))


def identity(path):
    return path.stat().st_ino, path.stat().st_ctime_ns


@pytest.mark.parametrize(
    "settings",
    [{}, *(pytest.param(each, marks=pytest.mark.slow) for each in (PACKED, {"container": "none"}))],
    ids=str,
)
def test_a_kept_copy_follows_the_workspace_and_only_that(slurm, workspace, tmp_path, settings):
    bench, plain = slurm(**settings), tmp_path / "plain"
    plain.mkdir()

    def in_both(command):
        for root in (workspace, plain):
            subprocess.run(["bash", "-ec", command], cwd=root, check=True, umask=0o022)

    def step(command, **fields):
        subprocess.run(["bash", "-ec", command], cwd=plain, check=True, umask=0o022)
        bench.run(command, **fields)
        assert tree_of(workspace) == tree_of(plain) == tree_of(bench.mirror)

    in_both("""mkdir -p data folder/deep locked; for f in still same-size {1..30} file folder/deep/f \
        locked/a locked/b $'odd\\n name'; do echo one > "$f"; done; head -c 16777216 /dev/zero > large""")
    step("echo anywhere > result; echo more >> large; mv folder moved; ln -s still link", workdir="data")
    [copy] = kept_copies(bench)
    untouched = identity(copy / "still")

    in_both("""cp -p same-size was; echo two > same-size; touch -r was same-size
        rm was file link; mkdir file link
        rm -r moved; ln -s data moved; chmod 700 data; echo new | tee locked/{c,d}; chmod 555 locked""")
    step("""cat same-size result locked/* odd* > seen &&
        tail -c 5 large >> seen &&
        stat -c '%F %a' file link moved data >> seen && chmod 755 locked && rm large""")
    [copy] = kept_copies(bench)
    assert identity(copy / "still") == untouched


@pytest.mark.parametrize("settings", [{}, pytest.param(PACKED, marks=pytest.mark.slow)], ids=str)
def test_siblings_share_large_inputs_and_can_change_them(slurm, workspace, settings):
    for name in ("edited", "doomed", "moving/large"):
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_bytes(LARGE + name.encode())
    bench = slurm(**settings)
    bench.submit_gated()
    reader = bench.submit_gated(after="tail -c 6 doomed > read; stat -c %h moving/large >> read")
    bench.run("echo x >> edited; sed -i s/edited/twice/ edited; rm doomed; mv moving moved")
    bench.open_gate(reader)
    bench.wait(reader)
    files = {path: content for path, (_, content) in tree_of(workspace).items() if content}
    assert files == {
        b"read": b"doomed2\n",
        b"edited": LARGE + b"twicex\n",
        b"moved/large": LARGE + b"moving/large",
    }
    assert tree_of(bench.mirror) == tree_of(workspace)


@pytest.mark.slow
def test_packed_steps_share_too_unless_a_copy_was_asked_for(slurm, workspace):
    (workspace / "large").write_bytes(LARGE)
    for isolation, copies in {"auto": {1}, "copy": set(range(2, 9))}.items():
        bench = slurm(isolation=isolation, packing={"allocations": 1, "steps_at_once": 8})
        jobs = bench.submit_all(["stat -c %i large; sleep 2"] * 8)
        assert len({bench.wait(job) for job in jobs}) in copies


@pytest.mark.slow
def test_no_step_begins_with_a_lent_file_that_it_could_write(slurm, lab, workspace):
    (workspace / "large").write_bytes(LARGE)
    bench = slurm(read_only=["large"])
    with lab.shim("apptainer", 'exec "$REAL" "${@/%large:ro/large:rw}"'):
        logs = [bench.wait(job, "failed") for job in bench.submit_all(["echo x >> large"] * 2)]
    assert all("makes no read-only binds" in log for log in logs)
    assert (bench.mirror / "large").read_bytes() == LARGE


@pytest.mark.slow
def test_a_copy_goes_with_its_crashed_step_and_after_a_day_unused(slurm, lab, workspace):
    (workspace / "input").write_text("one\n")
    bench = slurm(isolation="copy")
    bench.run("true")
    assert not kept_copies(bench), "a small workspace is copied anew"
    (workspace / "large").write_bytes(LARGE)
    bench.run("true")
    crashing = bench.submit_gated("echo half > input")
    assert not kept_copies(bench)
    lab.run(["scancel", "--full", "--signal=KILL", bench.slurm_id(crashing)])
    bench.wait(crashing, "failed")
    assert not kept_copies(bench)
    assert bench.run("cat input") == (workspace / "input").read_text()

    [copy] = kept_copies(bench)
    os.utime(copy.parent, (0, 0))
    bench.workspace = workspace / "another"
    bench.workspace.mkdir()
    bench.run("true")
    bench.until(lambda: not copy.exists(), "the old copy to go")
