"""What is said to HTCondor, and what its answers mean. No pool is needed."""

import json

import pytest

from job_controller.backend import ControllerError, JobSpec
from job_controller_batch.resources import request_for
from job_controller_batch.scheduler import Answer, Cause, Phase, Verdict
from job_controller_htcondor.backend import HTCondor, HTCondorSettings


def settings(**keys):
    return HTCondorSettings.model_validate({"type": "htcondor", "host": "lab", **keys})


def asked(fields, **keys):
    spec = JobSpec(name="fit", workspace="/w", image="i", command="", options=fields)
    return settings(**keys).scheduler.options(request_for(settings(**keys), spec).needs)


@pytest.mark.parametrize(
    ("fields", "commands"),
    [
        ({"htcondor_max_runtime": "Espresso"}, ["MY.MaxRuntime=1200", 'MY.JobFlavour="espresso"']),
        ({"htcondor_request_memory": "2gb"}, ["request_memory=2048M"]),
        ({"htcondor_request_disk": "1025"}, ["request_disk=2M"]),
        ({"c4p_cpu_cores": "8", "c4p_memory_limit": "20000"}, ["request_cpus=8", "request_memory=20000M"]),
        ({"htcondor_accounting_group": "group_u_X.all"}, ['MY.AccountingGroup="group_u_X.all"']),
    ],
)
def test_a_steps_fields_become_submit_commands(fields, commands):
    assert asked(fields) == commands


def test_a_step_adds_to_the_backends_requirements_and_stays_under_its_caps():
    assert asked({"htcondor_requirements": "A || B"}, requirements="C") == ["requirements=(C) && (A || B)"]
    with pytest.raises(ControllerError, match="allows 4"):
        asked({"c4p_cpu_cores": "8"}, caps={"cpus": 4})


@pytest.mark.parametrize(
    "fields",
    [
        {"htcondor_requirements": "true) || (true"},
        {"htcondor_requirements": r'"\\" == ") || (true || " == "\\"'},
        {"htcondor_requirements": "$(HOME)"},
        {"htcondor_requirements": "true // the rest"},
        {"htcondor_requirements": 'Name == "open'},
        {"htcondor_accounting_group": 'a"\nqueue 5'},
        {"htcondor_max_runtime": "soon"},
        {"htcondor_request_cpus": "0"},
        {"htcondor_request_memory": "4 apples"},
        {"htcondor_request_gpus": "many"},
        {"htcondor_inputs": ["../outside"]},
        {"htcondor_inputs": ["/etc"]},
    ],
)
def test_a_bad_field_is_refused_by_name(fields):
    with pytest.raises(ControllerError, match=f"^{next(iter(fields))} cannot be"):
        asked(fields)


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"packing": {}}, "needs shared_disk: true"),
        ({"isolation": "overlay"}, "needs shared_disk: true"),
        ({"container": "pool", "shared_disk": True}, "drop shared_disk"),
        ({"container": "pool", "binds": ["/eos"]}, "drop binds"),
        ({"options": ["Executable = /bin/true"]}, "the controller's own"),
        ({"options": ["max_idle = 2"]}, "set max_jobs instead"),
        ({"options": ["Max_Materialize = 2"]}, "set max_jobs instead"),
        ({"options": ["+A = 1\nqueue 9"]}, "name = value"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, cure):
    with pytest.raises(ValueError, match=cure):
        settings(**keys)


def listed(**ad):
    ad = {"ClusterId": 7, "ProcId": 0, "JobControllerToken": "t", **ad}
    return HTCondor().queue("", "me")[0].read(Answer(0, "Welcome\n" + json.dumps([ad]), ""))


