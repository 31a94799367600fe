"""A lab of its own for each row, with the folders, configs and counts that rows need."""

import contextlib
import json
import os
import shlex
import tempfile
from pathlib import Path

from lab import SlurmLab

DIRECT, THROUGH_RELAY = "lab-direct", "lab"
SLURM_PROGRAMS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo", "sacct", "srun", "salloc", "sacctmgr")
HELD_PARTITION = "long"


@contextlib.contextmanager
def open_site(scale):
    # By default Slurm holds 10,000 jobs, ended ones included.
    with SlurmLab(slurm_settings={"MaxJobCount": "300000"}) as lab:
        # A new Slurm takes seconds to start its first job, which would count against whoever goes first.
        lab.run(["sbatch", "--wait", "--output=/dev/null", "--wrap=true"])
        yield Site(lab, scale)


class Site:
    def __init__(self, lab, scale):
        self.lab, self.scale = lab, scale
        self._queue_wait, self._shims = 0, contextlib.ExitStack()

    def scaled(self, count):
        return max(1, round(count * self.scale))

    def settle(self):
        """Leaves nothing of the last sample to slow the next, such as jobs or unwritten pages."""
        self._shims.close()
        self.lab.reset()
        if self._queue_wait:
            late = f'exec "$REAL" --begin=now+{self._queue_wait} "$@"'
            self._shims.enter_context(self.lab.shim("sbatch", late))
        os.sync()

    @contextlib.contextmanager
    def queue_wait(self, seconds):
        """From the next `settle` on, Slurm starts no job sooner than that after its submission."""
        self._queue_wait = seconds
        try:
            yield
        finally:
            self._queue_wait = 0
            self._shims.close()

    def in_container(self, command):
        """For a peer: bash text that runs the command as the floor does, on the current folder."""
        container = f'apptainer exec --contain -B "$PWD:/step" --pwd /step {self.lab.image}'
        return f"{container} bash -c {shlex.quote(command)}"

    def local_folder(self):
        """One that the cluster cannot see."""
        folder = Path(tempfile.mkdtemp(dir=self.lab.workspaces))
        folder.chmod(0o755)
        return folder

    def cluster_folder(self):
        return Path(self.lab.run(["mktemp", "-d", "-p", self.lab.scratch]).stdout.strip())

    def write_config(self, **settings):
        """The product's defaults, with an empty state folder and remote root."""
        backend = self.lab.backend_config(host=DIRECT)
        del backend["poll_interval"]
        folder = self.local_folder()
        config = {
            "state_dir": str(folder / "state"),
            "workspace_roots": [str(self.lab.workspaces)],
            "backends": {"slurm": backend | settings},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        return folder / "config.yaml"

    def hold_partition(self):
        """Slurm accepts jobs for HELD_PARTITION, and starts none."""
        self.lab.run(["scontrol", "update", f"PartitionName={HELD_PARTITION}", "State=DOWN"])

    @contextlib.contextmanager
    def counting_slurm_commands(self):
        """Gives a function that lists the commands so far. Each costs one more start of bash."""
        calls = self.cluster_folder() / "calls"
        self.lab.run(["touch", calls])
        with contextlib.ExitStack() as shims:
            for name in SLURM_PROGRAMS:
                shims.enter_context(self.lab.shim(name, f'echo {name} >>{calls}; exec "$REAL" "$@"'))
            yield lambda: calls.read_text().split()
