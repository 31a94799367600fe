"""A controller on the HTCondor lab."""

import contextlib
import os
from pathlib import Path

from batch.bench import IMAGE, Bench

MODES = ("shared", "carried", "pool")


def settings_of(lab, mode):
    return {
        "shared": {"shared_disk": True},
        "carried": {},
        "pool": {"container": "pool", "image_map": {IMAGE: str(lab.far_image)}},
    }[mode]


class Pool(Bench):
    def open_gate(self, job_id):
        # HTCondor removes a job's folders at any moment. Unlike Path.glob, os.walk passes over those.
        folders = (Path(folder) for folder, _, _ in os.walk(self.lab.root / "htcondor/far/execute"))
        on_nodes = [folder for folder in folders if folder.match(f"jobs/{job_id}/step")]
        for folder in (self.folder(job_id) / "step", *on_nodes):
            with contextlib.suppress(FileNotFoundError):
                (folder / "go").touch()

    def condor_id(self, job_id):
        return self.slurm_id(job_id)

    def history(self, *attributes):
        """Once the queue is empty."""
        self.until(lambda: not self.lab.run("condor_q -af ClusterId").stdout, "an empty queue")
        return self.lab.history(*attributes)
