"""A workflow states its resources once, and each backend translates them."""

import pytest

from job_controller.backend import ControllerError, JobSpec
from job_controller.config.file import parse_config
from job_controller_batch.resources import request_for
from job_controller_kubernetes.options import step_options

ALL = {"cpus": 1.5, "memory_mib": 953.7, "seconds": 61, "gpus": 2, "gpu_type": "a100", "disk_mib": 10}


def asked(kind, options, **keys):
    keys |= {} if kind == "kubernetes" else {"host": "unused"}
    settings = parse_config({"backends": {"b": {"type": kind, **keys}}}).backends["b"]
    spec = JobSpec(name="fit", workspace="/w", image="i", command="", options=options)
    if kind == "kubernetes":
        return dict(step_options(spec, settings).resources), step_options(spec, settings).timeout
    return " ".join(settings.scheduler.options(request_for(settings, spec).needs))


def test_each_backend_translates_them():
    options = {"resources": ALL | {"tasks": 3}}
    assert (
        asked("slurm", options)
        == "--time=0:01:01 --cpus-per-task=2 --mem=954M --gpus-per-node=a100:2 --ntasks=3"
    )
    assert asked("htcondor", options) == (
        "request_cpus=6 request_memory=954M request_disk=10M request_gpus=2 "
        'require_gpus=regexp("a100", DeviceName, "i") MY.MaxRuntime=61'
    )
    amounts = {"cpu_request": "1500m", "memory_request": "954Mi", "memory_limit": "954Mi"}
    assert asked("kubernetes", options) == (amounts, 61)


def test_they_win_over_rules_and_yield_to_a_backends_own_fields():
    rules = [{"match": "*", "cpus": 4, "memory": "1G", "time": "5"}]
    options = {"resources": {"cpus": 2, "seconds": 600}, "slurm_time": "7", "kubernetes_memory_limit": "2Gi"}
    assert asked("slurm", options, rules=rules) == "--time=7 --cpus-per-task=2 --mem=1024M"
    memory = {"resources": {"memory_mib": 500}}
    assert asked("kubernetes", memory | {"kubernetes_memory_limit": "1Mi"})[0] == {"memory_limit": "1Mi"}
    assert asked("kubernetes", memory | {"kubernetes_memory_limit": "1Gi"})[0]["memory_request"] == "500Mi"
    with pytest.raises(ControllerError, match="cpus cannot be 10000000"):
        asked("slurm", {"resources": {"cpus": 10**7}})


def test_a_job_that_an_older_release_accepted_asks_for_the_same():
    old = {"slurm_cpus": 2, "kubernetes_cpu_request": "2", "htcondor_request_cpus": "2"}
    for kind in ("slurm", "htcondor", "kubernetes"):
        assert asked(kind, old) == asked(kind, {"resources": {"cpus": 2}})
