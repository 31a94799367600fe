import contextlib
import functools
import gc
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from batch.bench import Bench
from click.testing import CliRunner
from conformance.third_party import install
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from lab import HTCondorLab, SlurmLab, machine, releases
from lab.conda_channel import Channel, micromamba
from runs.projects import Project

from job_controller.cli import main

# `make test-sites` and `make test-htcondor` name these folders.
collect_ignore = ["sites", "htcondor_backend/full"]
# A test with one of these needs what `make labs` installs.
LAB_FIXTURES = {
    "lab_of",
    "slurm_lab_with",
    "htcondor_lab",
    "postgres",
    "shared_registry",
    "apptainer",
    "channel",
    "agent_python",
    "browser",
    "tmux",
}

settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("JOB_CONTROLLER_TEST_EXAMPLES", 100)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# It would parse all our source for values to try, so that the examples would depend on what is imported.
providers._get_local_constants = lambda: providers._local_constants
# Rewriting the tests' assertions takes each worker seconds, unless the result may be kept.
sys.dont_write_bytecode = False
# A shell has its background commands ignore SIGINT, and the labs and their steps would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    # Linux may share the CPU out by session, and each Slurm job is one. In a common session, all workers
    # together would get no more than one job of a busy lab.
    if hasattr(config, "workerinput"):
        os.setsid()


@pytest.fixture(autouse=True)
def no_personal_settings(monkeypatch, tmp_path):
    """No test may find the config of whoever runs it, which names real hosts."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg-config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg-cache"))
    # Where micromamba is fetched from, and where it looks for channels that have only a name.
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"file://{tmp_path}/no-channels")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    # `run --detach` asks logind.
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")
    # `runtime: auto` asks Docker and Podman, and would have them pull.
    for name in ("DOCKER_HOST", "CONTAINER_HOST"):
        monkeypatch.setenv(name, f"unix://{tmp_path}/no-engine")
    for name in ("JOB_CONTROLLER_CONFIG", "SSH_AUTH_SOCK", "KUBERNETES_SERVICE_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)


def pytest_generate_tests(metafunc):
    mark = metafunc.definition.get_closest_marker("each_slurm")
    if mark and "slurm_release" in metafunc.fixturenames:
        quick = releases.FOR_SLURM_TESTS if mark.kwargs.get("quick") else [releases.DEFAULT]
        cases = [
            pytest.param(release, marks=[] if release in quick else [pytest.mark.slow])
            for release in releases.FOR_SLURM_TESTS
        ]
        metafunc.parametrize("slurm_release", cases)


def _needs_kubernetes(item):
    return "kubernetes_lab" in item.fixturenames or item.get_closest_marker("kubernetes")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected stays, so searching it for garbage is in vain."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if LAB_FIXTURES.intersection(item.fixturenames) or _needs_kubernetes(item):
            item.add_marker("lab")
        if (quick := item.get_closest_marker("slow_except")) and not any(
            part in item.callspec.id for part in quick.args
        ):
            item.add_marker("slow")
    # Side by side, they go to few workers, each of which must start a control plane.
    items.sort(key=lambda item: not _needs_kubernetes(item))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    machine.labs_are_allowed = any(map(item.get_closest_marker, ("lab", "slow")))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown():
    # The labs of earlier tests may be closed now.
    machine.labs_are_allowed = True


@pytest.fixture
def slurm_release():
    return releases.DEFAULT


@pytest.fixture(scope="session")
def lab_of():
    """Gives this worker's lab of a release, which is started at its first use."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda release: stack.enter_context(SlurmLab(release=release)))


@pytest.fixture(scope="session")
def htcondor_lab():
    with HTCondorLab() as started:
        yield started


@pytest.fixture(scope="session")
def kubernetes_lab():
    from lab.kubernetes import cluster_from_environment  # its client is slow to import

    with (
        tempfile.TemporaryDirectory(prefix="kubernetes-workspaces-") as folder,
        cluster_from_environment(Path(folder)) as started,
    ):
        yield started


@pytest.fixture(scope="session")
def installed_third_party(request, tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    of_all_workers = base.parent if hasattr(request.config, "workerinput") else base
    return install(of_all_workers / "third-party")


@pytest.fixture
def apptainer(monkeypatch):
    """The lab's, which is put on PATH."""
    monkeypatch.setenv("PATH", str(machine.apptainer_folder()), prepend=os.pathsep)
    return machine.apptainer_folder() / "apptainer"


@pytest.fixture
def channel(monkeypatch, tmp_path):
    """A conda channel that the labs see too. The lab's micromamba is put on this machine's PATH."""
    monkeypatch.setenv("PATH", str(micromamba().parent), prepend=os.pathsep)
    # It reads ~/.condarc, and lists each environment in ~/.conda.
    (tmp_path / "home").mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with tempfile.TemporaryDirectory(prefix="channel-", dir=machine.cache_folder()) as folder:
        yield Channel(Path(folder))


@pytest.fixture
def lab(lab_of, slurm_release):
    yield lab_of(slurm_release)
    lab_of(slurm_release).reset()


@pytest.fixture
def workspace(lab):
    """An empty workspace that the Slurm lab cannot see."""
    path = Path(tempfile.mkdtemp(prefix="workspace-", dir=lab.workspaces))
    path.chmod(0o755)
    return path


@pytest.fixture
def slurm(lab, workspace, tmp_path):
    """Makes controllers for the lab, with the given settings, and closes them after the test."""
    benches = []

    def start(**settings):
        benches.append(Bench(lab, workspace, tmp_path / f"state-{len(benches)}", settings))
        return benches[-1]

    yield start
    lab.relay.clear_faults()
    for bench in benches:
        bench.controller.close()


@pytest.fixture
def project(tmp_path):
    with contextlib.closing(Project(tmp_path)) as made:
        yield made


@pytest.fixture
def call(project):
    """Runs a command in this process, which is much quicker than `project.call`."""

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(
            main,
            list(map(str, arguments)),
            env={"JOB_CONTROLLER_CONFIG": str(project.config)},
            catch_exceptions=False,
        )
        assert result.exit_code == status, result.output
        return result

    return invoke
