"""Users' secrets, from their Secret on a real API server to a step on either backend."""

import base64
import contextlib
import hashlib
import json
import os
import stat
import uuid
from pathlib import Path

import pytest
from kubernetes_backend.sites import Site
from lab import machine
from lab.waiting import wait_until
from reana.meanwhile import meanwhile
from reana.pod import PATIENCE, USER_ID

SECRET = f"reana-secretsstore-{USER_ID}"
GATE = "until [ -e /.job-controller/step/go ]; do sleep 0.1; done"


@pytest.fixture
def site(kubernetes_lab):
    with Site(kubernetes_lab) as made:
        yield made


def store(site, env, files=None, *, readable=True):
    """Stores secrets as REANA does. Returns the variables that its pod then has."""
    kinds = dict.fromkeys(env, "env") | dict.fromkeys(files or {}, "file")
    contents = {name: value.encode() for name, value in env.items()} | (files or {})
    secret = {
        "metadata": {"name": SECRET, "annotations": {"secrets_types": json.dumps(kinds)}},
        "data": {name: base64.b64encode(content).decode() for name, content in contents.items()},
    }
    site.core.create_namespaced_secret(site.namespace, secret)
    if readable:
        allow_reading(site)
    return access(site) | env


def allow_reading(site):
    rbac = Path(__file__).parents[2] / "docker/kubernetes-rbac.yaml"
    site.apply(rbac.read_text().replace("job-controller-user-secret", SECRET))


def access(site):
    return {"KUBECONFIG": str(site.kubeconfig), "REANA_RUNTIME_KUBERNETES_NAMESPACE": site.namespace}


def digest(content):
    return hashlib.sha256(content).hexdigest()


def files_with(marker, *folders):
    found = []
    for folder, _, names in (entry for top in folders for entry in os.walk(top)):
        for path in (Path(folder, name) for name in names):
            with contextlib.suppress(OSError):
                found += [path] if path.is_file() and marker in path.read_bytes() else []
    return found


def test_they_reach_a_slurm_step_and_nothing_else(on_slurm, lab, site, database):
    marker = uuid.uuid4().hex.encode()
    value, content = f"{marker.decode()} 'a', $(b)\nπ", marker + bytes(range(256))
    variables = store(site, {"MY_TOKEN": value}, {"my.key": content})
    pod = on_slurm(variables | database.variables | {"REANA_LOG_LEVEL": "DEBUG"}, {"my.key": content})
    on_cluster, command_lines = Path(pod.variables["SLURM_HOME_PATH"]), set()

    def look_at_processes(_):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                command_lines.add(path.read_bytes())

    with meanwhile(look_at_processes):
        job = pod.submit(
            'printf %s "$MY_TOKEN" | sha256sum; sha256sum < /etc/reana/secrets/my.key; env | cut -d= -f1; '
            f"touch /etc/reana/secrets/new || echo read-only; {GATE}"
        )
        wait_until(lambda: "read-only" in pod.log(job) or pod.status(job) == "failed", "the step", PATIENCE)
        copies = files_with(marker, on_cluster)
        assert [stat.S_IMODE(path.stat().st_mode) for path in copies] == [0o600, 0o600]
        assert marker.decode() not in lab.run("scontrol show job").stdout
        assert files_with(marker, lab.root / "slurm") == []
        next(on_cluster.rglob(f"{job}/step")).joinpath("go").touch()
        log = pod.wait(job)
    assert [line.split()[0] for line in log.splitlines()[:2]] == [digest(value.encode()), digest(content)]
    assert not {"REANA_SQLALCHEMY_DATABASE_URI", "SLURM_SSH_KEY", "my.key"} & set(log.split())
    assert any(b"/.job-controller/step/command" in line for line in command_lines)
    assert not [line for line in command_lines if marker in line]

    pod.run("exit 1", status="failed")
    pod.wait(pod.submit("sleep 1000"), "running")
    pod.submit("true", slurm_time="1")
    assert pod.get("/shutdown").status_code == 200
    places = (on_cluster, lab.node_tmp, lab.logs, pod.workspace, pod.folder / "job-controller-1000")
    assert files_with(marker, *places) == []
    assert len(database.statuses()) == 4
    assert marker.decode() not in pod.output + str(database.query("SELECT * FROM __reana.job"))
    assert base64.b64encode(value.encode()).decode() not in pod.output


