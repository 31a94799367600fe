"""`doctor`: the checks on this machine and on the login node, in the order that a step depends on them."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

from job_controller.backend import BackendSettings, ControllerError
from job_controller.set_up import Diagnosis, Finding, Trial
from job_controller.toolkit import mapped_image
from job_controller_agent.login.site import describe_site
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.login_scripts import LoginScriptFault
from job_controller_batch.link.rsync import require_rsync
from job_controller_batch.link.sessions import NoPython
from job_controller_batch.link.transport import HostKeyRefused, LinkDown, LoginRefused
from job_controller_batch.scheduler import Verdict
from job_controller_batch.set_up.carried_trial import CarriedTrial
from job_controller_batch.set_up.trial_folder import TrialFolder
from job_controller_batch.set_up.trial_job import MODULE_CURE, TrialJob, default_options
from job_controller_batch.settings import BatchSettings

_SHORTEST_PATIENCE = 10
_STOP = Finding("the rest", "skipped", "Mend what failed first.")


class BatchDiagnosis(Diagnosis):
    @classmethod
    def diagnose(cls, settings: BackendSettings, trial: Trial) -> Iterator[Finding]:
        assert isinstance(settings, BatchSettings)
        patience = max(_SHORTEST_PATIENCE, trial.timeout / 3)
        limits = {key: min(getattr(settings, key), patience) for key in ("link_timeout", "command_timeout")}
        with closing(Cluster(settings.model_copy(update=limits), "doctor")) as cluster:
            programs = yield from _log_in(cluster)
            if programs is None or not (yield from _check_programs(cluster, programs)):
                yield _STOP
                return
            yield (dry_run := _dry_run(cluster))
            folder, has_passed = TrialFolder(cluster), False
            try:
                works = yield from _passed(Finding.of("remote_root", folder.make))
                works = works and (yield from _passed(Finding.of("transfer", folder.exchange_files)))
                if works and dry_run.status != "failed":
                    has_passed = True
                    job = CarriedTrial if settings.is_carried else TrialJob
                    for finding in job(cluster, folder.path, trial, _image_path(settings, trial)).run():
                        has_passed &= yield from _passed(finding)
                else:
                    yield _STOP
            finally:
                removal = Finding.of("clean-up", folder.remove)
            if removal.status == "failed":
                yield removal
        if has_passed and trial.image and not _image_path(settings, trial) and settings.container != "none":
            yield Finding.of("image", partial(_pull_and_run, settings, trial, trial.image))


def _image_path(settings: BatchSettings, trial: Trial) -> str:
    """Of the image to try, if that is on the cluster already."""
    known = settings.image_map
    images = [mapped_image(trial.image, known)] if trial.image else known.values()
    return next((image for image in images if image.startswith(("/", "~/"))), "")


def _pull_and_run(settings: BatchSettings, trial: Trial, image: str) -> str:
    job = trial.run_step(settings, image)
    if settings.pool_starts_container:
        return f"The pool ran a step in {image}. {' '.join(job.notes)}"
    return f"A step ran in {image}, with isolation: {job.progress.isolation}. The cache keeps it."


def _passed(finding: Finding) -> Generator[Finding, None, bool]:
    yield finding
    return finding.status == "ok"


def _log_in(cluster: Cluster) -> Generator[Finding, None, dict[str, str] | None]:
    """Returns where the programs are on the login node."""
    try:
        cluster.link.user()
    except ControllerError as error:
        yield Finding("login", "failed", str(error))
        return None
    try:
        site = cluster.call(describe_site, (*cluster.programs, "apptainer", "singularity"))
    except (HostKeyRefused, NoPython) as error:
        yield Finding("Python" if isinstance(error, NoPython) else "host key", "failed", str(error))
        return None
    except ControllerError as error:
        is_setup = cluster.settings.setup and not isinstance(
            error, LoginRefused | LinkDown | LoginScriptFault
        )
        yield Finding("setup" if is_setup else "login", "failed", str(error))
        return None
    yield from cluster.link.findings(cluster.sessions.profile_problem)
    return site.programs


def _check_programs(cluster: Cluster, programs: dict[str, str]) -> Generator[Finding, None, bool]:
    """Returns whether the checks can go on."""
    host = cluster.settings.machine

    def require(*names: str) -> None:
        if missing := [name for name in names if not programs[name]]:
            raise ControllerError(f"{', '.join(missing)} cannot be found on {host}. {MODULE_CURE}")

    def rsync() -> str:
        require_rsync()
        require("rsync")
        return f"It is on this machine and on {host}." if cluster.settings.host else "It is on this machine."

    def queue() -> str:
        require(*cluster.scheduler.programs)
        cluster.client.queue("", {})
        return f"{cluster.client.ask(cluster.scheduler.version())} answers."

    has_scheduler = yield from _passed(Finding.of(cluster.scheduler.name, queue))
    has_rsync = yield from _passed(Finding.of("rsync", rsync))
    lack = f"Neither apptainer nor singularity is on {host}, so no image can be pulled."
    if cluster.settings.container == "none":
        yield Finding("runtime", "skipped", "With `container: none`, steps run without their images.")
    elif cluster.settings.pool_starts_container:
        yield Finding("runtime", "skipped", "With `container: pool`, the pool pulls and starts images.")
    elif runtime := programs["apptainer"] or programs["singularity"]:
        yield Finding("runtime", "ok", f"{runtime} is on {host}, to pull images.")
    elif any(image.startswith(("/", "~/")) for image in cluster.settings.image_map.values()):
        yield Finding("runtime", "skipped", f"{lack} The files in image_map need no pull.")
    else:
        yield Finding("runtime", "failed", f"{lack} {MODULE_CURE} If it has none, set `container: none`.")
    return has_scheduler and has_rsync


def _dry_run(cluster: Cluster) -> Finding:
    options, client, scheduler = default_options(cluster.settings), cluster.client, cluster.scheduler
    check, command = scheduler.queue_word, scheduler.dry_run(options)
    try:
        answer = client.run(command.argv)
        if answer.status == 0:
            where = f" in {name}" if (name := command.read(answer)) else ""
            return Finding(check, "ok", f"{scheduler.name} would take a job{where}.")
        if scheduler.read_submission(answer).verdict in (Verdict.OPTIONS_REFUSED, Verdict.UNCLEAR):
            lack = f"{scheduler.submit_program} allows no dry run, so the job will tell"
            return Finding(check, "skipped", f"{lack}: {answer.words}")
        names = client.ask(scheduler.queue_names())
    except ControllerError as error:
        return Finding(check, "failed", str(error))
    return Finding(
        check,
        "failed",
        f"{scheduler.name} refuses a job with {' '.join(options) or 'no options'}: {answer.words}. "
        f"Change that in the config. The {check}s are: {', '.join(names) or 'not known'}.",
    )
