"""A job as a row of REANA's table `__reana.job`. No I/O."""

import json
from datetime import UTC, datetime
from typing import Any

from job_controller.core.jobs import Job
from job_controller.core.logs import printable
from job_controller.core.states import State
from job_controller.reana.batch_sites import COMPUTE4PUNCH

_BACKEND_TITLES = {"kubernetes": "Kubernetes", "slurm": "Slurm", "htcondor": "HTCondor"}


def job_row(job: Job, backend_type: str, log: str, now: float) -> dict[str, Any]:
    spec, times = job.spec, job.times
    backend_job_id = job.progress.backend_job_id
    ended = times[job.state] if job.state.is_final else None
    # A short step can be over before it is seen running.
    started = times.get(State.RUNNING) or times.get(State.COLLECTING) or ended
    title = spec.backend if spec.backend == COMPUTE4PUNCH else _BACKEND_TITLES.get(backend_type, backend_type)
    return {
        "id_": job.id,
        "workflow_uuid": spec.workflow_uuid,
        "backend_job_id": backend_job_id and str(backend_job_id)[:256],
        "compute_backend": title[:30],
        "docker_img": spec.image[:256],
        "job_name": spec.name,
        "cvmfs_mounts": spec.options.get("cvmfs_mounts", ""),
        "shared_file_system": spec.options.get("shared_file_system", True),
        "deleted": False,
        "status": job.state.status,
        "logs": log or None,
        "prettified_cmd": json.dumps(printable(spec.pretty_command)),
        # REANA stores these two as JSON strings that hold JSON.
        "cmd": json.dumps(json.dumps(spec.command)),
        "env_vars": json.dumps(json.dumps(dict(spec.env))),
        # It keeps the first two in UTC and the others in local time, all without a zone.
        "created": _utc(times[State.ACCEPTED]),
        "updated": _utc(now),
        "started_at": _local(started),
        "finished_at": None if job.state is State.STOPPED else _local(ended),
    }


def _utc(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC).replace(tzinfo=None)


def _local(moment: float | None) -> datetime | None:
    return None if moment is None else datetime.fromtimestamp(moment)
