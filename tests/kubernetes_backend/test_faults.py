"""What goes wrong in a cluster, on the real API server."""

import contextlib
import json
import threading

import pytest
import urllib3
from conformance.harness import BACKEND
from kubernetes import client
from kubernetes_backend.sites import RBAC, TIMEOUT, set_quota
from lab.waiting import wait_until

from job_controller.backend import Event, Report, Secrets, State
from job_controller_kubernetes.api import JOBS, connect
from job_controller_kubernetes.settings import KubernetesSettings

pytestmark = pytest.mark.kubernetes

UNTIL_TOLD = (
    'cd "$REANA_WORKSPACE"; echo once >>runs; echo before; until [ -e go ]; do sleep 0.2; done; echo after'
)


def running(harness, command=UNTIL_TOLD, **fields):
    job = harness.submit(command, **fields)
    harness.wait_for_log(job, "before\n")
    wait_until(lambda: harness.controller.job(job.id).state is State.RUNNING, "the job to run", TIMEOUT)
    return job


def says(harness, job, words):
    wait_until(lambda: words in harness.controller.job(job.id).reason, f"{words!r} in the reason", TIMEOUT)
    return harness.controller.job(job.id)


def failed(harness, job):
    job = harness.ended(job)
    assert job.state is State.FAILED, harness.log(job)
    return job


def test_a_deleted_pod_fails_its_step_keeps_its_last_words_and_is_not_replaced(harness, site):
    job = running(harness, "trap 'echo last words; sleep 1; exit 0' TERM; echo before; sleep 600 & wait")
    site.core.delete_namespaced_pod(site.pod_name(), site.namespace)
    assert "pod was deleted" in failed(harness, job).reason
    assert harness.output(job) == b"before\nlast words\n"
    assert site.pods_ever_created() == 1


def test_a_pod_deleted_while_the_watch_is_down_is_found_out_after_a_410(harness, site, throwaway, caplog):
    caplog.set_level("DEBUG", "job_controller_kubernetes.watch")
    job = running(harness)
    with throwaway.relay.silenced():
        site.core.delete_namespaced_pod(site.pod_name(), site.namespace, grace_period_seconds=0)
        wait_until(lambda: not site.pods(), "the pod to go", TIMEOUT)
        throwaway.compact_history()
        throwaway.relay.cut()
    assert "pod was deleted" in failed(harness, job).reason
    assert "(410)" in caplog.text
    assert harness.log(job).startswith("before\n")
    assert site.pods_ever_created() == 1


def test_a_job_deleted_while_the_controller_is_down_fails(harness, site):
    job = running(harness)
    harness.close()
    site.batch.delete_collection_namespaced_job(site.namespace, propagation_policy="Background")
    wait_until(lambda: not site.pods(), "the pod to go", TIMEOUT)
    assert "Job was deleted" in failed(harness, job).reason


def test_a_success_is_known_from_the_job_when_its_pod_was_cleared_away(harness, site):
    job = running(harness)
    harness.close()
    (site.workspace / "go").touch()
    wait_until(lambda: site.jobs()[0].status.succeeded, "the Job to succeed", TIMEOUT)
    site.core.delete_namespaced_pod(site.pod_name(), site.namespace)
    wait_until(lambda: not site.pods(), "the pod to go", TIMEOUT)
    assert "output may be incomplete" in harness.log(harness.finished(job))


def test_a_second_pod_does_not_run_the_step_again(harness, site):
    """Kueue suspends and resumes a Job that it preempts, which gives it a new pod."""
    job = running(harness)
    harness.close()
    name = site.jobs()[0].metadata.name
    site.batch.patch_namespaced_job(
        name, site.namespace, [{"op": "add", "path": "/spec/suspend", "value": True}]
    )
    wait_until(lambda: not site.pods(), "the pod to go", TIMEOUT)
    site.batch.patch_namespaced_job(
        name, site.namespace, [{"op": "add", "path": "/spec/suspend", "value": False}]
    )
    site.pod_name()
    assert "runs only once" in failed(harness, job).reason
    assert (site.workspace / "runs").read_text() == "once\n"


def test_an_invalid_image_name_fails_with_no_grace_period(harness):
    harness.open(start_timeout=3600).start()
    assert "InvalidImageName" in failed(harness, harness.submit("true", image="Not/An::Image")).reason


