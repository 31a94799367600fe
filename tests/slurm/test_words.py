"""What Slurm's options and states mean. No cluster is needed."""

import pytest

from job_controller.backend import Event, JobSpec, State
from job_controller_batch.resources import request_for, warnings
from job_controller_batch.scheduler import Answer
from job_controller_batch.steps.signals import Signals
from job_controller_batch.steps.status import Facts, decide_status
from job_controller_slurm.backend import Slurm, SlurmSettings


def step(fields, **keys):
    settings = SlurmSettings(type="slurm", host="unused", packing={}, **keys)
    return settings, JobSpec(name="fit", workspace="/w", image="i", command="", options=fields)


@pytest.mark.parametrize(
    ("option", "has_gpus"),
    [
        ("--gres=gpu", True),
        ("--gres=nvme:10,gpu:a100:1", True),
        ("--gres=shard:2", True),
        ("--gpus=1", True),
        ("--gpus-per-task=a100:2", True),
        ("--tres-per-task=gres/gpu:1", True),
        ("--gres=gpu:0", False),
        ("--gpus=0", False),
        ("--gres=nvme:10", False),
        ("--comment=gpu", False),
        ("--mem-per-cpu=1G", False),
        ("--mem=0", False),
    ],
)
def test_an_option_for_gpus_brings_the_driver_and_a_job_of_its_own(option, has_gpus):
    request = request_for(*step({"slurm_options": [option]}))
    assert (request.needs.gpu_count > 0, request.is_packable) == (has_gpus, not has_gpus)


@pytest.mark.parametrize("option", ["--mem=4G", "--cpus-per-task=4"])
def test_packed_steps_never_share_what_an_option_asks_for_one(option):
    assert not request_for(*step({}, options=[option])).is_packable
    assert f"not packed, since packed steps would share {option}" in warnings(*step({}, options=[option]))[0]


def test_a_site_that_refuses_gpu_options_still_gives_the_driver():
    settings, spec = step({"slurm_gpus": "2"}, ask_gpus=False)
    needs = request_for(settings, spec).needs
    assert needs.gpu_count == 2 and settings.scheduler.options(needs) == []


def test_a_job_that_another_cluster_of_the_federation_runs_is_alive():
    line = "7|N/A|REVOKED|None|0|1:00|0|short|1|fit.0123456789ab|"
    (entry,) = Slurm().queue("", "me")[0].read(Answer(0, line, "")).entries
    for signals, event in ((None, Event.QUEUED), (Signals(0, "node"), Event.STARTED)):
        facts = Facts(state=State.PENDING, entry=entry, signals=signals)
        assert decide_status(facts, step({})[0]).event is event
