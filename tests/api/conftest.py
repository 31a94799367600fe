import pytest
from core.scripted import Script

from job_controller.api import AccessPolicy, create_app


@pytest.fixture
def script(tmp_path, monkeypatch):
    made = Script(tmp_path, monkeypatch)
    with made.opened:
        yield made


@pytest.fixture
def controller(script):
    return script.controller()


@pytest.fixture
def client(controller):
    return create_app(controller, AccessPolicy()).test_client()


@pytest.fixture
def body(script):
    """What REANA's client sends for the command `echo π`."""
    return {
        "job_name": "endless",
        "workflow_uuid": "uuid",
        "workflow_workspace": str(script.workspace()),
        "docker_img": "image:1",
        "cmd": "ZWNobyDPgA==",
        "prettified_cmd": "pretty",
        "env_vars": {},
        "cvmfs_mounts": "false",
    }
