"""Data that is on the cluster, or outside the project, or that need never come back."""

import json
import os
import shutil
import textwrap
import uuid
from pathlib import Path

import pytest
from engines.snakemake.user import IN_BASH, results_in
from lab import machine
from runs.projects import IMAGE, wait_for

from job_controller.workspace.left_results.placeholders import placeholder_at, placeholders_in


@pytest.fixture
def far(lab):
    """A folder that the cluster has, and this machine has not."""
    folder = Path(f"/tmp/far-{uuid.uuid4().hex[:8]}")  # the lab has a /tmp of its own
    lab.run(f"mkdir -p {folder}/index && cd {folder} || exit; echo a >a.txt; echo bb >b.txt; echo i >index/i")
    assert not folder.exists()
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


def remote_root(project):
    return json.loads(project.config.read_text())["backends"]["slurm"]["remote_root"]


def like_plain(project, *arguments):
    """What plain Snakemake makes, in a copy beside the project."""
    plain = shutil.copytree(project.folder, project.folder.with_name("plain"), symlinks=True)
    project.snakemake(*arguments, executor=("--cores", "2"), folder=plain)
    return results_in(plain)


def test_inputs_on_the_cluster_are_listed_measured_and_watched(cluster, lab, far):
    cluster.snakefile(
        f"""
        rule all:
            input: expand("{{name}}.out", name=glob_wildcards("{far}/{{name}}.txt").name), "indexed"
        rule copy:
            input: "{far}/{{name}}.txt"
            output: "{{name}}.out"
            resources: size=lambda wildcards, input: input.size
            shell: "(cat {{input}}; echo {{resources.size}}) > {{output}}"
        rule indexed:
            input: "{far}/index"
            output: "indexed"
            container: "docker://{IMAGE}"
            shell: "cat {{input}}/* > {{output}}"
        """
    )
    folders = ("--default-resources", f"cluster_folders={far}")
    lab.run(f"touch -d tomorrow {far}/b.txt")
    cluster.snakemake(*folders)
    assert [cluster.made(name) for name in ("a.out", "b.out", "indexed")] == ["a\n2\n", "bb\n3\n", "i\n"]
    lab.run(f"cd {far}; echo c >a.txt; echo j >index/i; touch -d 2001-01-01 a.txt index/i")
    cluster.snakemake(*folders)
    assert [cluster.made(name) for name in ("a.out", "indexed")] == ["c\n2\n", "j\n"]
    assert len(cluster.jobs()) == 5


