"""`run` gives what one shared disk would, or fails with the cure."""

import os

import pytest
from runs.projects import LOCAL, serial, stage, step, until_exists, wait_for, yadage


@pytest.fixture
def cluster(project, lab, workspace):
    project.configure(slurm=lab.backend_config(container="none"))
    project.workspace = workspace / "run"
    return project


@pytest.fixture
def together(lab):
    """Bash that goes on once the steps `a` and `b` have both started."""
    folder = lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip()
    return lambda own: f"touch {folder}/{own}; {until_exists(f'{folder}/a')}; {until_exists(f'{folder}/b')}"


def test_what_is_used_behind_a_link_is_sent_and_not_written_to(cluster, lab):
    cluster.configure(slurm=lab.backend_config())
    cluster.workspace = cluster.folder
    for name in ("a", "b", "in/c"):
        cluster.add(f"../store/{name}", f"{name}\n")
    (cluster.folder / "data").symlink_to("../store")
    (cluster.folder / "one").symlink_to(cluster.add("../single", "single\n"))
    cluster.write(serial("cat data/[ab] data/in/* one > all", "echo new > data/a"))
    said = cluster.run(status=1).stderr
    assert cluster.result("all") == "a\nb\nin/c\nsingle\n"
    assert "wrote through a link out of the workspace: data." in said
    assert cluster.result("data/a") == "a\n" and (cluster.folder / "data").is_symlink()


