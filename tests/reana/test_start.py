"""REANA's start, with nothing but REANA's variables."""

import json
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from kubernetes_backend.sites import RBAC, Site
from lab import machine
from lab.waiting import wait_until
from reana.pod import PATIENCE, USER_ID

TOKEN = "0123456789abcdef"
ASK = """
import http.client, json, sys
statuses = []
for source, target, method, path, headers in json.load(sys.stdin):
    connection = http.client.HTTPConnection(target, 5000, source_address=source and (source, 0))
    connection.request(method, path, headers=headers)
    statuses.append(connection.getresponse().status)
print(json.dumps(statuses))
"""


def ask_in_network(pod, requests):
    enter = ["nsenter", f"--target={pod.process.pid}", "--user", "--net", "--preserve-credentials"]
    return json.loads(machine.run([*enter, sys.executable, "-c", ASK], input=json.dumps(requests)).stdout)


@pytest.mark.slow_except("paramiko")
@pytest.mark.parametrize("transport", ["paramiko", "openssh"])
def test_an_account_with_no_home_runs_a_step_on_slurm(on_slurm, transport):
    pod = on_slurm(transport=transport)
    pod.run(f"cd {pod.workspace} && echo whole > result")
    assert (pod.workspace / "result").read_text() == "whole\n"


def test_an_unknown_host_is_refused(on_slurm, lab):
    pod = on_slurm({"SLURM_SSH_KNOWN_HOSTS": lab.known_hosts.read_text().replace("127.0.0.1", "other.test")})
    assert "not in known_hosts" in pod.run("true", status="failed")
    assert lab.logins() == 0


@pytest.mark.parametrize("ending", ["/shutdown", "SIGTERM"])
def test_the_end_of_the_pod_stops_running_and_waiting_jobs(on_slurm, lab, database, ending):
    pod = on_slurm(database.variables, max_jobs=2)
    jobs = [pod.submit("echo begun; sleep 1000") for _ in range(3)]
    wait_until(lambda: all("begun" in pod.log(job) for job in jobs[:2]), "two running steps", PATIENCE)
    if ending == "/shutdown":
        assert pod.get("/shutdown").status_code == 200
        assert pod.refusal()[0] == 400
        pod.process.kill()
    else:
        pod.process.terminate()
        assert pod.process.wait(PATIENCE) == 0
    rows = database.query("SELECT status, logs, finished_at FROM __reana.job ORDER BY created")
    assert [(row["status"], row["finished_at"]) for row in rows] == [("stopped", None)] * 3
    assert ["begun" in row["logs"] for row in rows] == [True, True, False]
    assert not list(Path(pod.variables["SLURM_HOME_PATH"]).rglob("cluster_key"))
    wait_until(lambda: not lab.run("squeue -h").stdout, "an empty queue")


def test_debug_mode_starts_no_second_manager_and_no_console(on_host):
    pod = on_host({"FLASK_DEBUG": "1", "FLASK_ENV": "development"})
    pod.run("true", compute_backend=None)
    assert pod.get("/console").status_code == 404
    assert pod.get("/jobs").headers["Server"] == "job-controller"
    assert pod.output.count("Listening on") == 1


def test_a_workspace_must_lie_under_reanas_roots(on_host, tmp_path):
    for name in ("shared/a", "mapped/a", "on-node/a"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "shared/link").symlink_to(tmp_path / "workspace")
    paths = json.dumps({str(tmp_path / "on-node"): str(tmp_path / "mapped")})
    pod = on_host({"SHARED_VOLUME_PATH": str(tmp_path / "shared"), "WORKSPACE_PATHS": paths})
    statuses = [
        pod.post(compute_backend="here", workflow_workspace=str(tmp_path / name)).status_code
        for name in ("workspace", "shared/link", "on-node/a", "shared/a", "mapped/a")
    ]
    assert statuses == [403, 403, 403, 201, 201]


def test_a_wrong_setting_reaches_the_user_as_the_reason_of_a_refusal(on_host):
    pod = on_host({"WORKSPACE_PATHS": "/var/reana"})
    assert pod.get("/jobs").status_code == 200
    status, message = pod.refusal()
    assert status == 400
    assert "WORKSPACE_PATHS cannot be read. Write it like" in message


