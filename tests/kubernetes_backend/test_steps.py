"""What is particular to steps on Kubernetes. tests/conformance has the rest."""

import base64
import json
import os
import threading
import tracemalloc

import pytest
from kubernetes_backend.sites import TIMEOUT
from lab.waiting import wait_until
from runs.test_secrets import files_with

from job_controller.backend import Secrets, State
from job_controller_kubernetes import log_copies

pytestmark = pytest.mark.kubernetes


def test_text_that_kubernetes_would_expand_arrives_as_it_is(harness):
    text = "$(FIRST) $$(FIRST) $$ $$$ $(REANA_WORKSPACE) $"
    env = {"FIRST": "expanded", "SECOND": text, "PATH": "/no/$(FIRST)"}
    job = harness.run(
        f"""echo '{text}'; echo "$SECOND"; echo "$PATH $PWD $IMAGE_VARIABLE $#" """,
        env=env,
        workdir="$(FIRST)",
    )
    assert harness.output(job).decode() == f"{text}\n{text}\n/no/$(FIRST) / from-image 0\n"
    assert (harness.workspace / "$(FIRST)").is_dir()


def test_a_command_of_two_megabytes_runs(harness):
    text = "$$ π $(x)\n" * 200_000
    harness.run(f"cat >\"$REANA_WORKSPACE/seen\" <<'END'\n{text}END")
    assert (harness.workspace / "seen").read_text() == text
    assert os.listdir(harness.workspace) == ["seen"]


def test_a_step_can_kill_itself(harness):
    job = harness.ended(harness.submit("kill -INT $$; echo survived"))
    assert (job.details["exit_code"], harness.output(job)) == (130, b"")


def test_a_workspace_on_a_claim_with_another_account_and_a_host_mount(harness, site):
    site.cluster.claim_workspaces(site.namespace, "shared")
    site.workspace.chmod(0o777)
    data = site.cluster.workspaces / f"{site.namespace}-data"
    data.mkdir()
    (data / "input").write_text("from the node\n")
    harness.open(
        workspace_volumes=[{"path": str(site.cluster.workspaces), "claim": "shared"}],
        host_mounts=[{"host_path": str(data), "mount_path": "/data", "read_only": True}],
        image_map={"docker.io/library/alias:latest": site.cluster.image},
        gid=0,
    ).start()
    command = 'id -u; id -g; cat /data/input >"$REANA_WORKSPACE/copy"; ! touch /data/new 2>/dev/null'
    job = harness.run(command, image="alias", options={"kubernetes_uid": 1234})
    assert harness.output(job) == b"1234\n0\n"
    assert (site.workspace / "copy").read_text() == "from the node\n"


def test_a_workspace_that_the_uid_may_not_enter_is_explained(harness, site, real_kubelet):
    site.workspace.chmod(0o700)
    job = harness.ended(harness.submit("true", options={"kubernetes_uid": 1234}))
    assert "uid 1234 may not enter" in job.reason


def test_secrets_are_in_no_spec_and_go_with_the_job(harness, site):
    values = {"STORED": b"hush-1", "stored.pem": b"hush-2", "BOTH": b"overridden"}
    metadata = {
        "name": "job-controller-user-secret",
        "annotations": {"secrets_types": '{"stored.pem": "file"}'},
    }
    data = {name: base64.b64encode(value).decode() for name, value in values.items()}
    site.apply(json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}))
    harness.secrets = Secrets(env={"BOTH": "hush-3"}, files={"a name": b"hush-4"})
    harness.open(user_secret=metadata["name"]).start()

    job = harness.submit("echo $STORED $BOTH $(cat /etc/reana/secrets/*); sleep 600")
    harness.wait_for_log(job, "hush-1 hush-3 hush-4hush-2\n")
    assert "hush" not in str(site.jobs() + site.pods())
    assert len(site.secrets()) == 2
    harness.controller.cancel([job.id])
    wait_until(lambda: len(site.secrets()) == 1 and not site.pods(), "the pod and its Secret to go", TIMEOUT)


def test_a_steps_own_secret_and_umask(harness, site, monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "hush-$(7f3a)")
    harness.open(keep_statuses=["failed"], env={"KEY": "the site's"}).start()
    command = f"cd {site.workspace}; mkdir made; echo ${{#KEY}} > made/out; echo is $KEY; "
    gate = "until [ -e go ]; do sleep 0.1; done; false"
    job = harness.submit(command + gate, options={"secrets": ["KEY"]}, umask=0o077)
    harness.wait_for_log(job, "is ***\n")
    assert "7f3a" not in str(site.jobs() + site.pods())
    (site.workspace / "go").touch()
    harness.ended(job)
    wait_until(lambda: not site.secrets() and not site.pods(), "the pod and its Secret to go", TIMEOUT)
    assert (site.workspace / "made/out").read_text() == "12\n"
    assert [(site.workspace / name).stat().st_mode & 0o777 for name in ("made", "made/out")] == [0o700, 0o600]
    assert files_with("7f3a", tmp_path, site.workspace) == []


def test_only_jobs_with_a_status_to_keep_are_kept(harness, site):
    harness.open(
        keep_statuses=["failed"], name_prefix="own", user_secret="job-controller-user-secret"
    ).start()
    good, bad = harness.submit("true"), harness.submit("false")
    harness.finished(good), harness.ended(bad)
    harness.close()
    assert [job.metadata.name for job in site.jobs()] == [f"own-{bad.id}"]
    assert os.listdir(site.workspace) == []


