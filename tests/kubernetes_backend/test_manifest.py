"""The Job, compared with golden files. UPDATE_GOLDEN=1 writes them anew."""

import os
from pathlib import Path
from unittest import mock

import pytest
import yaml
from pydantic import ValidationError

from job_controller.backend import ControllerError, Job, JobSpec, Secrets
from job_controller.errors import Forbidden
from job_controller_kubernetes.api import JOBS, Api
from job_controller_kubernetes.backend import default_account
from job_controller_kubernetes.containers import script, workspace_mount
from job_controller_kubernetes.manifest import Account, job_manifest
from job_controller_kubernetes.options import step_options, unused_options
from job_controller_kubernetes.settings import KubernetesSettings

GOLDEN = Path(__file__).with_name("golden")

FULL_SETTINGS = {
    "workspace_volumes": [{"path": "/var/reana", "claim": "shared"}],
    "host_mounts": [{"host_path": "/mnt/data", "mount_path": "/data"}],
    "eos": True,
    "cvmfs_claim": "cvmfs",
    "image_pull_secrets": ["registry"],
    "env": {"DASK_SCHEDULER_URI": "tcp://scheduler.invalid:8786"},
    "uid": 1000,
    "gid": 0,
    "resources": {"cpu_request": 0.5, "memory_limit": "4Gi"},
    "timeout": 3600,
    "node_selector": {"pool": "jobs"},
    "kueue_queue": "local-queue-job",
    "kerberos_config_map": "krb5-conf",
    "name_prefix": "reana-run-job",
    "pod_labels": {"user-uuid": "someone"},
}
FULL_OPTIONS = {
    "cvmfs_mounts": "['atlas.cern.ch', 'sft.cern.ch']",
    "kerberos": True,
    "voms_proxy": True,
    "rucio": True,
    "kubernetes_uid": 1234,
    "kubernetes_cpu_limit": "2",
    "kubernetes_memory_request": "500K",
}
FULL_SECRETS = Secrets(
    env={
        "CERN_USER": "ada",
        "CERN_KEYTAB": "keytab",
        "VOMSPROXY_FILE": "proxy",
        "VONAME": "cms",
        "RUCIO_USERNAME": "ada",
    },
    files={"keytab": b"", "proxy": b""},
)
CASES = {"plain": ({}, {}, Secrets()), "full": (FULL_SETTINGS, FULL_OPTIONS, FULL_SECRETS)}


def settings(**keys):
    return KubernetesSettings(type="kubernetes", **keys)


def spec(options, image="bash:5"):
    return JobSpec(
        name="fit (n=2)",
        workspace="/var/reana/users/1/run",
        image=image,
        command="echo $(date) $$",
        workdir="fit",
        env={"PRICE": "$5"},
        options=options,
        workflow_uuid="run-1",
    )


def manifest(keys, options, secrets):
    job = Job(id="00000000-0000-4000-8000-000000000000", spec=spec(options))
    return job_manifest(job, settings(**keys), owner="owner", account=Account(501, 20), secrets=secrets).body


def test_a_job_with_secrets_of_its_own_expires_with_no_controller():
    assert manifest({}, {"secrets": ["KEY"]}, Secrets({"KEY": "x"}))["spec"]["ttlSecondsAfterFinished"] > 0


@pytest.mark.parametrize("case", CASES)
def test_the_job_equals_its_golden_file(case):
    body = manifest(*CASES[case])
    names = {script(name): f"<{name}>" for name in ("step.sh", "kerberos.sh", "voms_proxy.sh", "rucio.sh")}
    pod = body["spec"]["template"]["spec"]
    for container in pod["containers"] + pod.get("initContainers", []):
        container["command"] = [names.get(word, word) for word in container["command"]]
    path = GOLDEN / f"{case}.yaml"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(yaml.safe_dump(body, sort_keys=False))
    assert body == yaml.safe_load(path.read_text())


@pytest.mark.kubernetes
@pytest.mark.parametrize("case", CASES)
def test_the_api_server_accepts_every_field(site, case):
    body, api = manifest(*CASES[case]), Api(settings(kubeconfig=site.kubeconfig))
    accepted = api.create(JOBS, body, dryRun="All", fieldValidation="Strict")
    api.close()
    assert accepted["metadata"]["name"] == body["metadata"]["name"]


