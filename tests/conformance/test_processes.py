"""A step's output and its processes, on this project's own backends."""

import uuid

import pytest
from batch.bench import processes_with
from conformance.stragglers import REOPENING, REOPENING_LOG, stragglers

TARGETS = [
    "local_host",
    pytest.param("local_apptainer", marks=pytest.mark.lab),
    pytest.param("slurm", marks=pytest.mark.slow),
    pytest.param("kubernetes", marks=pytest.mark.kubernetes),
]


@pytest.mark.parametrize("harness", TARGETS, indirect=True)
def test_a_step_keeps_its_log_and_leaves_no_process(harness):
    word = uuid.uuid4().hex
    start = f'cd "$REANA_WORKSPACE" && cd "$(mktemp -d XXXXXX)"; {stragglers(word)}'
    job = harness.run(f"{start}; {REOPENING}; echo 1 > ../r")
    assert not processes_with(word)
    assert harness.output(job).decode() == REOPENING_LOG
    assert (harness.workspace / "r").read_text() == "1\n"

    job = harness.submit(f"{start}; echo up; sleep 600")
    harness.wait_for_log(job, "up\n")
    harness.controller.cancel([job.id])
    assert harness.ended(job).state == "stopped"
    assert not processes_with(word)
