"""The same work without the product: sbatch on the cluster itself, and a bare rsync."""

import shlex
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.speed import work
from benchmarks.speed.sampling import PATIENCE, await_each
from benchmarks.speed.site import DIRECT


def time_sbatch(site, way, count):
    """Seconds from the first sbatch until the last result is there. `way` is loop, array or chain."""
    site.settle()
    folder, numbers = site.cluster_folder(), range(1, count + 1)
    script = shutil.copyfile(Path(__file__).with_suffix(".sh"), folder / "floor.sh")
    work.begin_chain(folder)
    step = work.chained_step if way == "chain" else work.trivial_step
    command = ["env", f"--chdir={folder}", "bash", script, way, site.lab.image, step("$1"), str(count)]
    began = time.monotonic()
    site.lab.run(command, timeout=PATIENCE)
    results = [folder / work.result_name(number) for number in numbers]
    await_each(results, lambda path: path.exists() and path.stat().st_size)
    seconds = time.monotonic() - began
    work.check_results(folder, numbers)
    return seconds


def time_rsync(site, folder):
    """Seconds to fetch the files of a local folder from the cluster and get them onto the disk."""
    source, target = site.cluster_folder() / "files", site.local_folder()
    subprocess.run(["cp", "-al", folder, source], check=True)
    site.settle()
    began = time.monotonic()
    _rsync(site, f"{DIRECT}:{source}/", target)
    subprocess.run(["sync", "--file-system", target], check=True)
    seconds = time.monotonic() - began
    shutil.rmtree(source)
    shutil.rmtree(target)
    return seconds


def time_upload(site, folder):
    """Seconds to send the files of a local folder to the cluster."""
    target = site.cluster_folder()
    site.settle()
    began = time.monotonic()
    _rsync(site, f"{folder}/", f"{DIRECT}:{target}")
    return time.monotonic() - began


def _rsync(site, source, target):
    """It logs in each time."""
    ssh = shlex.join(["ssh", "-F", str(site.lab.ssh_config)])
    subprocess.run(["rsync", "-a", "-e", ssh, source, target], check=True, timeout=PATIENCE)
