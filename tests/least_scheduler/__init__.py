"""The least that a scheduler has to write. It speaks to Slurm, since the lab has that."""

import re
from typing import Literal

from job_controller_batch.backend import BatchBackend
from job_controller_batch.listings import read_rows
from job_controller_batch.scheduler import Command, Phase, QueueEntry, Scheduler, Submission, Variables
from job_controller_batch.settings import BatchSettings
from least_scheduler import node

FLAGS = {"time": "time", "cpus": "cpus-per-task", "memory": "mem"}
PHASES = {"PENDING": Phase.WAITING, "RUNNING": Phase.RUNNING, "COMPLETING": Phase.ENDING}
ROW = re.compile(r"^(?P<id>\d+) (?P<state>\S+) (?P<name>.*)")


def entry(row):
    return QueueEntry(batch_id=row["id"], phase=PHASES.get(row["state"], Phase.UNKNOWN), state=row["state"])


class Least(Scheduler):
    name = "Least"
    submit_program, queue_program, cancel_program = "sbatch", "squeue", "scancel"
    out_of_reach = "Unable to contact"
    acceptances = (r"Submitted batch job (\d+)()",)
    variables = Variables(harmful="SQUEUE_.*", job_id="SLURM_JOB_ID", of_enclosing_job="SRUN_.*")
    node_job = node.Job

    def options(self, needs):
        return [f"--{flag}={value}" for need, flag in FLAGS.items() if (value := getattr(needs, need))]

    def submission(self, job, *, plain):
        name, output = self.job_name(job.step_names, job.token), self.output_file(job.folder, None)
        path = f"{job.folder}/wrapper"
        options = [*job.options, "--no-requeue", "--chdir=/", f"--job-name={name}", f"--output={output}"]
        return Submission({path: job.script}, ["sbatch", *options, path, *job.arguments])

    def queue(self, cluster, user):
        argv = ["squeue", "--noheader", "--user", user, "--format=%i %T %j"]
        return [Command(argv, lambda it: None if it.status else read_rows(it.output, ROW, entry))]

    def cancel(self, jobs, *, only_waiting, name=""):
        filters = ["--state=PENDING"] * only_waiting + [f"--name={name}"] * bool(name)
        return Command(["scancel", *filters, *(job.task_id for job in jobs)], lambda it: not it.status)


class LeastSettings(BatchSettings):
    arrays: Literal[False] = False
    partition: str = ""  # the lab names its default one

    @property
    def scheduler(self):
        return Least()


class LeastBackend(BatchBackend):
    settings_type = LeastSettings
