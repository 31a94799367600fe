"""Calls the functions of scripts/set_up.sh, which no other session needs to be sent."""

import os
import shlex

from job_controller_slurm import shell_files
from job_controller_slurm.cluster import Cluster


def call(cluster: Cluster, doing: str, function: str, *arguments: str) -> list[str]:
    program = shell_files.joined("set_up.sh") + os.fsencode(shlex.join([function, *arguments]))
    return [os.fsdecode(value) for value in cluster.shell.call(doing, "eval", program).split(b"\0")[:-1]]
