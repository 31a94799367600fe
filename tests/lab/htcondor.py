"""HTCondor's daemons and settings: a submit host, and two nodes of which only one shares its disk."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lab import machine
from lab.sandbox import Daemon, Sandbox
from lab.waiting import wait_until

NODES = ("near", "far")
_FOLDERS = ("LOG", "SPOOL", "EXECUTE", "LOCK", "RUN")
_SETTINGS = """
RELEASE_DIR = /usr
BIN = /usr/bin
SBIN = /usr/sbin
LIB = /usr/lib/condor
LIBEXEC = /usr/libexec/condor
LOCAL_CONFIG_DIR =
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
NO_DNS = true
DEFAULT_DOMAIN_NAME = lab.test
USE_SHARED_PORT = false
UID_DOMAIN = lab.test
TRUST_UID_DOMAIN = true
FILESYSTEM_DOMAIN = near
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
SEC_USE_FAMILY_SESSION = false
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
BASE_CGROUP =
CREATE_CGROUP_WITHOUT_ROOT = false
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
DOCKER =
DOCKER_PERFORM_TEST = false
STARTD_DETECT_GPUS =
RUNBENCHMARKS = false
NUM_CPUS = 16
MEMORY = 16000
JOB_DEFAULT_REQUESTMEMORY = 128
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 0
PERIODIC_EXPR_INTERVAL = 1
UPDATE_INTERVAL = 2
CONDOR_FSYNC = false
"""
# Both of the ways in which pools start containers: the container universe, and an attribute of their own.
_CONTAINERS = """
SINGULARITY_JOB = TARGET.SINGULARITY_JOB_CONTAINER =!= undefined
SINGULARITY_IMAGE_EXPR = TARGET.SINGULARITY_JOB_CONTAINER
SINGULARITY_USE_PID_NAMESPACES = true
SINGULARITY_TARGET_DIR = /srv
# HTCondor's own trial of a SIF needs FUSE. The lab has Apptainer unpack it instead.
HasSIF = true
STARTD_ATTRS = $(STARTD_ATTRS) HasSIF
"""
# It hides the folders as root of a user namespace, and then becomes the account again.
_HIDING = """
user=$1 group=$2 image=$3 shown=$4
mount --bind "$image" "$shown" || exit
for folder in "${@:5}"; do mount -t tmpfs -o ro hidden "$folder" || exit; done
exec unshare -U --map-user="$user" --map-group="$group" condor_startd -f
"""


class HTCondor:
    def __init__(self, sandbox: Sandbox, path: str, image: Path, hidden: Sequence[Path]) -> None:
        """`far` does not see the `hidden` folders, and has `image` at `far_image` as if from CVMFS."""
        self._sandbox = sandbox
        self.folder = sandbox.make_folder("htcondor")
        self.far_image = sandbox.make_folder("htcondor/far-image")
        self._port = machine.free_port()
        self.settings: dict[str, str] = {}
        self.environment = {"CONDOR_CONFIG": str(self._write_config("submit", ""))}
        self._collector = self._daemon("collector", lambda: machine.is_listening(self._port))
        self._negotiator = self._daemon("negotiator", lambda: True)
        self._schedd = self._daemon("schedd", lambda: self._command("condor_q", check=False))
        node = f'STARTD_ATTRS = LabNode\nSTARTER_JOB_ENVIRONMENT = "PATH={path}"\n'
        unpacking = f'#!/bin/sh\nAPPTAINER_UNSQUASH=1 exec {machine.apptainer_folder()}/apptainer "$@"\n'
        runtime = sandbox.write(self.folder / "apptainer", unpacking, 0o755)
        far = f"FILESYSTEM_DOMAIN = far\nSINGULARITY = {runtime}{_CONTAINERS}"
        hiding = ["unshare", "-Urm", "bash", "-c", _HIDING, "hiding", str(sandbox.uid), str(sandbox.gid)]
        self._nodes = [
            self._node("near", f"{node}SINGULARITY =\n", ["condor_startd", "-f"]),
            self._node("far", node + far, [*hiding, image, self.far_image, *hidden]),
        ]

    def start(self) -> None:
        for daemon in (self._collector, *self._nodes, self._negotiator, self._schedd):
            daemon.start()
        wait_until(
            lambda: set(self._command("condor_status", "-af", "LabNode").split()) == set(NODES), "nodes"
        )

    def apply(self, settings: Mapping[str, str]) -> None:
        """For the submit host. Running jobs go on, and the schedd finds them again."""
        self.settings = dict(settings)
        self._write_config("submit", "".join(f"{key} = {value}\n" for key, value in settings.items()))
        self._command("condor_reconfig", "-schedd")

    @contextlib.contextmanager
    def second_schedd(self) -> Iterator[Path]:
        """Yields the CONDOR_CONFIG of its submit host. Its numbers begin where the first one's are."""
        last = self._command("condor_q", "-af", "ClusterId").split()[-1]
        name = f"other-{last}"
        config = self._write_config(
            name, f"SCHEDD_NAME = {name}@lab.test\nSCHEDD_CLUSTER_INITIAL_VALUE = {last}\n"
        )
        there = self._sandbox.write(
            self.folder / name / "there", f'#!/bin/sh\nCONDOR_CONFIG={config} exec "$@"\n', 0o755
        )
        schedd = Daemon(
            self._sandbox,
            str(there),
            ["condor_schedd", "-f"],
            lambda: self._sandbox.run([there, "condor_q"], check=False).stdout,
        )
        try:
            schedd.start()
            yield config
        finally:
            schedd.stop()

    def history(self, *attributes: str) -> list[list[str]]:
        lines = self._command("condor_history", "-forwards", "-af:t", *attributes).splitlines()
        return [line.split("\t") for line in lines]

    def reset(self) -> None:
        wait_until(self._remove_jobs, "the queue to empty")
        if (history := self.folder / "submit/spool/history").exists():
            os.truncate(history, 0)

    def _remove_jobs(self) -> bool:
        """Tells whether the queue was empty."""
        jobs = self._command("condor_q", "-af", "ClusterId")
        if jobs:
            self._command("condor_rm", "-all", check=False)
        return not jobs

    def _command(self, name: str, *arguments: str, check: bool = True) -> str:
        return self._sandbox.run([self._sandbox.program(name), *arguments], check=check).stdout

    def _daemon(self, name: str, is_ready) -> Daemon:
        port = ["-p", str(self._port)] if name == "collector" else []
        return Daemon(self._sandbox, f"condor_{name}", ["-f", *port], is_ready)

    def _node(self, name: str, settings: str, command: Sequence[str | Path]) -> Daemon:
        config = self._write_config(name, f'{settings}STARTD_NAME = {name}@lab.test\nLabNode = "{name}"\n')
        starter = self._sandbox.write(
            self.folder / f"{name}-node", f'#!/bin/sh\nCONDOR_CONFIG={config} exec "$@"\n', 0o755
        )
        return Daemon(self._sandbox, str(starter), command, lambda: True)

    def _write_config(self, machine_name: str, settings: str) -> Path:
        local = self.folder / machine_name
        if not local.exists():
            for name in ("", *_FOLDERS):
                self._sandbox.make_folder(f"htcondor/{machine_name}/{name.lower()}")
        places = "".join(f"{name} = {local}/{name.lower()}\n" for name in _FOLDERS)
        places += f"LOCAL_DIR = {local}\nCOLLECTOR_HOST = 127.0.0.1:{self._port}\n"
        return self._sandbox.write(local / "condor_config", _SETTINGS + places + settings)