@pytest.mark.parametrize("uwsgi", [None, {}], ids=["flask", "uwsgi"])
def test_other_pods_are_refused(on_host, uwsgi):
    pod = on_host(own_network=True, uwsgi=uwsgi)
    asked = [
        (None, "0.0.0.0", "GET", "/jobs", {}),
        (None, "localhost", "GET", "/jobs", {}),
        ("192.0.2.2", "192.0.2.1", "GET", "/jobs", {}),
        ("192.0.2.2", "192.0.2.1", "POST", "/jobs", {"Host": "0.0.0.0:5000", "X-Forwarded-For": "127.0.0.1"}),
        ("192.0.2.2", "192.0.2.1", "DELETE", "/jobs/x/", {}),
        ("127.0.0.6", "192.0.2.1", "GET", "/jobs", {}),
        ("192.0.2.2", "192.0.2.1", "GET", "/shutdown", {}),
        ("192.0.2.2", "192.0.2.1", "GET", "/health", {}),
    ]
    assert ask_in_network(pod, asked) == [200, 200, 403, 403, 403, 403, 403, 200]


@pytest.mark.slow_except("deleted")
@pytest.mark.parametrize("ending", ["deleted", "evicted", "removed by force"])
def test_the_kubelet_gets_through_to_shutdown_and_other_pods_do_not(on_host, kubernetes_lab, ending):
    def shut_down_from(address):
        port = int(pod.url.rpartition(":")[2])
        with closing(HTTPConnection("127.0.0.1", port, PATIENCE, (address, 0))) as connection:
            connection.request("GET", "/shutdown")
            return connection.getresponse().status

    with Site(kubernetes_lab) as site:
        name, node, other_pod = "reana-run-batch-own", "127.0.0.7", "127.0.0.6"
        metadata = {"name": name, "finalizers": ["lab.test/stay"] if ending == "deleted" else []}
        spec = {"schedulerName": "none", "containers": [{"name": "job-controller", "image": "none"}]}
        site.core.create_namespaced_pod(site.namespace, {"metadata": metadata, "spec": spec})
        site.core.patch_namespaced_pod_status(name, site.namespace, {"status": {"hostIP": node}})
        variables = {"KUBECONFIG": str(site.kubeconfig), "REANA_RUNTIME_KUBERNETES_NAMESPACE": site.namespace}
        # The shipped Role may read a Secret of this name only, so it is made to cover REANA's.
        site.apply(RBAC.read_text().replace("job-controller-user-secret", f"reana-secretsstore-{USER_ID}"))
        pod = on_host(variables | {"HOSTNAME": name})
        job = pod.submit("sleep 1000", compute_backend=None)
        assert shut_down_from(other_pod) == 403
        pod.wait(job, "running")
        if ending != "evicted":
            site.core.delete_namespaced_pod(name, site.namespace)
        assert shut_down_from(node if ending == "evicted" else other_pod) == 200
        assert pod.status(job) == "stopped"


@pytest.mark.parametrize("uwsgi", [None, pytest.param({}, marks=pytest.mark.slow)], ids=["flask", "uwsgi"])
def test_a_token_lets_other_pods_in_and_the_engine_needs_none(on_host, uwsgi):
    pod = on_host({"JOB_CONTROLLER_TOKEN": TOKEN}, own_network=True, uwsgi=uwsgi)
    asked = [
        (None, "0.0.0.0", "GET", "/jobs", {}),
        ("192.0.2.2", "192.0.2.1", "GET", "/jobs", {}),
        ("192.0.2.2", "192.0.2.1", "GET", "/jobs", {"Authorization": f"Bearer {TOKEN}"}),
        ("192.0.2.2", "192.0.2.1", "GET", "/shutdown", {}),
        ("192.0.2.2", "192.0.2.1", "GET", "/shutdown", {"Authorization": f"Bearer {TOKEN}"}),
    ]
    assert ask_in_network(pod, asked) == [200, 401, 200, 401, 200]


@pytest.mark.slow
def test_a_workflow_removes_what_others_left_on_the_cluster_a_week_ago(on_slurm, lab):
    home = {"SLURM_HOME_PATH": str(lab.scratch / "for-three-workflows")}
    mirrors = []
    for days in (6, 8):
        pod = on_slurm(home)
        pod.run("true")
        pod.get("/shutdown")
        pod.process.kill()
        mirrors += set(Path(home["SLURM_HOME_PATH"]).glob(".job-controller/*/workspaces/*")) - set(mirrors)
        lab.run(f"find {mirrors[-1]} -exec touch --no-dereference --date '{days} days ago' {{}} +")
    on_slurm(home).run("true")
    wait_until(lambda: not mirrors[1].exists(), "the older mirror to go", PATIENCE)
    assert mirrors[0].exists()
