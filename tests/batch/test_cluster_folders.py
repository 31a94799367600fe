"""Data that is on the cluster already."""

import uuid
from dataclasses import replace

import pytest
from batch.bench import MODES

from job_controller import ControllerError


@pytest.fixture
def site(lab):
    """Holds data/, out/ and private/."""
    folder = lab.scratch / f"site-{uuid.uuid4().hex[:8]}"
    lab.run(f"""mkdir -p {folder}/{{data/sub,out,private}} && cd {folder}
        echo one >data/a.txt; echo two >'data/sub/b c.txt'; echo secret >private/key
        ln -s ../private data/escape; ln -s ../out/../data/sub data/alias""")
    return folder


def test_a_folder_is_read_only_unless_asked_and_a_forgotten_one_gets_a_hint(slurm, lab, site, workspace):
    bench = slurm()
    folders = [f"{site}/data", f"{site}/out:rw"]
    log = bench.run(
        f"cat {site}/data/a.txt >got; ! touch {site}/data/new && touch {site}/out/new",
        cluster_folders=folders,
    )
    assert (workspace / "got").read_text() == "one\n" and "Read-only" in log and "Ask for it" not in log
    assert lab.run(f"find {site} -name new").stdout == f"{site}/out/new\n"
    log = bench.run(f"cat {site}/absent '{site}/data/sub/b c.txt'", "failed")
    assert f"Ask for it with cluster_folders: [{site}/data/sub]" in log


def test_listing(slurm, lab, site):
    def listed(pattern, deep=False, limit=10):
        found = backend.list_files(f"{site}/{pattern}", deep=deep, limit=limit)
        return {path.removeprefix(f"{site}/"): stamp for path, stamp in found.items()}

    backend = slurm(remote_root=f"{site}/out/root").controller.backend("slurm")
    backend.check()
    lab.run(f"cd {site}; touch -d @5.25 data/a.txt 'out/[x]'; ln -s . out/loop; mkdir -m 0 out/closed")
    assert listed("data/[as]*[tb]") == {"data/a.txt": "4 5.250000000", "data/sub": ""}
    assert "data/sub/b c.txt" in listed("**/b c.*")
    assert listed("data/*.root") == listed("absent", deep=True) == listed("$(touch out/ran)*") == {}
    assert list(listed("out", deep=True)) == list(listed("out/[x]")) == ["out/[x]"]
    with pytest.raises(ControllerError, match="more than 2 files"):
        listed("data", deep=True, limit=2)


@pytest.mark.slow
def test_symlinks_lead_to_nothing_that_the_admin_has_not_allowed(slurm, lab, site):
    def run(command, folders, state, allowed=(f"{site}/data", f"{site}/out:rw")):
        spec = replace(bench.spec(command, cluster_folders=folders), allowed_folders=list(allowed))
        return bench.wait(bench.controller.submit(spec).id, state)

    bench = slurm(remote_root=f"{site}/root")
    lab.run(f"cd {site}; mkdir out/inner; ln -s ../out/inner data/inner")
    assert "two" in run(f"cat {site}/data/alias/*", [f"{site}/data/alias", f"{site}/out:rw"], "finished")
    for folder in ("data/escape", "data/escape/absent", "data/inner", "data:rw"):
        assert "allows no step" in run("true", [f"{site}/{folder}"], "failed")
    assert "allows no step" in run("true", [str(site)], "failed", allowed=[str(site)])
    assert "Ask for it" not in run(f"cat {site}/data/escape/key", [f"{site}/data"], "failed")
    assert f"[{site}/data]" in run(f"cat {site}/data/*.txt", [], "failed")


@pytest.mark.slow
def test_each_mistake_is_named(slurm, lab, site, workspace):
    bench = slurm()
    assert "is no folder on" in bench.run("true", "failed", cluster_folders=[f"{site}/absent"])
    assert "would hide the workspace" in bench.run("true", "failed", cluster_folders=[str(lab.workspaces)])
    log = bench.run(f"cat {site}/data/escape/key", "failed", cluster_folders=[f"{site}/data"])
    assert f"cluster_folders: [{site}/private]" in log
    assert "nothing keeps the step" in bench.run(
        f"cat {site}/data/a.txt", image="", cluster_folders=[str(site)]
    )
    with lab.shim("apptainer", 'exec "$REAL" "${@/%data:ro/data:rw}"'):
        assert "cannot make cluster_folders read-only" in bench.run(
            "true", "failed", cluster_folders=[f"{site}/data"]
        )
    assert lab.run(f"ls -A {site}/data").stdout.split() == ["a.txt", "alias", "escape", "sub"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["packed-copy", "copy"])
def test_steps_that_start_together_get_only_their_own_folders(slurm, site, workspace, mode):
    bench = slurm(**MODES[mode][0])
    look = f"cat {site}/data/a.txt {site}/private/key >seen-{{}}; true"
    folders = [[f"{site}/data"], [f"{site}/private"], []]
    specs = [bench.spec(look.format(n), cluster_folders=each) for n, each in enumerate(folders)]
    for job in bench.controller.submit_all(specs):
        bench.wait(job.id)
    assert [(workspace / f"seen-{n}").read_text() for n in range(3)] == ["one\n", "secret\n", ""]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_a_folder_may_hold_the_workspace_and_a_writable_folder(slurm, lab, site, mode):
    bench = slurm(remote_root=f"{site}/root", isolation=mode)
    bench.workspace = site / "workspace"
    bench.workspace.mkdir()
    bench.run("cat ../data/a.txt | tee got >../out/got", cluster_folders=[f"{site}/out:rw", str(site)])
    assert (bench.workspace / "got").read_text() == lab.run(f"cat {site}/out/got").stdout == "one\n"