@pytest.mark.parametrize(
    ("code", "holds", "reason", "cause"),
    [
        (1, 1, "via condor_hold (by user me)", None),
        (35, 1, "Unable to find image", None),
        (35, 3, "Unable to find image", Cause.HELD),
        (12, 1, "Transfer output files failure", Cause.HELD),
        (34, 1, "Job has gone over cgroup memory limit", Cause.MEMORY),
        (26, 1, "Memory usage exceeded request", Cause.MEMORY),
        (26, 1, "The expression 'MemoryUsage > 1 || X' evaluated to TRUE", Cause.HELD),
        (47, 1, "The job exceeded allowed execute duration", Cause.TIME),
    ],
)
def test_a_hold_waits_or_ends_the_job(code, holds, reason, cause):
    [entry] = listed(JobStatus=5, HoldReasonCode=code, NumHolds=holds, HoldReason=reason).entries
    assert reason in entry.state + entry.reason
    assert (entry.phase, entry.stays_listed) == ((Phase.ENDED, True) if cause else (Phase.WAITING, False))
    assert not cause or settings().scheduler.cause(entry.state) is cause


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "cause"),
    [
        (34, 104, "Job has exceeded allocated space", Cause.HELD),
        (34, 0, "Job has exceeded request_disk", Cause.HELD),
        (34, 102, "Job has gone over its limit", Cause.MEMORY),
        (21, 104, "Policy of the high-memory machine", Cause.HELD),
        (21, 102, "Over the limit", Cause.MEMORY),
        (26, 104, "Over memory", Cause.MEMORY),
    ],
)
def test_a_hold_for_disk_is_not_one_for_memory(code, subcode, reason, cause):
    [entry] = listed(JobStatus=5, HoldReasonCode=code, HoldReasonSubCode=subcode, HoldReason=reason).entries
    assert HTCondor().cause(entry.state) is cause and reason in entry.state + entry.reason


def test_what_each_hold_code_does():
    entries = {n: listed(JobStatus=5, HoldReasonCode=n, HoldReason="Why").entries[0] for n in range(60)}
    assert [code for code, entry in entries.items() if entry.phase is Phase.WAITING] == [1, 13, 15, 16, 35]
    causes = {code: HTCondor().cause(entry.state) for code, entry in entries.items()}
    limits = {code: cause for code, cause in causes.items() if cause is not Cause.HELD}
    assert limits == {34: Cause.MEMORY, 46: Cause.TIME, 47: Cause.TIME}


def test_reanas_accounting_field_replaces_the_backends_group_also_under_caps():
    keys = {"accounting_group": "group_a", "caps": {"cpus": 4}}
    assert asked({}, **keys) == ["accounting_group=group_a"]
    assert asked({"htcondor_accounting_group": "group_b"}, **keys) == ['MY.AccountingGroup="group_b"']


def test_options_that_ask_for_gpus_or_memory_keep_a_step_from_being_packed():
    def request(option):
        spec = JobSpec(name="fit", workspace="/w", image="i", command="")
        found = request_for(settings(shared_disk=True, packing={}, options=[option]), spec)
        return found.needs.gpu_count > 0, found.is_packable

    assert request("request_GPUs = 1") == request("+RequestGPUs = 2") == (True, False)
    assert (request("request_gpus = 0"), request("request_memory = 4G")) == ((False, True), (False, False))


def test_a_url_is_an_image_for_the_pool_if_it_stays_one_word():
    assert HTCondor().pool_image("osdf:///ospool/ap40/data/me/x.sif") == "osdf:///ospool/ap40/data/me/x.sif"
    with pytest.raises(ControllerError, match="as %XX"):
        HTCondor().pool_image("file:///staging/a,b.sif")


def test_what_cannot_be_read_is_never_an_empty_queue():
    for answer in [
        (1, "", ""),
        (0, '[{"ClusterId": 7', ""),
        (0, "Hello", ""),
        (0, "", "Failed to fetch ads"),
    ]:
        assert HTCondor().queue("", "me")[0].read(Answer(*answer)) is None
    assert listed(JobStatus="odd").unread_line("t")
    assert listed(JobStatus=9).entries[0].phase is Phase.UNKNOWN


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ((0, "12.0 - 12.4\n", ""), Verdict.ACCEPTED),
        ((124, "", ""), Verdict.BUSY),
        ((1, "", "ERROR: Failed to commit job submission into the queue.\n"), Verdict.UNCLEAR),
        ((1, "", "ERROR: Failed to commit job submission into the queue.\nERROR: No.\n"), Verdict.REFUSED),
        ((139, "", ""), Verdict.UNCLEAR),
    ],
)
def test_the_answer_of_condor_submit(answer, verdict):
    assert HTCondor().read_submission(Answer(*answer)).verdict is verdict
