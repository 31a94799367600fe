"""What goes from a project's own folder, and what a step may do to the rest. With real git, and no lab."""

import os
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from job_controller.core.homes import Home
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.states import State
from job_controller.errors import ControllerError
from job_controller.workspace.appending import Base
from job_controller.workspace.left_results.placeholders import MARK
from job_controller.workspace.manifest import Manifest, Written
from job_controller.workspace.publish import Publication
from job_controller.workspace.scan import entry_at, scan
from job_controller.workspace.store import WorkspaceStores

NOTHING_SHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"


def write(folder, files):
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files.split(), "home")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def git(folder, *arguments):
    return subprocess.run(
        ["git", "-C", folder, *arguments], check=True, capture_output=True, text=True
    ).stdout


class Folder:
    def __init__(self, root):
        self.root, self.path, self.jobs = root, root / "repository", []
        self.path.mkdir()
        git(self.path, "init")
        (root / "home").mkdir()

    def job(self, command, state=State.SUBMITTING, times=(), **fields):
        fields = {"declared": (), "backend": "slurm", "pretty_command": command, **fields}
        spec = JobSpec(name="", workspace=str(self.path), image="", command=command, **fields)
        return Job(id=command, spec=spec, state=state, times=dict(times))

    def store(self):
        return closing(WorkspaceStores(Home(self.root / "home"), lambda: self.jobs, lambda: self.jobs[-1:]))

    def sent(self, command="", **fields):
        """By a new controller each time. Without the ignore files."""
        self.jobs.append(self.job(command, **fields))
        with self.store() as stores, stores.use(str(self.path)) as store:
            store.scan("slurm", str(self.path), lambda *_: False)
            self.generation = store.index.generation
            stand_ins = store.stand_ins(str(self.path), (), ["scratch"])
            self.stand_ins = {os.fsdecode(each.path): each.kind for each in stand_ins}
            files = (os.fsdecode(path) for path, entry in store.index.seen.items() if entry.kind != "d")
            self.folders = {
                os.fsdecode(path) for path, entry in store.index.seen.items() if entry.kind == "d"
            }
            return {path for path in files if not path.endswith("ignore")}

    def publish(self, files="", deleted="", disposable=("__pycache__",), text="step", **fields):
        staged = self.root / "staged"
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        write(staged, dict.fromkeys(files.split(), text))
        written = {path: Written(entry.kind, entry.mode) for path, entry in scan(str(staged))[0].items()}
        with self.store() as stores, stores.use(str(self.path)) as store:
            publication = Publication(
                workspace=str(self.path),
                index=store.index,
                manifest=Manifest(written, set(deleted.encode().split())),
                staged=staged,
                kept=self.root / "kept",
                writer="a step",
                **fields,
            )
            plan = publication.plan(self.generation, disposable)
            return {os.fsdecode(clash.path) for clash in publication.carry_out(plan).clashes}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return Folder(tmp_path)


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize("subfolder", ["", "sub"])
def test_what_goes_is_what_git_would_add(folder, monkeypatch, has_git, subfolder):
    rules = {
        ".gitignore": "\ufeff.env\r\n*.log\r\n!keep.log\r\nbuild/\r\n/sub/top\r\ndata/*\r\n!data/open\r\n",
        "sub/.gitignore": "*.csv\n!a.log\n\\#odd name\n",
        "sub/deep/.gitignore": "!*.csv\n",
        ".git/info/exclude": "mine\n",
    }
    write(folder.path, rules | {"sub/#odd name": "", "sub/π\n.csv": ""})
    write(Path(os.environ["XDG_CONFIG_HOME"]), {"git/ignore": "*.swp\n"})
    for place in ("", "sub", "sub/deep"):
        write(
            folder.path / place,
            ".env a.log b.log keep.log build/keep.log top t.csv mine x.swp code logs/c.log",
        )
    write(folder.path, "data/open data/closed")
    folder.path /= subfolder
    expected = set(git(folder.path, "ls-files", "-zo", "--exclude-standard").split("\0")) - {""}
    if not has_git:
        monkeypatch.setenv("PATH", "/nowhere")
    assert folder.sent() == {path for path in expected if not path.endswith("ignore")} > {"code"}


def test_tracked_files_nested_repositories_and_gits_own_settings(folder):
    write(folder.path, "data/tracked data/private lib/code lib/key lib/a.log odd")
    write(folder.path, {".gitignore": "data/\n*.log\n", "lib/.gitignore": "key\n", "../excludes": "odd\n"})
    git(folder.path, "add", "-f", "data/tracked")
    git(folder.path, "config", "core.excludesFile", folder.root / "excludes")
    git(folder.path, "config", "core.fsmonitor", f"touch {folder.root}/ran")
    git(folder.path / "lib", "init")
    assert folder.sent("cat .gitignore digit") == {"data/tracked", "lib/code", "lib/a.log"}
    assert {".git/HEAD", "lib/.git/HEAD"} <= folder.sent("v=$(git describe)")
    assert not (folder.root / "ran").exists()


