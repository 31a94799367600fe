"""`htcondorcern` and `compute4punch`, from REANA's request to a real pool and a real database."""

import base64
import contextlib
import functools
from pathlib import Path

import pytest
from kubernetes_backend.sites import Site
from lab.waiting import wait_until
from reana.meanwhile import meanwhile
from reana.pod import PATIENCE
from reana.pools import ACCESS_TOKEN, as_cern, as_compute4punch
from reana.test_secrets import files_with, store

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(htcondor_lab):
    yield htcondor_lab
    htcondor_lab.reset()


def as_yadage_sends(script):
    return f"echo {base64.b64encode(script.encode()).decode()}|base64 -d|sh"


def history(lab, count, *attributes):
    wait_until(lambda: len(lab.history("ClusterId")) == count, "the jobs in the history", PATIENCE)
    return lab.history(*attributes)


def names_in(database):
    return [
        (row["compute_backend"], row["status"], row["backend_job_id"])
        for row in database.jobs_as_reana_reads_them()
    ]


def test_cerns_pool(lab, workspace, start_pod, database):
    with as_cern(lab) as (variables, files):
        pod = start_pod(workspace, variables | database.variables, files)
        step = {"compute_backend": "htcondorcern", "docker_img": str(lab.far_image), "unpacked_img": True}
        (workspace / "input").write_text("there and back\n")
        log = pod.run(
            f"cd {workspace} && cat input > output && echo $IMAGE_VARIABLE $MINE && "
            'ls "$JOB_CONTROLLER_SECRETS"',
            env_vars={"MINE": "mine"},
            htcondor_max_runtime="espresso",
            htcondor_accounting_group="group_u_LAB.all",
            htcondor_request_cpus="2",
            htcondor_request_memory="1GB",
            htcondor_request_disk="204800",
            htcondor_requirements='OpSys == "LINUX"',
            **step,
        )
        assert (
            log.startswith("from-image mine\nkrb5.conf\n")
            and (workspace / "output").read_text() == "there and back\n"
        )

        # REANA's own controller loses one of two results like these.
        scripts = [as_yadage_sends(f"cp {workspace}/output {workspace}/copy{n}") for n in (1, 2)]
        logs = [*map(pod.wait, [pod.submit(each, c4p_cpu_cores="3", **step) for each in scripts])]
        assert [path.read_text() for path in workspace.glob("copy*")] == ["there and back\n"] * 2
        assert "no effect here: c4p_cpu_cores" in logs[0]
        asked = ("JobFlavour", "MaxRuntime", "AccountingGroup", "RequestCpus", "RequestMemory")
        first, second, _ = history(lab, 3, *asked, "RequestDisk")
        assert first == ["espresso", "1200", "group_u_LAB.all", "2", "1024", "204800"]
        assert second[:4] == ["microcentury", "3600", "undefined", "1"]

        for field in ("max_runtime", "request_cpus", "request_memory", "request_disk", "requirements"):
            status, message = pod.refusal(**step, **{f"htcondor_{field}": "(soon"})
            assert status == 400 and f"htcondor_{field} cannot be" in message

        # It matches no machine, so nothing is pulled.
        waiting = pod.submit("true", compute_backend="htcondorcern", htcondor_requirements="Cpus > 1000")
        queued = functools.partial(lab.run, "condor_q -af ContainerImage")
        wait_until(lambda: queued().stdout == "docker://docker.io/library/bash:5\n", "the job", PATIENCE)
        wait_until(lambda: "no machine matches" in pod.details(waiting)["reason"], "the reason", PATIENCE)
        assert pod.get("/shutdown").status_code == 200
    rows = names_in(database)
    assert [row[:2] for row in rows] == [("HTCondor", "finished")] * 3 + [("HTCondor", "stopped")]
    assert {row[2] for row in rows} == {".".join(ids) for ids in history(lab, 4, "ClusterId", "ProcId")}
    assert "Accepted gssapi" in (lab.logs / "sshd.log").read_text()


