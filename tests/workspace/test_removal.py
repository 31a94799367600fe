import errno
import os
import subprocess
import sys

import pytest

from job_controller_agent.files.removal import remove_tree

# Modes do not stop root, so it becomes nobody, once it has read the code and entered the folder.
AS_ORDINARY_USER = """
import os, pathlib
from job_controller_agent.files.removal import remove_tree

if os.geteuid() == 0:
    os.chown(".", 65534, 65534)
    os.setgid(65534)
    os.setuid(65534)
for mode in (0o000, 0o100, 0o300, 0o400, 0o500):
    os.makedirs(f"tree/{mode}/inner")
    pathlib.Path(f"tree/{mode}/inner/file").touch(0)
    os.chmod(f"tree/{mode}/inner", mode)
    os.chmod(f"tree/{mode}", mode)
os.chmod("tree", 0o500)
assert remove_tree(pathlib.Path("tree"))
"""


@pytest.fixture
def tree(tmp_path):
    for name in ("tree/a/b/file", "tree/a/.nfs0001", "tree/c/file", "outside/c/file", "outside/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path / "tree"


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def once_before(monkeypatch, function, name, action):
    real, pending = getattr(os, function), [action]

    def interfered(path, *arguments, **options):
        if path == name and pending:
            pending.pop()()
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, function, interfered)


def test_folders_that_their_owner_cannot_read_or_write_go(tmp_path):
    subprocess.run([sys.executable, "-c", AS_ORDINARY_USER], cwd=tmp_path, check=True)
    assert listing(tmp_path) == []


def test_a_very_deep_tree_goes(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    for _ in range(5000):
        os.mkdir("deep", dir_fd=folder)
        above, folder = folder, os.open("deep", os.O_RDONLY, dir_fd=folder)
        os.close(above)
    os.close(folder)
    assert remove_tree(tmp_path / "deep")
    assert listing(tmp_path) == []


def test_links_are_removed_and_never_followed(tree, tmp_path):
    (tree / "a/link").symlink_to(tmp_path / "outside")
    (tree / "dangling").symlink_to("nowhere")
    (tmp_path / "top").symlink_to("outside")
    os.mkfifo(tree / os.fsdecode(b"-\xff\n"))
    assert remove_tree(tree)
    assert remove_tree(tmp_path / "top")
    assert listing(tmp_path) == ["outside", "outside/c", "outside/c/file", "outside/file"]


@pytest.mark.parametrize("name", ["missing", "missing/below", "c/file/below", "c/file"])
def test_what_is_no_folder_counts_as_gone(tree, name):
    assert remove_tree(tree / name)
    assert not os.path.lexists(tree / name)


def test_a_folder_that_turns_into_a_link_is_not_entered(tree, tmp_path, monkeypatch):
    def swap():
        (tree / "c").rename(tmp_path / "was-c")
        (tree / "c").symlink_to(tmp_path / "outside")

    once_before(monkeypatch, "open", b"c", swap)
    assert not remove_tree(tree)
    assert remove_tree(tree)
    assert listing(tmp_path / "outside") == ["c", "c/file", "file"]


def test_a_folder_moved_away_does_not_lead_the_walk_out_of_the_tree(tmp_path, monkeypatch):
    for name in ("tree/x/inner", "tree/y/inner", "outside/x/keep", "outside/y/keep"):
        (tmp_path / name).mkdir(parents=True)

    def move():
        being_emptied = os.listdir(tmp_path / "tree")[-1]
        (tmp_path / "tree" / being_emptied).rename(tmp_path / "outside/moved")

    once_before(monkeypatch, "rmdir", b"inner", move)
    assert not remove_tree(tmp_path / "tree")
    assert remove_tree(tmp_path / "tree")
    assert listing(tmp_path / "outside") == ["moved", "x", "x/keep", "y", "y/keep"]


def test_files_may_come_and_go_meanwhile(tree, monkeypatch):
    once_before(monkeypatch, "unlink", b".nfs0001", (tree / "a/.nfs0001").unlink)
    once_before(monkeypatch, "rmdir", b"c", (tree / "c/late").touch)
    assert not remove_tree(tree)
    assert listing(tree) == ["c", "c/late"]
    assert remove_tree(tree)


@pytest.mark.parametrize(
    ("function", "name", "code", "left"),
    [
        ("unlink", b".nfs0001", errno.EBUSY, ["a", "a/.nfs0001"]),
        ("rmdir", b"b", errno.ENOTEMPTY, ["a", "a/b"]),
        ("open", b"c", errno.ESTALE, ["c", "c/file"]),
        ("lstat", b"b", errno.ESTALE, ["a", "a/b", "a/b/file"]),
    ],
)
def test_a_refusal_spares_only_what_was_refused(tree, monkeypatch, function, name, code, left):
    def refuse():
        raise OSError(code, os.strerror(code))

    once_before(monkeypatch, function, name, refuse)
    assert not remove_tree(tree)
    assert listing(tree) == left
    assert remove_tree(tree)
