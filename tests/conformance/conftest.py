"""One fixture for each backend. To test another, write its fixture and list it in TARGETS."""

import pytest
from conformance.harness import Harness, Target
from kubernetes_backend.sites import Site
from lab import machine
from lab.images import cached_images

TARGETS = [
    "local_host",
    pytest.param("local_apptainer", marks=pytest.mark.lab),
    "third_party",
    pytest.param("slurm", marks=pytest.mark.lab),
    pytest.param("kubernetes", marks=pytest.mark.kubernetes),
]


@pytest.fixture
def local_host(plain_workspace):
    return Target({"type": "local", "runtime": "none"}, plain_workspace, containers=False)


@pytest.fixture
def local_apptainer(plain_workspace):
    unpacked, _ = cached_images()
    settings = {"type": "local", "runtime": "apptainer", "image_map": {Target.image: str(unpacked)}}
    return Target(settings, plain_workspace, programs=machine.apptainer_folder())


@pytest.fixture
def third_party(plain_workspace, installed_third_party):
    return Target({"type": "tiny"}, plain_workspace, containers=False, packages=installed_third_party)


@pytest.fixture
def slurm(lab, workspace):
    return Target(lab.backend_config(), workspace)


@pytest.fixture
def kubernetes(kubernetes_lab):
    with Site(kubernetes_lab) as site:
        yield site.target()


@pytest.fixture
def plain_workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture(params=TARGETS)
def harness(request, tmp_path, monkeypatch):
    with Harness(request.getfixturevalue(request.param), tmp_path / "state", monkeypatch) as made:
        yield made
