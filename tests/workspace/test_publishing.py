"""Publishing, against a model, on a real disk."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from job_controller.errors import ControllerError, TransientError
from job_controller.workspace import paths
from job_controller.workspace.index import Index
from job_controller.workspace.manifest import Manifest, Written
from job_controller.workspace.plan import plan_from_json, plan_to_json
from job_controller.workspace.publish import Publication
from job_controller.workspace.scan import scan
from job_controller.workspace.tree import Tree

# A tree maps each path to None for a folder, to "@..." for a link, or to a file's text.
nodes = st.recursive(
    st.sampled_from(["1", "2", "@outside"]),
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


def flat(nested, prefix=""):
    found = {}
    for name, node in nested.items():
        found[prefix + name] = None if isinstance(node, dict) else node
        if isinstance(node, dict):
            found |= flat(node, f"{prefix}{name}/")
    return found


trees = st.dictionaries(st.sampled_from("abc"), nodes).map(flat)


def read(root):
    def content(path):
        return "@outside" if path.is_symlink() else None if path.is_dir() else path.read_text()

    return {path.decode(): content(root / path.decode()) for path in scan(str(root))[0]}


def become(root, tree, outside):
    """Touches only what differs."""
    now = read(root)
    for path in sorted(now, reverse=True):
        if tree.get(path, "gone") != now[path]:
            (root / path).rmdir() if now[path] is None else (root / path).unlink()
    for path, content in sorted(tree.items()):
        if now.get(path, "gone") == content:
            continue
        if content is None:
            (root / path).mkdir()
        elif content[0] == "@":
            (root / path).symlink_to(outside)
        else:
            (root / path).write_text(content)


class Killed(BaseException):
    pass


def publish(*case):
    file_by_file = publish_once(*case)
    with mock.patch("job_controller.workspace.publish.MOVED_WHOLE_FROM", 0):
        assert publish_once(*case) == file_by_file
    return file_by_file


def publish_once(base, step, meanwhile, die_after=None):
    """Returns the workspace, the step's kept versions, and the paths that clashed."""
    with tempfile.TemporaryDirectory() as folder:
        workspace, staged, outside, kept = (Path(folder, name) for name in ("w", "s", "o", "k"))
        for made in (workspace, staged, outside):
            made.mkdir()
        become(workspace, base, outside)
        index = Index(Path(":memory:"))
        index.take_in_scan(scan(str(workspace))[0], lambda *_: False)
        generation = index.generation
        become(workspace, meanwhile, outside)
        become(staged, step, outside)
        kinds = {
            path: "d" if content is None else "l" if content[0] == "@" else "f"
            for path, content in step.items()
        }
        written = {
            path.encode(): Written(kinds[path], 0o644 if kinds[path] == "f" else 0o755)
            for path in step
            if base.get(path, "gone") != step[path]
        }
        manifest = Manifest(written, {path.encode() for path in base.keys() - step.keys()})
        publication = Publication(
            workspace=str(workspace), index=index, manifest=manifest, staged=staged, kept=kept, writer="step"
        )
        plan = json.dumps(plan_to_json(publication.plan(generation, ())))
        if die_after is not None:
            calls, locate = iter(range(die_after)), Tree.locate

            def dying(tree, path):
                if next(calls, None) is None:
                    raise Killed
                return locate(tree, path)

            with mock.patch.object(Tree, "locate", dying), contextlib.suppress(Killed):
                publication.carry_out(plan_from_json(json.loads(plan)))
        clashes = publication.carry_out(plan_from_json(json.loads(plan))).clashes
        index.close()
        assert not list(outside.iterdir())
        return (
            read(workspace),
            read(kept) if kept.exists() else {},
            {clash.path.decode() for clash in clashes},
        )


@given(trees, trees)
def test_alone_a_step_leaves_its_own_tree(base, step):
    assert publish(base, step, base) == (step, {}, set())


@given(trees, trees)
def test_two_writers_of_the_same_tree_clash_on_each_file_that_they_changed(base, step):
    workspace, _, clashes = publish(base, step, step)
    written = {path for path, content in step.items() if content and base.get(path) != content}
    removed = {path for path, content in base.items() if content and path not in step}
    assert (workspace, clashes) == (step, written | removed)


