"""Inputs from outside the workspace. They were sent within it, and are shown at their own paths."""

import os
from typing import List

from job_controller_agent.node.step import Problem, Step
from job_controller_agent.node.view import Mount


def outside_mounts(step: Step) -> List[Mount]:
    mounts = []
    for line in step.spec.outside_inputs:
        path, _, place = line.partition(" /")
        # A job that the scheduler carries has no mirror.
        source = f"{step.out if step.job.spec.job_links else step.job.mirror}/{path}"
        if os.path.islink(source) or not os.path.exists(source):
            raise Problem(f"The input /{place} was not sent. Check that .reanaignore does not list {path}.")
        mounts.append(Mount(source, f"/{place}", is_writable=False))
    return mounts


def refuse_outside_inputs(step: Step) -> None:
    """For a step that can have no mounts."""
    for line in step.spec.outside_inputs:
        raise Problem(
            f"The input /{line.partition(' /')[2]} cannot be shown at that path, since the step can have no "
            "mounts here. Move it into the workspace, or copy it to the cluster."
        )