# The real helper images are out of reach. These functions take the place of their programs.
FAKE_PROGRAMS = b"""
kinit() { [[ $CERN_USER == ada ]] || { echo "unknown principal"; return 1; }; echo "$*" >"$KRB5CCNAME"; }
voms-proxy-init() { echo "$(cat) $3 $(stat -c %a "$5")" >"$9"; }
j2() { echo "$RUCIO_CFG_ACCOUNT $RUCIO_CFG_RUCIO_HOST $RUCIO_CFG_AUTH_HOST"; }
cp() { :; }
"""


def with_helpers(harness, **env):
    variables = {"BASH_ENV": "/etc/reana/secrets/fakes", "CERN_USER": "ada", "CERN_KEYTAB": "keytab"}
    files = {"fakes": FAKE_PROGRAMS, "keytab": b"", "userkey.pem": b"key", "usercert.pem": b"certificate"}
    harness.secrets = Secrets(env=variables | env, files=files)
    images = dict.fromkeys(["kerberos_image", "voms_proxy_image", "rucio_image"], harness.target.image)
    harness.open(kerberos_realm="LAB.INVALID", **images).start()


def test_helpers_hand_their_credentials_to_the_step(harness):
    with_helpers(
        harness,
        VONAME="CMS",
        VOMSPROXY_PASS="cGFzcw==",
        RUCIO_USERNAME="ada",
        RUCIO_RUCIO_HOST="rucio.invalid",
        RUCIO_AUTH_HOST="auth.invalid",
    )
    options = {"kerberos": True, "voms_proxy": True, "rucio": True}
    job = harness.run('cat "$KRB5CCNAME" "$X509_USER_PROXY" "$RUCIO_CONFIG"', options=options)
    assert harness.output(job).decode().splitlines() == [
        "-k -t /etc/reana/secrets/keytab ada@LAB.INVALID",
        "pass cms 600",
        "ada rucio.invalid auth.invalid",
    ]


def test_a_helper_that_fails_is_named_with_its_output(harness):
    with_helpers(harness, CERN_USER="nobody")
    job = harness.ended(harness.submit("true", options={"kerberos": True, "rucio": True}))
    assert "krb5-init failed" in job.reason
    assert "krb5-init: unknown principal" in harness.log(job)
    assert "without a Rucio config: it lacks the variable VONAME" in harness.log(job)


def test_the_log_of_a_step_that_is_not_followed_is_read_on_demand(harness, site, monkeypatch):
    monkeypatch.setattr(log_copies, "MOST_FOLLOWED", 0)
    job = harness.submit('echo one; until [ -e "$REANA_WORKSPACE/go" ]; do sleep 0.2; done; printf two')
    harness.wait_for_log(job, "one\n")
    (site.workspace / "go").touch()
    assert harness.output(harness.finished(job)) == b"one\ntwo"


def test_a_long_log_is_kept_whole_and_never_held_in_memory(harness, site):
    """It outgrows the 10 MiB at which a kubelet rotates it."""
    megabytes = int(os.environ.get("JOB_CONTROLLER_TEST_LOG_MEGABYTES", 24))
    pause = 1 if site.cluster.has_real_kubelet else 0
    harness.run("true")
    megabyte = f"yes {'x' * 9999} | head -n 100"
    command = f"sleep {5 * pause}; for _ in $(seq {megabytes}); do {megabyte}; sleep {pause}; done"
    only_ours = [
        tracemalloc.Filter(True, "*/job_controller_kubernetes/*"),
        tracemalloc.Filter(True, "*/urllib3/*"),
    ]
    tracemalloc.start()
    try:
        job, peak = harness.submit(command), 0
        while not harness.controller.wait([job.id], 0.1):
            held = tracemalloc.take_snapshot().filter_traces(only_ours).traces
            peak = max(peak, sum(trace.size for trace in held))
    finally:
        tracemalloc.stop()
    assert harness.controller.home.log_path(harness.finished(job).id).stat().st_size == megabytes * 10**6
    assert peak < 5 * 10**6


@pytest.mark.slow
def test_many_steps_share_one_watch_and_leave_nothing_behind(harness, site):
    count = int(os.environ.get("JOB_CONTROLLER_TEST_JOBS", 6 if site.cluster.has_real_kubelet else 30))
    before = set(threading.enumerate())
    jobs = harness.controller.submit_all([harness.spec(f"echo {number}") for number in range(count)])
    assert harness.controller.wait([job.id for job in jobs], TIMEOUT + count)
    assert {job.state for job in harness.controller.jobs()} == {State.FINISHED}
    assert [harness.output(job) for job in jobs] == [b"%d\n" % number for number in range(count)]
    [watch] = (thread for thread in set(threading.enumerate()) - before if thread.name == "kubernetes watch")
    wait_until(lambda: not site.jobs(), "the Jobs to go", TIMEOUT)
    harness.close()
    watch.join(TIMEOUT)
    assert not watch.is_alive()
    assert list(harness.state_dir.rglob("*.bookmark")) == os.listdir(site.workspace) == []
