"""Steps that start from one workspace and write the same files, published one after another."""

import hashlib
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from workspace.random_steps import START, could_be_shared, random_steps

from job_controller.staging import (
    Base,
    Index,
    Manifest,
    Publication,
    Written,
    describe_clashes,
    scan,
)
from job_controller.workspace.plan import plan_from_json, plan_to_json
from job_controller_agent.files.reads import FoundVersions, ObservedReads
from job_controller_agent.node.changes import list_tree

GIT = "git -c user.name=n -c user.email=n@example.org"


def _checksums(folder, entries):
    files = {path: entry for path, entry in entries.items() if entry.kind == "f"}
    return {p: (e, hashlib.sha256((folder / p.decode()).read_bytes()).hexdigest()) for p, e in files.items()}


class Steps:
    def __init__(self, root, before):
        self.root, self.workspace = root, root / "workspace"
        self.workspace.mkdir(parents=True)
        self._shell(before, self.workspace)
        self.index = Index(Path(":memory:"))
        self.index.take_in_scan(scan(str(self.workspace))[0], lambda *_: False)
        self.index.remember_checksums(_checksums(self.workspace, self.index.seen))
        self.generation = self.index.generation
        self._numbers = itertools.count()

    def run(self, command, append=(), listed=(), **fields):
        """On the workspace as it is now, although it was staged in at the start."""
        view = self.root / f"step-{next(self._numbers)}/out"
        shutil.copytree(self.workspace, view, symlinks=True)
        bases = {name: (view / name).read_bytes() if (view / name).exists() else b"" for name in append}
        before, listing = scan(str(view))[0], list_tree(os.fsencode(view))
        time.sleep(0.01)  # for the disk's clock to tick
        self._shell(command, view)
        after = scan(str(view))[0]
        changed = {path: entry for path, entry in after.items() if entry != before.get(path)}
        sums = {path: sha256 for path, (_, sha256) in _checksums(view, changed).items()}
        written = {path: Written(*entry[:2], None, sums.get(path)) for path, entry in changed.items()}
        found = FoundVersions.of(listing, listing.keys() - {b"."})
        return Publication(
            workspace=str(self.workspace),
            index=self.index,
            manifest=Manifest(written, before.keys() - after.keys()),
            staged=view,
            kept=view.with_name("kept"),
            writer="a step",
            reads=ObservedReads(found, frozenset(listed)),
            bases={n.encode(): Base(len(b), hashlib.sha256(b).hexdigest()) for n, b in bases.items()},
            **fields,
        )

    def plan(self, step, disposable=()):
        return plan_from_json(json.loads(json.dumps(plan_to_json(step.plan(self.generation, disposable)))))

    def publish(self, *steps):
        return [step.carry_out(self.plan(step)) for step in steps]

    def _shell(self, command, folder):
        subprocess.run(["bash", "-ec", command], cwd=folder, check=True, umask=0o022)


@pytest.fixture
def steps(tmp_path):
    made = []
    yield lambda before: made.append(Steps(tmp_path / str(len(made)), before)) or made[-1]
    for each in made:
        each.index.close()


def clashes(outcomes):
    return [[clash.path for clash in outcome.clashes] for outcome in outcomes]


@pytest.mark.parametrize("is_observed", [True, False])
@pytest.mark.parametrize(
    ("before", "command", "clashing"),
    [
        (":", "echo done >> f", "f"),
        ("echo 0 > f", "echo $(($(cat f) + 1)) > f", "f"),
        (":", "echo x > f; chmod 444 f", "f"),
        (":", "ln -s nowhere f", "f"),
        ("echo x > f", "rm f", "f"),
        ("mkdir d; echo x > d/f", "rm -r d", "d/f"),
        ("mkdir todo done; touch todo/a", "mv todo/a done", "todo/a"),
        (":", "touch f; mkdir d", ""),
        ("mkdir d; touch d/f", "rm -r d", ""),
        ("echo x > f", "chmod +x f", ""),
    ],
)
def test_equal_changes_clash_with_few_exceptions(steps, before, command, clashing, is_observed):
    site = steps(before)
    three = [site.run(command) for _ in range(3)]
    outcomes = site.publish(*(step if is_observed else replace(step, reads=None) for step in three))
    assert clashes(outcomes) == [[], *[clashing.encode().split()] * 2]
    assert not clashing or "`append`" in describe_clashes(outcomes[1].clashes, Path())


