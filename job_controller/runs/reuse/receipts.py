"""What staged backends know of who wrote a file."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from job_controller.core.controller import Controller
from job_controller.runs.reuse.values import Try

_JOB = re.compile(r"\(job (\S+)\)$")


def from_receipts(
    controller: Controller, workspace: Path, paths: Collection[str], tries: Sequence[Try]
) -> dict[str, tuple[str, ...]]:
    """The keys of the steps that wrote each path: none if it is sure that none did, no entry if unknown."""
    jobs = {job.id: job for job in controller.jobs()}
    staged = {job.spec.backend for job in jobs.values() if job.details.get("generation") is not None}
    keys = {
        each.job: each.key for each in tries if each.job in jobs and jobs[each.job].spec.backend in staged
    }
    if not keys:
        return {}
    found = {}
    for path, writers in controller.publishers(str(workspace), map(os.fsencode, paths)).items():
        ids = dict.fromkeys(named[1] for words in writers if (named := _JOB.search(words)))
        owners = tuple(keys[each] for each in ids if each in keys)
        if owners or len(keys) == len(tries):
            found[os.fsdecode(path)] = owners
    return found
