"""The folders of the cluster that a step asks for, and a hint for one that forgot to."""

import os
import re
from itertools import product
from typing import List

from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.step import Problem, Step
from job_controller_agent.node.view import Mount

_MOST_LOOKED_UP = 20
# The node's own would be no cure for these.
IN_ANY_IMAGE = r"/(s?bin|lib\w*|usr|etc|proc|sys|dev|run|tmp|\.job-controller|)(/|$)"


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def cluster_folders(step: Step) -> List[Mount]:
    mounts, workspace = [], step.spec.workspace
    for line in step.spec.cluster_folders:
        path, is_writable = line[3:], line.startswith("rw")
        os.path.isdir(f"{path}/.")  # makes an automounter mount it
        real = os.path.realpath(path)
        if not is_allowed(step, real, is_writable):
            raise Problem(f"The cluster folder {path} leads where the admin allows no step.")
        if not os.path.isdir(f"{real}/."):
            cause = f"is no folder on {HOST}, or the account may not enter it. Check its path."
            raise Problem(f"The cluster folder {path} {cause}")
        if step.job.has_container and workspace.startswith(f"{path}/") and not os.path.isdir(workspace):
            raise Problem(
                f"The cluster folder {path} would hide the workspace, {workspace}. "
                "Ask for a folder further down."
            )
        mounts.append(Mount(real, path, is_writable))
    return mounts


def outside_places(step: Step) -> List[str]:
    return ["/" + line.partition(" /")[2] for line in step.spec.outside_inputs]


def shown_folders(step: Step) -> List[str]:
    """Where the step's container has folders of the node."""
    names = ("APPTAINER_BIND", "APPTAINER_BINDPATH", "SINGULARITY_BIND", "SINGULARITY_BINDPATH")
    of_setup = (bind for name in names for bind in os.environ.get(name, "").split(",") if bind)
    own = [line[3:] for line in step.spec.cluster_folders] + ["/cvmfs"] * bool(step.spec.cvmfs)
    own += outside_places(step)
    return own + [(bind.split(":") * 2)[1] for bind in (*step.job.spec.binds, *of_setup)]


def is_allowed(step: Step, real: str, is_writable: bool) -> bool:
    """The rules of the controller's config/cluster_folders.py. remote_root holds other users' files."""
    if not step.spec.limits_folders:
        return True
    root = os.path.realpath(step.job.spec.remote_root)
    if is_within(real, root) or is_within(root, real):
        return False
    verdict = False
    for line in step.spec.allowed_folders:
        allowed, may_write = os.path.realpath(line[3:]), line.startswith("rw")
        if is_within(real, allowed):
            # A step could swap what lies below a writable folder for a link.
            if may_write and real != allowed:
                return False
            verdict |= may_write or not is_writable
    return verdict


def explain_missing_files(step: Step) -> None:
    """Adds a note if the log misses a path that the node has, and the step's container has not."""
    signs = ("no such file", "not exist", "n't exist", "not found")
    failures = map(" ".join, product(("not", "can't", "unable to"), ("open", "find", "access")))
    text = "\n".join(step.log_lines(*signs, *failures)).replace("\0", " ")
    if not text:
        return
    import glob

    # Those in quotes may hold blanks.
    paths = re.findall(r"""['"`](/[^'"`\n]+)""", text)
    paths += [path.rstrip(".") for path in re.findall(r"""(?<![\w./-])/[^][\s'"`:,;()<>]+""", text)]
    shown = shown_folders(step)
    outside = {path for path in paths if not is_within(path, step.spec.workspace)}
    wanted = {path for path in outside if not re.match(IN_ANY_IMAGE, path)}
    for path in sorted(wanted)[:_MOST_LOOKED_UP]:
        found = path if os.path.exists(path) else next(glob.iglob(path), "")
        real = os.path.realpath(found)
        if not (os.path.exists(found) and is_allowed(step, real, False)):
            continue
        around = [folder for folder in shown if is_within(found, folder)]
        # Within a folder that it was shown, only a symlink can have led out.
        if not any(is_within(real, os.path.realpath(folder)) for folder in around):
            found = real if around else found
            folder = found if os.path.isdir(found) else os.path.dirname(found)
            cure = f"Ask for it with cluster_folders: [{folder}]"
            step.notes.append(f"{path} is on the cluster, but not in the step's container. {cure}")
            return
