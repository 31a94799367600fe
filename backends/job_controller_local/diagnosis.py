"""The local backend's side of `doctor`."""

import shutil
from collections.abc import Iterator

from job_controller.backend import BackendSettings
from job_controller.set_up import Diagnosis, Finding, Trial
from job_controller_local.probing import HOST_CURE, RUNTIMES
from job_controller_local.settings import LocalSettings


class LocalDiagnosis(Diagnosis):
    @classmethod
    def diagnose(cls, settings: BackendSettings, trial: Trial) -> Iterator[Finding]:
        assert isinstance(settings, LocalSettings)
        trial.check()
        yield Finding.of("job", lambda: _on_host(settings, trial))
        installed = ", ".join(filter(shutil.which, RUNTIMES))
        if settings.runtime == "none":
            yield Finding("container", "skipped", "With `runtime: none`, steps run on the host.")
        elif image := trial.image or next(iter(settings.image_map), None):
            yield Finding.of("container", lambda: " ".join(trial.run_step(settings, image).notes))
        elif installed:
            yield Finding("container", "skipped", f"Found {installed}, but no image to try. Give --image.")
        else:
            lack = f"None of {', '.join(RUNTIMES)} is installed, so a step with an image fails. {HOST_CURE}"
            yield Finding("container", "skipped", lack)


def _on_host(settings: LocalSettings, trial: Trial) -> str:
    trial.run_step(settings.model_copy(update={"runtime": "none"}), "none")
    return "A step ran on this machine, and read and wrote its workspace."