@given(trees, trees, trees)
def test_no_writers_file_is_lost(base, step, other):
    workspace, kept, clashes = publish(base, step, other)
    for path, content in other.items():
        if content is not None and base.get(path) != content:
            assert workspace[path] == content
    for path, content in step.items():
        if content is not None and base.get(path) != content:
            assert (kept if path in clashes else workspace)[path] == content


@given(trees, trees, st.none() | trees, st.integers(0, 40))
def test_a_publication_cut_off_anywhere_is_completed(base, step, other, die_after):
    other = base if other is None else other
    assert publish(base, step, other, die_after) == publish(base, step, other)


@pytest.mark.parametrize("obstacle", [None, "leftover", "setgid"])
def test_a_new_folder_is_moved_whole_only_if_that_changes_nothing_else(tmp_path, obstacle):
    workspace, staged = tmp_path / "w", tmp_path / "s"
    workspace.mkdir()
    (staged / "new").mkdir(parents=True)
    written = {b"new": Written("d", 0o755)} | {b"new/%d" % n: Written("f", 0o640) for n in range(200)}
    for name in [*range(200), *["leftover"] * (obstacle == "leftover")]:
        (staged / f"new/{name}").touch()
    if obstacle == "setgid":
        workspace.chmod(0o2775)
    index, inode = Index(Path(":memory:")), (staged / "new").stat().st_ino
    publication = Publication(
        workspace=str(workspace),
        index=index,
        manifest=Manifest(written),
        staged=staged,
        kept=staged,
        writer="",
    )
    publication.carry_out(publication.plan(0, ()))
    assert index.seen == scan(str(workspace))[0]
    assert {path: entry[:2] for path, entry in index.seen.items()} == {p: w[:2] for p, w in written.items()}
    assert ((workspace / "new").stat().st_ino == inode) == (obstacle is None)
    assert bool((workspace / "new").stat().st_mode & 0o2000) == (obstacle == "setgid")
    index.close()


def test_the_index_opens_again_as_it_was(tmp_path):
    (workspace := tmp_path / "w").mkdir()
    (workspace / os.fsdecode(b"\xff")).write_text("x")
    (workspace / "d").mkdir()
    index = Index(tmp_path / "index")
    index.take_in_scan(scan(str(workspace))[0], lambda *_: False)
    index.mirror("a").record(index.seen)
    shutil.rmtree(workspace / "d")
    index.take_in_scan(scan(str(workspace))[0], lambda *_: False)
    index.close()
    again = Index(tmp_path / "index")
    assert (again.seen, again.mirror("a").entries, again.generation) == (
        index.seen,
        index.mirror("a").entries,
        2,
    )
    assert again.changed_since(1, b"d", None) and not again.changed_since(2, b"d", None)


@pytest.mark.parametrize(
    ("code", "failures", "calls", "error"),
    [(errno.ESTALE, 2, 3, None), (errno.EIO, 99, 5, TransientError), (errno.EACCES, 99, 1, ControllerError)],
)
def test_only_passing_errors_are_retried_and_briefly(tmp_path, code, failures, calls, error):
    (tmp_path / "file").touch()
    answers = [OSError(code, os.strerror(code))] * failures + [mock.DEFAULT]
    listing, real = mock.Mock(side_effect=answers, wraps=os.scandir), os.scandir

    def only_here(folder):
        """The shared labs have threads that list folders too."""
        return (listing if str(tmp_path) in str(folder) else real)(folder)

    with mock.patch("os.scandir", only_here):
        if error:
            with pytest.raises(error):
                scan(str(tmp_path))
        else:
            assert scan(str(tmp_path))[0].keys() == {b"file"}
    assert listing.call_count == calls


@pytest.mark.parametrize(
    ("path", "is_match"),
    [
        (b"a/__pycache__/x", True),
        (b"cwl/outdir/h/f", True),
        (b"a/cwl/outdir", False),
        (b"cwl", False),
        (b"a/top", False),
        (b"top", True),
    ],
)
def test_patterns(path, is_match):
    assert paths.matches(path, ["__pycache__", "cwl/out*", "/top"]) == is_match
