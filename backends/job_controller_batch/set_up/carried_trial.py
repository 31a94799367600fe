"""The job of `doctor` where the nodes do not see remote_root: a real step, there and back."""

from collections.abc import Iterator

from job_controller.set_up import Finding, Trial
from job_controller_batch.cluster import Cluster


class CarriedTrial:
    def __init__(self, cluster: Cluster, folder: str, trial: Trial, image: str) -> None:
        """`image` is a path on the cluster, or empty. All that the step leaves is in `folder`."""
        self._settings = cluster.settings.model_copy(update={"remote_root": f"{folder}/root"})
        self._trial = trial
        self._image = "" if cluster.settings.container == "none" else image

    def run(self) -> Iterator[Finding]:
        yield Finding.of("compute node", self._run_step)
        if not (self._image or self._trial.image or self._settings.container == "none"):
            yield Finding("container", "skipped", "No container was started. Name an image with --image.")

    def _run_step(self) -> str:
        job = self._trial.run_step(self._settings, self._image)
        where = f" in {self._image}" if self._image else ""
        return f"{job.progress.node} ran a step{where}. {' '.join(job.notes)}"
