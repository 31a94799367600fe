"""A workflow states its resources once, and each backend translates them."""

import base64
import json
import re

import pytest
from engines.cwl.documents import tool
from runs.projects import CHECKOUT, IMAGE, serial, stage, step, yadage

from job_controller import Session
from job_controller.api.parsing import parse_job
from job_controller.backend import ControllerError, JobSpec
from job_controller.config.file import parse_config
from job_controller.engines.snakemake.resources import needs_of
from job_controller.runs.reana_yaml import load_analysis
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


@pytest.fixture
def third_party(tmp_path, monkeypatch):
    """Installs the type `pbs`."""
    info = tmp_path / "packages/pbs-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: pbs\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[job_controller.backends]\npbs = job_controller_local:LocalBackend\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    return {"state_dir": str(tmp_path / "state"), "backends": {"b": {"type": "pbs", "runtime": "none"}}}


def test_a_third_party_gets_the_resources_and_its_own_options_from_every_engine(project, third_party):
    own = {"pbs_queue": "long", "kubernetes_memory_limit": "1Gi"}
    more = {"hints": {"reana": own}, "requirements": {"ResourceRequirement": {"coresMin": 2}}}
    project.add("main.cwl", json.dumps({"cwlVersion": "v1.2", **tool("true", None, more)}))
    specs = []
    for workflow in (
        serial("true", **own),
        yadage(stage("a", step("true", resources=[own]))),
        {"type": "cwl", "file": "main.cwl"},
    ):
        project.write(workflow)
        analysis = load_analysis(project.reana_yaml, [], pytest.fail)
        (only,) = analysis.workflow.preview(analysis.parameters, project.workspace)[0]
        specs.append(only.spec(project.workspace, "b", ""))
    options = needs_of("Snakefile", "", 2, own, {}).options
    specs.append(JobSpec(name="", workspace="/w", image="", command="", options=options))
    assert [spec.options["pbs_queue"] for spec in specs] == ["long"] * 4
    assert [spec.resources for spec in specs] == [{"memory_mib": 1024}] * 2 + [
        {"memory_mib": 1024, "cpus": 2}
    ] * 2


def test_a_third_partys_options_pass_the_api_and_a_session(project, third_party):
    request = {
        "job_name": "a",
        "workflow_uuid": "",
        "workflow_workspace": str(project.folder),
        "docker_img": IMAGE,
    }
    request |= {
        "cmd": base64.b64encode(b"true").decode(),
        "pbs_hosts": ["a"],
        "lsf_queue": "x",
        "resources": 1,
    }
    config = parse_config(third_party | {"workspace_roots": [project.root]})
    spec, warnings = parse_job(json.dumps(request).encode(), config, lambda spec: ())
    assert spec.options == {"pbs_hosts": ["a"]} and "ignored: 'lsf_queue', 'resources'." in warnings[0]
    with Session(project.workspace, config=third_party) as session:
        session.submit("true", image="", options={"pbs_hosts": ["a"]}).wait()
        for options, words in (
            ({"slurm_cpu": 1}, "Did you mean 'slurm_cpus'"),
            ({"pbs_x": {1}}, "must be text"),
        ):
            with pytest.raises(ControllerError, match=words):
                session.submit("true", image="", options=options)
    assert [job.spec.options["pbs_hosts"] for job in project.jobs()] == [["a"]]


@pytest.mark.parametrize("room", ["core", "engines", "config", "workspace"])
def test_no_scheduler_is_named_outside_the_spellings(room):
    files = [
        path for path in (CHECKOUT / "job_controller" / room).rglob("*") if path.suffix in (".py", ".sh")
    ]
    names = re.compile("slurm|sbatch|condor|kubernetes|c4p|compute4punch", re.IGNORECASE)
    assert files and [path.name for path in files if names.search(path.read_text())] == []
