"""Each gets a 4xx with a message, and leaves nothing behind."""

import base64
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from job_controller.api import AccessPolicy, create_app
from job_controller.api.models import JobRequest
from job_controller.api.parsing import NESTING_LIMIT, SIZE_LIMIT, VALUE_LIMIT
from job_controller.errors import Forbidden, TransientError

TEXT = st.text(st.characters() | st.sampled_from("\0\n\ud800/.'[]"), max_size=20)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture
def post(client, controller, script):
    """Gives the status and the message, after checking what holds for every request."""

    def send(data, content_type="application/json"):
        before = len(controller.jobs())
        answer = client.post("/jobs", data=data, content_type=content_type)
        assert os.listdir(script.workspace()) == []
        assert len(controller.jobs()) - before == (answer.status_code == 201)
        if answer.status_code == 201:
            return 201, ""
        assert 400 <= answer.status_code < 500, answer.text
        assert list(answer.json) == ["message"]
        assert 0 < len(answer.json["message"].encode()) < 50_000
        return answer.status_code, answer.json["message"]

    return send


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("job_name", 1),
        ("job_name", None),
        ("job_name", "a\0"),
        ("job_name", "x" * 2000),
        ("docker_img", " "),
        ("docker_img", "--privileged"),
        ("cmd", "echo hello!"),
        ("cmd", "ZWNobw"),
        ("cmd", "π"),
        ("cmd", base64.b64encode(b"\xff").decode()),
        ("cmd", base64.b64encode(b"a\0b").decode()),
        ("env_vars", []),
        ("env_vars", {"A": 1}),
        ("env_vars", {"A=B": "c"}),
        ("workflow_workspace", "relative"),
        ("workflow_workspace", "/a\0"),
        ("workdir", "../other"),
        ("workdir", "/etc"),
        ("workdir", ".job-controller/x"),
        ("slurm_partition", "short\n#SBATCH --uid=0"),
        ("slurm_time", 60),
        ("cvmfs_mounts", ["atlas.cern.ch"]),
        ("cvmfs_mounts", "['../etc']"),
        ("kerberos", "perhaps"),
        ("kubernetes_uid", True),
        ("kubernetes_uid", None),
        ("kubernetes_uid", -1),
        ("kubernetes_job_timeout", 0),
        ("kubernetes_job_timeout", 1.5),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_bad_field_is_named(post, body, field, value):
    status, message = post(json.dumps(body | {field: value}))
    assert status == 400
    assert field in message


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"a": "\xff"}', 400, "not valid JSON"),
        (b'{"a": NaN}', 400, "not valid JSON"),
        (b"[]", 400, "JSON object"),
        (b"{}", 400, "docker_img: Field required"),
        (b"[" * (NESTING_LIMIT + 1) + b"]" * (NESTING_LIMIT + 1), 400, "nested"),
        (b"[" * 1_000_000, 400, "nested"),
        (json.dumps([0] * (VALUE_LIMIT + 1)), 400, "values"),
        (b" " * (SIZE_LIMIT + 1), 413, "16 MiB"),
    ],
    ids=lambda value: ascii(value[:12]) if isinstance(value, bytes | str) else None,
)
def test_a_bad_body_is_explained(post, data, status, words):
    answer = post(data)
    assert answer[0] == status
    assert words in answer[1]


def test_a_form_is_not_json(post, body):
    assert post(json.dumps(body), "text/plain")[0] == 415


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("htcondorcern", "no backend 'htcondorcern' in the config"),
        ("local", "Configured: one, two"),
    ],
)
def test_a_backend_that_is_not_there_is_explained(post, body, name, words):
    status, message = post(json.dumps(body | {"compute_backend": name}))
    assert status == 400
    assert words in message


@pytest.mark.parametrize(
    "path", ["workspaces-not", "missing", "workspaces/main/../../workspaces-not", "workspaces/link"]
)
def test_a_workspace_outside_the_roots_is_forbidden(post, body, tmp_path, path):
    (tmp_path / "workspaces-not").mkdir()
    (tmp_path / "workspaces/link").symlink_to(tmp_path / "workspaces-not")
    status, message = post(json.dumps(body | {"workflow_workspace": f"{tmp_path}/{path}"}))
    assert status == 403
    assert "outside workspace_roots" in message


def test_a_workdir_cannot_leave_through_a_link(post, body, script, tmp_path):
    (script.workspace("linked") / "out").symlink_to(tmp_path)
    fields = {"workflow_workspace": str(script.workspace("linked")), "workdir": "out/x"}
    assert post(json.dumps(body | fields))[0] == 400


def test_too_many_jobs_is_429(script, body):
    client = create_app(script.controller(max_waiting_jobs=1), AccessPolicy()).test_client()
    assert [client.post("/jobs", json=body).status_code for _ in range(2)] == [201, 429]


@pytest.mark.parametrize(("error", "status"), [(Forbidden, 403), (TransientError, 503), (KeyError, 500)])
def test_the_type_of_an_error_decides_the_status(script, client, controller, body, error, status):
    script.fail("validate", error("words"))
    answer = client.post("/jobs", json=body)
    assert (answer.status_code, list(answer.json), controller.jobs()) == (status, ["message"], [])


@settings(max_examples=3 * settings().max_examples)
@given(fields=st.dictionaries(st.sampled_from(list(JobRequest.model_fields)) | TEXT, TEXT | JSON, max_size=2))
def test_no_fields_break_the_server(post, body, fields):
    post(json.dumps(body | fields))


@settings(max_examples=2 * settings().max_examples)
@given(start=st.integers(0, 300), length=st.integers(0, 5), insert=st.binary(max_size=5))
def test_no_bytes_break_the_server(post, body, start, length, insert):
    data = json.dumps(body).encode()
    post(data[:start] + insert + data[start + length :])
