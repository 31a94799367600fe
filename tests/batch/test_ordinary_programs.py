"""What programs such as make, SQLite and cp rely on: mtimes, modes, and files that are their own."""

import os
import random
import sqlite3
from contextlib import closing

from batch.bench import MIB, MODES, in_every_mode

from job_controller_batch.agent_file import agent_file

A, B = (random.Random(seed).randbytes(2 * MIB) for seed in "ab")
CACHED = {"cache": {"min_input_size": "1MiB"}}


def start(slurm, workspace, mode):
    """A bench, the steps' workdir, and the folder that they work in."""
    settings, workdir = MODES[mode]
    (workspace / "own").mkdir()
    return slurm(**settings, **CACHED), workdir, workspace / "own"


@in_every_mode("copy")
def test_a_cached_input_has_the_workspaces_mtime_and_is_a_file_of_its_own(slurm, lab, workspace, mode):
    bench, workdir, own = start(slurm, workspace, mode)
    make = "cd own; [ out -nt ../input ] || { head -c 8 ../input > out; }; stat -c '%h %Y' ../input ../twin"
    for turn, content in enumerate((A, B, A)):
        dates = {"input": 4_000_000_000 + 2 * turn, "twin": 1000 + turn}
        for name, date in dates.items():
            (workspace / name).write_bytes(content)
            os.utime(workspace / name, (date, date))
        log = bench.run(f"{make}; touch -d @{dates['input'] + 1} out", workdir=workdir)
        assert log.splitlines()[:2] == [f"1 {date}" for date in dates.values()]
        assert (own / "out").read_bytes() == content[:8]
    assert lab.relay.bytes_up - len(agent_file().content) < 1.1 * len(A + B)


def test_shared_links_of_version_1_are_mended_with_no_upload(slurm, lab, workspace):
    for date, name in enumerate(("linked", "twin", "copied"), 1000):
        (workspace / name).write_bytes(A)
        os.utime(workspace / name, (date, date))
    bench = slurm(isolation="overlay", **CACHED)
    bench.run("true")
    mirror, (entry,) = bench.mirror, bench.remote_root.glob("*/cache-v1/entries/file-*/data")
    bench.controller.close()
    lab.run(
        f"cd {mirror} && ln -f {entry} linked && ln -f {entry} twin && touch -r linked copied "
        "&& touch -r ../stamp ."
    )
    (index,) = bench.config.state_dir.glob("serve/workspaces/*.sqlite")
    with closing(sqlite3.connect(index)) as database, database:
        database.execute("DELETE FROM notes WHERE name LIKE 'own files %'")
    bench.open()
    with lab.shim("rsync", '[[ $* == *--sender* ]] && exec "$REAL" "$@"'):
        log = bench.run("cmp linked twin && cmp twin copied && stat -c '%h %Y' linked twin copied")
    assert log == "1 1000\n1 1001\n1 1002\n"
    assert entry.stat().st_nlink == 1


@in_every_mode("overlay", "copy")
def test_a_file_that_is_only_opened_is_no_write_though_a_sibling_replaced_it(slurm, workspace, mode):
    bench, workdir, own = start(slurm, workspace, mode)
    (own / "removed").mkdir()
    for name in ("database", "removed/file", "touched", "chmodded", "disguised", "untouched"):
        (own / name).write_text("old")
        os.utime(own / name, (1000, 1000))
    untouched = (own / "untouched").stat()
    # An overlay copies up what is opened for writing, and in a copy the chmod leaves a new ctime.
    opening = "for name in database removed/file untouched; do : <> $name; chmod 644 $name; done"
    writing = "touch touched; chmod +x chmodded; printf new 1<> disguised; touch -r untouched disguised"
    reader = bench.submit_gated(f"cd own; {opening}; {writing}", workdir=workdir)
    for row in ("one", "two"):
        bench.run(f"cd own; echo {row} >> database; rm -rf removed", workdir=workdir)
    # What the reader saw is known after a restart too.
    bench.controller.close()
    bench.open()
    bench.open_gate(reader)
    bench.wait(reader)
    assert (own / "database").read_text() == "oldone\ntwo\n" and not (own / "removed").exists()
    assert (own / "untouched").stat().st_ctime_ns == untouched.st_ctime_ns
    assert (own / "touched").stat().st_mtime > 1000 and (own / "chmodded").stat().st_mode & 0o111
    assert (own / "disguised").read_text() == "new"


@in_every_mode("readonly", "packed-copy")
def test_modes_stay_and_known_content_does_not_come_down(slurm, lab, workspace, mode):
    bench, workdir, own = start(slurm, workspace, mode)
    for name, content in {"locked/input": A, "locked/log": b"", "locked/gone": b"", "renamed": B}.items():
        (own / name).parent.mkdir(exist_ok=True)
        (own / name).write_bytes(content)
    (own / "many").mkdir()
    for number in range(64):
        (own / f"many/{number}").write_bytes(random.Random(number).randbytes(MIB // 32))
    (own / "locked/input").chmod(0o444)
    (own / "locked").chmod(0o555)
    before, look = (own / "renamed").stat(), "stat -c %a locked locked/input"
    step = f"cd own; cp locked/input copy; mv renamed moved; mv many others; echo x >> locked/log; {look}"
    step += "; chmod u+w locked; rm locked/gone; chmod u-w locked"
    assert bench.run(step, workdir=workdir).startswith("555\n444\n")
    assert lab.relay.bytes_down < MIB / 4
    assert ((own / "copy").read_bytes(), (own / "moved").read_bytes()) == (A, B)
    assert int((own / "moved").stat().st_mtime) == int(before.st_mtime)
    assert len(list((own / "others").iterdir())) == 64 and (own / "locked").stat().st_mode & 0o777 == 0o555
    with lab.shim("rsync", '[[ $* == *--sender* ]] && exec "$REAL" "$@"'):
        assert bench.run(f"cd own; {look}; cat locked/log", workdir=workdir).startswith("555\n444\nx\n")


@in_every_mode("copy")
def test_what_cannot_be_carried_leaves_a_note(slurm, workspace, mode):
    bench, workdir, own = start(slurm, workspace, mode)
    (own / "given").write_text("x")
    os.link(own / "given", own / "its-twin")
    step = """cd own; echo y >> given; echo x > a; ln a b; mkdir dated sticky; touch -d @1000 dated
        chmod +t sticky; echo x > secret; chmod 200 secret"""
    log = bench.run(step, workdir=workdir)
    assert "a file of its own: own/a, own/b, own/given\n" in log
    assert "have none: own/sticky\n" in log and "that the step set: own/dated\n" in log
    log = bench.run("stat -c %h own/a own/b", workdir=workdir)
    assert log.startswith("1\n1\n") and "if it writes them: own/secret\n" in log


def test_a_folder_that_becomes_a_link_to_itself(slurm, workspace):
    (workspace / "loop").mkdir()
    (workspace / "loop/file").touch()
    slurm().run("rm -r loop; ln -s loop loop")
    assert os.readlink(workspace / "loop") == "loop"
