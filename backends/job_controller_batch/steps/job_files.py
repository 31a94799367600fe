"""The files that tell the agent what to run. No I/O."""

import base64
import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from job_controller.backend import Job, JobSpec, Secrets
from job_controller.conda import activated
from job_controller.staging import ENCODED_SCRIPT, with_scripts
from job_controller.toolkit import ClusterFolder, asked_folders
from job_controller_agent.files.records import encode_fields, joined
from job_controller_agent.node.spec import StepSpec, SubmissionSpec, encode
from job_controller_batch import resources
from job_controller_batch.layout import Layout
from job_controller_batch.needs import seconds
from job_controller_batch.progress import first_try_of
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.cache.cache import Environment, Image
from job_controller_batch.staging.mirror import StagedIn

# Nobody knows beforehand where a carried job starts, so it links this path, with its id added, to its folder.
_JOB_LINKS = "/tmp/job-controller-job."


@dataclass(frozen=True)
class Step:
    job: Job
    image: Image
    workdir: str | None
    request: resources.Request
    secrets: Secrets
    environments: Mapping[str, Environment]
    """By option."""


def step_files(
    settings: BatchSettings,
    layout: Layout,
    key: str,
    token: str,
    steps: Sequence[Step],
    staged: StagedIn,
    *,
    has_siblings: bool,
) -> dict[str, bytes]:
    """By path."""
    files = {}
    absent = joined(
        b"%s %d %d ./%s" % (kind.encode(), size, mtime, path) for path, kind, size, mtime in staged.absent
    )
    for step in map(_without_container, steps) if settings.pool_starts_container else steps:
        folder = layout.job(key, step.job.id)
        on_node = _JOB_LINKS + step.job.id if settings.is_carried else folder
        if absent:
            files[f"{folder}/absent"] = absent
        files[f"{folder}/token"] = token.encode()
        ready = activated(step.job.spec, step.environments)
        command, variables = ready.script, ready.environment
        if step.job.spec.options.get("mpi"):
            # The scheduler warns all processes of a task, and the shell is not to die of that.
            command = f"trap : USR1 USR2; {command}"
        umask = b"" if step.job.spec.umask is None else b"umask %03o\n" % step.job.spec.umask
        if not step.request.has_container:
            variables["JOB_CONTROLLER_SECRETS"] = secret_files = f"{on_node}/secrets/files"
            if resources.mounts_view(settings, step.job.spec, step.request.needs):
                # Only the node can tell which of the two forms it is able to run.
                files[f"{folder}/step/usual-command"] = command.encode()
                files[f"{folder}/step/usual-environment"] = umask + _exports(variables)
            moved = (step.job.spec.workspace, f"{on_node}/workspace")
            command = _with_workspace_moved(command, *moved)
            variables = {name: _with_workspace_moved(value, *moved) for name, value in variables.items()}
            variables["JOB_CONTROLLER_SECRETS"] = secret_files
        files[f"{folder}/step/command"] = command.encode()
        files[f"{folder}/step/environment"] = umask + _exports(variables) + _read_only_checks(step)
        _add_secrets(files, f"{folder}/secrets", step)
        spec = _job_spec(settings, step, staged, layout.mirror(key), token, has_siblings)
        files[f"{folder}/spec"] = spec
    return files


def submission_spec(
    settings: BatchSettings,
    layout: Layout,
    key: str,
    jobs: Sequence[Job],
    request: resources.Request,
    steps_at_once: int = 0,
    shape: str = "",
) -> bytes:
    """The last two are for an allocation."""
    is_in_pools_container = settings.pool_starts_container
    spec = SubmissionSpec(
        workspace_folder=layout.workspace(key),
        signals=layout.signals,
        jobs=" ".join(f"{job.id}:{first_try_of(job)}" for job in jobs),
        container=settings.container if request.has_container and not is_in_pools_container else "none",
        binds=settings.binds,
        setup="" if is_in_pools_container else settings.setup,  # the site's modules are not in there
        steps_want_modules=any(wants_modules(job.spec) for job in jobs),
        node_scratch=settings.node_scratch,
        nodes=layout.nodes,
        remote_root=layout.root,
        job_links=_JOB_LINKS if settings.is_carried else "",
    )
    if steps_at_once and (packing := settings.packing):
        time_limit = min(seconds(packing.time), 2**31)
        spec = spec._replace(
            steps_at_once=steps_at_once,
            step_cpus=request.needs.cpus or 0,
            last_start=int(time_limit - packing.longest_step),
            allocation_seconds=int(time_limit),
            shape=shape,
            linger_ms=round(packing.linger * 1000),
        )
    return encode(spec)


def _without_container(step: Step) -> Step:
    """The agent is in the pool's already."""
    job = replace(step.job, spec=replace(step.job.spec, image=""))
    return replace(step, job=job, request=replace(step.request, has_container=False))


