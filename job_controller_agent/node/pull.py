"""The job that pulls an image where only compute nodes have a runtime. login/pulls.py waits for it."""

import os
import subprocess
import sys
from typing import List

from job_controller_agent.files import records, sif
from job_controller_agent.files.disks import read_whole, unlink, write_file
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.node.runtime import runtime_of
from job_controller_agent.node.step import BatchJob, Problem


def main(arguments: List[str]) -> int:
    job = BatchJob(arguments)
    folder, scratch = job.boot.folder, f"{job.scratch_base}/pull-{os.urandom(6).hex()}"
    try:
        if job.boot.setup_problem:
            raise Problem(job.boot.setup_problem)
        runtime, work = runtime_of(job), os.path.dirname(folder)
        asked = records.decode_fields(read_whole(f"{folder}/request")) or {}
        unlink(f"{folder}/request")
        os.mkdir(scratch)
        os.umask(int(asked["umask"]))
        sif.set_for_pulls(scratch, work, asked.get("user", ""), asked.get("password", ""))
        workdir = sif.pull(runtime, asked["source"], f"{work}/data", asked.get("options", "").split())
        write_file(f"{folder}/workdir", workdir)
        return 0
    except subprocess.CalledProcessError:
        return 1
    except (Problem, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    finally:
        remove_tree(scratch)