def test_an_image_that_cannot_be_pulled_is_waited_for_and_then_given_up(harness, site):
    harness.open(start_timeout=3600).start()
    job = harness.submit("true", image="localhost:1/missing:1")
    assert says(harness, job, "ImagePullBackOff").state is State.PENDING
    harness.close()
    harness.open(start_timeout=0.1, keep_statuses=["failed"]).start()
    reason = failed(harness, job).reason
    assert "cannot be pulled" in reason
    assert "localhost:1/missing:1" in reason
    wait_until(lambda: not site.jobs(), "the Job to go, so that it cannot start after all", TIMEOUT)


def test_a_step_that_no_node_can_take_fails(harness):
    harness.open(schedule_timeout=0.5).start()
    reason = failed(harness, harness.submit("true", options={"kubernetes_cpu_request": "5000"})).reason
    assert "Unschedulable" in reason
    assert "Insufficient cpu" in reason


def test_a_step_waits_without_limit_for_room_that_its_siblings_take_up(harness, site):
    harness.open(schedule_timeout=0.1).start()
    first = running(harness)
    too_large = harness.submit("true", options={"kubernetes_memory_request": "1P"})
    says(harness, too_large, "Insufficient memory")
    harness.run("sleep 0.5")
    assert harness.controller.job(too_large.id).state is State.PENDING
    (site.workspace / "go").touch()
    harness.finished(first)
    failed(harness, too_large)


def terminated(**fields):
    status = {"name": "job", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    return [status | {"state": {"terminated": fields}}]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (
            {"phase": "Succeeded", "containerStatuses": terminated(exitCode=0, reason="OOMKilled")},
            "memory (OOMKilled)",
        ),
        (
            {"phase": "Failed", "reason": "Evicted", "message": "Low on disk.", "containerStatuses": []},
            "(Evicted): Low on disk",
        ),
        (
            {
                "phase": "Failed",
                "reason": "DeadlineExceeded",
                "containerStatuses": terminated(exitCode=137, reason="Error"),
            },
            "600 s (DeadlineExceeded)",
        ),
    ],
    ids=["oom-though-succeeded", "evicted", "deadline"],
)
def test_the_pods_own_reason_is_reported_with_the_log(harness, site, stand_in_node, status, words):
    job = running(harness, options={"kubernetes_job_timeout": 600})
    changes = [{"op": "add", "path": f"/status/{key}", "value": value} for key, value in status.items()]
    with stand_in_node.paused():
        site.core.patch_namespaced_pod_status(site.pod_name(), site.namespace, changes)
    assert words in failed(harness, job).reason
    assert harness.output(job) == b"before\n"
    assert site.pods_ever_created() == 1


def test_an_eviction_through_the_api_is_named(harness, site):
    job = running(harness)
    name = site.pod_name()
    site.core.create_namespaced_pod_eviction(
        name, site.namespace, client.V1Eviction(metadata=client.V1ObjectMeta(name=name))
    )
    assert "EvictionByEvictionAPI" in failed(harness, job).reason
    assert harness.log(job).startswith("before\n")
    assert site.pods_ever_created() == 1


def test_the_time_limit_ends_a_step(harness, site):
    limit = 30 if site.cluster.has_real_kubelet else 2  # the pod's start counts too
    job = failed(harness, harness.submit("sleep 600", options={"kubernetes_job_timeout": limit}))
    assert f"time limit of {limit} s" in job.reason


def test_the_memory_limit_ends_a_step(harness, real_kubelet):
    job = harness.submit(
        "echo before; x=x; while :; do x=$x$x; done", options={"kubernetes_memory_limit": "32Mi"}
    )
    assert "limit of 32Mi" in failed(harness, job).reason
    assert harness.log(job).startswith("before\n")


def test_jobs_outlast_an_api_server_that_is_down(harness, site, throwaway):
    first = running(harness)
    throwaway.stop_api_server()
    try:
        second = harness.submit('echo once >>"$REANA_WORKSPACE/second"')
        assert says(harness, first, "Cannot reach").state is State.RUNNING
        assert says(harness, second, "Cannot reach").state is State.SUBMITTING
        (site.workspace / "go").touch()
    finally:
        throwaway.start_api_server()
    assert harness.output(harness.finished(first)) == b"before\nafter\n"
    harness.finished(second)
    assert (site.workspace / "second").read_text() == "once\n"


