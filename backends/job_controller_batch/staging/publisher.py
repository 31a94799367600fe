"""Moves steps' fetched results into the workspace, and then into the mirror. A restart completes that."""

import json
import os
from collections.abc import Collection, Mapping, Sequence

from job_controller.backend import Job
from job_controller.staging import (
    FILE,
    FOLDER,
    Publication,
    Published,
    folders_above,
    plan_from_json,
    plan_to_json,
)
from job_controller.toolkit import sync_paths
from job_controller.workspace.left_results.placeholders import Placeholder, placing
from job_controller_batch.cluster import Cluster
from job_controller_batch.staging.fetcher import Fetcher
from job_controller_batch.staging.lost_attributes import hard_links
from job_controller_batch.staging.mirror import Mirror
from job_controller_batch.staging.mirror_plan import Source
from job_controller_batch.staging.retrieval import Retrieval


def publication_note(job_id: str) -> str:
    """The name, in the index, of all that a restart needs to complete the job's publication."""
    return f"publication {job_id}"


class Publisher:
    def __init__(self, cluster: Cluster, fetcher: Fetcher) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._fetcher = fetcher
        self._output_key = f"{cluster.scheduler.field_prefix}output"

    def retrieval(self, mirror: Mirror, job: Job) -> Retrieval:
        """It is whole already if an earlier process had begun to publish it."""
        retrieval = Retrieval(job)
        if stored := mirror.store.index.note(publication_note(job.id)):
            begun = json.loads(stored)
            retrieval.try_number, retrieval.scheduler_output = begun["try"], begun[self._output_key]
            retrieval.take_receipt(begun["receipt"].encode("latin-1"), begun["only_workdir"])
            left = begun.get("left", {})
            retrieval.leave({os.fsencode(path): Placeholder(*each) for path, each in left.items()})
            retrieval.notes, retrieval.is_whole = begun.get("notes", []), True
        return retrieval

    def sync_fetched(self, mirror: Mirror, retrievals: Sequence[Retrieval]) -> None:
        """Before any rename, or a power cut could leave an empty file in the place of a good one."""
        _sync(mirror, retrievals, {path for retrieval in retrievals for path in _staged_paths(retrieval)})

    def publish(self, mirror: Mirror, retrievals: Sequence[Retrieval]) -> dict[str, Published]:
        """By job. One whose publication has gone wrong gets a `failure`, and may be here all the same."""
        with mirror.store.lock, placing(mirror.workspace):
            published = {
                r.job.id: done for r in retrievals if r.is_whole and (done := self._publish(mirror, r))
            }
        unsynced = {path for each in published.values() for path in each.unsynced}
        _sync(mirror, [retrieval for retrieval in retrievals if retrieval.job.id in published], unsynced)
        return published

    def promote(
        self,
        mirror: Mirror,
        retrievals: Sequence[Retrieval],
        published: Mapping[str, Published],
        succeeded: Collection[str],
    ) -> None:
        sources: dict[bytes, Source] = {}
        for retrieval in retrievals:
            if done := published.get(retrieval.job.id):
                sources |= self._sources(retrieval, done, retrieval.job.id in succeeded)
        if changed := {path for each in published.values() for path in each.versions}:
            mirror.promote(changed, sources)

    def _publish(self, mirror: Mirror, retrieval: Retrieval) -> Published | None:
        job, folder = retrieval.job, retrieval.folder
        publication = Publication(
            workspace=mirror.workspace,
            index=mirror.store.index,
            manifest=retrieval.manifest,
            staged=retrieval.out,
            kept=folder.kept,
            writer=f"the step {job.label!r} (job {job.id})",
            job_id=job.id,
            reads=retrieval.receipt.reads if retrieval.receipt else None,
            outputs=job.spec.outputs,
            stage=job.spec.stage,
            umask=job.spec.umask,
            other_spellings=retrieval.other_spellings,
            bases=retrieval.receipt.bases if retrieval.receipt else {},
        )
        try:
            folder.make(retrieval.try_number)
            if stored := mirror.store.index.note(publication_note(job.id)):
                plan = plan_from_json(json.loads(stored)["plan"])
            else:
                plan = publication.plan(job.progress.generation or 0, self._settings.disposable)
                begun = {
                    "try": retrieval.try_number,
                    self._output_key: retrieval.scheduler_output,
                    "receipt": retrieval.receipt_data.decode("latin-1"),
                    "only_workdir": self._settings.stage_out == "workdir",
                    "notes": retrieval.notes,
                    "left": {os.fsdecode(path): each for path, each in retrieval.left.items()},
                    "plan": plan_to_json(plan),
                }
                mirror.store.index.set_note(publication_note(job.id), json.dumps(begun))
            if plan.append or (retrieval.receipt and retrieval.receipt.bases.keys() & plan.place.keys()):
                mirror.store.index.sync()  # planned anew after a power cut, a tail would be added twice
            self._fetcher.end_sharing(retrieval)
            return publication.carry_out(plan)
        except OSError as error:
            place = os.fsdecode(error.filename or "")
            retrieval.failure = (
                f"Cannot publish the results in {mirror.workspace}: {error.strerror}: {place}."
            )
            return None

    def _sources(
        self, retrieval: Retrieval, published: Published, has_succeeded: bool
    ) -> dict[bytes, Source]:
        if not has_succeeded and retrieval.receipt and "remote_root" in retrieval.receipt.full_disks:
            # In the mirror, its files would keep the disk full. A stage-in uploads those that the user keeps.
            return {}
        out = self._cluster.layout.out(retrieval.job, retrieval.try_number)
        # A failed job's folder is kept for people to look at.
        stays = not has_succeeded
        # In the workspace these are files of their own, so they are copied into the mirror.
        linked = hard_links(retrieval.receipt) if retrieval.receipt else set()
        return {
            path: Source(out, version, retrieval.manifest.written[path].sha256 or "", stays or path in linked)
            for path, version in published.versions.items()
            if version
            and version.kind != FOLDER
            and path not in retrieval.moved
            and path not in retrieval.left
            and path not in published.merged
        }


def _staged_paths(retrieval: Retrieval) -> set[bytes]:
    """The fetched files and the folders that lead to them, from the workspace down."""
    out = os.fsencode(retrieval.out.relative_to(retrieval.job.spec.workspace))
    kinds = {out + b"/" + path: retrieval.manifest.written[path].kind for path in retrieval.manifest.files}
    files = {path for path, kind in kinds.items() if kind == FILE}
    return {b"", *folders_above(kinds), *files} if kinds else set()


def _sync(mirror: Mirror, retrievals: Sequence[Retrieval], paths: Collection[bytes]) -> None:
    """Once for the batch, with the index. If that fails so do the jobs, and the cluster keeps their files."""
    try:
        if paths:
            sync_paths(mirror.workspace, paths)
            mirror.store.index.sync()
    except OSError as error:
        for retrieval in retrievals:
            retrieval.is_whole = False
            retrieval.failure = (
                f"Cannot get the results onto the disk of {mirror.workspace}: {error.strerror}."
            )
