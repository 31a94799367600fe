"""The backend with `type: htcondor`."""

from typing import Annotated, Literal

from pydantic import Field

from job_controller_batch.backend import BatchBackend
from job_controller_batch.needs import like
from job_controller_batch.settings import CarryingSettings
from job_controller_htcondor.commands import HTCondor
from job_controller_htcondor.options import HTCondorNeeds, HTCondorRule

Attribute = Annotated[str, like(r"[A-Za-z_]\w*", "write a name, such as SINGULARITY_JOB_CONTAINER")]


class HTCondorSettings(HTCondorNeeds, CarryingSettings):
    rules: tuple[HTCondorRule, ...] = Field((), description="Needs by step name. Later rules win.")
    image_attribute: Attribute | None = Field(
        None, description="With `container: pool`: the job attribute that names the image, if not the usual."
    )
    unmatched: Literal["wait", "fail"] = Field(
        "wait", description="What a job does once no machine has matched it for refusal_timeout."
    )

    @property
    def scheduler(self) -> HTCondor:
        return HTCondor(self.requirements, self.image_attribute, fails_unmatched=self.unmatched == "fail")

    def carries_image(self, name: str) -> bool:
        return not self.image_attribute and name.startswith(("/", "~/")) and name.endswith(".sif")


class HTCondorBackend(BatchBackend):
    settings_type = HTCondorSettings
