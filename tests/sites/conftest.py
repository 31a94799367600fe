"""Runs each test that takes `site` on every site, or on those in its `sites` mark."""

import contextlib
import functools

import pytest
from conformance.harness import Harness, Target
from lab import SlurmLab
from lab.nfs import NfsLab
from sites import kinds

# How each site is made, and the options of its SlurmLab.
SITES = {
    "nfs": (kinds.nfs, {}),
    "setuid": (kinds.setuid, {}),
    "slurm-22.05": (kinds.slurm_22_05, {"release": "22.05"}),
    "slurm-24.11": (kinds.slurm_24_11, {"release": "24.11"}),
    "newest": (kinds.newest, {"release": "newest"}),
    "singularity": (kinds.singularity, {"runtime": "singularity"}),
    "overlay": (kinds.overlay, {"release": "24.11"}),
    "lmod": (kinds.lmod, {"lmod": True}),
}
IN_GUEST = ("nfs", "setuid")


def pytest_generate_tests(metafunc):
    if "site" not in metafunc.fixturenames:
        return
    mark = metafunc.definition.get_closest_marker("sites")
    # One worker takes all of a group, so only one guest boots.
    sites = [
        pytest.param(name, marks=pytest.mark.xdist_group("guest" if name in IN_GUEST else "machine"))
        for name in (mark.args if mark else SITES)
    ]
    metafunc.parametrize("site", sites, indirect=True)


@pytest.fixture(scope="session")
def slurm_lab_with():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda **options: stack.enter_context(SlurmLab(**options)))


@pytest.fixture(scope="session")
def nfs_lab(tmp_path_factory):
    with NfsLab(tmp_path_factory.mktemp("nfs-lab")) as started:
        yield started


@pytest.fixture
def site(request, slurm_lab_with):
    make_site, options = SITES[request.param]
    lab = request.getfixturevalue("nfs_lab") if request.param in IN_GUEST else slurm_lab_with(**options)
    with contextlib.ExitStack() as stack:
        stack.callback(lab.reset)
        yield stack.enter_context(make_site(lab))


@pytest.fixture
def lab(site):
    return site.lab


@pytest.fixture
def harness(site, workspace, tmp_path, monkeypatch):
    target = Target(site.backend_config(), workspace, timeout=site.timeout)
    with Harness(target, tmp_path / "state", monkeypatch) as made:
        yield made
