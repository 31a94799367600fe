"""Turns a submission for a shared disk into one whose files the scheduler carries."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import ByteSize

from job_controller.backend import BackendContext, ControllerError, Event, Report, TransientError
from job_controller_agent.files.records import decode_fields, encode_fields
from job_controller_agent.login.cargo import RESULTS_MARKER, SECRETS_ARCHIVE, Parcel, pack_steps
from job_controller_agent.login.jobs import write_files
from job_controller_agent.login.submissions import AGENT_LINK, void_submission
from job_controller_agent.login.tools import pack_tools
from job_controller_batch import shell_files
from job_controller_batch.cluster import Cluster
from job_controller_batch.layout import Layout
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import BatchJob, Cargo, Load, PoolImage
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.carried_files import Packer
from job_controller_batch.staging.mirror import Mirror, StagedIn
from job_controller_batch.steps.job_files import Files, Step

# Nobody knows beforehand where a job will start, so it links this path, with its id added, to its folder.
_JOB_LINKS = "/tmp/job-controller-job."
_SECRET_FILES = (
    "In the pool's container, secret files are in $JOB_CONTROLLER_SECRETS, not /etc/reana/secrets."
)

MakeFiles = Callable[[BatchSettings, Layout, Sequence[Step]], Files]


class _NodeLayout(Layout):
    def job(self, key: str, job_id: str) -> str:
        return _JOB_LINKS + job_id


class Carrying:
    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._context = context

    def load(
        self, job: BatchJob, steps: Sequence[Step], mirror: Mirror, staged: StagedIn, make_files: MakeFiles
    ) -> BatchJob:
        """Writes and packs all but the scheduler's own files. If that fails, the steps lose their token."""
        try:
            self._write(job, steps, mirror.key, make_files)
            cargo = self._pack(job, steps, mirror, staged)
        except TransientError:
            raise  # the next round finds the submission untried, and makes it void
        except ControllerError:
            untried = BatchProgress(token=None)
            self._context.record([Report(step.job.id, Event.WAITING, progress=untried) for step in steps])
            with suppress(ControllerError):
                self._cluster.call(void_submission, job.folder, self._cluster.layout.trash)
            raise
        return replace(job, script=self._cluster.batch_script("node.carried"), cargo=cargo)

    def _write(self, job: BatchJob, steps: Sequence[Step], key: str, make_files: MakeFiles) -> None:
        layout, changes = self._cluster.layout, {"isolation": "copy"}
        if self._settings.pool_starts_container:
            # The agent is in the image already, where the site's modules are not.
            changes["setup"] = ""
            steps = [_without_container(step) for step in steps]
        on_node = _NodeLayout(layout.root, layout.account, layout.controller_id)
        files = make_files(self._settings.model_copy(update=changes), on_node, steps)

        def on_login_node(path: str) -> str:
            return layout.job(key, path.removeprefix(_JOB_LINKS)) if path.startswith(_JOB_LINKS) else path

        contents = {on_login_node(path): content for path, content in files.contents.items()}
        fields = decode_fields(contents[f"{job.folder}/spec"]) or {}
        own = {"job_links": _JOB_LINKS, "results_marker": RESULTS_MARKER}
        contents[f"{job.folder}/spec"] = encode_fields(fields | own)
        node_job = self._cluster.scheduler.node_job
        values = " ".join(f'"${{{name}-}}"' for name in node_job.VARIABLES)
        head = f"_scheduler={node_job.__module__}; set -- {values}\n"
        contents[f"{job.folder}/{Cargo.START}"] = head.encode() + shell_files.joined("arrival.sh")
        self._cluster.call(write_files, [*map(on_login_node, files.folders)], contents)

    def _pack(self, job: BatchJob, steps: Sequence[Step], mirror: Mirror, staged: StagedIn) -> Cargo:
        layout = self._cluster.layout
        packer = Packer(self._cluster, mirror, staged, job.folder)
        first_tries = {step.job.id: BatchProgress.of(step.job).first_try for step in steps}
        own_files = self._cluster.call(pack_steps, job.folder, layout.workspace(mirror.key), first_tries)
        name = steps[0].image.path if steps[0].request.pool_image else ""
        tools = self._cluster.call(pack_tools, job.folder, self._cluster.agent_path) if name else None

        def relative(path: str) -> str:
            return posixpath.relpath(path, layout.signals)

        def gated(name: str) -> str:
            # `fate` leads to the submission's folder only once that is accepted, so a void one never runs.
            return relative(f"{job.folder}/fate/{name}")

        notes = [_SECRET_FILES] if name and self._cluster.for_steps(self._context.secrets()).files else []
        loads, sizes, reports, image_file = [], [], [], ""
        for step, own_file in zip(steps, own_files, strict=True):
            view = packer.view(step.request.inputs, step.workdir)
            image = packer.image(step.image.path if not name or self._settings.carries_image(name) else "")
            parcels = {"the workspace": view, "the image": image, "the agent's Python": tools}
            carried = {what: parcel for what, parcel in parcels.items() if parcel}
            names = [Cargo.START, "wrapper", "spec", AGENT_LINK, own_file]
            names += [parcel.name for parcel in carried.values()]
            if name and image:
                image_file = gated(image.name)
                names.remove(image.name)
            folder = layout.folder_of(step.job)
            log = f"{folder}/try-{first_tries[step.job.id]}/log"
            places = (f"{folder}/{Cargo.RESULTS}", log, f"{folder}/{SECRETS_ARCHIVE}")
            loads.append(Load([*map(gated, names)], *map(relative, places)))
            sizes.append(sum(parcel.size for parcel in carried.values()))
            reports.append(Report(step.job.id, Event.WAITING, notes=[self._cost(step, carried), *notes]))
        self._context.record(reports)
        pool_image = PoolImage(name, image_file) if name else None
        return Cargo(signals=layout.signals, loads=loads, largest_load=max(sizes), image=pool_image)

    def _cost(self, step: Step, carried: dict[str, Parcel]) -> str:
        scheduler = self._cluster.scheduler
        parts = ", ".join(f"{in_bytes(parcel.size)} of {what}" for what, parcel in carried.items())
        cure = f" To carry less, name the files that the step reads in {scheduler.field_prefix}inputs."
        is_worth_it = not step.request.inputs and carried["the workspace"].size > 10 << 20
        return f"{scheduler.name} carries to the node: {parts}.{cure if is_worth_it else ''}"


def in_bytes(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")


def _without_container(step: Step) -> Step:
    job = replace(step.job, spec=replace(step.job.spec, image=""))
    return replace(step, job=job, request=replace(step.request, has_container=False))
