"""`--sdm` and `conda:`, on a cluster that has neither Snakemake nor conda, and whose node has no network."""

import os
import shlex
import shutil
import uuid

import pytest
from engines.snakemake.test_programs import assert_kinds_are_like_plain, serving
from engines.snakemake.user import results_in
from lab import machine
from runs.projects import EXAMPLES, IMAGE

PLAIN = ("--cores", "2")
GREETING = """
    container: "docker://nowhere.invalid/miniforge"
    localrules: here
    rule all:
        input: "shell", "script", "wrapper", "here"
    rule shell:
        output: "shell"
        conda: "envs/greet.yaml"
        shell: "greet > {output}; cat /proc/net/route > routes"
    rule script:
        output: "script"
        conda: "envs/greet.yaml"
        script: "greet.py"
    rule wrapper:
        output: "wrapper"
        wrapper: "greet"
    rule here:
        output: "here"
        conda: "envs/greet.yaml"
        shell: "greet > {output}"
"""
SCRIPT = 'from snakemake.shell import shell\nshell("greet > {snakemake.output}")\n'


def made(project):
    return [project.made(name).split()[1] for name in ("shell", "script", "wrapper", "here")]


@pytest.fixture
def greeting(cluster, lab, channel):
    """Gives the option for its remote wrapper, whose pin file holds it at the older release."""
    cluster.configure(slurm=lab.backend_config(setup=channel.setup))
    cluster.snakefile(GREETING, inputs={"options": {"sdm": "conda"}})
    cluster.add("envs/greet.yaml", channel.environment("greet"))
    cluster.add("greet.py", SCRIPT)
    remote = cluster.root / "remote/greet"
    remote.mkdir(parents=True)
    (remote / "wrapper.py").write_text(SCRIPT)
    (remote / "environment.yaml").write_text(channel.environment("greet"))
    for platform in ("linux-64", "linux-aarch64"):
        (remote / f"environment.{platform}.pin.txt").write_text(channel.pins("greet-1.0"))
    with serving(remote.parent) as option, lab.offline_nodes():
        yield option


@pytest.fixture
def conda_forge(cluster, lab, monkeypatch):
    """Lets the login node reach conda-forge and PyPI as this machine does."""
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS")
    names = ("SSL_CERT_FILE", "PIP_CERT", "PIP_INDEX_URL", "https_proxy", "HTTPS_PROXY")
    setup = "".join(
        f"export {name}={shlex.quote(os.environ[name])}\n" for name in names if name in os.environ
    )
    cluster.configure(slurm=lab.backend_config(setup=setup))
    assert not lab.run("command -v snakemake conda mamba micromamba || :").stdout
    with lab.offline_nodes():
        yield


def installed(name):
    folder = machine.cache_folder() / name
    assert (folder / "installed").exists(), "Run tests/lab/install.sh --snakemake."
    return folder / "bin"


def test_rules_have_their_environments_and_no_container(cluster, greeting):
    cluster.snakemake("--sdm", "conda", greeting)
    assert made(cluster) == ["2.0", "2.0", "1.0", "2.0"]
    assert cluster.made("routes").splitlines()[1:] == []
    assert {(job.spec.name == "here", job.spec.backend, job.spec.image) for job in cluster.jobs()} == {
        (True, "local", ""),
        (False, "slurm", ""),
    }


@pytest.mark.slow
def test_an_edited_environment_reruns_its_rules_unless_it_cannot_be_built(cluster, greeting, channel):
    arguments = ("--sdm", "conda", greeting)
    cluster.snakemake(*arguments)
    assert "Nothing to be done" in cluster.snakemake(*arguments)
    cluster.add("envs/greet.yaml", channel.environment("greet=7"))
    assert "greet =7" in cluster.snakemake(*arguments, status=1).replace("greet 7", "greet =7")
    assert made(cluster) == ["2.0", "2.0", "1.0", "2.0"] and len(cluster.jobs()) == 4
    cluster.add("envs/greet.yaml", channel.environment("greet=1.0"))
    cluster.snakemake(*arguments)
    assert made(cluster) == ["1.0"] * 4 and len(cluster.jobs()) == 7


@pytest.mark.slow
def test_an_environment_within_an_image(cluster, greeting):
    text = cluster.made("Snakefile").replace("nowhere.invalid/miniforge", IMAGE)
    cluster.add("Snakefile", text.replace("; cat /proc/net/route", "; echo $IMAGE_VARIABLE"))
    cluster.snakemake("shell", "--sdm", "conda", "apptainer", greeting)
    assert cluster.made("shell") + cluster.made("routes") == "greet 2.0\nfrom-image\n"