def test_a_workspace_that_is_ignored_as_a_whole_or_in_no_repository_has_its_own_files_read(folder):
    write(folder.path, {".gitignore": "work/\n", "work/a/.gitignore": "key\n"})
    folder.path /= "work/a"
    write(folder.path, "key code")
    assert folder.sent() == {"code"}
    shutil.rmtree(folder.root / "repository/.git")
    assert folder.sent() == {"code"}
    write(folder.path, {".reanaignore": "a\\\n"})
    with pytest.raises(ControllerError, match=r"\.reanaignore.*Correct that line"):
        folder.sent()


@pytest.mark.parametrize(
    ("command", "fields", "more"),
    [
        ("ls * . code; cat code/*\n# not .env", {}, ""),
        ("cat data/a.bam", {}, "data/a.bam"),
        ("cd data && cat 'a.bam'", {}, "data/a.bam data/a.bai data/in/b"),
        ("cat $REANA_WORKSPACE/data/*.bai current", {}, "data/a.bai data/in/b"),
        ("cat ../.env", {"workdir": "code"}, ".env"),
        ("run", {"env": {"TABLE": "tables/t.csv"}}, "tables/t.csv"),
        ("run tables", {}, "tables/t.csv tables/u.csv"),
        ("", {"declared": ["data/a.bam", "tables/t.csv"]}, "data/a.bam data/a.bai data/in/b tables/t.csv"),
        (
            "tools/bin/python linked/bin/python big/x",
            {"declared": ["big/x", "data/mamba/bin/x"]},
            "data/a.bam data/a.bai data/in/b",
        ),
    ],
)
def test_what_is_declared_or_named_goes_if_only_git_ignores_it(folder, command, fields, more):
    write(folder.path, ".env code/.env code/run data/a.bam data/a.bai data/in/b tables/t.csv tables/u.csv")
    write(folder.path, "tables/README.md tables/.env big/x big/open private/shared private/not")
    write(folder.path, "tools/pyvenv.cfg tools/bin/python data/mamba/conda-meta/history data/mamba/bin/x")
    rules = {
        ".gitignore": ".env\ndata/\n*.csv\nprivate/\n",
        ".reanaignore": "big/\n!big/open\n!private/shared\n",
    }
    write(folder.path, rules)
    (folder.path / "current").symlink_to("data/in")
    (folder.path / "linked").symlink_to("tools")
    always = "code/run tables/README.md current big/open private/shared"
    assert folder.sent(command, **fields) == set(f"{always} {more}".split())


def test_what_steps_made_or_were_sent_stays_and_what_becomes_ignored_leaves(folder):
    write(folder.path, "notes/private data/in data/other")
    write(folder.path, {".gitignore": "data/\nout/\n", ".reanaignore": "*.root\n"})
    assert folder.sent("cat data/in > out/x") == {"notes/private", "data/in"}
    made = {"out/a", "data/new", "notes/made", "b.root", "venv/pyvenv.cfg", "venv/lib"}
    assert not folder.publish(" ".join(made))
    write(folder.path, {".gitignore": "data/\nout/\nnotes/\n", "out/dropped-in": "", "out/a": "edited"})
    assert folder.sent() == folder.sent() == {"data/in", *made}
    write(folder.path, {"venv/pyvenv.cfg": "the user's now", ".reanaignore": "*.root\ndata/in\n"})
    os.utime(folder.path / "venv/pyvenv.cfg", (1, 1))
    assert folder.sent() == {"out/a", "data/new", "notes/made", "b.root"}
    assert (folder.path / "notes/private").exists()
    assert "notes/private" in folder.sent(declared=None)  # as under `serve`


def test_a_step_that_wrote_in_place_made_its_files_and_not_those_that_it_read(folder):
    write(folder.path, {".gitignore": ".env\nout/\n", ".env": "", "out/old": ""})
    time.sleep(0.03)
    times = {"submitting": time.time() - 0.015}
    write(folder.path, "out/new")
    times["finished"] = time.time() + 0.015
    folder.jobs.append(folder.job("source .env; fill out", State.FINISHED, times, backend="local"))
    assert folder.sent() == {"out/new"}


@pytest.fixture
def linked(folder):
    write(folder.root, "store/a store/b store/.env store/.git/HEAD store/in/c other/x secrets/key one")
    write(folder.path, {".gitignore": ".env\n"})
    (folder.path / "refs").mkdir()
    links = {"data": "../store", "keys": folder.root / "secrets", "refs/one": "../../one", "up": ".."}
    links |= {"../store/more": "../other", "../store/in/loop": "..", "nowhere": "/of/the/cluster"}
    for name, target in links.items():
        (folder.path / name).symlink_to(target)
    return folder


