"""Times one Snakefile through job-controller from this machine, and through Snakemake's Slurm plugin."""

import os
import subprocess
import sys
import time

from lab.lent_python import CHECKOUT

from benchmarks.speed import on_cluster, work
from benchmarks.speed.sampling import PATIENCE, WrongResult

COMMON = ("-m", "snakemake", "--jobs", "unlimited")
PLUGIN = ("--executor", "slurm", "--software-deployment-method", "apptainer")
# The lab keeps no accounts, and its node has no more memory than one job would ask for by default.
FOR_THE_LAB = (
    *("--slurm-status-command", "squeue", "--slurm-no-account"),
    *("--default-resources", "slurm_partition=short", "mem_mb=100", "runtime=10"),
)
SETTINGS = {
    "at its defaults": (),
    "polling fast": (
        *("--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"),
        *("--max-jobs-per-timespan", "1000/1s"),
    ),
}


def write_snakefile(folder, image, count, is_chain):
    numbers = range(1, count + 1)
    rules = [f"container: {str(image)!r}", f"rule all:\n    input: {list(map(work.result_name, numbers))}"]
    for number in numbers:
        inputs = [work.result_name(number - 1)] if is_chain else []
        command = work.chained_step(number) if is_chain else work.trivial_step(number)
        rules.append(
            f"rule step{number}:\n    input: {inputs}\n"
            f"    output: {work.result_name(number)!r}\n    shell: {command!r}"
        )
    (folder / "Snakefile").write_text("\n".join(rules) + "\n")
    work.begin_chain(folder)


def time_ours(site, count, is_chain, **settings):
    """Seconds that the whole `snakemake` command takes."""
    site.settle()
    folder, config = site.local_folder(), site.write_config(**settings)
    write_snakefile(folder, f"docker://{work.IMAGE}", count, is_chain)
    # Snakemake finds no plugin that is installed with `pip install -e`.
    environment = {"PYTHONPATH": str(CHECKOUT), "XDG_CACHE_HOME": str(config.with_name("cache"))}
    began = time.monotonic()
    ended = subprocess.run(
        [sys.executable, *COMMON, "--executor", "job-controller", "--job-controller-config", config],
        cwd=folder,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    seconds = time.monotonic() - began
    if ended.returncode:
        raise WrongResult(f"snakemake failed:\n{ended.stderr[-3000:]}")
    work.check_results(folder, range(1, count + 1))
    return seconds


def time_plugin(site, count, is_chain, options):
    """The same, on the cluster."""
    site.settle()
    folder, python = site.cluster_folder(), on_cluster.lent_python(site)
    write_snakefile(folder, site.lab.image, count, is_chain)
    # The lab has no `which`, and its slurm.conf is named only by a variable that the plugin drops.
    slurm_conf = site.lab.run(["printenv", "SLURM_CONF"]).stdout.strip()
    srun = f'SLURM_CONF={slurm_conf} exec "$REAL" "$@"'
    with site.lab.shim("which", 'type -P "$@"'), site.lab.shim("srun", srun):
        began = time.monotonic()
        on_cluster.run_peer(site, folder, [python, *COMMON, *PLUGIN, *options, *FOR_THE_LAB])
        seconds = time.monotonic() - began
    work.check_results(folder, range(1, count + 1))
    return seconds
