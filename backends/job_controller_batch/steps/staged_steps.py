"""What the journal learns of a step once its inputs are on the cluster. No I/O."""

from job_controller.backend import Event, Report
from job_controller_batch import resources
from job_controller_batch.progress import BatchProgress
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.mirror import StagedIn
from job_controller_batch.steps.job_files import Step


def staged_report(
    settings: BatchSettings, step: Step, staged: StagedIn, bytes_in: int, place: BatchProgress
) -> Report:
    """`place` says where the step is to run."""
    memory = resources.mebibytes_asked(settings, step.request.needs)
    facts = {
        "generation": staged.generation,
        "workdir": step.workdir,
        "has_folder": True,
        "bytes_in": (step.job.progress.bytes_in or 0) + bytes_in,
        "cpus_asked": step.request.needs.cpus or 1,
        "memory_asked": None if memory is None else memory << 20,
    }
    if not place.shape and BatchProgress.of(step.job).shape:
        facts["shape"] = None
    notes = list(staged.notes)
    if settings.isolation == "readonly" and not step.workdir:
        notes.append("The step has no known workdir, so it gets isolation: copy instead of readonly.")
    return Report(step.job.id, Event.WAITING, notes=notes, progress=place.model_copy(update=facts))
