"""Container runtimes that a site has set up in its own way."""

from types import SimpleNamespace

import pytest
from lab import machine
from lab.images import cached_images

from job_controller_agent.node import linux
from job_controller_agent.node.runtime import Runtime
from job_controller_agent.node.scheduler import SchedulerJob
from job_controller_agent.node.spec import StepSpec


@pytest.mark.lab
@pytest.mark.parametrize("agent_python", [machine.cache_folder() / "python-3.6/bin/python"], ids=[""])
def test_a_step_starts_where_the_site_forbids_the_underlay(node):
    # The image's disk is to count as one of those that are spared an overlay.
    kind = linux.file_system_type(str(cached_images()[0]))
    node.agent.write_text(node.agent.read_text().replace("0xF15F", str(kind)))
    settings = (machine.apptainer_folder().parent / "etc/apptainer/apptainer.conf").read_text()
    for allowed, root in (("yes", "tmpfs"), ("no", "overlay")):
        config = node.root / f"{allowed}.conf"
        config.write_text(settings.replace("enable underlay = yes", f"enable underlay = {allowed}"))
        config.chmod(0o644)
        before = ("env", f"APPTAINER_CONFIG_FILE={config}")
        result = node.run("grep ' / ' /proc/mounts", container=True, before=before)
        assert result.receipt.exit_code == 0 and root in result.log, result.receipt.problem


@pytest.mark.parametrize("option", ["--no-tmp-sandbox", "--no-umask"])
def test_singularity_gets_a_place_for_its_mount_if_it_can_be_told_not_to_unpack(tmp_path, option):
    program, image = tmp_path / "singularity", tmp_path / "image.sif"
    program.write_text(f"#!/bin/sh\necho '  {option}  what it does'\n")
    program.chmod(0o755)
    image.touch()
    job = SimpleNamespace(boot=SimpleNamespace(runtime=str(program)), scheduler=SchedulerJob)
    runtime = Runtime(SimpleNamespace(job=job, spec=StepSpec(image=str(image))), str(tmp_path))
    command, variables = runtime._call(str(image), [], [])
    expected = (True, str(tmp_path)) if option == "--no-tmp-sandbox" else (False, "/dev/null")
    assert ("--no-tmp-sandbox" in command, variables["SINGULARITY_TMPDIR"]) == expected