CAPPED = {
    "resources": {"memory_limit": "8Gi"},
    "max_resources": {"cpu_limit": "2", "memory_limit": "1Gi"},
    "max_timeout": 100,
}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"kubernetes_memory_limit": "4GB"}, ControllerError, "kubernetes_memory_limit: '4GB'"),
        ({"kubernetes_memory_limit": "1.5"}, ControllerError, "not a positive quantity"),
        ({"kubernetes_cpu_request": "0"}, ControllerError, "not a positive quantity"),
        ({"kubernetes_cpu_request": "0.5m"}, ControllerError, "not a positive quantity"),
        ({"kubernetes_memory_limit": "1025Mi"}, Forbidden, "most allowed is 1Gi"),
        ({"kubernetes_cpu_limit": "2001m"}, Forbidden, "most allowed is 2"),
        ({"kubernetes_memory_request": "9Gi"}, ControllerError, "above the memory limit"),
        ({"kubernetes_uid": 0}, Forbidden, "lowest allowed is 100"),
        ({"kubernetes_job_timeout": 101}, ControllerError, "most allowed is 100 s"),
        ({"cvmfs_mounts": "['atlas.cern.ch']"}, ControllerError, "no cvmfs_claim"),
    ],
)
def test_bad_options_are_refused(options, error, words):
    with pytest.raises(ControllerError, match=words) as refusal:
        step_options(spec(options), settings(**CAPPED))
    assert refusal.type is error


@pytest.mark.parametrize("cvmfs", ["", "false", "[]"])
def test_caps_allow_their_own_value_and_bind_no_default(cvmfs):
    options = step_options(spec({"kubernetes_cpu_limit": "2000m", "cvmfs_mounts": cvmfs}), settings(**CAPPED))
    assert options.resources == {"cpu_limit": "2000m", "memory_limit": "8Gi"}
    assert (options.timeout, options.cvmfs_repositories) == (100, ())


def test_an_image_that_is_a_path_is_refused():
    with pytest.raises(ControllerError, match="image_map"):
        step_options(spec({}, image="/images/tools.sif"), settings())


def test_options_without_effect_are_warned_about():
    options = {"unpacked_img": True, "kubernetes_gpus": 1, "kubernetes_uid": 500, "slurm_time": "5"}
    assert [warning.split()[0] for warning in unused_options(spec(options))] == [
        "unpacked_img",
        "kubernetes_gpus",
    ]


def test_kerberos_needs_its_keytab():
    with pytest.raises(ControllerError, match="the file that CERN_KEYTAB names"):
        manifest({}, {"kerberos": True}, Secrets(env=FULL_SECRETS.env))


@pytest.mark.parametrize(
    "keys",
    [
        {"workspace_volumes": [{"path": "/a"}]},
        {"workspace_volumes": [{"path": "a", "claim": "b"}]},
        {"max_resources": {"memory_limit": "4GB"}},
        {"timeout": 2, "max_timeout": 1},
        {"name_prefix": "x" * 27},
        {"namespace": "a/b"},
    ],
)
def test_bad_settings_are_refused(keys):
    with pytest.raises(ValidationError):
        settings(**keys)


@pytest.mark.parametrize(
    ("workspace", "on_node"),
    [("/a/run", "/one/run"), ("/a/b/run", "/two/run"), ("/a/b", "/two"), ("/ab", "/ab")],
)
def test_the_nearest_volume_holds_the_workspace(workspace, on_node):
    volumes = [{"path": "/a", "host_path": "/one"}, {"path": "/a/b/", "host_path": "/two"}]
    assert (
        workspace_mount(workspace, settings(workspace_volumes=volumes)).source["hostPath"]["path"] == on_node
    )


@pytest.mark.parametrize(("owner", "controller", "pod"), [(501, 0, 501), (0, 0, 0), (0, 1000, 1000)])
def test_only_root_runs_pods_as_root(owner, controller, pod):
    system = mock.Mock(stat=lambda _: mock.Mock(st_uid=owner, st_gid=20), geteuid=lambda: controller)
    with mock.patch("job_controller_kubernetes.backend.os", system):
        assert default_account("/w") == Account(pod, 20)
