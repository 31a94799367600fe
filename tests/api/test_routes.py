import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from core.scripted import TIMEOUT, reaches
from lab.waiting import wait_until

from job_controller.backend import TransientError

COMMITTED = Path(__file__).parents[2] / "docs/reference/openapi.json"


def submit(client, body, **fields):
    answer = client.post("/jobs", json=body | fields)
    assert answer.status_code == 201, answer.text
    return answer.json["job_id"]


def test_a_job_has_exactly_reanas_seven_keys(client, controller, body):
    job_id = submit(client, body)
    del body["cvmfs_mounts"]
    plain_id = submit(client, body)
    reaches(controller, plain_id, "running")
    job = {
        "cmd": "echo π",
        "cvmfs_mounts": "false",
        "docker_img": "image:1",
        "job_id": job_id,
        "max_restart_count": 3,
        "restart_count": 0,
        "status": "running",
    }
    assert client.get(f"/jobs/{job_id}").json == job
    assert client.get(f"/jobs/{plain_id}").json["cvmfs_mounts"] == ""
    listed = [{job_id: job}, {plain_id: job | {"job_id": plain_id, "cvmfs_mounts": []}}]
    assert client.get("/jobs").json == {"jobs": listed}


def test_fields_reach_the_spec_and_the_details(client, controller, body):
    options = {
        "cvmfs_mounts": "['a.cern.ch', 'b']",
        "kerberos": False,
        "slurm_time": "5",
        "kubernetes_uid": 0,
    }
    fields = {
        "compute_backend": "two",
        "workdir": f"{body['workflow_workspace']}/own",
        "env_vars": {"A": "\n"},
    }
    job_id = submit(client, body | options | fields, kubernetes_job_timeout="60", job_name="quick")
    spec = reaches(controller, job_id, "finished").spec
    assert spec.options == options | {"kubernetes_job_timeout": 60}
    assert (spec.env, spec.pretty_command) == ({"A": "\n"}, "pretty")
    details = client.get(f"/jobs/{job_id}/details").json
    assert (details["compute_backend"], details["workdir"], details["state"]) == ("two", "own", "finished")
    assert details["details"]["exit_code"] == 0
    assert controller.job(submit(client, body)).spec.backend == "one"


def test_a_job_that_waits_is_queued_and_says_why(script, client, body):
    script.fail("submit", TransientError("Cannot read caf\udce9."))
    job_id = submit(client, body)
    wait_until(lambda: client.get(f"/jobs/{job_id}/details").json["reason"], "the reason")
    assert client.get(f"/jobs/{job_id}").json["status"] == "queued"
    assert "queued: Cannot read caf" in client.get(f"/jobs/{job_id}/logs").text


def test_logs_are_plain_text_and_warn_of_unknown_fields(client, controller, body):
    job_id = submit(client, body, slurm_partiton="typo")
    assert client.get(f"/jobs/{job_id}/logs").text.startswith("live output\n")
    controller.cancel([reaches(controller, job_id, "running").id])
    reaches(controller, job_id, "stopped")
    log = client.get(f"/jobs/{job_id}/logs")
    assert log.content_type == "text/plain; charset=utf-8"
    assert log.headers["X-Content-Type-Options"] == "nosniff"
    assert log.text.startswith("<b>whole</b> output\n")
    assert "ignored: 'slurm_partiton'" in log.text


def test_a_hanging_backend_holds_up_no_read(script, client, body, monkeypatch):
    monkeypatch.setattr("job_controller.api.live_logs.DEADLINE", 0.01)
    go_on = threading.Event()
    script.before["read_log"] = script.before["submit"] = lambda jobs: go_on.wait()
    job_id = submit(client, body)
    try:
        for _ in range(3):
            assert "cannot be read just now" in client.get(f"/jobs/{job_id}/logs").text
        assert client.get(f"/jobs/{job_id}").json["status"] == "queued"
        wait_until(lambda: script.calls["read_log"] == [job_id], "one shared read", TIMEOUT)
    finally:
        go_on.set()


