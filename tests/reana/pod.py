"""The controller as REANA starts it, and requests as its engines send them."""

import base64
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests
from lab import machine
from lab.waiting import wait_until

IMAGE = "docker.io/library/bash:5"
PATIENCE = 240
USER_ID = "00000000-0000-0000-0000-000000000001"
WORKFLOW = "00000000-0000-0000-0000-000000000002"
REPOSITORY = Path(__file__).parents[2]
UWSGI_INI = Path(__file__).with_name("uwsgi.ini")
NEW_WORKER = "Respawned uWSGI worker"
FINAL = ("finished", "failed", "stopped")

# What REANA's workflow controller gives where little is configured.
GIVEN = {
    "REANA_USER_ID": USER_ID,
    "CERN_USER": "reana",
    "USER": "reana",
    "REANA_STORAGE_BACKEND": "local",
    "REANA_COMPONENT_PREFIX": "reana",
    "REANA_COMPONENT_NAMING_SCHEME": "{prefix}-{component_type}-{id}",
    "REANA_INFRASTRUCTURE_KUBERNETES_NAMESPACE": "default",
    "REANA_RUNTIME_KUBERNETES_NAMESPACE": "default",
    "REANA_JOB_HOSTPATH_MOUNTS": "[]",
    "WORKSPACE_PATHS": '{"/var/reana": "/var/reana"}',
    "IMAGE_PULL_SECRETS": "",
    "K8S_CERN_EOS_AVAILABLE": "",
    "KUEUE_ENABLED": "False",
    "REANA_RUNTIME_KUBERNETES_KEEP_ALIVE_JOBS_WITH_STATUSES": "",
    "REANA_KUBERNETES_JOBS_CPU_REQUEST": "",
    "REANA_KUBERNETES_JOBS_MAX_USER_CPU_LIMIT": "",
    "REANA_KUBERNETES_JOBS_MEMORY_LIMIT": "4Gi",
    "REANA_KUBERNETES_JOBS_MAX_USER_MEMORY_LIMIT": "",
    "REANA_KUBERNETES_JOBS_TIMEOUT_LIMIT": "604800",
    "REANA_KUBERNETES_JOBS_MAX_USER_TIMEOUT_LIMIT": "1209600",
    # The image's own. REANA's defaults for the hosts are real ones.
    "FLASK_APP": "job_controller.reana",
    "COMPUTE_BACKENDS": "kubernetes,slurmcern,htcondorcern,compute4punch",
    "SLURM_HOSTNAME": "127.0.0.1",
    "C4P_LOGIN_NODE": "127.0.0.1",
}

_ETC = {
    "passwd": "reana:x:1000:0::/home/no-such-folder:/bin/sh\n",
    "group": "root:x:0:\n",
    "hosts": "127.0.0.1 localhost\n",
    # With no DNS, not even a mistake looks up a real host.
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "krb5.conf": "[libdefaults]\ndns_lookup_kdc = false\ndns_lookup_realm = false\n",
}
_AS_REANA = 'mount --bind "$0" /etc && exec unshare --user --map-user=1000 --map-group=0 "$@"'
_OWN_NETWORK = 'ip link set lo up && ip address add 192.0.2.1/24 dev lo && exec "$@"'


def slurm_login(lab, **settings):
    """The variables and secret files that lead to the lab. `settings` amend the backend."""
    settings = {"poll_interval": 1, "image_map": {IMAGE: str(lab.image)}} | settings
    variables = {
        "SLURM_CLUSTER_PORT": str(lab.relay.port),
        "SLURM_SSH_USER": lab.user,
        "SLURM_SSH_KEY": "cluster_key",
        "SLURM_SSH_KNOWN_HOSTS": lab.known_hosts.read_text(),
        "SLURM_HOME_PATH": str(lab.scratch / uuid.uuid4().hex[:8]),
        "JOB_CONTROLLER_CONFIG_YAML": json.dumps({"backends": {"slurm": settings}}),
    }
    return variables, {"cluster_key": lab.key.read_bytes().rstrip()}


class Client:
    def __init__(self, url, workspace, headers=None):
        self.url, self.workspace, self.headers = url, workspace, headers

    def get(self, path):
        return requests.get(self.url + path, headers=self.headers, timeout=PATIENCE)

    def post(self, command="true", name="step", **fields):
        body = {
            "job_name": name,
            "workflow_uuid": WORKFLOW,
            "workflow_workspace": str(self.workspace),
            "docker_img": IMAGE,
            "cmd": base64.b64encode(command.encode()).decode(),
            "prettified_cmd": command,
            "env_vars": {},
            "cvmfs_mounts": "false",
            "compute_backend": "slurmcern",
        } | fields
        sent = {name: value for name, value in body.items() if value is not None}
        return requests.post(f"{self.url}/jobs", json=sent, headers=self.headers, timeout=PATIENCE)

    def refusal(self, **fields):
        answer = self.post(**fields)
        return answer.status_code, answer.json().get("message")

    def submit(self, command, name="step", **fields):
        answer = self.post(command, name, **fields)
        assert answer.status_code == 201, answer.text
        return answer.json()["job_id"]

    def status(self, job_id):
        """One failed poll kills a workflow."""
        answer = self.get(f"/jobs/{job_id}")
        assert answer.status_code == 200, answer.text
        return answer.json()["status"]

    def details(self, job_id):
        return self.get(f"/jobs/{job_id}/details").json()

    def log(self, job_id):
        return self.get(f"/jobs/{job_id}/logs").text

    def wait(self, job_id, status="finished"):
        """Returns the log."""
        wait_until(lambda: self.status(job_id) in (status, *FINAL), f"a job to be {status}", PATIENCE)
        assert self.status(job_id) == status, self.log(job_id)
        return self.log(job_id)

    def run(self, command, name="step", status="finished", **fields):
        return self.wait(self.submit(command, name, **fields), status)