@pytest.mark.parametrize(("listed", "clashing"), [((), []), ([b"d"], [b"d/f"])])
def test_an_empty_file_may_be_removed_twice_unless_it_was_picked_from_its_folder(steps, listed, clashing):
    site = steps("mkdir d; touch d/f")
    assert clashes(site.publish(*[site.run("rm d/f", listed=listed) for _ in range(2)])) == [[], clashing]


def test_random_parallel_steps_give_what_a_shared_disk_could_or_clash(steps, tmp_path):
    tally = Counter()
    for seed in range(60):
        chance, site = random.Random(seed), steps(START)
        commands, running, outcomes, overlapped = random_steps(chance), [], [], False
        for command in commands:
            overlapped |= bool(running)
            running.append(site.run(command))
            while running and chance.random() < 0.5:
                outcomes += site.publish(running.pop(chance.randrange(len(running))))
        outcomes += site.publish(*chance.sample(running, len(running)))
        has_clashed = any(clashes(outcomes))
        assert overlapped or not has_clashed, (seed, commands)
        assert has_clashed or could_be_shared(site.workspace, commands, tmp_path), (seed, commands)
        tally[overlapped, has_clashed] += 1
    assert len(tally) == 3 and min(tally.values()) >= 8, tally


def test_a_step_is_judged_by_the_version_that_its_view_had(steps):
    site, add = steps("echo 0 > n"), "echo $(($(cat n) + 1)) > n"
    assert clashes(site.publish(site.run(f"{add}; mkdir d; echo x > d/new"))) == [[]]
    later = [site.run(f"{add}; rm -r d") for _ in range(2)]
    assert clashes(site.publish(*later)) == [[], [b"d/new", b"n"]]
    assert clashes(site.publish(replace(site.run(add), reads=None))) == [[b"n"]]
    assert (os.listdir(site.workspace), (site.workspace / "n").read_text()) == (["n"], "2\n")


def test_versions_that_size_and_time_do_not_tell_apart_clash(steps):
    site, add = steps("echo 0 > n; touch -d @1000 n"), "echo $(($(cat n) + 1)) > n; touch -d @1000 n"
    assert clashes(site.publish(site.run(add), site.run(add))) == [[], [b"n"]]


def test_side_files_fail_no_step_and_every_version_is_kept(steps):
    site = steps("echo 0 > given")

    def job(name, more=":", stage="trim"):
        command = f"echo {name} > {name}.out; echo {name} > side.json; {more}"
        return site.run(command, outputs=[f"{name}.out"], stage=stage)

    outcomes = [*site.publish(job("a"), job("b")), *site.publish(job("c"), job("d"))]
    assert clashes(outcomes) == [[]] * 4
    assert [list(outcome.side_files) for outcome in outcomes] == [[], *[[b"side.json"]] * 3]
    versions = [site.workspace / "side.json", *site.root.glob("*/kept/side.json")]
    assert sorted(path.read_text() for path in versions) == ["a\n", "b\n", "c\n", "d\n"]
    # Neither file is new to this stage.
    others = [job(name, "echo 1 > given; echo 1 > a.out", "count") for name in "ef"]
    assert clashes(site.publish(*others)) == [[], [b"a.out", b"given", b"side.json"]]


@pytest.mark.parametrize("order", [1, -1])
def test_a_touch_and_a_chmod_are_both_kept(steps, order):
    site = steps("echo true > t.sh; touch -d @1000 t.sh")
    both = [site.run("touch -d @2000 t.sh"), site.run("chmod +x t.sh")]
    assert clashes(site.publish(*both[::order])) == [[], []]
    status = (site.workspace / "t.sh").stat()
    assert (status.st_mode & 0o777, status.st_mtime) == (0o755, 2000)


