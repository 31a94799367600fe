"""REANA's HTTP contract, as judged by REANA's client and by schemathesis."""

import json

import pytest
from lab import machine
from reana.libraries import VERSIONS, program, run_script
from reana.pod import IMAGE


@pytest.mark.parametrize("version", VERSIONS)
def test_the_engines_client_takes_every_answer(on_slurm, lab, version):
    pod = on_slurm(
        {
            "REANA_KUBERNETES_JOBS_MAX_USER_MEMORY_LIMIT": "8Gi",
            "REANA_VETTED_CONTAINER_IMAGES": json.dumps({"enabled": True, "allowlist": [IMAGE]}),
        }
    )
    seen = run_script(version, "use_client.py", pod.url, pod.workspace, IMAGE)
    assert (seen["good"]["status"], seen["good"]["cmd"]) == ("finished", "echo π")
    assert seen["good"]["log"].startswith("π\n")
    assert seen["bad"]["status"] == "failed"
    assert "exit code 3" in seen["bad"]["log"]
    assert seen["cache"] == {"cached": False, "result_path": None}
    assert seen["unknown"]
    for refusal, words in {
        "memory": "the most allowed is 8Gi",
        "bad memory": "'4GB'",
        "uid": "the lowest allowed is 100",
        "timeout": "the most allowed is 1209600 s",
        "image": "not among the vetted ones",
        "htcondor": "set HTCONDOR_HOSTNAME",
        "punch": "secrets-add --env HELMHOLTZ_TOP",
    }.items():
        assert words in seen[refusal]
    assert len(pod.get("/jobs").json()["jobs"]) == 2
    pod.get("/shutdown")
    asked = {(run["partition"], run["time_limit"]) for run in lab.completed_jobs()}
    assert asked == {("long", "5"), ("short", "60")}


def test_refusals_have_reanas_statuses(on_host):
    pod = on_host(
        {
            "REANA_KUBERNETES_JOBS_MAX_USER_CPU_LIMIT": "2",
            "REANA_KUBERNETES_JOBS_MIN_USER_UID": "500",
            "REANA_VETTED_CONTAINER_IMAGES": json.dumps({"enabled": True, "allowlist": [IMAGE]}),
        }
    )
    for fields, status in [
        ({"kubernetes_cpu_limit": "2001m"}, 403),
        ({"kubernetes_cpu_limit": "two"}, 400),
        ({"kubernetes_uid": 499}, 403),
        ({"kubernetes_job_timeout": 1209601}, 400),
        ({"docker_img": "bash:5"}, 403),
    ]:
        assert pod.refusal(compute_backend="kubernetes", **fields)[0] == status, fields
    assert pod.get("/jobs").json() == {"jobs": []}


@pytest.mark.slow
def test_schemathesis_finds_no_answer_that_breaks_the_document(on_host, tmp_path):
    """Its jobs are accepted, and fail for want of a Kubernetes cluster, so no made-up command ever runs."""
    pod = on_host({"JOB_CONTROLLER_CONFIG_YAML": ""})
    document = pod.get("/apispec").json()
    fields = document["components"]["schemas"]["JobRequest"]["properties"]
    fields["workflow_workspace"]["enum"] = [str(pod.workspace)]
    fields["docker_img"]["examples"] = [IMAGE]
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [program("schemathesis", "schemathesis"), "run", "openapi.json", f"--url={pod.url}"]
    command += [f"--checks={checks},unsupported_method", "--max-examples=15", "--seed=1", "--no-color"]
    command += ["--suppress-health-check=all", "--generation-database=none"]
    machine.run(
        [*command, "--phases=examples,coverage,fuzzing", "--exclude-path=/shutdown"], cwd=tmp_path, env={}
    )
    assert pod.get("/jobs").json()["jobs"]
    machine.run([*command, "--phases=coverage", "--include-path=/shutdown"], cwd=tmp_path, env={})
    assert pod.get("/health").json() == {"status": "shut down"}
