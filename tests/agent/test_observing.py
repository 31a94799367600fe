"""What a step is seen to read, and what happens when it meets something that it cannot have."""

import mmap
import os
import random
import shutil
import time
from contextlib import suppress

import pytest
from agent.node import WORKSPACE, on_each_python, result_in
from batch.bench import MIB, tree_of
from lab.waiting import wait_until

from job_controller_agent.node.changes import decode_listing, encode_listing, list_tree, relist
from job_controller_agent.node.observer import Observer

each_way = pytest.mark.parametrize(
    "way", [{}, {"container": True}, {"container": True, "at_once": 2}], ids=["host", "container", "packed"]
)
LARGE = f"head -c {16 * MIB} /dev/zero"


@on_each_python
@each_way
def test_reads_are_seen_under_whatever_name(node, way):
    node.change(
        """mkdir -p listed/deep plain moved; touch run1.csv run2.csv calib_24 target unread linked gone
        touch listed/a plain/f moved/f; printf '#!/bin/sh\\n' > tool; chmod +x tool; ln -s target link"""
    )
    command = """cat run{1,2}.csv calib_$((20 + 4)) link plain/f; ./tool; ls listed; test -f unread; rm gone
        mkdir t; ln linked t/x; cat t/x; rm -r t; mv moved elsewhere; echo new > new; cat new"""
    reads = node.run(command, **way).receipt.reads
    files = {path.decode() for path, version in reads.found.items() if version.kind == "f"}
    assert files == {
        "run1.csv",
        "run2.csv",
        "calib_24",
        "target",
        "plain/f",
        "tool",
        "gone",
        "linked",
        "moved/f",
    }
    assert reads.listed == {b"listed"} and not reads.unobserved
    status = (node.mirror / "tool").stat()
    assert reads.found[b"tool"] == ("f", 0o755, status.st_size, status.st_mtime_ns)


def test_where_reads_cannot_be_seen_the_receipt_says_why(node):
    reads = node.run("true", isolation="overlay").receipt.reads
    assert "isolation: overlay" in reads.unobserved and not reads.knows_found
    observer = Observer(os.fsencode(node.mirror), [b"", b"missing"])
    observer.close()
    assert "inotify cannot watch" in observer.gap


def test_lost_events_are_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(Observer, "_listen", lambda self: None)
    observer = Observer(os.fsencode(tmp_path), [b""])
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for number in range(int(limit.read()) + 1):
            os.close(os.open(tmp_path / str(number % 2), os.O_CREAT))
    observer.close()
    assert set(observer.opened) == {b"0", b"1"} and "faster" in observer.gap


def _write_through_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[0] = 0


ACTS = [
    lambda a, b: a.read_bytes(),
    lambda a, b: a.write_text("new"),
    lambda a, b: os.truncate(a, 1),
    lambda a, b: os.utime(a, (1, 1), follow_symlinks=False),
    lambda a, b: a.parent.chmod(0o750),
    lambda a, b: a.chmod(0o600),
    lambda a, b: _write_through_mapping(a),
    lambda a, b: os.symlink(a, b),
    lambda a, b: os.link(a, b),
    lambda a, b: (os.link(a, b), b.write_text("through a link"), b.unlink()),
    lambda a, b: (b.mkdir(), os.link(a, b / "x"), (b / "x").write_text("hidden"), (b / "x").unlink()),
    lambda a, b: a.rename(b),
    lambda a, b: shutil.rmtree(a.parent / "e"),
]


def test_events_find_what_a_scan_finds(tmp_path):
    def is_found_by_events(seed):
        root, choose = tmp_path / str(seed), random.Random(seed)
        (root / "d/e").mkdir(parents=True)
        names = [root / folder / name for folder in ("", "d", "d/e") for name in "abc"]
        for path in names[::2]:
            path.write_text("old")
        time.sleep(0.005)  # for the disk's clock to tick
        before = list_tree(bytes(root))
        assert decode_listing(encode_listing(before)) == before
        observer = Observer(bytes(root), [b".", b"./d", b"./d/e"])
        for act in choose.choices(ACTS, k=3):
            with suppress(OSError):
                act(choose.choice(names[::2]), choose.choice(names))
        observer.close()
        os.close(observer._watches.descriptor)
        listing = observer.touched is not None and relist(bytes(root), before, observer.touched)
        assert not listing or listing == list_tree(bytes(root)), seed
        return bool(listing)

    assert 60 < sum(map(is_found_by_events, range(240))) < 200


def test_a_step_that_writes_much_is_scanned_and_its_reads_are_still_seen(node):
    node.change("touch input")
    result = node.run("exec 3>a 4>b; for n in {1..20000}; do echo >&3; echo >&4; done; cat input; echo > c")
    assert {path: len(content) for path, content in result.written.items()} == {
        "a": 20000,
        "b": 20000,
        "c": 1,
    }
    assert b"input" in result.receipt.reads.found


