"""What can be checked of docker/ in a moment. `make test-image` runs the image's steps."""

import sys
from pathlib import Path

import yaml
from lab import machine
from reana.image_root import REPOSITORY, image_environment, instructions
from reana.pod import GIVEN

from job_controller.config.file import load_config
from job_controller.reana.configuration import configure
from job_controller.reana.variables import Variables

DOCKER = REPOSITORY / "docker"


def test_hadolint_finds_nothing():
    machine.run(
        [Path(sys.executable).with_name("hadolint"), "--failure-threshold=style", DOCKER / "Dockerfile"]
    )


def test_the_build_gets_what_it_copies_and_the_tests_start_as_the_image_does():
    copied = {path for word, rest in instructions() if word == "COPY" for path in rest.split()[:-1]}
    let_in = {line[1:] for line in (DOCKER / "Dockerfile.dockerignore").read_text().split() if line[0] == "!"}
    assert copied == let_in
    assert all((REPOSITORY / path).exists() for path in copied)
    assert image_environment().items() - GIVEN.items() == {("PATH", image_environment()["PATH"])}


def test_the_helm_values_make_a_config(tmp_path):
    values = yaml.safe_load((DOCKER / "reana-values.yaml").read_text())
    environment = values["components"]["reana_job_controller"]["environment"]
    variables = Variables(GIVEN | environment | {"CERN_USER": "ada", "CERN_KEYTAB": "keytab"})
    slurm = configure(variables, tmp_path, tmp_path).config.backends["slurm"]
    assert (slurm.host, slurm.kerberos.principal) == ("ada@login.example.org:22", "ada@EXAMPLE.ORG")
    assert (slurm.partition, slurm.setup) == ("short", "module load apptainer")
    assert slurm.known_hosts.read_text() == environment["SLURM_SSH_KNOWN_HOSTS"]


def test_compose_mounts_what_its_config_names():
    service = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]["job-controller"]
    mounts = {Path(volume.split(":")[1]) for volume in service["volumes"]}
    mounts |= {Path("/run/secrets", name) for name in service["secrets"]}
    config = load_config(DOCKER / "config.yaml")
    slurm = config.backends["slurm"]
    named = {config.state_dir.parent, *config.workspace_roots, slurm.identity_file, slurm.known_hosts}
    assert mounts == named | {
        Path(service["environment"]["JOB_CONTROLLER_CONFIG"]),
        Path(service["command"][-1]),
    }
