"""Each mistake in the set-up gets a message with its cure."""

import subprocess
import sys

import pytest
import yaml
from conformance.harness import BACKEND
from kubernetes_backend.sites import RBAC
from lab import machine
from lab.waiting import wait_until

from job_controller.backend import ControllerError, Secrets, State, TransientError
from job_controller_kubernetes.api import EVENTS, MissingRight
from job_controller_kubernetes.cluster_status import ClusterStatus, read_cluster_status

pytestmark = pytest.mark.kubernetes


def assert_check_and_submit_say(harness, words, **settings):
    controller = harness.open(**settings)
    with pytest.raises(ControllerError, match=words):
        controller.backend(BACKEND).check()
    controller.start()
    job = harness.ended(harness.submit("true"))
    assert job.state is State.FAILED
    assert words in job.reason


def changed_kubeconfig(site, tmp_path, *, cluster=None, user=None):
    config = yaml.safe_load(site.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster or {}
    config["users"][0]["user"] |= user or {}
    (tmp_path / "changed").write_text(yaml.safe_dump(config))
    return str(tmp_path / "changed")


def test_reading_the_settings_does_not_import_the_client():
    code = (
        "import sys; from job_controller.config.file import parse_config;"
        "parse_config({'backends': {'k': {'type': 'kubernetes'}}}); sys.exit('kubernetes' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_type_alone_is_enough(harness, site, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", f"{site.workspace}/absent:{site.kubeconfig}")
    harness.target.settings = {"type": "kubernetes"}
    harness.controller.backend(BACKEND).check()
    harness.run("true")


def test_a_missing_kubeconfig(harness):
    assert_check_and_submit_say(harness, "There is no kubeconfig at", kubeconfig=None)


def test_an_unknown_context(harness):
    assert_check_and_submit_say(harness, "kubectl config get-contexts", context="elsewhere")


def test_a_broken_kubeconfig_is_not_quoted(harness, tmp_path):
    (tmp_path / "broken").write_text("token: [hush-hush")
    assert_check_and_submit_say(harness, "not valid YAML", kubeconfig=str(tmp_path / "broken"))
    assert "hush" not in harness.controller.jobs()[0].reason


def test_a_wrong_token(harness, site, tmp_path):
    kubeconfig = changed_kubeconfig(site, tmp_path, user={"token": "wrong"})
    assert_check_and_submit_say(harness, "renew the token", kubeconfig=kubeconfig)


def test_a_certificate_that_does_not_fit(harness, site, tmp_path):
    kubeconfig = changed_kubeconfig(site, tmp_path, cluster={"tls-server-name": "other.invalid"})
    assert_check_and_submit_say(harness, "is not trusted", kubeconfig=kubeconfig)


def test_an_account_without_rights(harness, site):
    kubeconfig = site.cluster.kubeconfig_for(site.namespace, "default")
    assert_check_and_submit_say(harness, "kubernetes-rbac.yaml", kubeconfig=str(kubeconfig))


def test_jobs_are_followed_without_the_right_to_list_events(harness, site):
    site.apply(RBAC.read_text().replace("[events]", "[configmaps]"))
    api = harness.open().backend(BACKEND)._api

    def is_refused():
        try:
            list(api.items(EVENTS))
        except ControllerError as error:
            return isinstance(error, MissingRight)

    wait_until(is_refused, "the narrower role")
    assert read_cluster_status(api, "app=none", of_jobs=True) == ClusterStatus()


def test_a_setting_that_the_api_server_rejects(harness, site):
    assert_check_and_submit_say(harness, "no spaces allowed", pod_labels={"team": "no spaces allowed"})
    harness.close()
    assert list(site.workspace.iterdir()) == []


def test_check_asks_for_every_right_of_the_role_and_no_other(harness, site):
    [role] = (document for document in yaml.safe_load_all(RBAC.read_text()) if document["kind"] == "Role")
    granted = {
        f"{verb} {'/'.join([*rule['resources'], *rule.get('resourceNames', [])])}"
        for rule in role["rules"]
        for verb in rule["verbs"]
    }
    harness.secrets = Secrets(env={"TOKEN": "x"})
    kubeconfig = str(site.cluster.kubeconfig_for(site.namespace, "default"))
    controller = harness.open(kubeconfig=kubeconfig, user_secret="job-controller-user-secret")
    with pytest.raises(ControllerError) as refusal:
        controller.backend(BACKEND).check()
    assert set(str(refusal.value).split("may not ")[1].split(".")[0].split(", ")) == granted


def test_a_step_for_a_cluster_out_of_reach_can_be_cancelled(harness, site, tmp_path):
    server = f"https://127.0.0.1:{machine.free_port()}"
    controller = harness.open(kubeconfig=changed_kubeconfig(site, tmp_path, cluster={"server": server}))
    with pytest.raises(TransientError, match=f"{server}: Connection refused"):
        controller.backend(BACKEND).check()
    controller.start()
    job = harness.submit("true")
    harness.wait_for_log(job, "Cannot reach")
    controller.cancel([job.id])
    assert harness.ended(job).state is State.STOPPED


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (lambda site: {"host_path": "/not/on/the/node"}, "cannot mount the workspace"),
        (lambda site: {"claim": "absent"}, 'persistentvolumeclaim "absent" not found'),
        (lambda site: {"host_path": str(site.cluster.workspaces)}, "is not the controller's workspace"),
    ],
    ids=["no-folder", "no-claim", "another-folder"],
)
def test_a_workspace_that_pods_do_not_share(harness, site, source, words):
    harness.open(start_timeout=0.5, workspace_volumes=[{"path": str(site.workspace), **source(site)}]).start()
    job = harness.ended(harness.submit("echo ran"))
    assert job.state is State.FAILED
    assert words in job.reason
    assert "workspace_volumes" in job.reason
    assert "ran\n" not in harness.log(job)


def test_a_link_in_place_of_the_bookkeeping_folder_is_not_followed(harness, site, tmp_path):
    (tmp_path / "outside").mkdir()
    (site.workspace / ".job-controller").symlink_to(tmp_path / "outside")
    assert "Cannot write in" in harness.ended(harness.submit("true")).reason
    assert list((tmp_path / "outside").iterdir()) == []