@pytest.mark.kubernetes
def test_a_kubernetes_step_gets_them_and_reanas_settings(start_pod, site, database):
    site.workspace.chmod(0o777)
    variables = store(site, {"MY_TOKEN": "value"}, {"my.key": b"content"})
    variables["REANA_RUNTIME_KUBERNETES_KEEP_ALIVE_JOBS_WITH_STATUSES"] = "finished"
    pod = start_pod(site.workspace, variables | database.variables, {"my.key": b"content"})
    command = 'echo "$MY_TOKEN $(</etc/reana/secrets/my.key) $DASK_SCHEDULER_URI" > "$REANA_WORKSPACE/out"'
    pod.run(command, compute_backend=None, docker_img=site.cluster.image)
    assert (site.workspace / "out").read_text() == "value content tcp://127.0.0.1:8080\n"
    pod.get("/shutdown")
    [row], [step] = database.query("SELECT * FROM __reana.job"), site.pods()
    assert (row["compute_backend"], row["backend_job_id"]) == ("Kubernetes", f"reana-run-job-{row['id_']}")
    assert (step.metadata.labels["job-name"], step.metadata.labels["user-uuid"]) == (
        row["backend_job_id"],
        USER_ID,
    )
    assert (step.spec.security_context.run_as_user, step.spec.active_deadline_seconds) == (1000, 604800)
    assert step.spec.containers[0].resources.limits == {"memory": "4Gi"}


@pytest.mark.slow_except("secret0")
@pytest.mark.parametrize(
    "secret", [{"REANA_KUBERNETES_JOBS_MAX_USER_MEMORY_LIMIT": "1Ti"}, {"REANA_VETTED_CONTAINER_IMAGES": ""}]
)
def test_a_secret_that_hides_a_setting_stops_every_job(on_host, site, secret):
    status, message = on_host(store(site, secret | {"SLURM_PARTITION": "mine"})).refusal(
        compute_backend="here"
    )
    assert status == 403
    assert f"`reana-client secrets-delete {next(iter(secret))}`" in message


def test_only_what_the_pod_has_too_is_passed_on(on_host, site):
    pod = on_host(store(site, {"SAME": "1", "OTHER": "2"}) | {"OTHER": "3"})
    log = pod.run('echo "[$SAME]"', compute_backend="here")
    assert log.startswith("[1]\n")
    assert "does not get the secret OTHER" in log


def test_a_user_with_no_secret_runs_steps_with_no_warning(on_host, site):
    allow_reading(site)
    assert "secret" not in on_host(access(site)).run("true", compute_backend="here")


def test_a_missing_right_fails_the_step_and_says_so(on_host, site):
    pod = on_host(store(site, {"MY_TOKEN": "value"}, readable=False))
    assert "let the pod's service account get Secrets" in pod.run(
        "true", status="failed", compute_backend="here"
    )


def test_steps_wait_for_an_api_server_that_is_away(on_host, site):
    variables = store(site, {"MY_TOKEN": "value"})
    with site.cluster.relay.refusing():
        pod = on_host(variables)
        job = pod.submit("echo $MY_TOKEN", compute_backend="here")
        wait_until(lambda: "API server is out of reach" in pod.log(job), "the reason")
    assert pod.wait(job).startswith("value\n")


def test_without_kubernetes_a_step_gets_the_files_and_a_warning(on_slurm):
    pod = on_slurm({"MY_TOKEN": "value"}, {"my.key": b"content"})
    log = pod.run('echo "[$MY_TOKEN]"; cat /etc/reana/secrets/my.key')
    assert log.startswith("[]\ncontent")
    assert "gets no secret variables" in log


def test_options_that_slurm_cannot_honour_are_named_in_the_log(on_slurm):
    options = {
        "kerberos": True,
        "voms_proxy": True,
        "rucio": True,
        "kubernetes_uid": 1234,
        "kubernetes_memory_limit": "1Gi",
        "kubernetes_job_timeout": 60,
        "htcondor_max_runtime": "espresso",
        "c4p_cpu_cores": "2",
    }
    log = on_slurm().run("true", slurm_time="5", **options)
    assert [name for name in [*options, "slurm_time"] if name not in log] == ["slurm_time"]


def test_cvmfs_repositories_are_bound_where_the_node_has_them(on_slurm, lab):
    for name in ("asked.test", "other.test"):
        lab.run(f"mkdir -p ~/cvmfs/{name} && echo {name} > ~/cvmfs/{name}/file")
    # The machine has no /cvmfs to mount on, so the batch script gets a root of its own.
    tops = [path for path in Path("/").iterdir() if path.name != "cvmfs" and path.is_dir()]
    binds = " ".join(f"--dev-bind {path} {path}" for path in tops)
    bwrap = machine.cache_folder() / "kubernetes/bin/bwrap"
    with_cvmfs = f'exec {bwrap} {binds} --bind {lab.home}/cvmfs /cvmfs "$REAL" "$@"'
    with lab.shim("bash", f'[[ $1 != */slurm_script ]] || {with_cvmfs}\nexec "$REAL" "$@"'):
        command = "cat /cvmfs/*/file; touch /cvmfs/asked.test/new 2>/dev/null || echo read-only"
        log = on_slurm().run(command, cvmfs_mounts="['asked.test', 'absent.test']")
    assert log.startswith("asked.test\nread-only\n")
    assert "absent.test is not mounted" in log