@pytest.mark.parametrize("error", [TransientError("down"), OSError(5, "I/O error"), ZeroDivisionError()])
def test_a_failing_backend_fails_no_read(script, client, body, error):
    script.fail("read_log", error)
    log = client.get(f"/jobs/{submit(client, body)}/logs")
    assert log.status_code == 200
    assert "cannot be read just now" in log.text


@pytest.mark.parametrize("ending", ["", "/", "/?compute_backend=kubernetes"])
def test_delete_cancels(client, controller, body, ending):
    job_id = submit(client, body)
    for _ in range(2):
        answer = client.delete(f"/jobs/{job_id}{ending}")
        assert (answer.status_code, answer.data) == (204, b"")
        reaches(controller, job_id, "stopped")


def test_shutdown_stops_every_job_and_refuses_more(script, client, controller, body):
    running = reaches(controller, submit(client, body), "running").id
    entered, go_on = threading.Event(), threading.Event()
    script.before["validate"] = lambda spec: (entered.set(), go_on.wait(TIMEOUT))
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(submit, client.application.test_client(), body)
        assert entered.wait(TIMEOUT)
        shutdown = pool.submit(client.application.test_client().get, "/shutdown")
        wait_until(lambda: client.get("/health").json == {"status": "shut down"}, "the shutdown to begin")
        go_on.set()
    assert shutdown.result().status_code == 200
    assert [controller.job(job_id).state for job_id in (running, in_flight.result())] == ["stopped"] * 2
    refused = client.post("/jobs", json=body)
    assert (refused.status_code, "shut down" in refused.json["message"]) == (400, True)


def test_shutdown_names_the_jobs_that_it_could_not_stop(script, client, controller, body, monkeypatch):
    monkeypatch.setattr("job_controller.api.routes.SHUTDOWN_TIMEOUT", 0.01)
    script.fail("cancel", TransientError("down"))
    job_id = reaches(controller, submit(client, body), "running").id
    answer = client.get("/shutdown")
    assert (answer.status_code, job_id in answer.json["message"]) == (500, True)


def test_head_does_not_shut_down(client):
    assert client.head("/shutdown").status_code == 405
    assert client.get("/health").json == {"status": "ok"}


def test_the_cache_always_misses(client):
    query = {"job_spec": "{}", "workflow_json": "{}", "workflow_workspace": "/w"}
    assert client.get("/job_cache", query_string=query).json == {"cached": False, "result_path": None}


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("GET", "/jobs/unknown", 404, "no job 'unknown'"),
        ("GET", "/jobs/unknown/logs", 404, "no job"),
        ("GET", "/jobs/unknown/details", 404, "no job"),
        ("DELETE", "/jobs/unknown/", 404, "no job"),
        ("GET", "/jobs/", 404, "no route"),
        ("GET", "/jobs//x", 404, "no route"),
        ("GET", "/jobs/unknown/", 405, "no route"),
        ("DELETE", "/shutdown", 405, "no route"),
        ("GET", "/job_cache?job_spec={}", 400, "workflow_json, workflow_workspace"),
        ("GET", "/job_cache?job_spec={&workflow_json={}&workflow_workspace=/w", 400, "job_spec is not"),
    ],
)
def test_every_error_is_a_message(client, method, path, status, words):
    answer = client.open(path, method=method)
    assert (answer.status_code, list(answer.json)) == (status, ["message"])
    assert words in answer.json["message"]


def test_the_committed_openapi_document_is_the_generated_one(client):
    generated = client.get("/apispec").json
    if os.environ.get("UPDATE_OPENAPI"):
        COMMITTED.write_text(json.dumps(generated, indent=2) + "\n")
    assert generated == json.loads(COMMITTED.read_text()), "Run this test with UPDATE_OPENAPI=1."
