"""Which of a step's files travel: its inputs from outside the workspace, and the results that stay away."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged
from snakemake.logging import logger

from job_controller.config.cluster_folders import asked_folders
from job_controller.core.jobs import OUTSIDE_INPUTS, OutsideInputs
from job_controller.engines.interface import Needs, WorkflowStep
from job_controller.engines.snakemake import OWN_FOLDER
from job_controller.engines.snakemake.cluster_files import Site
from job_controller.engines.snakemake.remote_files import RemoteFiles
from job_controller.errors import ControllerError, errors_at, os_errors_as
from job_controller.workspace.scan import scan
from job_controller_agent.files.walking import LINK
from job_controller_agent.node.cluster_folders import IN_ANY_IMAGE, is_within

_MOST_MOUNTS_IN_A_FOLDER = 20
_MOST_LINKS = 40
_ABSOLUTE_PATH = re.compile(r"""(?<![\w./}-])/[^][\s'"`:,;()<>|&]+""")
_NODES_OWN = ("/tmp", "/var/tmp", "/run")
_NO_FILES = ("/dev", "/proc", "/sys")
_NEEDED_HERE = ("protected", "update", "touch", "report")


class StepData:
    def __init__(self, workspace: Path, dag: Any) -> None:
        self._workspace, self._dag = str(workspace), dag
        self._files = RemoteFiles.current.files
        self._compared: set[tuple[str, str]] = set()
        self._given: tuple[int, set[str]] = (0, set())

    def adapted(self, step: WorkflowStep, jobs: Sequence[Any]) -> WorkflowStep:
        """`jobs` are those that the step runs."""
        with os_errors_as(f"Cannot prepare the inputs of {step.label}", "Check their permissions."):
            places, linked = self.outside_inputs(step.needs, jobs)
            self._warn_of_other_files(step, jobs, places)
            sources = {place: self._source(place) for place in places}
        options = dict(step.needs.options)
        if sources or linked:
            options[OUTSIDE_INPUTS] = OutsideInputs(
                mounts=self._mounts(sources) if self._files.site(step.needs.backend).stages else sources,
                sent=[*sources.values(), *linked],
            )
        outputs = [(job, path) for job in jobs for path in job.output]
        needed = [path for job, path in outputs if self._is_needed_here(job, path)]
        needed += (path for job in jobs for path in (*job.log, job.benchmark) if path)
        is_removed = not self._dag.workflow.storage_settings.notemp
        temporary = [path for _, path in outputs if is_removed and is_flagged(path, "temp")]
        return replace(
            step,
            needs=replace(step.needs, options=options),
            read_by_engine=self._inside(needed),
            temporary=self._inside(temporary),
        )

    def outside_inputs(self, needs: Needs, jobs: Sequence[Any]) -> tuple[list[str], list[str]]:
        """The places at which the step is to find this machine's files, and its inputs that links lead to.

        Raises ControllerError if it cannot have them.
        """
        for path in (os.path.abspath(path) for job in jobs for path in job.output):
            folders = [each.path for each in asked_folders(needs.options) if each.holds(path)]
            if not all(map(os.path.isdir, folders)):
                raise ControllerError(
                    f"{needs.place}: Snakemake cannot keep track of the output {path} on the cluster. "
                    "Write it into the workflow's folder, and name it in leave_on_cluster."
                )
        made = {path for job in jobs for paths in self._dag.dependencies[job].values() for path in paths}
        inputs = {path for job in jobs for path in job.input if not is_flagged(path, "sourcecache_entry")}
        places, linked = set(), set()
        for path, whole in ((each, whole) for each in inputs for whole in self._with_links(each)):
            # Or a step could have any file of this machine sent, by making a link to it.
            if not (place := self._place_outside(whole)) or (path in made and not self._is_input(place)):
                continue
            site = self._files.site(needs.backend)
            with errors_at(needs.place):
                if not self._is_to_send(place, site, needs):
                    continue
            if place == whole or path in made or site.is_this_machine:
                places.add(place)
            else:
                linked.add(os.path.relpath(whole, self._workspace))
        return sorted(places), sorted(linked)

    def _with_links(self, path: str) -> list[str]:
        """It, and if it is a folder in the workspace, the links in it."""
        is_inside = is_within(os.path.realpath(path := os.path.abspath(path)), self._workspace)
        entries = scan(path)[0] if is_inside and os.path.isdir(path) else {}
        return [path, *(f"{path}/{os.fsdecode(name)}" for name in entries if entries[name].kind == LINK)]

    def _place_outside(self, path: str) -> str:
        """Where the path leaves the workspace, if this machine has data there."""
        for _ in range(_MOST_LINKS):
            if not is_within(path, self._workspace):
                is_data = os.path.isfile(path) or os.path.isdir(path)
                return path if is_data and not _within(path, _NO_FILES) else ""
            if os.path.realpath(path) == path:
                break
            link = next(each for each in [*reversed(Path(path).parents), Path(path)] if each.is_symlink())
            path = os.path.normpath(link.parent / link.readlink()) + path.removeprefix(str(link))
        return ""

    def _is_input(self, place: str) -> bool:
        """Of any job, and one that no rule makes."""
        if self._given[0] != len(jobs := self._dag.dependencies):
            paths = {path for job in jobs for path in job.input} - {
                path for job in jobs for path in job.output
            }
            self._given = (len(jobs), set(map(os.path.realpath, paths)))
        real = Path(os.path.realpath(place))
        return not self._given[1].isdisjoint(map(str, (real, *real.parents)))

    def _is_to_send(self, place: str, site: Site, needs: Needs) -> bool:
        is_asked = _is_asked(place, needs)
        if site.is_this_machine:
            return bool(needs.image) and not is_asked and not is_within(self._workspace, place)
        if not site.stages:
            raise ControllerError(f"{site.name} sees no {place}, but only {self._workspace}. Move it there.")
        is_seen = is_asked or (self._is_shared(site.name, place, needs) and not _within(place, _NODES_OWN))
        if is_seen and self._files.is_same(site.name, place):
            return False
        if is_asked:
            raise ControllerError(
                f"{place} is not the same on this machine and on {site.name}. To read the cluster's, move "
                "this machine's away. To read this machine's, take its folder out of cluster_folders."
            )
        if is_within(self._workspace, place) or not place.isprintable():
            raise ControllerError(f"The input {place!r} cannot be sent. Name files in it, with plain names.")
        return True

    def _is_shared(self, site: str, place: str, needs: Needs) -> bool:
        return _within(place, self._files.backend(site).shared_folders(has_image=bool(needs.image)))

    def _warn_of_other_files(self, step: WorkflowStep, jobs: Sequence[Any], sent: Sequence[str]) -> None:
        """Of those that a command or its parameters name, and that are no inputs."""
        text = "\n".join([step.pretty_command, *(str(value) for job in jobs for value in job.params)])
        named = {os.path.normpath(path) for path in _ABSOLUTE_PATH.findall(text)}
        others = (
            path for path in named if not (_is_systems(path) or _within(path, [self._workspace, *sent]))
        )
        for path in filter(os.path.isfile, others):
            site = self._files.site(step.needs.backend)
            is_seen = site.stages and (
                _is_asked(path, step.needs) or self._is_shared(site.name, path, step.needs)
            )
            if is_seen and (site.name, path) not in self._compared:
                self._compared.add((site.name, path))
                if self._files.find(site.name, path) is not None and not self._files.is_same(site.name, path):
                    logger.warning(
                        f"{step.needs.place}: {path} is not the same on this machine and on {site.name}, and "
                        "the job gets the cluster's. To send this machine's, list it under input:."
                    )

    def _source(self, place: str) -> str:
        """A path in the workspace for it. Staging sends what is behind this link."""
        if is_within(real := os.path.realpath(place), self._workspace):
            return os.path.relpath(real, self._workspace)
        folder, name = os.path.split(place)
        source = f"{OWN_FOLDER}/outside/{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}/{name}"
        if not (link := Path(self._workspace, source)).is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(place)
        return source

    def _mounts(self, sources: dict[str, str]) -> dict[str, str]:
        """Many files in one folder share a mount."""
        by_folder: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for place, source in sources.items():
            if not any(str(above) in sources for above in Path(place).parents):
                by_folder[os.path.dirname(place), os.path.dirname(source)][place] = source
        mounts = {}
        for (folder, links), files in by_folder.items():
            is_plain = not (_is_systems(folder) or folder in _NODES_OWN or is_within(self._workspace, folder))
            if len(files) > _MOST_MOUNTS_IN_A_FOLDER and is_plain and folder != str(Path.home()):
                mounts[folder] = links
            else:
                mounts |= files
        return mounts

    def _is_needed_here(self, job: Any, path: Any) -> bool:
        dag = self._dag
        if (
            job.is_checkpoint
            or path in dag.targetfiles
            or any(is_flagged(path, each) for each in _NEEDED_HERE)
        ):
            return True
        # Snakemake keeps such a temporary file.
        return is_flagged(path, "temp") and (job in dag.targetjobs or path in dag.derived_targetfiles)

    def _inside(self, paths: Iterable[str]) -> tuple[str, ...]:
        places = (place for path in paths for place in {os.path.abspath(path), os.path.realpath(path)})
        return tuple(
            os.path.relpath(each, self._workspace) for each in places if is_within(each, self._workspace)
        )


def _within(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def _is_asked(path: str, needs: Needs) -> bool:
    return any(folder.holds(path) for folder in asked_folders(needs.options))


def _is_systems(path: str) -> bool:
    return bool(re.match(IN_ANY_IMAGE, path)) and not _within(path, _NODES_OWN)
