"""What a step sees and what its receipt lists, in each view, packed and not."""

import hashlib
import os
import random
import shutil
from types import SimpleNamespace

import pytest
from agent.node import VIEWS, WORKSPACE, on_each_python, result_in
from batch.bench import tree_of
from lab import machine
from lab.waiting import wait_until

from job_controller_agent.files import receipts
from job_controller_agent.node import linux, view_overlay
from job_controller_agent.node.changes import salvage
from job_controller_agent.node.spec import StepSpec
from job_controller_batch.staging.receipts import parse_receipt

packed_or_not = pytest.mark.parametrize("at_once", [0, 1], ids=["alone", "packed"])
LOOK = "find . -mindepth 1 \\( -type d -printf '%m %p\\n' -o -printf '%y %m %s %T@ %l %p\\n' \\) | sort"
LOOK += "; find . -type f | sort | xargs -d '\\n' cat"
MANY = "mkdir still; for n in $(seq 60); do echo $n > still/$n; done"


def in_mirror(node, command):
    return machine.run(["bash", "-c", command], cwd=node.mirror, env={"LC_ALL": "C"}).stdout


@packed_or_not
@pytest.mark.parametrize("container", [False, True], ids=["host", "container"])
@pytest.mark.parametrize("view", VIEWS)
def test_a_step_writes_in_a_view_of_its_own(node, view, container, at_once):
    node.change("mkdir -p own/old d; echo given | tee own/old/f own/gone own/edited d/f input; echo 0 > all")
    before = tree_of(node.mirror)
    own = "pwd; cat input; rm -r own/old own/gone; mkdir own/old; echo more >> own/edited"
    own += "; ln -s edited own/link"
    outside = "; rm -r d; mkdir d; echo new > d/new; echo 1 >> all" * (view != "readonly")
    command = f"{own}{outside}; ! touch input 2>/dev/null" if view == "readonly" else own + outside
    options = {"isolation": view, "workdir": "own", "append": ("all",), "container": container}
    for result in node.run_all([command] * 2, at_once=at_once, **options):
        receipt = result.receipt
        assert (receipt.problem, receipt.notes, receipt.exit_code, receipt.isolation) == ("", (), 0, view)
        assert result.log == f"{WORKSPACE}\ngiven\n"
        expected = {"own/edited": b"given\nmore\n", "own/link": b"edited"}
        assert result.written == expected | ({"d/new": b"new\n", "all": b"0\n1\n"} if outside else {})
        gone = {b"own/gone", b"own/old/f"} | ({b"d" if view == "overlay" else b"d/f"} if outside else set())
        assert receipt.manifest.deleted == gone
        assert [base.size for base in receipt.bases.values()] == ([2] if outside else [])
    assert tree_of(node.mirror) == before and not list((node.root / "scratch").iterdir())


@packed_or_not
@pytest.mark.parametrize("view", ["copy", "overlay"])
def test_a_file_for_appending_holds_still(node, view, at_once):
    node.change("echo 0 > all")
    gate = node.root / "gate"
    command = f"echo up; until [ -e {gate} ]; do sleep 0.02; done; echo own | tee -a all >> new"
    [process], [folder] = node.start([command], at_once=at_once, isolation=view, append=("all", "new"))
    wait_until((folder / "try-0/log").exists, "the step")
    node.change("echo sibling > new; cat all new > both; mv both all")
    gate.touch()
    process.wait()
    assert result_in(folder).written == {"all": b"0\nown\n", "new": b"own\n"}


def random_edits(chance, count):
    names = ["a", "b", "a/a", "a/b", "b/a", "a/a/a", "b/a/b", "'odd name'"]
    forms = [
        *["echo {2} > {0}", "mkdir -p {0}"] * 3,
        *("echo {2} >> {0}", "rm -rf {0}", "mv -T {0} {1}", "ln -sT ../still {0}", "ln -sT /etc {0}"),
        *("[ -L {0} ] || chmod 555 {0}", "[ -L {0} ] || chmod 750 {0}", "touch -hd 1999-01-01 {0}"),
    ]
    edits = [
        chance.choice(forms).format(*chance.sample(names, 2), chance.randrange(10)) for _ in range(count)
    ]
    return "".join(f"{{ {edit}; }} 2>/dev/null || :\n" for edit in edits)


@on_each_python
@packed_or_not
def test_an_idle_copy_becomes_the_mirror_whatever_both_have_been_through(node, at_once):
    chance = random.Random(at_once)
    node.change(MANY)
    node.run("true")
    [copy] = node.idle_copies()
    identity = (copy / "still/1").stat()[1::8]
    for _ in range(8):
        node.change(random_edits(chance, 8))
        for _ in range(2):
            result = node.run(f"{LOOK}\n{random_edits(chance, 8)}", at_once=at_once)
            assert (result.log, result.receipt.problem) == (in_mirror(node, LOOK), "")
            assert all(content is not None for content in result.written.values())
    [copy] = node.idle_copies()
    assert (copy / "still/1").stat()[1::8] == identity


@on_each_python
def test_very_many_files_are_copied_and_hashed_whole(node):
    node.change("mkdir a b; for n in {1..400}; do echo $n > a/$n; ln -s ../a/$n b/$n; done")
    result = node.run("mkdir c; for n in {1..400}; do cat b/$n > c/$n; cat a/$n{,} > c/$n+; done")
    expected = {
        f"c/{n}{end}": b"%d\n" % n * times for n in range(1, 401) for end, times in (("", 1), ("+", 2))
    }
    assert result.written == expected
    sums = {
        path.decode(): each.sha256 for path, each in result.receipt.manifest.written.items() if each.sha256
    }
    assert sums == {path: hashlib.sha256(content).hexdigest() for path, content in expected.items()}