@pytest.mark.parametrize(
    ("command", "fields", "behind", "stand_ins"),
    [
        ("ls data/* | wc -l", {}, "a b in/c in/loop more/x", ".env"),
        ("", {"declared": ["data/a"]}, "a b in/c in/loop more/x", ".env"),
        ("cat data/a", {}, "a", ".env b in more"),
    ],
)
def test_what_the_workflow_uses_behind_a_link_goes(linked, command, fields, behind, stand_ins):
    sent = {"keys", "refs/one", "up", "nowhere", *(f"data/{name}" for name in behind.split())}
    assert linked.sent(command, **fields) == linked.sent() == sent
    assert {path for path in linked.stand_ins if path.startswith("data/")} == {
        f"data/{name}" for name in stand_ins.split()
    }
    assert {path for path, kind in linked.stand_ins.items() if kind == "l"} == {"keys", "refs/one", "up"}


def test_no_link_is_followed_for_a_client_of_the_api_or_if_a_step_made_it(linked):
    assert "data" in linked.sent("cat data/a", declared=None) and linked.stand_ins["data"] == "l"
    (linked.path / "made").symlink_to(linked.root / "secrets")
    with linked.store() as stores, stores.use(str(linked.path)) as store:
        store.index.record({b"made": entry_at(linked.path / "made")}, "a step")
    assert {"made", "up"} <= linked.sent("cat made/key up/one")


def test_a_step_that_writes_through_a_link_clashes(linked):
    linked.sent("run data refs")
    assert linked.stand_ins.keys() == {"data/.env", "keys", "up"}
    assert not linked.publish("data/__pycache__/a.pyc result")
    changed = linked.publish("data/a data/new refs/one", deleted="data/b")
    assert changed == {"data/a", "data/new", "refs/one", "data/b"}
    assert sorted(os.listdir(linked.root / "store")) == [".env", ".git", "a", "b", "in", "more"]
    assert {(linked.path / name).read_text() for name in ("data/a", "refs/one")} == {"home"}


def test_what_stayed_gets_a_stand_in_unless_no_step_is_meant_to_read_it(folder, monkeypatch):
    write(
        folder.path,
        "a/1.csv a/2.csv a/3.csv a/z.dat b/1.csv private/x scratch/x __pycache__/x env/pyvenv.cfg",
    )
    write(folder.path, {".gitignore": "*.csv\n*.dat\nprivate/\nscratch/\n__pycache__/\n"})
    folder.sent()
    assert folder.stand_ins == dict.fromkeys(["a/1.csv", "a/2.csv", "a/3.csv", "a/z.dat", "b/1.csv"], "f") | {
        "private": "d"
    }
    monkeypatch.setattr("job_controller.workspace.stand_ins.MOST_STAND_INS", 4)
    folder.sent()
    assert folder.stand_ins.keys() == {"a/1.csv", "a/z.dat", "b/1.csv", "private"}


def test_a_left_result_counts_wherever_it_is(folder):
    write(folder.path, {".gitignore": "out/\n", "out/private": "", os.fsdecode(MARK): ""})
    (folder.path / "out/big").symlink_to(f"/left-on-cluster/v1/slurm/key/0-644-{NOTHING_SHA256}")
    assert folder.sent() == {"out/big"} and folder.folders == {"out"}


def test_a_step_replaces_and_removes_nothing_that_stayed(folder):
    home = ".env log out/old out/same code/.env code/cache/x venv/pyvenv.cfg __pycache__/a.pyc"
    write(folder.path, f"{home} code/run lib/run lib/__pycache__/a.pyc")
    write(folder.path, {".gitignore": ".env\nlog\nout/\ncache/\n__pycache__\n"})
    assert folder.sent() == {"code/run", "lib/run"}
    clashes = folder.publish(
        ".env log out/old out/new venv/pyvenv.cfg venv/new .git/new __pycache__/a.pyc",
        deleted="code lib out",
        bases={b"log": Base(0, NOTHING_SHA256)},
    )
    assert clashes == {
        *(".env", "log", "out/old", "code/.env", "code/cache"),
        *("venv", "venv/pyvenv.cfg", "venv/new", ".git", ".git/new"),
    }
    assert {(folder.path / name).read_text() for name in home.split()} == {"home"}
    assert not any((folder.path / name).exists() for name in ("venv/new", ".git/new", "code/run", "lib"))
    assert (folder.root / "kept/.env").read_text() == "step"
    assert folder.publish("out/same", text="home") == {"out/same"}  # the step may have appended
    assert folder.sent() == {"out/new"}
