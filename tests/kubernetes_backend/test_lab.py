"""The Kubernetes lab itself, on whichever cluster JOB_CONTROLLER_TEST_KUBERNETES names."""

import json
import os
import stat

import pytest
from kubernetes import client, config, watch
from lab.kubernetes import ThrowawayCluster, cluster_from_environment
from lab.waiting import wait_until

# An emulated guest boots slowly on a busy machine.
pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_from_environment(tmp_path_factory.mktemp("workspaces")) as cluster:
        yield cluster


class Job:
    """A Job in a namespace and a workspace of its own."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.core = client.CoreV1Api(cluster.api_client())
        self.namespace = cluster.new_namespace()
        self.workspace = cluster.workspaces / self.namespace
        self.workspace.mkdir()
        self.workspace.chmod(0o777)  # on an external cluster, the pod's account is not ours

    def start(self, script):
        container = {
            "name": "job",
            "image": self.cluster.image,
            "command": ["bash", "-c", script],
            "workingDir": str(self.workspace),
            "volumeMounts": [{"name": "shared", "mountPath": str(self.workspace), "subPath": self.namespace}],
        }
        pod = {
            "restartPolicy": "Never",
            "securityContext": {"runAsUser": 1000, "runAsGroup": 0},
            "containers": [container],
            "volumes": [{"name": "shared", "persistentVolumeClaim": {"claimName": "workspaces"}}],
        }
        spec = {"backoffLimit": 0, "template": {"spec": pod}}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec}
        self.cluster.claim_workspaces(self.namespace, "workspaces")
        self.cluster.apply(json.dumps(job), self.namespace)

    def pod_in_phase(self, *phases):
        def pods():
            return [
                p for p in self.core.list_namespaced_pod(self.namespace).items if p.status.phase in phases
            ]

        wait_until(pods, f"a pod that is {' or '.join(phases)}", timeout=300)
        return pods()[0]

    def log(self, **options):
        name = self.pod_in_phase("Running", "Succeeded", "Failed").metadata.name
        return self.core.read_namespaced_pod_log(name, self.namespace, **options)


def test_a_job_writes_real_files_in_the_workspace(cluster):
    job = Job(cluster)
    job.start("umask 002; mkdir out; echo $UID >out/result; chmod 754 out/result; ln -s out/result link")

    assert job.pod_in_phase("Succeeded", "Failed").status.phase == "Succeeded", job.log()
    assert (job.workspace / "link").read_text() == "1000\n"
    assert os.readlink(job.workspace / "link") == "out/result"
    assert stat.S_IMODE((job.workspace / "out/result").stat().st_mode) == 0o754


def test_the_log_is_read_while_a_job_runs_and_after_it_fails(cluster):
    job = Job(cluster)
    job.start("echo waiting; until [ -e go ]; do sleep 0.2; done; cat go; exit 3")
    wait_until(lambda: job.log().startswith("waiting"), "the first line")
    (job.workspace / "draft").write_text("from the host\n")
    (job.workspace / "draft").rename(job.workspace / "go")

    assert job.log(follow=True) == "waiting\nfrom the host\n"
    assert job.pod_in_phase("Failed").status.container_statuses[0].state.terminated.exit_code == 3
    assert job.log(tail_lines=1, limit_bytes=4) == "from"


def test_an_account_has_only_its_own_rights(cluster):
    namespace = cluster.new_namespace()
    account = config.new_client_from_config(str(cluster.kubeconfig_for(namespace, "default")))

    with pytest.raises(client.ApiException, match=f"system:serviceaccount:{namespace}:default") as refusal:
        client.CoreV1Api(account).list_namespaced_pod(namespace)
    assert refusal.value.status == 403


def test_a_watch_from_before_a_compaction_answers_410(cluster):
    if not isinstance(cluster, ThrowawayCluster):
        pytest.skip("needs the lab's own etcd")
    list_pods = client.CoreV1Api(cluster.api_client()).list_namespaced_pod
    version = list_pods("default").metadata.resource_version
    cluster.compact_history()

    with pytest.raises(client.ApiException) as refusal:
        list(watch.Watch().stream(list_pods, "default", resource_version=version, timeout_seconds=30))
    assert refusal.value.status == 410
