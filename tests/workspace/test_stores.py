"""The one index and lock of a workspace."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from job_controller.backend import Job, JobSpec, TransientError
from job_controller.core.homes import Home, folder_name
from job_controller.staging import Entry, Manifest, Publication, Written, scan
from job_controller.workspace.store import IDLE_STORES, WorkspaceStores


class Site:
    def __init__(self, folder):
        self.folder, self.workspace, self.home = folder, folder / "workspace", Home(folder / "home")
        self.workspace.mkdir()
        self.home.folder.mkdir()
        self.jobs = []
        self.open()

    def open(self):
        self.stores = WorkspaceStores(self.home, lambda: self.jobs, lambda: self.jobs)

    def use(self):
        return self.stores.use(str(self.workspace))

    def stage_in(self):
        with self.use() as store:
            store.index.take_in_scan(scan(str(self.workspace))[0], lambda *_: False)
            spec = JobSpec(name="step", workspace=str(self.workspace), image="", command="")
            self.jobs.append(Job(id="id", spec=spec, details={"generation": store.index.generation}))
            return store.index.generation

    def publish(self, generation, text):
        """Returns the clashes of a step that wrote `result`."""
        (staged := self.folder / "staged").mkdir(exist_ok=True)
        (staged / "result").write_text(text)
        with self.use() as store:
            publication = Publication(
                workspace=str(self.workspace),
                index=store.index,
                manifest=Manifest({b"result": Written("f", 0o644)}),
                staged=staged,
                kept=self.folder / "kept",
                writer="a step",
            )
            return publication.carry_out(publication.plan(generation, ())).clashes


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    yield made
    made.stores.close()


def test_every_spelling_of_a_workspace_has_the_one_store_and_every_backend_its_own_mirror(site):
    (link := site.folder / "link").symlink_to(site.workspace)
    with site.use() as store, site.stores.use(str(link)) as linked:
        assert store is linked
        store.mirror("a", str(link)).record({b"file": Entry("f", 0o644)})
        assert store.mirror("a", str(link)).entries
        assert not store.mirror("b", str(link)).entries and not store.mirror("a", str(site.workspace)).entries


@pytest.mark.parametrize("fate", ["lost", "garbage", "wrong rows", "an old copy"])
def test_an_edit_is_a_clash_whatever_became_of_the_index(site, fate):
    path = site.home.index_path(str(site.workspace.resolve()))
    for text in ("one", "three", "eleven"):
        (site.workspace / "result").write_text(text)
        generation = site.stage_in()
        site.stores.close()
        if text == "one":
            shutil.copy(path, site.folder / "old copy")
        site.open()
    if fate == "lost":
        path.unlink()
    elif fate == "garbage":
        path.write_bytes(b"garbage" * 1000)
    elif fate == "wrong rows":
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE history SET inode = 'garbage'")
    else:
        shutil.copy(site.folder / "old copy", path)
    (site.workspace / "result").write_text("the user's")
    later = site.stage_in()
    assert [clash.kept.read_text() for clash in site.publish(generation, "the step's")] == ["the step's"]
    assert (site.workspace / "result").read_text() == "the user's"
    assert not site.publish(later, "of a step that saw the edit")


def test_only_stores_without_a_user_or_a_live_job_are_closed(site):
    site.stage_in()
    with site.use() as busy, site.stores.use(str(site.folder / "idle")) as idle:
        pass
    with site.stores.use(str(site.folder / "used")) as used:
        for number in range(IDLE_STORES + 1):
            with site.stores.use(str(site.folder / str(number))):
                pass
        used.index.set_note("still", "open")
        busy.index.set_note("still", "open")
        with pytest.raises(TransientError, match="closed"):
            idle.index.note("any")


def test_two_backends_indexes_of_version_1_become_one(site):
    script = (Path(__file__).parents[1] / "formats/v1/index.sql").read_text()
    only_b_saw = (
        "UPDATE history SET size = 99 WHERE path = CAST('input' AS BLOB); UPDATE notes SET value = 'B'"
    )
    for backend, change in (("a", ""), ("b", only_b_saw)):
        (folder := site.home.backend_folder(backend)).mkdir(parents=True)
        path = folder / f"{folder_name(str(site.workspace))}-ef899ba13f4c.sqlite"
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script + change)
    for _ in ("merged", "opened again"):
        with site.use() as store:
            index, (a, b) = store.index, (store.mirror(name, str(site.workspace)) for name in "ab")
            assert (a.epoch, b.epoch) == ("b3cc3ed307bc49d390e192a831eb168b", "B")
            assert a.entries == b.entries == index.seen != {}
            changed = {path for path, entry in index.seen.items() if index.changed_since(2, path, entry)}
            assert changed == {b"partial", b"link", b"input"}
        site.stores.close()
        site.open()
    assert not list(site.home.folder.glob("backends/*/*"))
