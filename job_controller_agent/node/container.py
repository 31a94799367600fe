"""Runs a step in its container."""

import os
from contextlib import suppress
from shlex import quote
from typing import NoReturn, Optional, Sequence

from job_controller_agent.node import linux
from job_controller_agent.node.cluster_folders import is_within, shown_folders
from job_controller_agent.node.launcher import (
    IN_CONTAINER,
    Log,
    complaint_of,
    has_begun,
    launch,
    launch_words,
)
from job_controller_agent.node.outside_inputs import outside_mounts
from job_controller_agent.node.runtime import Runtime, own_mounts, site_mounts
from job_controller_agent.node.step import Step
from job_controller_agent.node.supervisor import Ending
from job_controller_agent.node.template import Template
from job_controller_agent.node.view import Mount, View


def run_in_container(
    step: Step, log: Log, runtime: Runtime, view: View, folders: Sequence[Mount], template: Optional[Template]
) -> Ending:
    """`folders` are the cluster's. The view may lie within one of them."""
    spec = step.spec
    shown = view.mounts(spec.workspace)
    # A template's variables are those of its allocation.
    own = step.job.scheduler.variables_of_step(spec.job_name)
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in own.items())
    words = launch_words(spec.start_in, f"{IN_CONTAINER}/step/", view.lent_file(spec.workspace), exports)
    if spec.writes_only_workdir:
        workdir = Mount(f"{step.out}/{spec.workdir}", f"{spec.workspace}/{spec.workdir}")
        others = (mount for mount in shown[1:] if mount.target != workdir.target)
        shown = [shown[0]._replace(is_writable=False), workdir, *others]
    if spec.second_path:
        shown.append(Mount(f"{step.out}/{spec.second_folder}", spec.second_path))
    of_site, notes = site_mounts(step)
    step.notes += notes
    of_site += outside_mounts(step)
    ending = None
    if template and not spec.outside_inputs:
        ending = launch(step, log, template.starter(step, view, [*shown, *own_mounts(step)], words))
        if not (has_begun(ending) or step.job.stop.is_set):
            step.notes.append(f"The step starts a container of its own: {complaint_of(ending.errors)}")
            ending = None

    def attempt(image: str) -> Ending:
        def start() -> NoReturn:
            if view.needs_namespaces:
                view.enter_user_namespace()
                linux.enter_new_mount_namespace()
                view.mount_layers(str)
            runtime.become(image, [*folders, *shown, *of_site, *own_mounts(step)], words)

        return launch(step, log, start)

    ending = ending or runtime.start(attempt, view.enter_user_namespace if view.needs_namespaces else None)
    _note_writes_beside_workspace(step)
    return ending


def _note_writes_beside_workspace(step: Step) -> None:
    """The folder above the workspace may lie in the container's own /tmp or home."""
    above, home = os.path.dirname(step.spec.workspace), os.path.expanduser("~")
    mount_points = [step.spec.workspace, home, *shown_folders(step)]
    for part, place in ("home", home), ("var_tmp", "/var/tmp"), ("tmp", "/tmp"):
        if is_within(above, place):
            for own in ("container", "private"):
                with suppress(OSError):
                    names = os.listdir(f"{step.scratch}/{own}/{part}{above[len(place) :]}")
                    new = [n for n in names if not any(is_within(p, f"{above}/{n}") for p in mount_points)]
                    step.note_stray_writes(above, new)
            break
