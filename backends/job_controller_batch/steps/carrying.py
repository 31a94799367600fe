"""For nodes that do not see remote_root: packs what the scheduler carries there, and unpacks what comes back.

The mirror stays on the login node. docs/internals/protocols.md follows a step there and back.
"""

import hashlib
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from job_controller.backend import BackendContext, ControllerError, Event, Report, TransientError
from job_controller.toolkit import in_bytes
from job_controller_agent.login.cargo import (
    SECRETS_ARCHIVE,
    Parcel,
    pack_image,
    pack_steps,
    pack_view,
    unpack_results,
)
from job_controller_agent.login.jobs import write_files
from job_controller_agent.login.submissions import AGENT_LINK, void_submission
from job_controller_agent.login.tools import pack_tools
from job_controller_batch import shell_files
from job_controller_batch.cluster import Cluster
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import BatchJob, Cargo, Load, PoolImage
from job_controller_batch.staging.mirror import Mirror, StagedIn
from job_controller_batch.staging.retrieval import Retrieval
from job_controller_batch.steps.job_files import Step

_SECRET_FILES = (
    "In the pool's container, secret files are in $JOB_CONTROLLER_SECRETS, not /etc/reana/secrets."
)


class Carrying:
    """One submission. Steps with equal needs share a parcel."""

    def __init__(
        self, cluster: Cluster, context: BackendContext, job: BatchJob, mirror: Mirror, staged: StagedIn
    ) -> None:
        self._cluster, self._settings, self._context = cluster, cluster.settings, context
        self._job, self._mirror, self._staged = job, mirror, staged
        self._view, self._image = cache(self._pack_view), cache(self._pack_image)

    def load(self, steps: Sequence[Step], files: Mapping[str, bytes]) -> BatchJob:
        """Writes and packs all but the scheduler's own files. If that fails, the steps lose their token."""
        job, node_job = self._job, self._cluster.scheduler.node_job
        values = " ".join(f'"${{{name}-}}"' for name in node_job.VARIABLES)
        head = f"_scheduler={node_job.__module__}; set -- {values}\n"
        start = head.encode() + shell_files.joined("arrival.sh")
        try:
            self._cluster.call(write_files, {**files, f"{job.folder}/{Cargo.START}": start})
            cargo = self._pack(steps)
        except TransientError:
            raise  # the next round finds the submission untried, and makes it void
        except ControllerError:
            untried = BatchProgress(token=None)
            self._context.record([Report(step.job.id, Event.WAITING, progress=untried) for step in steps])
            with suppress(ControllerError):
                self._cluster.call(void_submission, job.folder, self._cluster.layout.trash)
            raise
        return replace(job, script=self._cluster.batch_script("node.carried"), cargo=cargo)

    def _pack(self, steps: Sequence[Step]) -> Cargo:
        layout, job, mirror = self._cluster.layout, self._job, self._mirror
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
            view = self._view(_patterns(step))
            image = self._image(step.image.path if not name or self._settings.carries_image(name) else "")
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

    def _pack_view(self, patterns: tuple[str, ...]) -> Parcel:
        mirror, staged = self._mirror, self._staged
        version = (mirror.key, staged.epoch, staged.generation, staged.changes.stop)
        name, folder = f"view-{_digest(version, patterns)}.tar", self._cluster.layout.mirror(mirror.key)
        with mirror.lock:  # or the view could hold half of a sibling's results
            return self._cluster.call(pack_view, self._job.folder, name, folder, patterns)

    def _pack_image(self, path: str) -> Parcel | None:
        """None if there is none to carry."""
        if path.startswith(f"{self._mirror.workspace}/"):
            path = self._cluster.layout.mirror(self._mirror.key) + path.removeprefix(self._mirror.workspace)
        return (
            self._cluster.call(pack_image, self._job.folder, f"image-{_digest(path)}", path) if path else None
        )

    def _cost(self, step: Step, carried: dict[str, Parcel]) -> str:
        scheduler = self._cluster.scheduler
        parts = ", ".join(f"{in_bytes(parcel.size)} of {what}" for what, parcel in carried.items())
        cure = f" To carry less, name the files that the step reads in {scheduler.field_prefix}inputs."
        is_worth_it = not step.request.inputs and carried["the workspace"].size > 10 << 20
        return f"{scheduler.name} carries to the node: {parts}.{cure if is_worth_it else ''}"


def unpack(cluster: Cluster, retrievals: Sequence[Retrieval]) -> None:
    """Afterwards a job's folder is as the agent leaves it on a shared disk."""
    layout, output_files = cluster.layout, {}
    for retrieval in retrievals:
        progress = BatchProgress.of(retrieval.job)
        output_files[layout.folder_of(retrieval.job)] = cluster.output_file(progress.token, progress.task)
    problems = cluster.call(unpack_results, output_files) if retrievals else []
    for retrieval, problem in zip(retrievals, problems, strict=True):
        if problem:
            retrieval.failure = f"The results cannot be unpacked in remote_root: {problem}."


def _digest(*facts: object) -> str:
    return hashlib.sha256(os.fsencode(repr(facts))).hexdigest()[:24]


def _patterns(step: Step) -> tuple[str, ...]:
    """Empty for the whole workspace."""
    inputs, workdir = step.request.inputs, step.workdir
    if not inputs or "." in inputs:
        return ()
    return (*inputs, re.sub(r"[][*?\\]", r"\\\g<0>", workdir)) if workdir else inputs