def _with_workspace_moved(text: str, usual: str, actual: str) -> str:
    """Also within the encoded scripts of Yadage."""

    def move(plain: str) -> str:
        return re.sub(rf"(?<![\w./-]){re.escape(usual)}(?![\w.-])", lambda _: actual, plain)

    def move_in_script(script: re.Match[str]) -> str:
        try:
            moved = move(base64.b64decode(script[1]).decode())
        except ValueError:
            return script[0]
        return script[0].replace(script[1], base64.b64encode(moved.encode()).decode())

    return ENCODED_SCRIPT.sub(move_in_script, move(text))


def _isolation(settings: BatchSettings, step: Step) -> str:
    """An overlay is one node's, so tasks cannot share it. With no workdir, `readonly` cannot be written."""
    is_unfit = step.job.spec.options.get("mpi") or (settings.isolation == "readonly" and not step.workdir)
    is_unfit = is_unfit or step.request.continues  # what an overlay has on its node is lost with a kill
    return "copy" if is_unfit or settings.isolation == "auto" else settings.isolation


def wants_modules(spec: JobSpec) -> bool:
    """A `setup` may load them in a file that it sources."""
    return not spec.image and bool(spec.options.get("setup") or "module " in with_scripts(spec.command))


def _job_spec(
    settings: BatchSettings, step: Step, staged: StagedIn, mirror: str, token: str, has_siblings: bool
) -> bytes:
    spec, image = step.job.spec, step.image.path
    second_folder, second_path = spec.second_mount or ("", "")
    prefixes = dict.fromkeys(ClusterFolder(each.prefix, False) for each in step.environments.values())
    if image.startswith(f"{spec.workspace}/"):
        image = mirror + image.removeprefix(spec.workspace)
    step_spec = StepSpec(
        job_name=settings.scheduler.job_name([spec.name], token),
        workspace=spec.workspace,
        workdir=step.workdir or "",
        start_in=step.image.workdir or os.path.join(spec.workspace, step.workdir or ""),
        image=image,
        gpu_flag=f"--{settings.gpu_driver}" if step.request.needs.gpu_count else "",
        isolation=_isolation(settings, step),
        shares_files=has_siblings and settings.isolation == "auto" and not settings.is_carried,
        read_only=settings.read_only,
        absent_cure=staged.absent_cure,
        mounts_view=resources.mounts_view(settings, spec, step.request.needs),
        moved_note="" if spec.image else f"So the step {resources.MOVED}",
        cvmfs=",".join(resources.cvmfs_repositories(spec)),
        cluster_folders=_folder_lines([*asked_folders(spec.options), *prefixes]),
        outside_inputs=tuple(f"{path} {place}" for place, path in spec.outside_inputs["mounts"].items()),
        limits_folders=spec.allowed_folders is not None,
        allowed_folders=_folder_lines(map(ClusterFolder.parse, spec.allowed_folders or ())),
        second_folder=second_folder,
        second_path=second_path,
        is_offline=bool(spec.confinement and spec.confinement["is_offline"]),
        writes_only_workdir=bool(spec.confinement and spec.confinement["writes_only_workdir"]),
        mpi=spec.options.get("mpi", ""),
        append=settings.append,
        continue_from=resources.continued_files(spec),
        has_secrets=bool(spec.secrets),
        time_limit=int(step.request.time_limit) if step.request.lingers and step.request.time_limit else 0,
        epoch=staged.epoch,
        changes_from=staged.changes.start,
        changes_to=staged.changes.stop,
        survey_age=staged.survey_age,
        sync_timeout=math.ceil(settings.sync_timeout),
        fixed_wait="" if settings.fixed_wait is None else f"{settings.fixed_wait:f}",
    )
    return encode(step_spec)


def _folder_lines(folders: Iterable[ClusterFolder]) -> tuple[str, ...]:
    return tuple(f"{'rw' if folder.is_writable else 'ro'} {folder.path}" for folder in folders)


def _read_only_checks(step: Step) -> bytes:
    """For the launcher. A runtime that cannot make a bind read-only may only warn."""
    folders = asked_folders(step.job.spec.options) if step.request.has_container else []
    probes = [shlex.quote(f"{each.path}/.{step.job.id}") for each in folders if not each.is_writable]
    refusal = 'echo "the runtime cannot make cluster_folders read-only. Ask for them with :rw." >&3; exit 1'
    lines = (f"! (true >{probe}) 2>/dev/null || {{ rm -f {probe}; {refusal}; }}\n" for probe in probes)
    return os.fsencode("".join(lines))


def _add_secrets(files: dict[str, bytes], folder: str, step: Step) -> None:
    secrets, spec = step.secrets, step.job.spec
    own = {name: value for name, value in secrets.env.items() if name in spec.secrets}
    others = {name: value for name, value in secrets.env.items() if name not in {*own, *spec.environment}}
    if own:
        files[f"{folder}/own"] = encode_fields(own)
    if others:
        files[f"{folder}/environment"] = _exports(others)
    for name, content in secrets.files.items():
        files[f"{folder}/files/{os.path.basename(name)}"] = content


def _exports(variables: Mapping[str, str]) -> bytes:
    """The runtime's own --env splits at commas and evaluates what it is given."""
    usable = {name: value for name, value in variables.items() if name.isascii() and name.isidentifier()}
    return os.fsencode("".join(f"export {name}={shlex.quote(value)}\n" for name, value in usable.items()))
