"""Runs a step in its container."""

from typing import List, NoReturn, Optional, Sequence

from job_controller_agent.node import linux
from job_controller_agent.node.launcher import (
    IN_CONTAINER,
    Log,
    complaint_of,
    has_begun,
    launch,
    launch_words,
)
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
    words = launch_words(spec.start_in, f"{IN_CONTAINER}/step/", lent_file(shown))
    if spec.second_path:
        shown.append(Mount(f"{step.out}/{spec.second_folder}", spec.second_path))
    of_site, notes = site_mounts(step)
    step.notes += notes
    if template:
        ending = launch(step, log, template.starter(step, view, [*shown, *own_mounts(step)], words))
        if has_begun(ending) or step.job.stop.is_set:
            return ending
        step.notes.append(f"The step starts a container of its own: {complaint_of(ending.errors)}")

    def attempt(image: str) -> Ending:
        def start() -> NoReturn:
            if view.needs_namespaces:
                view.enter_user_namespace()
                linux.enter_new_mount_namespace()
                view.mount_layers(str)
            runtime.become(image, [*folders, *shown, *of_site, *own_mounts(step)], words)

        return launch(step, log, start)

    return runtime.start(attempt, view.enter_user_namespace if view.needs_namespaces else None)


def lent_file(mounts: List[Mount]) -> str:
    """Among a view's mounts."""
    return mounts[-1].target if len(mounts) > 1 and not mounts[-1].is_writable else ""