def test_a_refusal_just_after_an_outage_is_not_final(harness, site, throwaway):
    """As from an API server that has not loaded its roles yet."""
    client.RbacAuthorizationV1Api(site.client).delete_namespaced_role("job-controller", site.namespace)
    with throwaway.relay.refusing():
        job = harness.submit("true")
        says(harness, job, "Cannot reach")
    assert says(harness, job, "(403)").state is State.SUBMITTING
    site.apply(RBAC.read_text())
    harness.finished(job)


def test_a_log_goes_on_after_cut_links_with_nothing_lost_or_repeated(harness, site, throwaway):
    # Few lines: the emulated containerd is so slow that it drops a burst of short ones when a container ends.
    job = running(harness, f"{UNTIL_TOLD}; printf '%01000d\\n' $(seq 600)")
    throwaway.relay.cut_after(300_000, "down")
    (site.workspace / "go").touch()
    harness.finished(job)
    assert harness.output(job).decode().split() == ["before", "after", *(f"{n:01000}" for n in range(1, 601))]


def test_a_repeated_submission_meets_409_even_when_its_own_job_fills_the_quota(harness, site):
    set_quota(site, {"count/jobs.batch": "1"})
    harness.secrets = Secrets(env={"TOKEN": "x"})
    controller = harness.open(node_selector={"no-such": "node"})
    backend, job = controller.backend(BACKEND), harness.submit("true")
    backend.context.record([Report(job.id, Event.SUBMIT)])
    for hard in ("1", "1", "5"):
        set_quota(site, {"count/jobs.batch": hard})
        assert [report.event for report in backend.submit([controller.job(job.id)])] == [Event.QUEUED]
    controller.start()
    assert (len(site.jobs()), len(site.secrets()), site.pods_ever_created()) == (1, 1, 1)


ONE_AT_A_TIME = """
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {{name: {namespace}}}
spec:
  type: Limited
  limited: {{nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {{type: Reject}}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{name: {namespace}}}
spec:
  matchingPrecedence: 100
  priorityLevelConfiguration: {{name: {namespace}}}
  rules:
    - subjects: [{{kind: ServiceAccount, serviceAccount: {{namespace: {namespace}, name: job-controller}}}}]
      resourceRules: [{{verbs: [create], apiGroups: [batch], resources: [jobs], namespaces: ["*"]}}]
"""


def test_a_submission_that_meets_429_is_made_later(harness, site, throwaway):
    site.apply(ONE_AT_A_TIME.format(namespace=site.namespace))
    login = connect(KubernetesSettings(type="kubernetes", kubeconfig=site.kubeconfig))
    url, done = login.server + JOBS.format(namespace=site.namespace), threading.Event()

    def post(body):
        return login.pool.urlopen("POST", url, body=body, headers=login.headers(), retries=False).status

    def slow_body():
        yield b"{"
        done.wait(TIMEOUT)

    def hold_a_place():
        with contextlib.suppress(urllib3.exceptions.HTTPError):  # it may be turned away itself
            post(slow_body())

    def is_turned_away():
        threading.Thread(target=hold_a_place, daemon=True).start()
        return post(b"{}") == 429

    try:
        wait_until(is_turned_away, "a slow request to take the account's one place", TIMEOUT)
        job = harness.submit("true")
        assert says(harness, job, "(429)").state is State.SUBMITTING
    finally:
        done.set()
    harness.finished(job)
    assert site.pods_ever_created() == 1


def test_a_full_quota_of_jobs_is_waited_out(harness, site):
    set_quota(site, {"count/jobs.batch": "0"})
    job = harness.submit("true")
    assert says(harness, job, "exceeded quota").state is State.SUBMITTING
    set_quota(site, {"count/jobs.batch": "1"})
    harness.finished(job)
    assert site.pods_ever_created() == 1


def test_a_quota_that_never_admits_the_pod_is_reported(harness, site):
    set_quota(site, {"pods": "0"})
    harness.open(schedule_timeout=0.5).start()
    assert "exceeded quota" in failed(harness, harness.submit("true")).reason


def test_a_pod_that_the_namespaces_policy_forbids_is_reported(harness, site):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    site.apply(
        json.dumps(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": site.namespace, "labels": labels}}
        )
    )
    harness.open(start_timeout=0.5).start()
    assert "hostPath volumes" in failed(harness, harness.submit("true")).reason
