"""The backend with `type: slurm`."""

from pydantic import Field

from job_controller_batch.backend import BatchBackend
from job_controller_batch.settings import BatchSettings
from job_controller_slurm.commands import Slurm
from job_controller_slurm.options import AskMemory, SlurmNeeds, SlurmRule


class SlurmSettings(SlurmNeeds, BatchSettings):
    rules: tuple[SlurmRule, ...] = Field((), description="Needs by step name. Later rules win.")
    ask_memory: AskMemory = Field("per-node", description="As --mem, as --mem-per-cpu, or not at all.")

    @property
    def scheduler(self) -> Slurm:
        return Slurm(self.ask_memory)


class SlurmBackend(BatchBackend):
    settings_type = SlurmSettings
    features = (*BatchBackend.features, "mpi")