def poll_through_replacements(client, job_ids, output, replacements):
    """Polls as engines do, on kept connections, until uWSGI's `output()` shows so many more new workers."""
    wanted = output().count(NEW_WORKER) + replacements
    done = threading.Event()
    # Threads that already poll would keep the others from starting.
    all_started = threading.Barrier(len(job_ids))

    def poll(job_id):
        all_started.wait()
        with requests.Session() as session:
            session.trust_env = False
            while not done.is_set():
                answer = session.get(f"{client.url}/jobs/{job_id}", timeout=PATIENCE)
                assert answer.status_code == 200, answer.text
                assert answer.json()["status"] in ("queued", "running")

    with ThreadPoolExecutor(len(job_ids)) as pool:
        polls = [pool.submit(poll, job_id) for job_id in job_ids]

        def is_over():
            return output().count(NEW_WORKER) >= wanted or any(each.done() for each in polls)

        try:
            wait_until(is_over, "new workers", PATIENCE)
        finally:
            done.set()
    for each in polls:
        each.result()
    assert "NO MERCY" not in output(), "a worker hung at its end"


class Pod(Client):
    """uid 1000 with no home, REANA's variables and no others, and an /etc of its own with the secret files.

    It listens on loopback. With `own_network` it runs REANA's very command, and has the address 192.0.2.1.
    `uwsgi` holds changes to REANA's ini, and starts it through the image's `uwsgi` in place of `flask run`.
    """

    def __init__(self, workspace, variables, files=None, *, own_network=False, uwsgi=None):
        super().__init__(None, workspace)
        self._own_network, self._uwsgi = own_network, uwsgi
        self.folder = Path(tempfile.mkdtemp(prefix="pod-"))
        self.variables = GIVEN | {"SHARED_VOLUME_PATH": str(workspace.parent)} | variables
        self._write_etc(files or {})
        self._link_programs()
        self.start()

    def start(self):
        command = ["sh", "-c", _AS_REANA, self.folder / "etc"]
        host, port = "127.0.0.1", 0
        if self._own_network:
            command += ["--net", "--keep-caps", "sh", "-c", _OWN_NETWORK, "sh"]
            host, port = "0.0.0.0", 5000
        if self._uwsgi is None:
            command += ["flask", "run", "-h", host, "-p", str(port)]
        else:
            port = port or machine.free_port()
            command += ["uwsgi", "--ini", self._write_ini(f"{host}:{port}")]
        environment = {
            "PATH": f"{self.folder}/bin:{machine.SYSTEM_PATH}",
            "HOME": "/home/no-such-folder",
            "TMPDIR": str(self.folder),
        }
        with (self.folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                ["unshare", "--map-root-user", "--mount", *command],
                env=environment | self.variables,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        wait_until(lambda: "Listening on" in self.output or self.process.poll() is not None, "the start", 120)
        assert self.process.poll() is None, self.output
        self.url = re.search(r"Listening on (\S+)", self.output)[1]
        if self._uwsgi is not None:
            self._socket_folder = Path(self.url.removeprefix("unix://")).parent
            self.url = f"http://{host}:{port}"

    def close(self):
        self.process.kill()
        self.process.wait()
        print(self.output[-5000:])
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._uwsgi is not None:
            shutil.rmtree(self._socket_folder)

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def _link_programs(self):
        (self.folder / "bin").mkdir()
        for name in ("flask", "pyuwsgi"):
            (self.folder / "bin" / name).symlink_to(Path(sys.executable).with_name(name))
        (self.folder / "bin/uwsgi").symlink_to(REPOSITORY / "docker/reana/uwsgi.sh")

    def _write_ini(self, address):
        # With no-orphans, the worker ends when a test kills the master.
        changes = {"http": address, "stats": self.folder / "stats", "no-orphans": "true"} | self._uwsgi
        lines = [line for line in UWSGI_INI.read_text().splitlines() if line.split(" = ")[0] not in changes]
        lines += [f"{name} = {value}" for name, value in changes.items()]
        (self.folder / "uwsgi.ini").write_text("\n".join([*lines, ""]))
        return self.folder / "uwsgi.ini"

    def _write_etc(self, files):
        etc = self.folder / "etc"
        # Laid out as the kubelet does it.
        secrets = etc / "reana/secrets"
        (secrets / "..2000_01_01").mkdir(parents=True)
        (secrets / "..data").symlink_to("..2000_01_01")
        for name, content in files.items():
            (secrets / "..data" / name).write_bytes(content)
            (secrets / name).symlink_to(f"..data/{name}")
        for name, text in _ETC.items():
            (etc / name).write_text(text)
        shutil.copy("/etc/ld.so.cache", etc)
        if Path("/etc/alternatives").is_dir():
            shutil.copytree("/etc/alternatives", etc / "alternatives", symlinks=True)
