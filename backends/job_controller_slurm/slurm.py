"""Runs Slurm's commands on the login node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from job_controller.backend import TransientError
from job_controller_slurm import slurm_syntax
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.slurm_syntax import Answer, QueueRow


def run(cluster: Cluster, command: Sequence[str]) -> Answer:
    seconds = round(cluster.settings.command_timeout)
    return Answer.parse(cluster.shell.call(f"run {command[0]}", "slurm", seconds, *command))


def queue(cluster: Cluster, cluster_name: str) -> list[QueueRow]:
    answer = run(cluster, slurm_syntax.squeue(cluster_name))
    # Some versions report a lost controller and still exit with 0.
    if answer.status or "slurm_load_jobs error" in answer.errors:
        raise TransientError(f"squeue fails on {cluster.settings.host}: {answer.words}")
    return slurm_syntax.parse_squeue(answer.output)


def cancel(cluster: Cluster, tasks: Iterable[tuple[str, str]], *, only_pending: bool = False) -> bool:
    """Takes cluster names and task ids. False if scancel complains, as of a job that has just ended."""
    by_cluster = defaultdict(list)
    for cluster_name, task_id in sorted(set(tasks)):
        by_cluster[cluster_name].append(task_id)
    answers = [
        run(cluster, slurm_syntax.scancel(name, ids, only_pending)) for name, ids in by_cluster.items()
    ]
    return not any(answer.status or answer.errors.strip() for answer in answers)
