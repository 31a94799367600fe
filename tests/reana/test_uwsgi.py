"""Behind the real uWSGI, with REANA's settings and a worker that is replaced much sooner."""

import http.client
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from lab.waiting import wait_until
from reana.pod import NEW_WORKER, PATIENCE, poll_through_replacements

from job_controller.api.parsing import SIZE_LIMIT

# uWSGI would take so many new workers for a crash loop, and sleep. A SIGTERM in that sleep fails to end it.
SHORT_LIVED = {"max-requests": 20, "max-requests-delta": 0, "min-worker-lifetime": 1, "forkbomb-delay": 0}


def controller_pid(pod):
    (lock,) = pod.folder.glob("job-controller-*/state/serve/lock")
    return int(lock.read_text().split()[0])


def is_gone(pid):
    try:
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_workflow_comes_through_new_workers_and_sigterm_stops_it(on_slurm, lab, database):
    pod = on_slurm(database.variables, uwsgi=SHORT_LIVED)
    runs = pod.workspace / "runs"
    lasting = pod.submit("sleep 1000")
    with ThreadPoolExecutor() as pool:
        polls = pool.submit(poll_through_replacements, pod, [lasting] * 3, lambda: pod.output, 4)
        pod.run(f"echo once >> {runs}")
        polls.result()
    assert runs.read_text() == "once\n"
    pod.wait(lasting, "running")

    controller = controller_pid(pod)
    pod.process.terminate()
    assert pod.process.wait(PATIENCE) == 0
    assert is_gone(controller)
    assert database.statuses() == ["stopped", "finished"]
    wait_until(lambda: not lab.run("squeue -h").stdout, "an empty queue")
    assert len(lab.completed_jobs()) == 2


def test_requests_arrive_whole_and_shutdown_outlasts_the_worker(on_host):
    pod = on_host(uwsgi=SHORT_LIVED | {"max-requests": 0, "reload-on-rss": 1, "min-worker-lifetime": 3})
    text = "é" * 30_000
    assert text in pod.run(f"echo {text}", compute_backend=None)
    deleted, lasting = (pod.submit("sleep 1000", compute_backend=None) for _ in range(2))
    assert requests.delete(f"{pod.url}/jobs/{deleted}/", timeout=PATIENCE).status_code == 204
    pod.wait(deleted, "stopped")
    assert (
        pod.get("/job_cache?job_spec=%7B%7D&workflow_json=1&workflow_workspace=a").json()["cached"] is False
    )
    assert "'a b?'" in pod.get("/jobs/a%20b%3F").json()["message"]
    for body, status in [(b"{", 400), (iter([b"{}"]), 411), (b" " * (SIZE_LIMIT + 1), 413)]:
        answer = requests.post(
            f"{pod.url}/jobs", body, headers={"Content-Type": "application/json"}, timeout=PATIENCE
        )
        assert (answer.status_code, list(answer.json())) == (status, ["message"])

    assert pod.get("/shutdown").status_code == 200
    assert pod.status(lasting) == "stopped"
    workers = pod.output.count(NEW_WORKER)
    wait_until(lambda: pod.get("/health") and pod.output.count(NEW_WORKER) > workers, "a new worker")
    assert "has been shut down" in pod.refusal(compute_backend=None)[1]


def test_slow_requests_hold_up_no_poll_and_a_dead_controller_is_replaced(on_host):
    pod = on_host(uwsgi={"socket-timeout": PATIENCE * 2})
    job = pod.submit(
        f"cd {pod.workspace}; echo once >> runs; until [ -e go ]; do sleep .1; done", compute_backend=None
    )
    pod.wait(job, "running")
    # Each takes a thread until its body comes.
    slow = [http.client.HTTPConnection(urlsplit(pod.url).netloc) for _ in range(4)]
    for connection in slow:
        connection.request("POST", "/jobs", b"{", {"Content-Type": "application/json", "Content-Length": "2"})
    assert pod.status(job) == "running"
    for connection in slow:
        connection.send(b"}")
        assert connection.getresponse().status == 400

    os.kill(controller_pid(pod), signal.SIGKILL)
    assert pod.status(job) == "running"
    (pod.workspace / "go").touch()
    pod.wait(job)
    assert (pod.workspace / "runs").read_text() == "once\n"

    controller = controller_pid(pod)
    pod.process.kill()
    wait_until(lambda: is_gone(controller), "the controller to end with the master")


@pytest.mark.slow
def test_300_clients_poll_through_new_workers(on_host):
    pod = on_host(uwsgi=SHORT_LIVED | {"max-requests": 200})
    job = pod.submit("sleep 1000", compute_backend=None)
    poll_through_replacements(pod, [job] * 300, lambda: pod.output, 8)
    assert pod.get("/shutdown").status_code == 200