@pytest.mark.slow
def test_inputs_outside_the_project_are_found_at_their_own_paths(cluster, lab, far, workspace, tmp_path):
    for path in (far / "a.txt", far / "b.txt", tmp_path / "t", workspace / "up", workspace / "many/d/e"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{path.name[0].upper()}\n")
    (workspace / "wide").mkdir()
    for number in range(25):
        (workspace / f"wide/{number} x").write_text(f"{number}\n")
    (cluster.folder / "linked").symlink_to(far)
    cluster.add(".gitignore", ".snakemake\n")
    cluster.snakefile(
        f"""
        FILES = ["{far}/a.txt", "linked/b.txt", "{tmp_path}/t", "../up", "made-link"]
        FILES += expand("../wide/{{n}} x", n=range(25))
        rule all:
            input: "host", "contained"
        rule host:
            input: files=FILES, folder="{workspace}/many"
            output: "host"
            shell: "tail {{input.files:q}} {{input.folder}}/d/e > {{output}}"
        rule link:
            input: "{workspace}/up"
            output: "made-link"
            shell: "ln -s {{input}} {{output}}"
        use rule host as contained with:
            output: "contained"
            container: "docker://{IMAGE}"
        """
    )
    expected = like_plain(cluster)
    cluster.snakemake()
    assert results_in(cluster.folder) == expected and "==> linked/b.txt <==\nB\n" in cluster.made("host")
    assert lab.run(f"cat {far}/a.txt").stdout == "a\n"


@pytest.mark.slow
def test_temporary_files_stay_on_the_cluster_and_are_removed_there(cluster, lab):
    cluster.snakefile(
        """
        rule last:
            input: big="big", note="note", folder="folder"
            output: "last"
            params:
                size=lambda wildcards, input: os.path.getsize(input.big),
                note=lambda wildcards, input: open(input.note).read().strip(),
            shell: "(cat {input.big} {input.folder}/f | wc -c; echo {params}) > {output}"
        rule first:
            output: temp("big"), temp("note"), temp(directory("folder"))
            shell: "head -c 3000000 /dev/urandom >big; echo word >note; mkdir folder; cp big folder/f"
        """
    )
    expected, before = like_plain(cluster), lab.relay.bytes_down
    cluster.snakemake()
    assert results_in(cluster.folder) == expected and cluster.made("last") == "6000000\n3000000 word\n"
    assert not os.path.lexists(cluster.folder / "big") and lab.relay.bytes_down - before < 1_000_000
    root = remote_root(cluster)
    wait_for(lambda: not lab.run(f"find {root} -size 3000000c", check=False).stdout, "their removal")
    cluster.snakemake("--notemp", "--forceall")
    assert not (cluster.folder / "big").is_symlink() and (cluster.folder / "big").stat().st_size == 3000000


@pytest.mark.slow
def test_a_path_that_names_two_different_files_is_not_read_in_silence(cluster, lab, far):
    far.mkdir()
    for name, text in {"a.txt": "x\n", "b.txt": "bb\n"}.items():
        (far / name).write_text(text)
    cluster.snakefile(
        f"""
        rule all:
            input: "differs", "same", "named", "local", "written"
        rule differs:
            input: "{far}/a.txt"
            output: "differs"
            resources: cluster_folders="{far}"
            shell: "cp {{input}} {{output}}"
        use rule differs as same with:
            input: "{far}/b.txt"
            output: "same"
        use rule differs as written with:
            input: "{far}/b.txt"
            output: "written", "{far}-out/x"
            resources: cluster_folders="{far}-out:rw"
        rule named:
            output: "named"
            params: "{far}/a.txt"
            shell: "cp {{params}} {{output}}"
        rule local:
            input: "{far}/index/i", "same", "named"
            output: "local"
            localrule: True
            shell: "cat {{input}} > {{output}}"
        """
    )
    said = cluster.snakemake("--keep-going", status=1)
    assert f"rule differs: {far}/a.txt is not the same on this machine and on slurm. To read" in said
    assert f"rule named: {far}/a.txt is not the same on this machine and on slurm, and the job" in said
    assert f"cannot keep track of the output {far}-out/x" in said
    assert f"{far}/index/i lies only on slurm" in said
    assert cluster.made("same") == "bb\n" and not (cluster.folder / "differs").exists()


@pytest.mark.slow
def test_a_glob_before_its_folder_is_known_is_refused(cluster, far):
    cluster.snakefile(
        f"""
        NAMES = glob_wildcards("{far}/{{name}}.txt").name
        rule all:
            input: expand("{far}/{{name}}.txt", name=NAMES)
            resources: cluster_folders="{far}"
        """
    )
    assert "before any rule has named its cluster folder" in cluster.snakemake("-n", status=1)
    cluster.snakefile(f'rule all:\n    input: "{far}/a.txt"\n')
    assert "list its folder in cluster_folders" in cluster.snakemake("-n", status=1)


LEFT = """
    def chosen(wildcards):
        with checkpoints.choose.get().output[0].open() as file:
            return expand("parts/{n}", n=file.read().split())
    rule total:
        input: chosen, "counted"
        output: "total"
        resources: size=lambda wildcards, input: input.size
        shell: "(cat {input} | wc -c; echo {resources.size}) > {output}"
    checkpoint choose:
        output: "parts/chosen"
        shell: "echo 1 2 > {output}"
    rule part:
        output: "parts/{n,[0-9]}"
        shell: "head -c {wildcards.n}000000 /dev/zero > {output}"
    rule count:
        input: "parts/3"
        output: "counted"
        localrule: True
        shell: "wc -c < {input} > {output}"
    """


@pytest.mark.slow
def test_left_results_count_as_present_until_they_are_lost(cluster, lab):
    cluster.configure(slurm=lab.backend_config(leave_on_cluster=["parts"]))
    cluster.snakefile(LEFT)
    expected = like_plain(cluster)
    assert "Left on the cluster: 2 files" in cluster.snakemake()
    assert results_in(cluster.folder) == {n: expected[n] for n in expected.keys() - {"parts/1", "parts/2"}}
    assert "Nothing to be done" in cluster.snakemake("--dry-run")
    lab.run(f"find {remote_root(cluster)} -size 1000000c -delete")
    assert "parts/1 was left on the cluster, and is gone" in cluster.snakemake("--force", "total", "parts/1")
    assert cluster.names().count("part (n=1)") == 2 and cluster.names().count("part (n=2)") == 1
    assert placeholder_at(cluster.folder / "parts/2") and cluster.made("total") == "3000008\n" * 2


@pytest.mark.slow
def test_run_has_all_three_kinds_of_data(cluster, lab, far, tmp_path):
    (tmp_path / "outside").write_text("outside\n")
    cluster.add(
        "Snakefile",
        IN_BASH
        + textwrap.dedent(
            f"""
            rule last:
                input: "temporary", "left"
                output: "last"
                shell: "cat {{input}} > {{output}}"
            rule first:
                input: "{far}/a.txt", "{tmp_path}/outside"
                output: temp("temporary"), "left"
                shell: "cat {{input}} > temporary; echo left > left"
            """
        ),
    )
    workflow = {"type": "snakemake", "file": "Snakefile", "resources": {"cluster_folders": [str(far)]}}
    cluster.write(workflow, outputs={"files": ["last"]})
    cluster.run("--leave", "l*t")
    assert cluster.result("last") == "a\noutside\nleft\n" and placeholder_at(cluster.workspace / "left")
    assert not lab.run(f"find {remote_root(cluster)}/*/workspaces/*/mirror -name temporary").stdout
    assert "All steps are up to date" in cluster.run("--resume", "--dry-run").stdout
    lab.run(f"echo new >{far}/a.txt; touch -d 2001-01-01 {far}/a.txt")
    assert f"{far}/a.txt" in cluster.run("--resume").stdout
    assert cluster.result("last") == "new\noutside\nleft\n"


@pytest.mark.slow
def test_compare_places_an_outside_input_as_each_backend_needs(cluster, tmp_path):
    (outside := tmp_path / "outside").write_text("outside\n")
    cluster.snakefile(f'rule a:\n    input: "{outside}"\n    output: "a"\n    shell: "cp {{input}} a"\n')
    arguments = ["--backends", "slurm,local", "--workspace", cluster.workspace]
    assert "The runs agree" in cluster.call("compare", cluster.reana_yaml, *arguments).stdout


@pytest.mark.slow
def test_a_scatter_of_temporary_files_of_each_kind(cluster, lab):
    cluster.snakefile(
        """
        import hashlib, subprocess
        rule all:
            input: expand("out/{n}", n=range(12)), "kept"
        rule first:
            output: temp(ensure("a/[{n}]", sha256=hashlib.sha256(b"same\\n").hexdigest())), temp("b/{n}")
            shell: "echo same > {output[0]:q}; echo {wildcards.n} > {output[1]}"
        rule move:
            input: "a/[{n}]", "b/{n}"
            output: temp("c/{n}"), temp("link/{n}")
            group: "g"
            shell:
                "cat {input[0]:q} >> {input[1]}; mv {input[1]} {output[0]}; "
                "ln -s ../{output[0]} {output[1]}"
        rule last:
            input: "link/{n}", "c/{n}"
            output: "out/{n}"
            group: "g"
            shell: "cp {input[0]} {output}"
        rule seed:
            output: temp("seed")
            shell: "echo seed > {output}"
        rule kept:
            input: "seed"
            output: temp("kept")
            params: lambda wildcards, input: os.path.exists("seed") and subprocess.getoutput("cat seed")
            shell: "echo {params} > {output}"
        """
    )
    expected = like_plain(cluster)
    cluster.snakemake()
    assert results_in(cluster.folder) == expected and not placeholders_in(cluster.folder)


@pytest.mark.slow
def test_a_container_on_this_machine_finds_outside_inputs_too(project, lab, tmp_path):
    project.environment["PATH"] = f"{machine.apptainer_folder()}:{os.environ['PATH']}"
    project.configure(local={"type": "local", "runtime": "apptainer", "image_map": {IMAGE: str(lab.image)}})
    (tmp_path / "raw").mkdir()
    for name in ("raw/a", "b"):
        (tmp_path / name).write_text(name)
    (project.folder / "data").symlink_to(tmp_path / "raw")
    project.snakefile(
        f"""
        rule both:
            input: "data/a", "{tmp_path}/b"
            output: "both"
            shell: "cat {{input}} > {{output}}"
        """,
        IN_BASH,
    )
    project.snakemake()
    assert project.made("both") == "raw/ab"
