"""The image's root, started for real. check_image.sh builds it, and runs these in a network of their own."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import yaml
from lab import machine
from lab.waiting import wait_until
from reana.image_root import REPOSITORY, image_environment, inside
from reana.libraries import run_script
from reana.pod import (
    GIVEN,
    IMAGE,
    PATIENCE,
    USER_ID,
    UWSGI_INI,
    WORKFLOW,
    Client,
    poll_through_replacements,
    slurm_login,
)
from reana.pools import as_cern, as_compute4punch

WORKSPACE = f"/var/reana/users/{USER_ID}/workflows/{WORKFLOW}"
REANAS_START = (
    "getent group '0' || groupadd -f -g '0' 'root';useradd -u 1000 -g 0 -M {user};chown -R 1000 {workspace};"
    'exec su {user} /bin/bash -c "exec {server};"'
)
INI = "/var/reana/uwsgi/uwsgi.ini"
SERVERS = {"flask": "flask run -h 0.0.0.0", "uwsgi": f"uwsgi --ini {INI}"}
# As the security context of REANA's master starts the container.
WITHOUT_ROOT = [
    "setpriv",
    "--reuid=1000",
    "--regid=0",
    "--clear-groups",
    "--no-new-privs",
    "--bounding-set=-all",
    "--pdeathsig=keep",  # a change of uid would free it from unshare's --kill-child
]
URL = "http://0.0.0.0:5000"


@pytest.fixture
def root():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    made = Path(os.environ["IMAGE_ROOT"])
    (made / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (made / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nshadow: files\nhosts: files\n")
    yield made
    machine.run(inside(made, "sh", "-c", "userdel --force $(id -nu 1000); rm -rf /tmp/* /var/reana"))


def output_of(root):
    return root.with_name("output").read_text()


@contextlib.contextmanager
def container(root, command, variables):
    """Yields the id of its first process, which gets the kubelet's SIGTERM."""
    environment = image_environment() | variables
    with (
        root.with_name("output").open("w") as output,
        subprocess.Popen(inside(root, *command), env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            wait_until(
                lambda: machine.is_listening(5000) or process.poll() is not None, "the start", PATIENCE
            )
            yield int(machine.run(["pgrep", "--parent", str(process.pid)]).stdout)
        finally:
            process.kill()
            print("\n".join(line for line in output_of(root).splitlines() if "(HTTP/1.1 200)" not in line))
    wait_until(lambda: not machine.is_listening(5000), "the end")


def write(root, folder, files):
    (root / folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / folder / name).write_bytes(content)


def start_line(root, start, user):
    write(root, Path(INI[1:]).parent, {"uwsgi.ini": UWSGI_INI.read_bytes()})
    if start in SERVERS:
        return ["/bin/bash", "-c", REANAS_START.format(user=user, workspace=WORKSPACE, server=SERVERS[start])]
    machine.run(["chown", "-R", "1000", root / WORKSPACE[1:]])
    if start == "nss_wrapper with no ini":
        (root / INI[1:]).unlink()
    return [*WITHOUT_ROOT, "/bin/bash", "-c", "exec python3 -m reana_job_controller.nss_wrapper"]


@pytest.mark.parametrize(
    ("start", "login"),
    [
        *itertools.product(["flask", "uwsgi", "nss_wrapper"], ["key", "keytab"]),
        ("nss_wrapper with no ini", "key"),
    ],
)
def test_reanas_start_line(root, lab, database, start, login):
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
        stack.enter_context(container(root, start_line(root, start, lab.user), variables))

        client = Client(URL, WORKSPACE)
        client.run(f"cd {WORKSPACE} && cp input output")
        output = root / WORKSPACE[1:] / "output"
        assert (output.read_text(), output.stat().st_uid) == ("there and back", 1000)
        assert not (root / "home" / lab.user).exists()
        lasting = client.submit("sleep 1000")
        client.wait(lasting, "running")
        if start in ("uwsgi", "nss_wrapper"):
            poll_through_replacements(client, [lasting] * 4, lambda: output_of(root), 1)
        seen = run_script("pre-release", "use_client.py", URL, WORKSPACE, IMAGE)
        assert (seen["good"]["status"], seen["bad"]["status"]) == ("finished", "failed")
        other_pod = Client("http://192.0.2.1:5000", WORKSPACE)
        assert other_pod.refusal()[0] == 403
        assert other_pod.get("/shutdown").status_code == 403
        assert client.get("/shutdown").status_code == 200
    assert database.statuses() == ["finished", "stopped"]
    wait_until(lambda: not lab.run("squeue -h").stdout, "an empty queue")


@pytest.mark.parametrize(("backend", "start"), [("htcondorcern", "flask"), ("compute4punch", "nss_wrapper")])
def test_the_image_holds_what_the_pools_need(root, htcondor_lab, tmp_path, backend, start):
    lab = htcondor_lab
    with contextlib.ExitStack() as stack:
        if backend == "htcondorcern":
            variables, files = stack.enter_context(as_cern(lab))
        else:
            site, variables, files = stack.enter_context(as_compute4punch(lab, tmp_path / "site"))
            variables["HELMHOLTZ_TOP"] = site.mytoken
        write(root, "etc/reana/secrets", files)
        write(root, WORKSPACE[1:], {"input": b"there and back"})
        given = {name: value for name, value in GIVEN.items() if name not in image_environment()}
        stack.enter_context(container(root, start_line(root, start, lab.user), given | variables))
        step = {"compute_backend": backend, "docker_img": str(lab.far_image)}
        Client(URL, WORKSPACE).run(f"cd {WORKSPACE} && cp input output", **step)
        assert (root / WORKSPACE[1:] / "output").read_text() == "there and back"


@pytest.mark.parametrize("start", ["nss_wrapper", "nss_wrapper with no ini"])
def test_sigterm_alone_cancels_the_jobs(root, lab, start):
    """Not through su, whose two seconds a loaded machine may miss."""
    variables, files = slurm_login(lab)
    write(root, "etc/reana/secrets", files)
    write(root, WORKSPACE[1:], {})
    with container(root, start_line(root, start, lab.user), GIVEN | variables) as first_process:
        client = Client(URL, WORKSPACE)
        client.wait(client.submit("sleep 1000"), "running")
        os.kill(first_process, signal.SIGTERM)
        wait_until(lambda: not Path(f"/proc/{first_process}").exists(), "the container's end", PATIENCE)
    wait_until(lambda: not lab.run("squeue -h").stdout, "an empty queue")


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
