"""Steps that start from one workspace and write the same files, published one after another."""

import base64
import hashlib
import itertools
import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from job_controller.staging import (
    Base,
    Index,
    Manifest,
    Publication,
    Written,
    scan,
)
from job_controller.workspace.appending import may_append
from job_controller.workspace.plan import plan_from_json, plan_to_json

GIT = "git -c user.name=n -c user.email=n@example.org"


class Steps:
    def __init__(self, root, before):
        self.root, self.workspace = root, root / "workspace"
        self.workspace.mkdir(parents=True)
        self._shell(before, self.workspace)
        self.index = Index(Path(":memory:"))
        self.index.take_in_scan(scan(str(self.workspace))[0], lambda *_: False)
        self.generation = self.index.generation
        self._numbers = itertools.count()

    def run(self, command, append=()):
        view = self.root / f"step-{next(self._numbers)}/out"
        shutil.copytree(self.workspace, view)
        found = {name: (view / name).read_bytes() if (view / name).exists() else b"" for name in append}
        before = scan(str(view))[0]
        self._shell(command, view)
        written = {path: Written(*e[:2]) for path, e in scan(str(view))[0].items() if e != before.get(path)}
        return Publication(
            workspace=str(self.workspace),
            index=self.index,
            manifest=Manifest(written),
            staged=view,
            kept=view.with_name("kept"),
            writer="a step",
            command=command,
            bases={n.encode(): Base(len(b), hashlib.sha256(b).hexdigest()) for n, b in found.items()},
        )

    def plan(self, step):
        return plan_from_json(json.loads(json.dumps(plan_to_json(step.plan(self.generation, ())))))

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


@pytest.mark.parametrize("before", [":", "touch f", "echo old > f"])
def test_equal_appends_clash(steps, before):
    site = steps(before)
    outcomes = site.publish(*[site.run("echo done >> f") for _ in range(4)])
    assert clashes(outcomes) == [[], [b"f"], [b"f"], [b"f"]]
    assert "`append`" in outcomes[1].clashes[0].describe()


@pytest.mark.parametrize(
    ("command", "appends"),
    [
        ("echo a>>logs/all", True),
        ('echo a >> "/my work/logs/all"', True),
        ("echo a | tee -a other logs/all", True),
        ('echo a >> "$LOG"', True),
        (f"echo {base64.b64encode(b'date &>> all').decode()}|base64 -d|sh", True),
        ("echo a > logs/all; echo b >> $HOME/other", False),
        ("echo a | tee logs/all", False),
    ],
)
def test_whether_a_command_appends_to_a_new_file(command, appends):
    assert may_append(command, b"logs/all") is appends


@pytest.mark.parametrize(
    "command",
    ["echo new > old", "touch empty", "echo x > new; chmod 444 new", "echo x > new; : >> /dev/null"],
)
def test_other_equal_writes_are_only_reported(steps, command):
    site = steps("echo old > old")
    first, second = site.publish(site.run(command), site.run(command))
    assert (clashes([first, second]), len(first.equal), len(second.equal)) == ([[], []], 0, 1)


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
    both = [replace(site.run(f"umask 002; echo x > f; {then}"), umask=0o002) for then in (":", "chmod 644 f")]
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


@pytest.mark.parametrize(("options", "version"), [("", 2), ("", 4), ("--object-format=sha256", 2)])
def test_git_may_refresh_its_index_in_parallel_but_not_stage_two_things(steps, options, version):
    site = steps(
        f"git init -q {options} .; mkdir d; echo a > d/a; echo b > d/b; git add .; {GIT} commit -qm m; "
        f"touch later; git add -N later; git update-index --index-version {version}"
    )
    readers = [site.run("touch d/a; git describe --always --dirty; git checkout -q d/a") for _ in range(3)]
    writers = [site.run(f"echo same > {name}; git add {name}") for name in "xy"]
    assert all(b".git/index" in step.manifest.written for step in readers)
    assert clashes(site.publish(*readers, *writers)) == [[], [], [], [], [b".git/index"]]
    assert "x" in subprocess.check_output(["git", "ls-files"], cwd=site.workspace, text=True).split()