@pytest.mark.parametrize("order", [1, -1])
def test_a_chmod_of_a_new_file_is_told_from_the_umask(steps, order):
    site = steps(":")
    both = [replace(site.run(f"umask 002; touch f; {then}"), umask=0o002) for then in (":", "chmod 644 f")]
    assert clashes(site.publish(*both[::order])) == [[], []]
    assert (site.workspace / "f").stat().st_mode & 0o777 == 0o644


def test_a_step_that_rewrites_a_file_of_append_clashes(steps):
    site = steps("echo old > f")
    both = [site.run(command, ["f"]) for command in ("echo 1 >> f", "echo other > f")]
    assert clashes(site.publish(*both)) == [[], [b"f"]]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("before", ["", "old\n"])
def test_each_tail_is_added_once_wherever_publishing_is_cut_off(steps, before, victim):
    def dying(*arguments, **options):
        if next(moments) == moment:
            raise Killed
        rename(*arguments, **options)
        if next(moments) == moment:
            raise Killed

    rename = os.rename
    for moment in range(6 if victim else 2):
        site, moments = steps(f"printf '{before}' > f" if before else ":"), itertools.count()
        waiting = [site.run(f"echo {word} >> f", ["f"]) for word in ("same", "same", "other")]
        site.publish(*waiting[:victim])
        plan = site.plan(waiting[victim])
        with mock.patch("os.rename", dying), pytest.raises(Killed):
            waiting[victim].carry_out(plan)
        # After the restart, the others come first.
        outcomes = [*site.publish(*waiting[victim + 1 :]), waiting[victim].carry_out(plan)]
        assert not any(clashes(outcomes)), moment
        text = (site.workspace / "f").read_text()
        assert text.startswith(before) and sorted(text[len(before) :].split()) == ["other", "same", "same"]


def test_a_disposable_folder_may_be_removed_at_any_moment_of_publishing(steps):
    """REANA's CWL engine removes the jobs' common TMPDIR whenever one of them ends."""

    def engine(frame, event, function):
        is_on_disk = event == "c_call" and function.__module__ == "posix"
        if is_on_disk and function.__name__ not in ("fspath", "close", "dup") and next(calls) == moment:
            shutil.rmtree(site.workspace / "tmp", ignore_errors=True)

    for moment in itertools.count():
        site, calls = steps("mkdir -p tmp/d; echo 0 | tee tmp/d/f tmp/d/old"), itertools.count()
        step = site.run("mkdir tmp/e; rm tmp/d/old; chmod 700 tmp/d; echo 1 | tee tmp/d/f tmp/e/f result")
        sys.setprofile(engine)
        try:
            published = step.carry_out(site.plan(step, ["tmp"]))
        finally:
            sys.setprofile(None)
        assert not published.clashes and (site.workspace / "result").read_text() == "1\n", moment
        if next(calls) <= moment:
            break
    assert moment > 20 and (site.workspace / "tmp/d/f").read_text() == "1\n"


@pytest.mark.parametrize(("options", "version"), [("", 2), ("", 4), ("--object-format=sha256", 2)])
def test_git_may_refresh_its_index_in_parallel_but_not_stage_two_things(steps, options, version):
    site = steps(
        f"git init -q {options} .; mkdir d; echo a > d/a; echo b > d/b; git add .; {GIT} commit -qm m; "
        f"touch later; git add -N later; git update-index --index-version {version}"
    )
    readers = [site.run("touch d/a; git describe --always --dirty; git checkout -q d/a") for _ in range(3)]
    writers = [site.run(f"echo {name} > {name}; git add {name}") for name in "xy"]
    assert all(b".git/index" in step.manifest.written for step in readers)
    assert clashes(site.publish(*readers, *writers)) == [[], [], [], [], [b".git/index"]]
    assert "x" in subprocess.check_output(["git", "ls-files"], cwd=site.workspace, text=True).split()
