"""`__reana.job`, on PostgreSQL with the tables that reana-db makes."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from lab.postgres import PASSWORD
from lab.waiting import wait_until
from reana.libraries import VERSIONS
from reana.pod import IMAGE, PATIENCE, WORKFLOW

from job_controller.reana.job_table import connection_settings


def reaches(database, *statuses):
    wait_until(lambda: database.statuses() == list(statuses), f"rows that are {statuses}", PATIENCE)


@pytest.mark.parametrize("database", VERSIONS, indirect=True)
def test_reana_reads_jobs_states_and_logs(on_slurm, lab, database):
    began = datetime.now(UTC).replace(tzinfo=None)
    pod = on_slurm(database.variables | {"TZ": "LAB-5"})
    command = r"printf 'π\0\377\n'"
    with lab.relay.refusing():
        good = pod.submit(command, "rule (a='1')", env_vars={"A": "b"}, cvmfs_mounts="['lab.test']")
        reaches(database, "queued")
        waiting = "SELECT * FROM __reana.job WHERE position('Cannot reach' in logs) > 0"
        wait_until(lambda: database.query(waiting), "the reason of the wait")
    pod.wait(good)
    pod.run("echo oh; exit 3", status="failed")
    pod.submit("sleep 1000")
    reaches(database, "finished", "failed", "running")

    first, second, third = database.jobs_as_reana_reads_them()
    times = {
        name: datetime.fromisoformat(first.pop(name))
        for name in ("created", "started_at", "finished_at", "updated")
    }
    assert first == {
        "id_": good,
        "workflow_uuid": WORKFLOW,
        "backend_job_id": pod.details(good)["details"]["backend_job_id"],
        "compute_backend": "Slurm",
        "docker_img": IMAGE,
        "job_name": "rule (a='1')",
        "cvmfs_mounts": "['lab.test']",
        "shared_file_system": True,
        "deleted": False,
        "status": "finished",
        "prettified_cmd": command,
        "cmd": json.dumps(command),
        "env_vars": '{"A": "b"}',
        "logs": pod.log(good),
    }
    assert first["logs"].startswith("π\ufffd\ufffd\n")
    in_utc = [moment - timedelta(hours=5 * name.endswith("_at")) for name, moment in times.items()]
    assert sorted(moments := [began, *in_utc, datetime.now(UTC).replace(tzinfo=None)]) == moments
    assert second["logs"].startswith("oh\n")
    assert "exit code 3" in second["logs"]
    assert (bool(third["started_at"]), third["finished_at"]) == (True, None)


def test_an_outage_delays_the_rows_and_fails_no_job(on_host, postgres, database):
    with postgres.stopped():
        pod = on_host(database.variables)
        pod.run("echo during", compute_backend="here")
        wait_until(lambda: "REANA's database" in pod.output, "a warning")
    reaches(database, "finished")
    assert database.query("SELECT logs FROM __reana.job")[0]["logs"].startswith("during\n")
    assert PASSWORD not in pod.output


def test_a_restart_writes_what_the_last_process_could_not(on_host, postgres, database):
    pod = on_host(database.variables)
    with postgres.stopped():
        pod.run("true", compute_backend="here")
        pod.process.kill()
        pod.process.wait()
    assert database.statuses() == []
    pod.start()
    reaches(database, "finished")


def test_a_row_that_is_refused_holds_up_no_other(on_host, database):
    pod = on_host(database.variables)
    for workflow in ("no uuid", str(uuid.uuid4()), WORKFLOW):
        pod.run("true", compute_backend="here", workflow_uuid=workflow, docker_img="x" * 300)
    reaches(database, "finished")
    assert "Check its workflow_uuid" in pod.output


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("postgresql+psycopg2://u:p@ss:w/rd@db:5432/reana", {"password": "p@ss:w/rd", "host": "db"}),
        ("postgresql://u:a%40b@[::1]/reana?sslmode=require", {"password": "a@b", "sslmode": "require"}),
    ],
)
def test_addresses_are_read_as_sqlalchemy_reads_them(uri, expected):
    assert connection_settings(uri).items() >= (expected | {"user": "u", "dbname": "reana"}).items()
