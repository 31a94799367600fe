"""Calls every method of the engines' client, which checks each answer against REANA's own schema."""

import json
import sys
import time

from bravado.exception import HTTPNotFound
from reana_commons.config import OPENAPI_SPECS
from reana_commons.errors import REANAJobControllerSubmissionError

url, workspace, image = sys.argv[1:]
OPENAPI_SPECS["reana-job-controller"] = (url, "reana_job_controller.json")

from reana_commons.api_client import JobControllerAPIClient  # noqa: E402

client = JobControllerAPIClient("reana-job-controller")


def submit(**fields):
    usual = {
        "workflow_uuid": "uuid",
        "workflow_workspace": workspace,
        "image": image,
        "job_name": "rule (a=1)",
    }
    return client.submit(**usual | {"cmd": "true", "compute_backend": "slurmcern"} | fields)["job_id"]


def outcome(job_id):
    while (status := client.check_status(job_id).status) not in ("finished", "failed", "stopped"):
        time.sleep(0.1)
    return {"status": status, "log": client.get_logs(job_id), "cmd": client.check_status(job_id).cmd}


def refusal(**fields):
    try:
        return f"accepted as {submit(**fields)}"
    except REANAJobControllerSubmissionError as error:
        return str(error)


def is_unknown(job_id):
    try:
        client.check_status(job_id)
    except HTTPNotFound:
        return True
    return False


good = submit(cmd="echo π", slurm_partition="long", slurm_time="5", kubernetes_job_timeout=60)
bad = submit(cmd="exit 3", cvmfs_mounts="['lab.test']")
seen = {
    "good": outcome(good),
    "bad": outcome(bad),
    "cache": client.check_if_cached({"cmd": "true"}, {}, workspace).json(),
    "unknown": is_unknown("no-such-job"),
    "memory": refusal(compute_backend="kubernetes", kubernetes_memory_limit="9Gi"),
    "bad memory": refusal(compute_backend="kubernetes", kubernetes_memory_limit="4GB"),
    "uid": refusal(compute_backend="kubernetes", kubernetes_uid=5),
    "timeout": refusal(kubernetes_job_timeout=1209601),
    "image": refusal(image="other:1"),
    "htcondor": refusal(compute_backend="htcondorcern", htcondor_max_runtime="espresso"),
    "punch": refusal(compute_backend="compute4punch"),
}
print(json.dumps(seen))