def test_there_are_as_many_idle_copies_as_steps_have_run_at_once(node):
    node.change(MANY)
    meet = f"touch {node.root}/here.$$; until [ $(ls {node.root}/here.* | wc -l) -ge 7 ]; do sleep 0.02; done"
    node.run_all([meet] * 7)
    assert len(node.idle_copies()) == 7
    looks = node.run_all(["stat -c %i still/1"] * 5, at_once=1)
    assert len({result.log for result in looks}) == 1, "a worker keeps its copy"
    assert len(node.idle_copies()) == 7


@packed_or_not
def test_an_idle_copy_that_others_have_touched_gives_no_wrong_result(node, at_once):
    node.change(MANY)
    node.run("true")
    (node.idle_copies()[0] / "still/1").unlink()
    assert node.run("cat still/1", at_once=at_once).log == "1\n"

    [copy] = node.idle_copies()
    (copy / "still/2").write_text("X\n")
    shutil.copystat(node.mirror / "still/2", copy / "still/2")
    spoiled = node.run("cp still/2 result", at_once=at_once)
    assert "changed still/2 in an idle copy" in spoiled.receipt.problem and spoiled.written == {}
    assert node.run("cat still/2", at_once=at_once).log == "2\n"

    node.change("echo Y > new; touch -r still/2 new; mv new still/2")
    (node.root / "changes").write_bytes(b"")
    assert node.run("cat still/2", at_once=at_once, epoch="second").log == "Y\n"


@packed_or_not
def test_a_write_just_after_the_copy_is_found(node, at_once):
    node.change("echo 1 > f")
    results = node.run_all(["touch -r f was; echo 2 > f; touch -r was f; rm was"] * 5, at_once=at_once)
    assert [result.written for result in results] == [{"f": b"2\n"}] * 5


@packed_or_not
@pytest.mark.parametrize("view", VIEWS)
def test_the_files_of_a_killed_step_can_be_listed(node, view, at_once):
    node.change(f"{MANY}; mkdir own; touch own/gone")
    command = "rm own/gone; echo half > own/result; kill -9 $PPID"
    [process], [folder] = node.start([command], at_once=at_once, isolation=view, workdir="own")
    process.wait()
    manifest = parse_receipt(receipts.encode(salvage(str(folder / "try-0")))).manifest
    assert (manifest.files, manifest.deleted) == ([b"own/result"], {b"own/gone"})
    assert not (folder / "try-0/receipt").exists() and not node.idle_copies()


def test_a_write_beside_the_workspace_fails(node):
    assert node.run("echo x > ../fit.txt").receipt.exit_code == 1


@pytest.mark.parametrize(
    ("kind", "takes_writes", "words"),
    [
        (0x47504653, False, "on gpfs"),
        (0x0BD00BD0, False, "on lustre"),
        (0x19830326, False, "on beegfs"),
        (0x6969, True, "on nfs"),
        (0x6969, False, ""),
        (0xEF53, True, ""),
    ],
)
def test_no_overlay_is_tried_where_it_can_crash_a_node(monkeypatch, kind, takes_writes, words):
    assert linux.file_system_type("/proc") == 0x9FA0
    assert "cannot be told" in view_overlay.why_no_overlay(os.devnull + "/none", "remote_root")
    monkeypatch.setattr(linux, "file_system_type", lambda path: kind)
    obstacle = view_overlay.why_no_overlay("/", "remote_root", takes_writes)
    assert words in obstacle and bool(words) == bool(obstacle)
    if words:
        step = SimpleNamespace(job=SimpleNamespace(mirror="/"), scratch="/", out="/", spec=StepSpec())
        with pytest.raises(OSError, match=words):
            view_overlay.OverlayView(step).prepare()


@packed_or_not
def test_an_overlay_that_would_half_work_or_refuses_a_change_comes_with_its_cure(node, at_once):
    node.change("mkdir own; touch file")
    on_ramfs = ["unshare", "-cm", "--keep-caps", "sh", "-c", 'mount -t ramfs none scratch && exec "$@"', "-"]
    problem = node.run("true", isolation="overlay", at_once=at_once, before=on_ramfs).receipt.problem
    assert "overlay does not work" in problem and "Set node_scratch" in problem
    linking = node.run("ln file own/link", isolation="overlay", workdir="own", at_once=at_once)
    assert linking.receipt.exit_code and "set isolation: copy" in linking.receipt.notes[0]


def test_of_steps_that_start_together_one_checks_many_new_inputs(node):
    node.change("touch $(seq -f %0200g 300)")
    marker, end = node.root / f"seen/{os.uname().nodename}", (node.root / "changes").stat().st_size
    node.run("true")
    assert marker.read_text().split() == ["first", str(end)]
    marker.write_text("")
    marker.with_name(f"{marker.name}.checker").write_text(f"{os.getpid():20}")
    [process], [folder] = node.start(["true"])
    wait_until((folder / "try-0").exists, "the step")
    marker.write_text(f"first {end}")
    process.wait()
    assert result_in(folder).receipt.exit_code == 0
    assert marker.with_name(f"{marker.name}.checker").read_text().strip() == str(os.getpid())
