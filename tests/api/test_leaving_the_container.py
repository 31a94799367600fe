"""Clients get no more of a cluster than the admin allows."""

import pytest
from core.scripted import ScriptedBackend

from job_controller.api import AccessPolicy, create_app


@pytest.fixture
def post(controller, body, monkeypatch):
    monkeypatch.setattr(ScriptedBackend, "features", ("no_container", "setup", "cluster_folders"))
    client = create_app(controller, AccessPolicy()).test_client()

    def send(allowed=None, **fields):
        backends = controller.config.backends
        backends["one"] = backends["one"].model_copy(update=allowed or {})
        answer = client.post("/jobs", json=body | fields)
        return answer.status_code, answer.json.get("message", "")

    return send


def test_no_container_needs_the_admins_word_and_a_setup(post):
    assert post(setup="A=b")[0] == 201
    status, message = post(docker_img="", setup="A=b")
    assert status == 403 and "allow_no_container" in message
    assert post({"allow_no_container": True}, docker_img="", setup="")[0] == 201
    assert post(docker_img="", setup="", compute_backend="two")[0] == 403
    assert post(docker_img="") == (400, "docker_img '' is neither the name nor the path of an image.")
    assert post(docker_img=" ", setup="")[0] == 400


def test_a_backend_that_knows_no_setup_gets_no_such_step(client, body):
    answer = client.post("/jobs", json=body | {"setup": "A=b"})
    assert answer.status_code == 400 and "cannot run a step with `setup`" in answer.json["message"]


@pytest.mark.parametrize(
    ("folder", "status", "words"),
    [
        ("/data/2024", 201, ""),
        ("/out:rw", 201, ""),
        ("/data:rw", 403, "only read-only"),
        ("/database", 403, "allow_cluster_folders"),
        ("/out/mine", 403, "only as a whole"),
        ("/data/../etc", 400, "without '..'"),
    ],
)
def test_folders_stay_within_what_the_admin_allows(post, controller, folder, status, words):
    assert post(cluster_folders=[folder])[0] in (400, 403)
    allowed = ("/data", "/out:rw")
    answer = post({"allow_cluster_folders": allowed}, cluster_folders=[folder], allowed_folders=["/etc"])
    assert answer[0] == status and words in answer[1]
    assert [job.spec.allowed_folders for job in controller.jobs()] == ([allowed] if status == 201 else [])


def test_no_client_gets_a_conda_environment(post):
    status, message = post({"allow_no_container": True}, conda="/etc/env.yaml")
    assert status == 403 and "runs code on the login node" in message
