"""Has HyperQueue carry out plan.json in one Slurm job, and writes the time that it took to `seconds`."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

from job_controller_agent.node import linux

NEW_NETWORK, SET_FLAGS, UP = 0x40000000, 0x8914, 1

plan = json.loads(Path("plan.json").read_text())
cores = plan["allocations"] * plan["steps_at_once"]
if "SLURM_JOB_ID" in os.environ:
    # Its server listens on every address, so it gets a network of its own.
    linux.enter_new_user_namespace()
    linux.call("unshare", NEW_NETWORK)
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
    with LocalCluster(os.path.abspath("server"), WorkerConfig(cores)) as cluster:
        job, client = Job(), cluster.client()
        for command in plan["commands"]:
            job.program(["bash", "-c", command], stdout=None, stderr=None)
        client.wait_for_jobs([client.submit(job)])
        Path("seconds").write_text(str(time.time() - float(sys.argv[1])))
else:
    inside = f"{sys.executable} {sys.argv[0]} {time.time()}"
    subprocess.run(["sbatch", "--wait", f"-c{cores}", "--output=job.log", f"--wrap={inside}"], check=True)
