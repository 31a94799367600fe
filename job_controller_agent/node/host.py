"""Runs a step with no container. All stays as the node has it, but for the workspace."""

import os
from typing import Dict, List, NoReturn, Optional

from job_controller_agent.files.disks import unlink, write_file
from job_controller_agent.node import linux
from job_controller_agent.node.cluster_folders import is_within
from job_controller_agent.node.launcher import Log, complaint_of, has_begun, launch, launch_words
from job_controller_agent.node.outside_inputs import outside_mounts, refuse_outside_inputs
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.step import Step
from job_controller_agent.node.supervisor import CANNOT_START, Ending
from job_controller_agent.node.view import Mount, View
from job_controller_agent.node.view_copy import PrivateCopy

_MOST_BOUND_ENTRIES = 100
_AUTOFS = 0x187
# Within a stand-in, the folder that it stands in for.
_ORIGINAL = ".job-controller-original"
# See scripts/environment.sh.
_TAKE_BACK = 'eval "${JOB_CONTROLLER_SET_ASIDE-}"; unset JOB_CONTROLLER_SET_ASIDE\n'


def run_on_host(step: Step, log: Log, view: View) -> Ending:
    if step.spec.mounts_view:
        ending = _run_at_usual_path(step, log, view)
        if has_begun(ending) or step.job.stop.is_set or not isinstance(view, PrivateCopy):
            return ending
        obstacle = complaint_of(ending.errors)
        step.notes.append(f"Nothing can be mounted at the workspace's usual path on {HOST}: {obstacle}")
        step.notes.append(step.spec.moved_note)
    link_workspace(step, view)
    # That folder is its `..`.
    entries = {"log", *os.listdir(step.try_folder)}
    ending = run_at_other_path(step, log)
    step.note_stray_writes(step.try_folder, set(os.listdir(step.try_folder)) - entries)
    return ending


def link_workspace(step: Step, view: View) -> None:
    refuse_outside_inputs(step)
    if isinstance(view, PrivateCopy):
        view.move(f"{step.folder}/workspace")
    unlink(f"{step.folder}/workspace")
    os.symlink(step.out, f"{step.folder}/workspace")


def run_at_other_path(step: Step, log: Optional[Log]) -> Ending:
    """The controller has put that path in the step's command."""
    start_in = f"{step.folder}/workspace/{step.spec.workdir}"
    words = launch_words(start_in, f"{step.folder}/step/", first=_TAKE_BACK)
    return launch(step, log, lambda: _become_shell(step, words))


def _become_shell(step: Step, words: List[str]) -> NoReturn:
    os.chdir(step.scratch)
    shell = [step.job.boot.bash, "--norc", "-O", "extglob"] if step.job.boot.bash else ["/bin/sh"]
    variables = {**os.environ, **step.job.scheduler.variables_of_step(step.spec.job_name)}
    os.execve(shell[0], [*shell, *words], variables)


def _run_at_usual_path(step: Step, log: Log, view: View) -> Ending:
    """If the node has nothing to mount on, a stand-in for the nearest folder above gets that."""
    workspace = step.spec.workspace
    words = launch_words(
        step.spec.start_in, f"{step.folder}/step/usual-", view.lent_file(workspace), _TAKE_BACK
    )
    mounts: List[Mount] = []
    lacking: Dict[str, List[Mount]] = {}
    for group in [view.mounts(workspace), *([mount] for mount in outside_mounts(step))]:
        source, place, _ = group[0]
        if os.path.isfile(place) if os.path.isfile(source) else os.path.isdir(f"{place}/."):
            mounts += group
            continue
        original = os.path.dirname(place)
        while not os.path.isdir(f"{original}/."):
            original = os.path.dirname(original)
        lacking.setdefault(original, []).extend(group)
    entries = {}
    # Those further up then hold the others.
    for number, original in enumerate(sorted(lacking, reverse=True)):
        stand_in = f"{step.scratch}/stand-in-{number}"
        try:
            mounts += _make_stand_in(stand_in, original, lacking[original])
        except OSError as error:
            return Ending(1, f"{CANNOT_START}{error}")
        entries[original, stand_in] = set(os.listdir(stand_in))

    def start() -> NoReturn:
        view.enter_user_namespace()
        linux.enter_new_mount_namespace()
        view.mount_layers(str)
        for mount in mounts:
            # An entry of the folder above may have gone meanwhile.
            if os.path.dirname(mount.source) not in lacking or os.path.exists(mount.source):
                linux.bind(*mount)
        if "/" in lacking:
            # A process stays under what is mounted on its root. Going up leads onto it.
            os.chroot("/..")
        _become_shell(step, words)

    ending = launch(step, log, start)
    for (original, stand_in), names in entries.items():
        step.note_stray_writes(original, set(os.listdir(stand_in)) - names)
    return ending


def _make_stand_in(stand_in: str, original: str, wanted: List[Mount]) -> List[Mount]:
    """A bind keeps a path real, and a link costs nothing. /home may have thousands of entries."""
    if linux.file_system_type(original) == _AUTOFS:
        raise OSError(f"{original} cannot be listed in full")
    names, home = os.listdir(original), os.path.expanduser("~")
    wanted = [m._replace(target=os.path.join(stand_in, os.path.relpath(m.target, original))) for m in wanted]
    places: List[str] = []
    for source, place, _ in wanted:
        if not any(is_within(place, other) for other in places):
            places.append(place)
            os.makedirs(os.path.dirname(place), exist_ok=True)
            if os.path.isfile(source):
                write_file(place)
            else:
                os.mkdir(place)
    os.mkdir(f"{stand_in}/{_ORIGINAL}")
    mounts = [Mount(original, f"{stand_in}/{_ORIGINAL}")]
    for name in set(names) - set(os.listdir(stand_in)):
        entry, own = os.path.join(original, name), f"{stand_in}/{name}"
        is_few = len(names) <= _MOST_BOUND_ENTRIES or is_within(home, entry)
        if is_few and os.path.islink(entry):
            os.symlink(os.readlink(entry), own)
        elif is_few and os.path.isdir(entry):
            os.mkdir(own)
            mounts.append(Mount(entry, own))
        else:
            os.symlink(f"{_ORIGINAL}/{name}", own)
    # What a step wrote between the stand-in and the workspace would be lost.
    for place in places:
        while os.path.dirname(place) != stand_in:
            place = os.path.dirname(place)
            os.chmod(place, 0o555)
    os.chmod(stand_in, 0o755 if os.access(original, os.W_OK) else 0o555)
    return [*mounts, *wanted, Mount(stand_in, original)]
