"""Conda environments in a cluster's cache, from a channel in a folder."""

import hashlib
import http.server
import os
import shlex
import shutil
import threading
from functools import partial

import pytest
from batch.bench import IMAGE, PACKED
from lab.conda_channel import archive, micromamba
from runs.projects import serial

from job_controller import micromamba as fetching
from job_controller.conda import ENGINE_CONDA
from job_controller.config.conda import described_environment, environment_from, existing_environment

SHOW = 'greet; echo "$GREET_MOOD|${GREET_HOME#"$CONDA_PREFIX"}|$OWN"'
SHOWN = "greet 1.0\nit's $fine|/share|a b\n"


def environment(text, **beside):
    files = {"env.yaml": text} | {f"env.{name}": content for name, content in beside.items()}
    return environment_from("env.yaml", lambda name: files[name].encode() if name in files else None)


def deployed(channel, script):
    return environment(channel.environment("greet=1", variables={"OWN": "a b"}), **{"post-deploy.sh": script})


def cached(bench):
    backend = bench.controller.backend("slurm")
    return [(each.kind, each.in_use) for each in backend.list_cache(backend.settings)]


def prune(bench):
    backend = bench.controller.backend("slurm")
    return [each.kind for each in backend.prune_cache(backend.settings, 0, False)]


def test_two_controllers_share_one_build_which_is_pruned_only_when_unused(slurm, channel):
    first = slurm(setup=channel.setup)
    second = slurm(setup=channel.setup, remote_root=str(first.remote_root), **PACKED)
    counter = first.counter()
    conda = deployed(channel, f"greet >>{counter}")
    steps = [(x, x.submit(SHOW, image=image, conda=conda)) for x in (first, second) for image in (IMAGE, "")]
    for bench, job in steps:
        assert SHOWN in bench.wait(job)
    assert counter.read_text() == "greet 1.0\n"

    writes = '! touch "$CONDA_PREFIX/new"; echo "$? $JOB_CONTROLLER_ENGINE_PREFIX"'
    job = first.submit_gated(after=f"{SHOW}; {writes}", conda=conda, **{ENGINE_CONDA: conda})
    assert (cached(first), prune(first)) == ([("conda", True)], [])
    first.open_gate(job)
    (prefix,) = first.remote_root.glob("*/cache-v1/entries/conda-*/data-*")
    assert SHOWN in first.wait(job)
    assert f"0 {prefix}\n" in first.log(job)
    assert "greet 1.0" in first.run("greet", conda=existing_environment(str(prefix)))
    first.until(lambda: cached(first) == [("conda", False)])
    assert (prune(first), prefix.exists()) == (["conda"], False)


@pytest.mark.slow
def test_a_build_that_was_killed_or_purged_is_made_anew(slurm, channel):
    bench = slurm(setup=channel.setup)
    counter = bench.counter()
    # The first time, it ends the task and the process that watches it.
    watcher = "$(cut -d' ' -f4 /proc/$PPID/stat)"
    conda = deployed(
        channel,
        f'echo >>{counter}; [ "$(wc -l <{counter})" != 1 ] || kill -9 {watcher} $PPID $$\n'
        'echo whole >"$CONDA_PREFIX/mark"',
    )
    bench.add_backend("slurm", bench.settings | {"cache": {"lock_lease": 30}})
    assert "whole" in bench.run('cat "$CONDA_PREFIX/mark"', image="", conda=conda)
    (prefix,) = bench.remote_root.glob("*/cache-v1/entries/conda-*/data-*")
    (prefix / "share/greeting").unlink()
    bench.controller.close()
    bench.open()
    assert SHOWN in bench.run(SHOW, image="", conda=conda)
    assert counter.read_text() == "\n" * 3


def test_a_run_queues_no_job_before_all_its_environments_are_built(project, lab, channel):
    project.workspace = lab.workspaces / project.root.name
    project.configure(slurm=lab.backend_config(setup=channel.setup))
    workflow = serial("echo first >first", "greet >second")
    workflow["specification"]["steps"][1] |= {"environment": "", "conda": "envs/a.yaml"}
    project.write(workflow)
    project.add("envs/a.yaml", channel.environment("greet=3"))
    failed = project.run(status=1)
    assert "Cannot build the conda environment envs/a.yaml" in failed.stderr
    assert "greet =3" in failed.stderr and "does not exist" in failed.stderr
    assert not project.jobs()
    project.add("envs/a.yaml", channel.environment("greet"))
    assert "Building the conda environment envs/a.yaml on" in project.run().stdout
    assert project.result("second") == "greet 2.0\n"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves the lab's micromamba as conda-forge would, and pins its checksum."""
    program, machine = micromamba().read_bytes(), os.uname().machine
    monkeypatch.setitem(fetching.BUILDS, machine, ("here", hashlib.sha256(program).hexdigest()))
    package = tmp_path / f"mirror/conda-forge/here/micromamba-{fetching.VERSION}.tar.bz2"
    package.parent.mkdir(parents=True)
    package.write_bytes(archive({"bin/micromamba": program}, compression=""))
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://127.0.0.1:{server.server_port}")
        yield package
        server.shutdown()


def test_a_cluster_with_no_micromamba_gets_the_pinned_one_and_no_other(slurm, channel, mirror, lab):
    assert lab.run("command -v micromamba conda", check=False).returncode
    bench, right = slurm(setup=f"export CONDA_CHANNEL_ALIAS={channel.url}/none"), mirror.read_bytes()
    conda = deployed(channel, ":")
    mirror.write_bytes(archive({"bin/micromamba": b"#!/bin/sh\n"}))
    assert "has the wrong checksum" in bench.run(SHOW, "failed", conda=conda)
    mirror.write_bytes(right)
    assert SHOWN in bench.run(SHOW, image="", conda=conda)
    assert sorted(kind for kind, _ in cached(bench)) == ["conda", "micromamba"]


@pytest.mark.slow
def test_conda_forge_and_pypi_serve_a_cluster_that_has_no_conda(slurm, monkeypatch):
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS")
    passed = (name for name in os.environ if name.lower().endswith(("_proxy", "_ca_bundle", "index_url")))
    bench = slurm(setup="".join(f"export {name}={shlex.quote(os.environ[name])}\n" for name in passed))
    if bundle := os.environ.get("CURL_CA_BUNDLE"):  # the lab has an /etc of its own
        shutil.copyfile(bundle, copy := bench.counter())
        setup = f"{bench.settings['setup']}export CURL_CA_BUNDLE={copy} REQUESTS_CA_BUNDLE={copy}"
        bench.add_backend("slurm", bench.settings | {"setup": setup})
    packages = ["python=3.12", "pigz", {"pip": ["six==1.16.0"]}]
    conda = described_environment(
        "real", {"channels": ["conda-forge", "nodefaults"], "dependencies": packages}
    )
    job = bench.submit(
        "python -c 'import six; print(six.__version__)' | pigz | pigz -d", image="", conda=conda
    )
    assert bench.controller.wait([job], 1800)
    assert "1.16.0\n" in bench.wait(job)
