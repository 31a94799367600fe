"""The image's root, started for real. check_image.sh builds it, and runs these in a network of their own."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
import yaml
from lab import machine
from lab.waiting import wait_until
from reana.image_root import REPOSITORY, image_environment, inside
from reana.libraries import run_script
from reana.pod import GIVEN, IMAGE, PATIENCE, USER_ID, WORKFLOW, Client, slurm_login

WORKSPACE = f"/var/reana/users/{USER_ID}/workflows/{WORKFLOW}"
REANAS_START = (
    "getent group '0' || groupadd -f -g '0' 'root';useradd -u 1000 -g 0 -M {user};chown -R 1000 {workspace};"
    'exec su {user} /bin/bash -c "exec flask run -h 0.0.0.0;"'
)
URL = "http://0.0.0.0:5000"


@pytest.fixture
def root():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    made = Path(os.environ["IMAGE_ROOT"])
    (made / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (made / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nshadow: files\nhosts: files\n")
    yield made
    machine.run(inside(made, "sh", "-c", "userdel --force $(id -nu 1000); rm -rf /tmp/* /var/reana"))


@contextlib.contextmanager
def container(root, command, variables):
    with subprocess.Popen(inside(root, *command), env=image_environment() | variables) as process:
        try:
            wait_until(
                lambda: machine.is_listening(5000) or process.poll() is not None, "the start", PATIENCE
            )
            yield
        finally:
            process.kill()
    wait_until(lambda: not machine.is_listening(5000), "the end")


def write(root, folder, files):
    (root / folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / folder / name).write_bytes(content)


@pytest.mark.parametrize("login", ["key", "keytab"])
def test_reanas_start_line(root, lab, database, login):
    variables, files = slurm_login(lab)
    variables |= {name: value for name, value in GIVEN.items() if name not in image_environment()}
    variables |= database.variables | {
        "CERN_USER": lab.user,
        "REANA_KUBERNETES_JOBS_MAX_USER_MEMORY_LIMIT": "8Gi",
        "REANA_VETTED_CONTAINER_IMAGES": json.dumps({"enabled": True, "allowlist": [IMAGE]}),
    }
    with contextlib.ExitStack() as stack:
        if login == "keytab":
            kdc = stack.enter_context(lab.kerberos())
            files = {"keytab": kdc.keytab(lab.user).read_bytes(), "krb5.conf": kdc.config.read_bytes()}
            variables |= {"SLURM_SSH_KEY": "", "SLURM_SSH_KNOWN_HOSTS": "", "CERN_KEYTAB": "keytab"}
            variables |= {"KERBEROS_REALM": kdc.realm, "KRB5_CONFIG": "/etc/reana/secrets/krb5.conf"}
        write(root, "etc/reana/secrets", files)
        write(root, WORKSPACE[1:], {"input": b"there and back"})
        line = REANAS_START.format(user=lab.user, workspace=WORKSPACE)
        stack.enter_context(container(root, ["/bin/bash", "-c", line], variables))

        client = Client(URL, WORKSPACE)
        client.run(f"cd {WORKSPACE} && cp input output")
        output = root / WORKSPACE[1:] / "output"
        assert (output.read_text(), output.stat().st_uid) == ("there and back", 1000)
        assert not (root / "home" / lab.user).exists()
        client.wait(client.submit("sleep 1000"), "running")
        seen = run_script("pre-release", "use_client.py", URL, WORKSPACE, IMAGE)
        assert (seen["good"]["status"], seen["bad"]["status"]) == ("finished", "failed")
        other_pod = Client("http://192.0.2.1:5000", WORKSPACE)
        assert other_pod.refusal()[0] == 403
        assert other_pod.get("/shutdown").status_code == 200
    assert database.statuses() == ["finished", "stopped"]


def test_the_service_of_compose(root, lab):
    service = yaml.safe_load((REPOSITORY / "docker/compose.yaml").read_text())["services"]["job-controller"]
    config = yaml.safe_load((REPOSITORY / "docker/config.yaml").read_text())
    config["backends"]["slurm"] |= {
        "host": f"{lab.user}@127.0.0.1:{lab.relay.port}",
        "image_map": {IMAGE: str(lab.image)},
    }
    token = "0123456789abcdef"
    secrets = {"token": token.encode(), "ssh_key": lab.key.read_bytes()}
    write(root, "run/secrets", secrets | {"known_hosts": lab.known_hosts.read_bytes()})
    write(root, "etc", {"job-controller.yaml": json.dumps(config).encode()})
    write(root, "srv/workspaces/one", {})
    for path in (*(root / "run/secrets").iterdir(), root / "srv/workspaces/one"):
        path.chmod(0o700 if path.is_dir() else 0o600)
        os.chown(path, 900, -1)
    command = ["runuser", "--user", service["user"], "--", *service["command"]]
    with container(root, command, service["environment"]):
        assert Client(URL, "/srv/workspaces/one").refusal()[0] == 401
        client = Client(URL, "/srv/workspaces/one", {"Authorization": f"Bearer {token}"})
        client.run("cd /srv/workspaces/one && echo whole > result")
    assert (root / "srv/workspaces/one/result").read_text() == "whole\n"