def test_compute4punch(lab, workspace, start_pod, database, kubernetes_lab, tmp_path):
    command_lines = set()

    def look_at_processes(_):
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                command_lines.add(path.read_bytes())

    with (
        as_compute4punch(lab, tmp_path / "site") as (site, variables, files),
        Site(kubernetes_lab) as kubernetes,
        meanwhile(look_at_processes),
    ):
        variables |= store(kubernetes, {"HELMHOLTZ_TOP": site.mytoken, "MY_SECRET": "mine"})
        variables |= {"C4P_ADDITIONAL_REQUIREMENTS": "Cpus > 1000", "REANA_LOG_LEVEL": "DEBUG"}
        pod = start_pod(workspace, variables | database.variables, files)
        step = {"compute_backend": "compute4punch", "docker_img": str(lab.far_image)}
        step["c4p_additional_requirements"] = 'OpSys == "LINUX"'
        (workspace / "input").write_text("there and back\n")
        log = pod.run(
            f"cd {workspace} && cat input > output && echo $IMAGE_VARIABLE $MY_SECRET && "
            'cat "$_CONDOR_CREDS/helmholtz.use" && env',
            c4p_cpu_cores="3",
            c4p_memory_limit="700",
            **step,
        )
        assert log.startswith(f"from-image mine\n{ACCESS_TOKEN}\n") and "HELMHOLTZ_TOP" not in log
        assert (workspace / "output").read_text() == "there and back\n"

        lab.relay.cut()
        site.padding = 1000
        log = pod.run("exit 3", status="failed", htcondor_request_cpus="5", **step)
        assert "exit code 3" in log and "no effect here: htcondor_request_cpus" in log
        asked = ("RequestCpus", "RequestMemory", "OAuthServicesNeeded", "SINGULARITY_JOB_CONTAINER")
        assert history(lab, 2, *asked) == [
            ["3", "700", "helmholtz", str(lab.far_image)],
            ["2", "500", "helmholtz", str(lab.far_image)],
        ]
        pod.submit("true", compute_backend="compute4punch", docker_img="wlcg-wn:latest")
        queued = functools.partial(lab.run, "condor_q -af:r SINGULARITY_JOB_CONTAINER Requirements")
        wait_until(lambda: queued().stdout, "the job", PATIENCE)
        assert queued().stdout.startswith('"wlcg-wn:latest"') and "Cpus > 1000" in queued().stdout
        assert pod.get("/shutdown").status_code == 200
        heard = site.heard_by_sshd()

    assert [row[:2] for row in names_in(database)] == [
        ("compute4punch", status) for status in ("finished", "failed", "stopped")
    ]
    assert (lab.home / variables["C4P_REANA_REL_WORKFLOW_PATH"] / ".job-controller/layout").exists()
    assert any(len(answer) == 128 for answer in heard) and site.access_tokens[0] in heard
    assert any(b"PreferredAuthentications" in line for line in command_lines)
    said = pod.output + str(database.query("SELECT * FROM __reana.job"))
    for token in {site.mytoken, *site.access_tokens, *heard}:
        assert token not in said and not any(token.encode() in line for line in command_lines)
        kept = [pod.folder / "job-controller-1000/c4p_mytoken"] if token == site.mytoken else []
        places = (pod.folder, workspace, lab.home, lab.logs, lab.root / "htcondor")
        assert files_with(token.encode(), *places) == kept


def test_compute4punch_names_a_token_that_it_does_not_take(lab, workspace, start_pod, tmp_path):
    step = {"compute_backend": "compute4punch", "docker_img": str(lab.far_image), "status": "failed"}
    with as_compute4punch(lab, tmp_path / "site") as (site, variables, files):
        variables |= {"HELMHOLTZ_TOP": site.mytoken}
        log = start_pod(workspace, variables | {"C4P_MYTOKEN_UPLOAD_COMMAND": "false"}, files).run(
            "true", **step
        )
        assert "false did not take the mytoken" in log and "Please visit" in log
        site.mytoken = "revoked"
        log = start_pod(workspace, variables, files).run("true", **step)
        assert "invalid_token" in log and "Make a new mytoken" in log and "eyJ" not in log
