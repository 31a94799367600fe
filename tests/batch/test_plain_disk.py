"""Random file operations as steps, beside the same commands in a plain folder."""

import base64
import os
import random
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from batch.bench import MODES
from batch.edits import DATES, random_edits

SEEDS = range(*map(int, os.environ.get("JOB_CONTROLLER_TEST_SEEDS", "10 12").split()))
# Both sides use the cluster's GNU programs. The image's busybox drops the fractions of mtimes.
PROGRAMS = [
    f"{folder}:{folder}:ro" for folder in ("/usr", "/bin", "/lib", "/lib64") if os.path.exists(folder)
]
LOCALE = "export LC_ALL=C\n"
LOOK = r"""{
find . -mindepth 1 -path ./.job-controller -prune -o -printf '%p\0%y\0%m\0%s\0%b\0%n\0%T@\0%l\0'
printf '\1'
find . -path ./.job-controller -prune -o -type f -exec md5sum -z {} +
} | base64 -w 0; echo
"""
SET_DATES = {*DATES, "-86401.75"}


class Side:
    """The two run at different times, so an mtime counts as the turn in which it first appeared."""

    def __init__(self, root):
        self.root, self.turn, self.turns = root, 0, {}
        (root / "own").mkdir(parents=True)

    def run_here(self, command):
        ran = subprocess.run(
            ["bash", "-s"], input=(LOCALE + command).encode(), cwd=self.root, umask=0o022, stdout=-1
        )
        return ran.stdout.decode()

    def look(self):
        self.turn += 1
        return self.parse(self.run_here(LOOK), is_new=True)

    def parse(self, printed, is_new=False):
        listing, sums = base64.b64decode(printed).split(b"\1")
        contents = {record[34:]: record[:32] for record in sums.split(b"\0")}
        fields, tree = iter(listing.split(b"\0")), {}
        for path, kind, mode, size, blocks, links, mtime, target in zip(*[fields] * 8, strict=False):
            if is_new and not is_set(mtime):
                self.turns.setdefault(mtime, self.turn)
            tree[path] = {"kind": kind, "mode": mode}
            if kind != b"d":
                tree[path] |= {"mtime": self.turns.get(mtime, mtime), "content": contents.get(path, target)}
                tree[path] |= {"links": int(links), "holes": int(size) > 8 << 20 and int(blocks) < 8 << 10}
        return tree


def is_set(mtime):
    return mtime.decode().rstrip("0").rstrip(".") in SET_DATES


def drop_what_is_not_carried(root):
    """Returns the notes that a step's log must have for it."""
    notes = set()
    for path in root.rglob("*"):
        status = path.lstat()
        if path.is_symlink():
            continue
        if path.is_dir() and not 1.1e9 < status.st_mtime < 4e9:
            notes.add("The mtimes of folders are not carried")
            os.utime(path)
        elif path.is_file() and status.st_nlink > 1:
            notes.add("Hard links are not carried")
            mode, spare = path.parent.stat().st_mode, root.with_name("spare")
            subprocess.run(["cp", "-p", path, spare], check=True)
            path.parent.chmod(0o700)
            spare.replace(path)
            path.parent.chmod(mode)
    return notes


def assert_same(found, expected, when):
    for path in found.keys() & expected.keys():
        if expected[path].get("holes") is False:
            found[path]["holes"] = False  # zeros may become holes, but holes must stay
    differing = [path for path in sorted({*found, *expected}) if found.get(path) != expected.get(path)]
    lines = [f"{path}\n  is    {found.get(path)}\n  plain {expected.get(path)}" for path in differing]
    assert not differing, "\n".join([when, *lines])


def assert_same_statuses(script, found, expected):
    commands = [line for line in script.splitlines() if line.endswith("echo status $?")]
    for command, status, plain_status in zip(commands, found[: len(commands)], expected, strict=True):
        assert status == plain_status, command


def compare(slurm, lab, workspace, mode, seed, steps):
    settings, workdir = MODES[mode]
    bench = slurm(**settings, binds=PROGRAMS, cache={"min_input_size": "300KiB"})
    folder = Path(lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip())
    staged, plain, chance = Side(workspace), Side(folder / "plain"), random.Random(seed)
    places = ["own"] if settings.get("isolation") == "readonly" else ["own", "."]

    def edits(count, links=0):
        return "".join(f"(cd {place} && {random_edits(chance, count, links)})\n" for place in places)

    for step in range(steps):
        # From here on, the workspace is large enough for private copies to be kept.
        for side in (staged, plain) if step == 1 else ():
            side.run_here("head -c 4M /dev/zero > .ballast")
        by_engine = edits(6 if step else 25)
        assert not (workspace / ".job-controller").exists(), list(workspace.glob(".job-controller/**/*"))
        assert_same_statuses(by_engine, *(side.run_here(by_engine).splitlines() for side in (staged, plain)))
        subprocess.run(["chown", "-hR", f"{lab.uid}:{lab.gid}", folder], check=True)
        drop_what_is_not_carried(plain.root)
        assert_same(staged.look(), before := plain.look(), f"before step {step}")

        # The last step only looks. A failed one's files come back too.
        by_step = edits(20, links=chance.randrange(3)) if step < steps - 1 else ""
        fails = chance.random() < 0.25
        (folder / "step").write_text(f"umask 022; cd {shlex.quote(str(plain.root))}\n{LOCALE}{by_step}true")
        statuses = lab.run(["bash", folder / "step"]).stdout.splitlines()
        log = bench.run(
            f"{LOCALE}{LOOK}{by_step}exit {fails:d}", "failed" if fails else "finished", workdir=workdir
        )
        seen, *lines = log.splitlines()
        assert_same(staged.parse(seen), before, f"what step {step} sees")
        assert_same_statuses(by_step, lines, statuses)
        assert not [note for note in drop_what_is_not_carried(plain.root) if note not in log], lines[-5:]
        assert_same(staged.look(), plain.look(), f"after step {step}")
    assert len(before) > 3
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    shutil.rmtree(folder)


@pytest.mark.slow_except("copy-3")
@pytest.mark.parametrize(("mode", "seed"), [("overlay", 1), ("packed-copy-workdir", 2), ("copy", 3)])
def test_random_steps_give_the_files_of_a_plain_disk(slurm, lab, workspace, mode, seed):
    compare(slurm, lab, workspace, mode, seed, steps=4)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", SEEDS)
def test_more_random_steps_in_every_mode(slurm, lab, workspace, mode, seed):
    compare(slurm, lab, workspace, mode, f"{mode} {seed}", steps=7)