@pytest.mark.parametrize("in_place", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_glob_over_what_stayed_at_home_fails_until_the_cure(cluster, in_place):
    cluster.workspace = cluster.folder if in_place else cluster.workspace
    files = {".gitignore": "b.csv\n", "in/a.csv": "a\n", "in/b.csv": "b\n", "in/sum": "cat in/*.cs? > all\n"}
    for name, text in files.items():
        cluster.add(name, text)
    cluster.write(serial("sh i$(echo n)/sum"), inputs={"directories": ["in"]})
    assert "would have read in/b.csv, which stayed at home" in cluster.run(status=1).stderr
    cluster.add(".reanaignore", "!in/b.csv\n")
    cluster.run("--resume")
    assert cluster.result("all") == "a\nb\n"


@pytest.mark.parametrize("side", ["step", pytest.param("workspace", marks=pytest.mark.slow)])
def test_a_step_whose_clash_is_settled_does_not_run_again(cluster, together, side):
    both = stage("write", f"{together('{x}')}; echo {{x}} > {{dir}}/../shared", scatter="x", x=["a", "b"])
    cluster.write(yadage(both, stage("read", "cp {dir}/../shared {dir}", after=["write"])))
    assert "`append`" in cluster.run(status=1).stderr
    (loser,) = [job for job in cluster.jobs() if job.state == "failed"]
    first = cluster.result("shared")
    cluster.call("conflicts", loser.id, "--take", side)
    cluster.run("--resume")
    assert [job.state for job in cluster.jobs()] == ["finished"] * 3
    assert (cluster.result("read/shared") == first) == (side == "workspace")


def test_a_clash_that_was_kept_reaches_the_user_once(cluster, lab, together):
    cluster.configure(slurm=lab.backend_config(container="none", on_conflict="keep-both"))
    command = f"{together('{x}')}; echo {{x}} > {{dir}}/../shared.txt"
    cluster.write(yadage(stage("a", command, scatter="x", x=["a", "b"])))
    (note,) = [line for line in cluster.run().stderr.splitlines() if "shared.txt" in line]
    assert note.startswith("Note from a_")


def test_snakemakes_jobs_may_each_leave_a_side_file(cluster, together):
    command = f"{together('{wildcards.x}')}; echo {{wildcards.x}} | tee fastp.json > {{output}}"
    trim = f'rule trim:\n output: "{{x}}.out"\n shell: "{command}"\n'
    cluster.add("Snakefile", f'rule all:\n input: "a.out", "b.out", "c.out"\n{trim}')
    cluster.write({"type": "snakemake", "file": "Snakefile"})
    said = cluster.run().stdout
    kept = list(cluster.workspace.glob(".job-controller/*/kept/fastp.json"))
    assert sorted(path.read_text() for path in [*kept, cluster.workspace / "fastp.json"]) == [
        "a\n",
        "b\n",
        "c\n",
    ]
    assert "3 steps each wrote fastp.json" in said and all(str(path) in said for path in kept)


def test_a_local_step_that_lists_a_folder_without_what_stayed_at_home_is_named(project):
    for name, text in {".gitignore": "b.csv\n", "in/a.csv": "", "in/b.csv": "", "other/b.csv": ""}.items():
        project.add(name, text)
    project.write(serial("ls i`echo n` > all"), inputs={"directories": ["in", "other"]})
    assert "s1 listed a folder from which in/b.csv stayed at home" in project.run().stderr


@pytest.mark.slow
def test_an_absolute_link_stays_one_if_a_step_with_no_container_finds_its_target(cluster, lab):
    cluster.workspace = cluster.folder
    theirs = lab.run(["mktemp", "-d", "-p", lab.scratch]).stdout.strip()
    (cluster.folder / "theirs").symlink_to(theirs)
    (cluster.folder / "mine").symlink_to(cluster.add("../store/a", "a\n").parent)
    cluster.write(serial("test -L theirs && cp mine/a theirs/a"))
    cluster.run()
    assert lab.run(["cat", f"{theirs}/a"]).stdout == "a\n"


@pytest.mark.slow
@pytest.mark.parametrize("in_place", [True, False])
def test_overwriting_what_stayed_at_home_is_a_write(cluster, in_place):
    cluster.workspace = cluster.folder if in_place else cluster.workspace
    cluster.add(".gitignore", "*.out\n")
    old = cluster.add("in/a.out", "old\n")
    cluster.add("in/sent", "")
    cluster.write(serial("echo new > i$(echo n/a).out"), inputs={"directories": ["in"]})
    said = cluster.run(status=int(in_place)).stderr
    assert ("would change what stayed at home: in/a.out" in said) == in_place
    assert (old.read_text(), cluster.result("in/a.out")) == ("old\n", "old\n" if in_place else "new\n")


@pytest.mark.slow
def test_a_snakemake_job_whose_clash_is_settled_does_not_run_again(cluster, together):
    command = f"{together('{wildcards.x}')}; echo {{wildcards.x}} | tee {{output}} >> tally"
    count = f'rule count:\n output: "{{x}}.out"\n shell: "{command}"\n'
    gather = 'rule all:\n input: "a.out", "b.out"\n output: "all"\n shell: "cat {input} tally > all"\n'
    cluster.add("Snakefile", gather + count)
    cluster.add("tally", "")
    cluster.write({"type": "snakemake", "file": "Snakefile"}, inputs={"files": ["tally"]})
    assert "--take" in cluster.run(status=1).stderr
    (loser,) = [job for job in cluster.jobs() if job.state == "failed"]
    cluster.call("conflicts", loser.id, "--take", "step")
    cluster.run("--resume")
    assert [job.state for job in cluster.jobs()] == ["finished"] * 3
    assert cluster.result("all") == f"a\nb\n{loser.label[-2]}\n"
    assert f"made by {loser.label}" in cluster.call("why", "all").stdout


@pytest.mark.slow
def test_a_clash_is_settled_while_its_run_goes_on(cluster, lab, together):
    cluster.configure(slurm=lab.backend_config(container="none"), local=LOCAL)
    both = stage("write", f"{together('{x}')}; echo {{x}} > {{dir}}/../shared", scatter="x", x=["a", "b"])
    gate = cluster.root / "go"
    hold = stage("hold", step(until_exists(gate), resources=[{"compute_backend": "local"}]))
    cluster.write(yadage(both, hold))
    process = cluster.start_run()
    wait_for(lambda: "failed" in dict(cluster.states()).values() or process.poll() is not None, "the clash")
    (loser,) = [job for job in cluster.jobs() if job.state == "failed"]
    assert "is now finished" in cluster.call("conflicts", loser.id, "--take", "step").stdout
    assert process.poll() is None and dict(cluster.states())[loser.spec.name] == "finished"
    taken = cluster.result("shared")
    gate.touch()
    cluster.finish(process, status=1)
    cluster.run("--resume")
    assert [job.state for job in cluster.jobs()] == ["finished"] * 3 and cluster.result("shared") == taken


@pytest.mark.slow
def test_under_serve_no_link_is_followed_and_an_unreadable_file_is_a_stand_in(slurm, tmp_path, monkeypatch):
    bench, closed = slurm(), [b"/never"]
    (tmp_path / "store").mkdir()
    (bench.workspace / "data").symlink_to(os.path.relpath(tmp_path / "store", bench.workspace))
    for name in ("never", "later"):
        (bench.workspace / name).write_text("old\n")
    access = os.access  # root may read anything
    monkeypatch.setattr(
        os,
        "access",
        lambda path, *a, **k: not os.fsencode(path).endswith((*closed,)) and access(path, *a, **k),
    )
    follower, reader, other = bench.submit_all(["ls data/* | wc -l", "cat nev*; true", "cat later"])
    assert "followed the link data" in bench.wait(follower, "failed")
    assert "would have read never" in bench.wait(reader, "failed")
    assert "old" in bench.wait(other)
    closed.append(b"/later")
    (bench.workspace / "later").write_text("new\n")
    assert "would have read later" in bench.run("cat later", "failed")
    closed.pop()
    assert "new" in bench.run("cat later")
