"""`doctor`: the checks on this machine and on the login node, in the order that a step depends on them."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

from job_controller.backend import BackendSettings, ControllerError
from job_controller.set_up import Diagnosis, Finding, Trial
from job_controller.toolkit import mapped_image
from job_controller_agent.login.site import describe_site
from job_controller_batch.cluster import MODULE_CURE, Cluster
from job_controller_batch.link.login_scripts import LoginScriptFault
from job_controller_batch.link.rsync import require_rsync
from job_controller_batch.link.sessions import NoPython
from job_controller_batch.link.transport import HostKeyRefused, LinkDown, LoginRefused
from job_controller_batch.resources import default_options
from job_controller_batch.scheduler import Verdict
from job_controller_batch.set_up.trial_folder import TrialFolder
from job_controller_batch.set_up.trial_job import TrialJob
from job_controller_batch.settings import BatchSettings

_SHORTEST_PATIENCE = 10
_BLAMED = {NoPython: "Python", HostKeyRefused: "host key"}
_STOP = Finding("the rest", "skipped", "Mend what failed first.")


class BatchDiagnosis(Diagnosis):
    @classmethod
    def diagnose(cls, settings: BackendSettings, trial: Trial) -> Iterator[Finding]:
        assert isinstance(settings, BatchSettings)
        patience = max(_SHORTEST_PATIENCE, trial.timeout / 3)
        limits = {key: min(getattr(settings, key), patience) for key in ("link_timeout", "command_timeout")}
        image = _image_path(settings, trial)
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
                    for finding in _try_job(cluster, folder.path, trial, image):
                        has_passed &= yield from _passed(finding)
                else:
                    yield _STOP
            finally:
                removal = Finding.of("clean-up", folder.remove)
            if removal.status == "failed":
                yield removal
        if has_passed and trial.image and not image and settings.container != "none":
            yield Finding.of("image", partial(_pull_and_run, settings, trial, trial.image))


def _image_path(settings: BatchSettings, trial: Trial) -> str:
    """Of the image to try, if that is on the cluster already."""
    known = settings.image_map
    images = [mapped_image(trial.image, known)] if trial.image else known.values()
    return next((image for image in images if image.startswith(("/", "~/"))), "")


def _try_job(cluster: Cluster, folder: str, trial: Trial, image: str) -> Iterator[Finding]:
    """Where the nodes do not see remote_root, it is a real step. All that it leaves is in `folder`."""
    if not cluster.settings.is_carried:
        yield from TrialJob(cluster, folder, trial, image).run()
        return
    settings = cluster.settings.model_copy(update={"remote_root": f"{folder}/root"})
    image = "" if settings.container == "none" else image

    def run_step() -> str:
        job, where = trial.run_step(settings, image), f" in {image}" if image else ""
        return f"{job.progress.node} ran a step{where}. {' '.join(job.notes)}"

    yield Finding.of("compute node", run_step)
    if not (image or trial.image or settings.container == "none"):
        yield Finding("container", "skipped", "No container was started. Name an image with --image.")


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
    check = "login"
    try:
        cluster.link.user()
        check = "setup" if cluster.settings.setup else "login"
        site = cluster.call(describe_site, (*cluster.programs, "apptainer", "singularity"))
    except ControllerError as error:
        check = "login" if isinstance(error, LoginRefused | LinkDown | LoginScriptFault) else check
        yield Finding(_BLAMED.get(type(error), check), "failed", str(error))
        return None
    yield from cluster.link.findings(cluster.sessions.profile_problem)
    return site.programs


def _check_programs(cluster: Cluster, programs: dict[str, str]) -> Generator[Finding, None, bool]:
    """Returns whether the checks can go on."""
    host = cluster.settings.machine

    def rsync() -> str:
        require_rsync()
        cluster.require(programs, "rsync")
        return f"It is on this machine and on {host}." if cluster.settings.host else "It is on this machine."

    def queue() -> str:
        cluster.require(programs, *cluster.scheduler.programs)
        cluster.client.queue("", {})
        version = cluster.client.run(cluster.scheduler.version_command).rows(r"\d+\.\d[\w.-]*")[:1]
        return " ".join([cluster.scheduler.name, *version, "answers."])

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
    elif not cluster.settings.is_carried:
        yield Finding("runtime", "skipped", f"There is none on {host}, so a job will pull each image.")
    else:
        yield Finding("runtime", "failed", f"{lack} {MODULE_CURE} If it has none, set `container: none`.")
    return has_scheduler and has_rsync


def _dry_run(cluster: Cluster) -> Finding:
    client, scheduler = cluster.client, cluster.scheduler
    options = default_options(cluster.settings, "doctor")
    check, command = scheduler.queue_word, scheduler.dry_run(options)
    lack = f"{scheduler.submit_program} allows no dry run, so the job will tell"
    if command is None:
        return Finding(check, "skipped", f"{lack}.")
    try:
        answer = client.run(command.argv)
        if answer.status == 0:
            where = f" in {name}" if (name := command.read(answer)) else ""
            return Finding(check, "ok", f"{scheduler.name} would take a job{where}.")
        if scheduler.read_submission(answer).verdict in (Verdict.OPTIONS_REFUSED, Verdict.UNCLEAR):
            return Finding(check, "skipped", f"{lack}: {answer.words}")
        names = client.run(scheduler.queues_command).output.splitlines()
    except ControllerError as error:
        return Finding(check, "failed", str(error))
    return Finding(
        check,
        "failed",
        f"{scheduler.name} refuses a job with {' '.join(options) or 'no options'}: {answer.words}. "
        f"Change that in the config. The {check}s are: {', '.join(names) or 'not known'}.",
    )
