"""Slurm's daemons, its settings and its records."""

import os
import re
from collections.abc import Mapping

from lab import machine
from lab.sandbox import HOSTNAME, USER, Daemon, Sandbox
from lab.waiting import wait_until

DEFAULT_SETTINGS = {
    "ClusterName": "lab",
    "SlurmctldHost": f"{HOSTNAME}(127.0.0.1)",
    "SlurmUser": USER,
    "SlurmdUser": USER,
    "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
    # A requeued job waits until its old credential has expired: 120 s by default.
    "AuthInfo": "cred_expire=10",
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "MpiDefault": "none",
    "MailProg": "/bin/true",
    "ReturnToService": "2",
    "KillWait": "2",
    "EnforcePartLimits": "ALL",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    "SlurmdParameters": "config_overrides",
    # The backfill scheduler sleeps for seconds, which slows every restart.
    "SchedulerType": "sched/builtin",
    "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
    "JobCompType": "jobcomp/filetxt",
}


def parse_completion(line: str) -> dict[str, str]:
    """One line of the job-completion file: Slurm's own fields, and the usual ones under short names."""
    fields = dict(re.findall(r"(\w+)=(.*?)(?= [A-Z]\w*=| *$)", line))
    return fields | {
        "id": fields["JobId"],
        "name": fields["Name"],
        "state": fields["JobState"],
        "partition": fields["Partition"],
        "time_limit": fields["TimeLimit"],
        "exit_code": fields["ExitCode"],
    }


class Slurm:
    def __init__(self, sandbox: Sandbox, release: str, cpus: int, settings: Mapping[str, str]) -> None:
        self._sandbox = sandbox
        self._release = release
        self._cpus = cpus
        self.settings = dict(settings)
        self._folder = sandbox.make_folder("slurm")
        self._spool = sandbox.make_folder("slurm/spool")
        self.config = self._folder / "slurm.conf"
        self.environment = {"SLURM_CONF": str(self.config)}
        self._completions = self._folder / "completed-jobs"
        self._munge_socket = self._folder / "munge.socket"
        self._controller_port = machine.free_port()
        self._node_port = machine.free_port()
        self._controller = Daemon(
            sandbox, "slurmctld", ["-D"], lambda: machine.is_listening(self._controller_port)
        )
        self._node = Daemon(
            sandbox, "slurmd", ["-D", "-N", HOSTNAME], lambda: machine.is_listening(self._node_port)
        )

    def start(self) -> None:
        self._start_munge()
        self._write_config()
        self._controller.start()
        self._node.start()
        wait_until(self._node_is_idle, "the node to register")

    def restart_controller(self) -> None:
        self._controller.stop()
        self._controller.start()
        self._command("squeue")

    def apply(self, settings: Mapping[str, str]) -> None:
        # A restart, because `scontrol reconfigure` ignores some settings.
        self._node.stop()
        self._controller.stop()
        self.settings = dict(settings)
        self._write_config()
        self._controller.start()
        self._node.start()
        wait_until(lambda: not re.search(r"unknown|\*", self._node_state()), "the node to register")

    def completed_jobs(self) -> list[dict[str, str]]:
        # The last piece is empty, or a line that is still being written.
        lines = self._completions.read_text(errors="replace").split("\n")[:-1]
        return [parse_completion(line) for line in lines]

    def reset(self) -> None:
        wait_until(self._cancel_jobs, "the queue to empty")
        if not self._node_is_idle():
            self._command("scontrol", "update", f"NodeName={HOSTNAME}", "State=RESUME", check=False)
            # A resumed node counts as silent until it registers, which it does at once on starting.
            self._node.stop()
            self._node.start()
            wait_until(self._node_is_idle, "the node to resume")
        os.truncate(self._completions, 0)

    def _cancel_jobs(self) -> bool:
        """Cancels what is in the queue, and tells whether it was empty."""
        jobs = self._command("squeue", "--noheader", "--format=%F").split()
        if jobs:
            self._command("scancel", *set(jobs), check=False)
        return not jobs

    def _node_state(self) -> str:
        return self._command("sinfo", "--noheader", "--format=%T").strip()

    def _node_is_idle(self) -> bool:
        return self._node_state() == "idle"

    def _command(self, name: str, *arguments: str, check: bool = True) -> str:
        return self._sandbox.run([self._sandbox.program(name), *arguments], check=check).stdout

    def _start_munge(self) -> None:
        key = self._sandbox.write(self._folder / "munge.key", os.urandom(64).hex(), 0o600)
        arguments = [
            "--foreground",
            "--force",
            f"--key-file={key}",
            f"--socket={self._munge_socket}",
            f"--pid-file={self._folder}/munged.pid",
            f"--seed-file={self._folder}/munge.seed",
        ]
        Daemon(self._sandbox, "munged", arguments, (self._folder / "munged.pid").exists).start()

    def _write_config(self) -> None:
        places = {
            "SlurmctldPort": self._controller_port,
            "SlurmdPort": self._node_port,
            "SlurmctldPidFile": self._folder / "slurmctld.pid",
            "SlurmdPidFile": self._folder / "slurmd.pid",
            "StateSaveLocation": self._folder / "state",
            "SlurmdSpoolDir": self._spool,
            "JobCompLoc": self._completions,
        }
        settings = DEFAULT_SETTINGS | places | self.settings
        settings["AuthInfo"] = f"socket={self._munge_socket},{settings['AuthInfo']}"
        lines = [
            *(f"{key}={value}" for key, value in settings.items()),
            f"NodeName={HOSTNAME} NodeAddr=127.0.0.1 CPUs={self._cpus} RealMemory=16000 State=UNKNOWN",
            f"PartitionName=short Nodes={HOSTNAME} Default=YES MaxTime=01:00:00 State=UP",
            f"PartitionName=long Nodes={HOSTNAME} MaxTime=INFINITE State=UP",
        ]
        self._sandbox.write(self.config, "\n".join(lines) + "\n")
        if self._release != "22.05":
            # Newer releases would make cgroups on the machine, even with no plugin that uses them.
            self._sandbox.write(self._folder / "cgroup.conf", "CgroupPlugin=disabled\n")