@pytest.mark.slow
def test_a_reana_yaml_asks_for_conda_by_an_option(cluster, greeting):
    shutil.copytree(cluster.root / "remote", cluster.folder / "wrappers")
    text = cluster.made("Snakefile").replace('wrapper: "greet"', 'wrapper: "file:wrappers/greet"')
    # What an upload opens while a step runs on `local` counts for that step too, so that one goes first.
    for name in ("shell", "script", "wrapper"):
        text = text.replace(f"rule {name}:\n", f'rule {name}:\n    input: "here"\n')
    text += 'localrules: block\nrule block:\n    output: "block"\n    run: shell("touch block")\n'
    cluster.add("Snakefile", text.replace('"wrapper", "here"', '"wrapper", "here", "block"'))
    assert "sdm cannot be 'mamba'" in cluster.run("-o", "sdm=mamba", status=1).stderr
    cluster.run()
    assert [cluster.result(name) for name in ("script", "wrapper")] == ["greet 2.0\n", "greet 1.0\n"]
    assert "All steps are up to date" in cluster.run("--resume", "--dry-run").stdout
    cluster.add("wrappers/greet/wrapper.py", SCRIPT.replace("greet", "echo edited"))
    cluster.run("--resume")
    assert cluster.result("wrapper") == "edited\n"
    assert cluster.names() == ["here", "script", "shell", "wrapper", "wrapper"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_example_gives_the_files_of_plain_snakemake(cluster, lab, conda_forge):
    for folder in (cluster.folder, cluster.root / "plain"):
        shutil.copytree(EXAMPLES / "reads-snakemake", folder, symlinks=True, dirs_exist_ok=True)
        shutil.copytree(EXAMPLES / "reads-data", folder.with_name("reads-data"))
    reference = cluster.folder.with_name("reads-data") / "reference.fa"
    far = f"/tmp/far-{uuid.uuid4().hex[:8]}"  # the lab has a /tmp of its own
    lab.run(f"mkdir {far} && printf %s {shlex.quote(reference.read_text())} > {far}/reference.fa")
    reference.unlink()
    on_cluster = (
        "--config",
        f"reference={far}/reference.fa",
        "--default-resources",
        f"cluster_folders={far}",
    )
    cluster.snakemake("--sdm", "conda", *on_cluster)
    assert {job.spec.backend for job in cluster.jobs()} == {"slurm"}

    settings = "channels: [conda-forge]\ndefault_channels: []\nnumber_channel_notices: 0\n"
    (cluster.root / "condarc").write_text(f"{settings}pkgs_dirs: [{cluster.root}/packages]\n")
    cluster.environment |= {"CONDARC": str(cluster.root / "condarc"), "CONDA_REGISTER_ENVS": "false"}
    cluster.environment["PATH"] = f"{os.environ['PATH']}:{installed('conda')}"
    cluster.snakemake("--sdm", "conda", executor=PLAIN, folder=cluster.root / "plain")
    assert results_in(cluster.folder) == results_in(cluster.root / "plain")
    assert cluster.made("results/summary.md").startswith("# Reads of heart, liver, from 15 bases\n- chr1: ")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_each_kind_gives_the_files_of_plain_snakemake_on_the_cluster(cluster, conda_forge):
    assert_kinds_are_like_plain(cluster)


@pytest.mark.slow
def test_r_julia_and_notebooks_give_the_files_of_plain_snakemake(cluster, lab):
    # A library of Julia's asks for an executable stack, which glibc 2.41 gives only with this.
    setup = f'export PATH="$PATH:{installed("languages")}" GLIBC_TUNABLES=glibc.rtld.execstack=2'
    cluster.configure(slurm=lab.backend_config(setup=setup))
    cluster.environment |= {
        "PATH": f"{os.environ['PATH']}:{installed('languages')}",
        "HOME": str(cluster.root),
    }
    cluster.add(
        "a.R", "writeLines(paste(snakemake@params$word, dir.exists(snakemake@resources$tmpdir)), 'R')\n"
    )
    cluster.add("a.jl", 'write(snakemake.output[1], snakemake.params["word"])\n')
    cluster.add(
        "a.py.ipynb",
        """{"nbformat": 4, "nbformat_minor": 4, "metadata": {"language_info": {"name": "python"}},
        "cells": [{"cell_type": "code", "metadata": {}, "execution_count": null, "outputs": [],
        "source": "print(snakemake.params.word, file=open(snakemake.output[0], 'w'), flush=True)"}]}""",
    )
    cluster.snakefile(
        """
        rule all:
            input: "R", "jl", "notebook"
        rule scripted:
            output: "{suffix,R|jl}"
            params: word="it's ü"
            script: "a.{wildcards.suffix}"
        rule notebook:
            output: "notebook"
            params: word="it's ü"
            log: notebook="benchmarks/executed.ipynb"
            notebook: "a.py.ipynb"
        """
    )
    plain = shutil.copytree(cluster.folder, cluster.root / "plain")
    cluster.snakemake(executor=PLAIN, folder=plain)
    with lab.offline_nodes():
        cluster.snakemake()
    assert results_in(cluster.folder) == results_in(plain)
    assert cluster.made("notebook") == "it's ü\n" and "execution" in cluster.made("benchmarks/executed.ipynb")
