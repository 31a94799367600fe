"""Clients get no more of a cluster than the admin allows."""

import pytest
from core.scripted import ScriptedBackend

from job_controller.api import AccessPolicy, create_app


@pytest.fixture
def post(controller, body, monkeypatch):
    monkeypatch.setattr(ScriptedBackend, "features", ("no_container", "setup"))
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
