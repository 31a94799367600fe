"""The submit file of one submission."""

import math
import os
import re
from collections.abc import Iterable

from job_controller_batch.scheduler import BatchJob, Cargo, PoolImage
from job_controller_htcondor import classads, states

# For jobs that no controller asks about any more.
_HELD_FOR_A_WEEK = "JobStatus == 5 && time() - EnteredCurrentStatus > 604800"
_SPARE_MEBIBYTES = 1024


def output_file(folder: str, task: int | str | None) -> str:
    return f"{folder}/htcondor-{task or 0}.out"


def text(job: BatchJob, name: str, image_attribute: str | None, *, streams: bool) -> bytes:
    asked = {key.lower(): (key, value) for key, _, value in (option.partition("=") for option in job.options)}
    program, *arguments = (
        ("/bin/sh", Cargo.START)
        if job.cargo
        else ("/usr/bin/env", "bash", f"{job.folder}/wrapper", *job.arguments)
    )
    commands = {
        "executable": program,
        "transfer_executable": "false",
        "arguments": '"' + " ".join(map(_argument, arguments)) + '"',
        "batch_name": name,
        "MY.JobControllerToken": classads.string(job.token),
        "MY.JobControllerTasks": str(job.tasks),
        "want_graceful_removal": "true",
        "periodic_hold": states.HOLD_WHEN,
        "periodic_hold_reason": states.HOLD_REASON,
        "periodic_release": states.RELEASE_WHEN,
        "periodic_remove": _HELD_FOR_A_WEEK,
    }
    if job.cargo:
        commands |= _carrying(job.cargo, asked.get("request_disk", ("", ""))[1])
        commands |= _container(job.cargo.image, image_attribute) if job.cargo.image else {}
        commands |= {"stream_output": "true", "stream_error": "true"} if streams else {}
    else:
        commands |= {"initialdir": job.folder, "should_transfer_files": "NO"}
    if not job.may_requeue:
        key, wanted = asked.get("requirements", ("requirements", "true"))
        asked["requirements"] = (key, f"{wanted} && MY.NumJobStarts == 0")
        commands["periodic_remove"] += " || JobStatus == 1 && NumJobStarts > 0"
    lines = [f"{key} = {classads.unexpanded(value)}" for key, value in (*asked.values(), *commands.items())]
    return os.fsencode("".join(f"{line}\n" for line in (*lines, *_queue(job, streams=streams))))


def _queue(job: BatchJob, *, streams: bool) -> Iterable[str]:
    """The lines that differ between the tasks."""
    output = output_file(classads.unexpanded(job.folder), "$(ProcId)")
    # Only its events tell why a machine could not start the job.
    common = [f"error = {output}", f"log = {output}.events"]
    if not job.cargo:
        return [*common, f"output = {output}", f"queue {job.tasks}"]
    return [
        *common,
        *(["output = $(step_log)"] if streams else []),
        "transfer_input_files = $(step_inputs)",
        f'transfer_output_remaps = "{Cargo.RESULTS} = $(step_results)"',
        # The last variable takes the rest of the row, commas and all.
        "queue step_results, step_log, step_inputs from (",
        *(f"{load.results} {load.log} {','.join(load.inputs)}" for load in job.cargo.loads),
        ")",
    ]


def _carrying(cargo: Cargo, asked_disk: str) -> dict[str, str]:
    commands = {
        # What the job leaves in its own folder of signals arrives here.
        "initialdir": cargo.signals,
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_output_files": f"{Cargo.RESULTS}, {Cargo.SIGNALS}/",
        # Or condor_submit would make the outputs, and look for inputs that appear only after it.
        "skip_filechecks": "true",
    }
    # Neither HTCondor's default nor a workflow's own figure leaves room to unpack the inputs.
    unpacked = math.ceil(2 * cargo.largest_load / 2**20)
    if not asked_disk:
        commands["request_disk"] = f"{unpacked + _SPARE_MEBIBYTES}M"
    elif re.fullmatch("[0-9]+M", asked_disk):
        commands["request_disk"] = f"{max(unpacked, int(asked_disk[:-1]))}M"
    return commands


def _container(image: PoolImage, attribute: str | None) -> dict[str, str]:
    if attribute:
        return {f"MY.{attribute}": classads.string(image.name)}
    is_path = image.name.startswith(("/", "~/"))
    if image.file or not is_path:
        return {"universe": "container", "container_image": image.file or f"docker://{image.name}"}
    # HTCondor tells a folder by its last slash.
    path = image.name if image.name.endswith(".sif") else f"{image.name.rstrip('/')}/"
    return {"universe": "container", "container_image": path, "transfer_container": "false"}


def _argument(word: str) -> str:
    return "'" + word.replace("'", "''").replace('"', '""') + "'"