def test_a_step_that_starts_later_sees_and_records_the_newer_version(node):
    node.change("seq 60 | xargs touch; echo old > job.sh")
    node.run("true")
    submitted = (node.root / "changes").stat().st_size
    node.change("echo newer > new; mv new job.sh")
    result = node.run("cat job.sh", changes_to=submitted)
    assert (result.log, result.receipt.reads.found[b"job.sh"].size) == ("newer\n", 6)


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ("printf x 1<> large", {"large": b"x\0"}),
        ("touch -r large was; printf x 1<> large; touch -r was large; rm was", {"large": b"x\0"}),
        ("mkdir t; ln large t/x; printf x 1<> t/x; rm -r t", {"large": b"x\0"}),
        ("mkdir t; mv large t; printf x 1<> t/large", {"t/large": b"x\0"}),
        ("mv large moved", {"moved": b"\0\0"}),
        ("chmod 600 large", {"large": b"\0\0"}),
        ("gzip large; rm large.gz", {}),
        ("rm large", {}),
    ],
)
def test_a_large_file_that_siblings_share_can_be_changed_as_on_one_disk(node, command, written):
    node.change(f"{LARGE} > large")
    before, gate = tree_of(node.mirror), node.root / "gate"
    waiting = f"stat -c %h large; cksum large; until [ -e {gate} ]; do sleep 0.02; done"
    [process], [folder] = node.start([waiting], shares_files=True)
    wait_until(
        lambda: (folder / "try-0/log").exists() and "large" in (folder / "try-0/log").read_text(), "it"
    )
    result = node.run(command, shares_files=True)
    gate.touch()
    process.wait()
    sibling = result_in(folder)
    assert (result.receipt.problem, result.receipt.exit_code) == ("", 0)
    assert {path: content[:2] for path, content in result.written.items()} == written
    assert (b"large" in result.receipt.manifest.deleted) == ("large" not in written)
    assert all((result.folder / "out" / path).stat().st_nlink == 1 for path in written)
    assert sibling.log.startswith("2\n") and (sibling.receipt.problem, sibling.written) == ("", {})
    assert (
        node.run("cksum large", shares_files=True).log == sibling.log[2:] and tree_of(node.mirror) == before
    )


def test_parallel_readers_make_one_copy_and_none_reads_a_half_written_file(node):
    node.change(f"{LARGE} > large")
    inodes = {result.log for result in node.run_all(["stat -c %i large"] * 6, shares_files=True)}
    assert len(inodes) == 1 and inodes != {f"{(node.mirror / 'large').stat().st_ino}\n"}
    gate = node.root / "gate"
    [process], [folder] = node.start(
        [f"echo; until [ -e {gate} ]; do sleep 0.02; done; cksum large"], shares_files=True
    )
    wait_until((folder / "try-0/log").exists, "the reader")
    node.run("echo x >> large", shares_files=True)
    gate.touch()
    process.wait()
    assert "A parallel step changed large in place" in result_in(folder).receipt.problem


@each_way
def test_what_is_declared_read_only_is_never_copied_and_stays_whole(node, way):
    node.change(f"mkdir data; {LARGE} > data/large")
    commands = ["stat -c %i data/large", "echo x >> data/large; true", "mv data moved"]
    reader, writer, mover = node.run_all(commands, read_only=("data",), **way)
    assert reader.log == f"{(node.mirror / 'data/large').stat().st_ino}\n" and not reader.receipt.problem
    assert "`read_only` keeps steps from changing data/large" in writer.receipt.problem
    assert list(mover.written) == ["moved/large"] and (mover.folder / "out/moved/large").stat().st_nlink == 1
    assert (node.mirror / "data/large").stat().st_size == 16 * MIB


@each_way
def test_a_step_that_would_have_read_what_was_not_sent_fails(node, way):
    node.change(
        "seq 60 | xargs touch; mkdir d; echo 1 > d/sent.csv; ln -s ../store data; ln -s /opt/x of-image"
    )
    absent = [b"f 7 0 ./d/home.csv", b"d 0 0 ./ignored", b"l 0 0 ./data"]
    expected = {
        "cat d/*.csv > all": "would have read d/home.csv, send it",
        "find . -name '*.txt' | wc -l > count": "would have read ignored, send it",
        "mv d/home.csv moved": "moved or changed d/home.csv",
        "ls data/* 2>/dev/null | wc -l > count": "followed the link data",
        "cat data/x > copy; true": "followed the link data",
    }
    options = {"absent": absent, "absent_cure": "send it", **way}
    for result, words in zip(node.run_all(list(expected), **options), expected.values(), strict=True):
        assert words in result.receipt.problem and result.written == {}
    harmless = node.run(
        "ls . d >/dev/null; stat -c %s d/home.csv; cp -P data of-image d; touch ignored/new", **options
    )
    assert (harmless.receipt.problem, harmless.log) == ("", "7\n")
    assert harmless.written == {"d/data": b"../store", "d/of-image": b"/opt/x", "ignored/new": b""}
    assert node.run("readlink data; ls -d d/* ig* 2>/dev/null; true").log == "../store\nd/sent.csv\n"


def test_at_another_path_links_are_rewritten_and_other_results_that_hold_it_are_named(node):
    node.change(f"echo given > a; ln -s {WORKSPACE}/a old")
    result = node.run("cat old; ln -s $PWD/a b; ln -s $(realpath a) c; realpath a > list", mounts_view=False)
    assert "outside the workspace" in node.run("mkdir ../results", mounts_view=False).receipt.problem
    assert result.log == "given\n" and result.receipt.holding_path == (b"list",)
    assert [result.written[name] for name in "bc"] == [f"{WORKSPACE}/a".encode()] * 2 and len(
        result.written
    ) == 3


@each_way
def test_a_write_above_the_workspace_fails_the_step(node, way):
    workspace = "/tmp/project/workspace" if way else f"{node.root}/scratch/workspace"
    place = {"workspace": workspace, "start_in": workspace}
    harmless, stray = node.run_all(
        ["touch /tmp/$$; rm /tmp/$$", "mkdir ../results; echo > ../results/fit"], **place, **way
    )
    assert (
        not harmless.receipt.problem and "/results, which is outside the workspace" in stray.receipt.problem
    )
