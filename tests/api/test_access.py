import pytest

from job_controller.api import AccessPolicy, create_app
from job_controller.errors import Forbidden

TOKEN = "0123456789abcdef"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:5000"}, 200),
        ({"Host": "127.0.0.1"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "0.0.0.0:5000"}, 200),
        ({"Host": "localhost:5000", "Origin": "http://localhost:5000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example:5000"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "localhost:5000", "Origin": "http://localhost:50001"}, 403),
        ({"Origin": "http://localhost.other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Referer": "https://other.example/page"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "0.0.0.0:5000", "User-Agent": "Mozilla/5.0"}, 403),
        ({"Sec-Fetch-Site": "none", "User-Agent": "Mozilla/5.0"}, 200),
    ],
)
def test_loopback_refuses_a_foreign_host_or_origin(client, headers, status):
    assert client.get("/shutdown", headers=headers).status_code == status
    assert client.get("/health").json["status"] == ("shut down" if status == 200 else "ok")


@pytest.mark.parametrize("loopback", [True, False])
@pytest.mark.parametrize("path", ["/jobs", "/apispec", "/shutdown"])
def test_a_token_is_asked_of_all_but_health(controller, loopback, path):
    client = create_app(controller, AccessPolicy(token=TOKEN, loopback=loopback)).test_client()
    for wrong in ("", "Bearer", "Bearer é", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
        answer = client.get(path, headers={"Authorization": wrong})
        assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert client.get("/health").json == {"status": "ok"}
    assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200


def test_off_loopback_any_host_will_do_but_no_foreign_origin(controller):
    client = create_app(controller, AccessPolicy(loopback=False)).test_client()
    assert client.get("/jobs", headers={"Host": "controller.example"}).status_code == 200
    assert client.get("/jobs", headers={"Origin": "https://other.example"}).status_code == 403


def test_a_client_cannot_name_the_servers_variables(client, controller, body):
    job = controller.job(client.post("/jobs", json=body | {"secrets": ["HOME"]}).json["job_id"])
    assert (job.spec.secrets, job.spec.umask) == ((), None)
    assert "ignored: 'secrets'" in job.notes[0]


def test_an_extra_check_can_refuse(controller, body):
    def reads_only(request):
        if request.method != "GET":
            raise Forbidden("Reads only.")

    client = create_app(controller, AccessPolicy(), reads_only).test_client()
    answer = client.post("/jobs", json=body)
    assert (answer.status_code, answer.json) == (403, {"message": "Reads only."})
    assert client.get("/jobs").json == {"jobs": []}
