"""A one-node Slurm cluster behind sshd."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from lab import releases
from lab.cluster_lab import ClusterLab, with_settings
from lab.slurm import Slurm


class SlurmLab(ClusterLab):
    """`slurm_settings` are lines for slurm.conf."""

    def __init__(
        self,
        *,
        release: str = releases.DEFAULT,
        runtime: Literal["apptainer", "singularity"] = "apptainer",
        lmod: bool = False,
        cpus: int = 16,
        slurm_settings: Mapping[str, str] | None = None,
        sshd_settings: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(runtime=runtime, lmod=lmod, sshd_settings=sshd_settings)
        self.release = release
        self._cpus = cpus
        self._initial_slurm_settings = slurm_settings or {}

    def slurm_settings(self, settings: Mapping[str, str]) -> contextlib.AbstractContextManager[None]:
        return with_settings(self._slurm, settings)

    def restart_slurmctld(self) -> None:
        self._slurm.restart_controller()

    def completed_jobs(self) -> list[dict[str, str]]:
        """Slurm's own record of every run of a job that has ended since the last reset."""
        return self._slurm.completed_jobs()

    def _usr_folder(self) -> Path:
        return releases.usr_folder(self.release, with_lmod=self._has_lmod)

    def _make_batch_system(self) -> Slurm:
        self._slurm = Slurm(self._sandbox, self.release, self._cpus, self._initial_slurm_settings)
        return self._slurm

    def _own_config(self) -> dict[str, Any]:
        return {"type": "slurm", "partition": "short"}
